//! Step 4: what may keep the pod from a token service that `doctor` itself can reach.

use super::nodes;
use crate::doctor::{
    cases::{Case, NamedCase},
    fix::Fix,
    report::Report,
    snapshot::NetworkPolicy,
};

fn is_served(case: &Case<'_>, position: usize) -> bool {
    case.decision.chosen.iter().any(|chosen| chosen.contains(&position))
}

/// The command that signs in over the pod's own network, if podvisa gives it an identity.
pub fn whoami<'c>(case @ Case { pod, .. }: &'c Case<'_>) -> Option<Fix<'c>> {
    let mut containers = pod.spec.all_containers().enumerate().skip(pod.spec.init_containers.len());
    let target =
        containers.find(|(at, _)| is_served(case, *at)).map(|(_, it)| format!("--target={}", &*it.name));
    let name = if case.state.is_some() { &pod.metadata.name } else { "POD" };
    let image = format!("--image={}", case.context().rules.sidecar.image);
    let words = ["debug", "-it", name, "--profile=restricted", &image].into_iter().chain(target.as_deref());
    let fix = Fix::kubectl(&case.owner.namespace, words.chain(["--", "/podvisa", "whoami"]));
    (!case.decision.identities.is_empty()).then_some(fix)
}

/// Each network plugin reads the policies in its own way, so this only names those that limit the pod's egress.
pub fn egress(named: &NamedCase<'_>, report: &mut Report) {
    let case @ Case { pod, .. } = named.sample();
    // A debug container gets only what podvisa gives, so there is no command for a pod that someone else wired.
    let whoami = whoami(case);
    let signs_in = whoami.is_some() || !case.wired.is_empty() || nodes::serves(case);
    if !signs_in || (case.state.is_none() && named.is_account()) {
        return;
    }
    let entry = report.about(&case.owner.label());
    let policies = match &case.snapshot.network_policies {
        Ok(policies) => policies,
        Err(error) => return entry.failed("cannot read the NetworkPolicies", "list networkpolicies", error),
    };
    let applying = policies.iter().filter(|NetworkPolicy { spec, .. }| {
        spec.policy_types.iter().any(|kind| kind == "Egress")
            && spec.pod_selector.matches(|label| pod.metadata.labels.get(label))
    });
    // Policies add up, and an empty rule allows everything.
    let is_open = applying.clone().any(|policy| policy.spec.egress.iter().any(serde_json::Map::is_empty));
    let is_closed = applying.clone().all(|policy| policy.spec.egress.is_empty());
    let names = Vec::from_iter(applying.filter_map(|policy| policy.metadata.name.as_deref())).join(", ");
    if !names.is_empty() && !is_open && pod.spec.host_network != Some(true) {
        let effect = match is_closed {
            true => {
                "lets nothing out. Unless another kind of policy does, the pod cannot reach its token service"
            }
            false => {
                "limits its egress, and doctor cannot tell whether it may reach DNS and its token service"
            }
        };
        let message = format!("NetworkPolicy {names} {effect}");
        entry.warning(message, whoami.map(|it| it.noted("this tries it from the pod")));
    }
}
