//! Step 4: an init container whose traffic goes to a mesh's proxy before that runs.

use super::nodes;
use crate::{
    decision::{
        identity::Identity,
        mesh,
        pod::{Container, Pod},
        verifier,
    },
    doctor::{cases::Case, report::Report},
};

/// How a pod keeps traffic away from one mesh's proxy.
struct Exemptions {
    proxy: &'static str,
    /// The proxy's usual user, whose traffic is not redirected.
    user: i64,
    /// The annotations that list ports, and addresses.
    ports: &'static str,
    ranges: &'static str,
    /// The one that lists the only addresses that are redirected.
    only: Option<&'static str>,
}

const MESHES: [Exemptions; 2] = [
    Exemptions {
        proxy: mesh::PROXIES[0],
        user: 1337,
        ports: "traffic.sidecar.istio.io/excludeOutboundPorts",
        ranges: "traffic.sidecar.istio.io/excludeOutboundIPRanges",
        only: Some("traffic.sidecar.istio.io/includeOutboundIPRanges"),
    },
    Exemptions {
        proxy: mesh::PROXIES[1],
        user: 2102,
        ports: "config.linkerd.io/skip-outbound-ports",
        ranges: "config.linkerd.io/skip-subnets",
        only: None,
    },
];

impl Exemptions {
    fn runs_as_proxy(&self, pod: &Pod<'_>, container: &Container<'_>) -> bool {
        let user = |container: &Container<'_>| container.security_context.as_ref()?.run_as_user;
        let of_proxy = pod.spec.all_containers().find(|it| *it.name == *self.proxy).and_then(user);
        let of_pod = pod.spec.security_context.as_ref().and_then(|it| it.run_as_user);
        user(container).or(of_pod) == of_proxy.or(Some(self.user))
    }

    /// The annotation that may exempt a token service, which is an agent on the node or else is reached by HTTPS.
    fn annotation(&self, pod: &Pod<'_>, is_on_node: bool) -> Option<&'static str> {
        let items = |key| {
            pod.metadata.annotations.get(key).into_iter().flat_map(|list| list.split(',')).map(str::trim)
        };
        let excluding = match is_on_node {
            true => items(self.ranges).any(|range| range.starts_with("169.254.")).then_some(self.ranges),
            false => items(self.ports).any(|port| port == "443").then_some(self.ports),
        };
        excluding.or(self.only.filter(|key| items(key).any(|range| range != "*")))
    }
}

/// For each way in which the container at this position signs in, whether its token service is on the node.
fn ways(case: &Case<'_>, at: usize) -> Vec<bool> {
    let is_ours = verifier::is_ours(&case.pod.spec.init_containers[at]);
    let served = case.decision.identities.iter().zip(&case.decision.chosen);
    let served = served.filter(|(_, chosen)| is_ours || chosen.contains(&at)).map(|(identity, _)| identity);
    let wired = case.wired.iter().filter(|it| it.containers.contains(&at)).filter_map(|it| it.identity());
    let is_on_node = |identity: &dyn Identity| {
        case.snapshot.config().principal(identity).is_some_and(|it| it.token_service().hosts.is_empty())
    };
    served.chain(wired).map(is_on_node).chain(nodes::serves(case).then_some(true)).collect()
}

pub fn cut_off(case @ Case { pod, .. }: &Case<'_>, report: &mut Report) {
    let Some((proxy, positions)) = case.served().and_then(|_| mesh::cut_off(&pod.spec)) else { return };
    let Some(exemptions) = MESHES.iter().find(|it| it.proxy == proxy) else { return };
    for at in positions {
        let container = &pod.spec.init_containers[at];
        if mesh::is_part(container) || exemptions.runs_as_proxy(pod, container) {
            continue;
        }
        let start = format!(
            "init container {} runs before {proxy}, to which its traffic is already sent, so it can sign in only if",
            &*container.name
        );
        let advice = "the mesh exempts its token service. Run the proxy as a native sidecar ahead of it";
        let entry = report.about(&case.owner.label());
        // A way that nothing exempts comes first.
        match ways(case, at).into_iter().map(|is_on_node| exemptions.annotation(pod, is_on_node)).min() {
            Some(None) => entry.warning(format!("{start} {advice}"), None),
            Some(Some(key)) => entry.note(format!("{start} {key} exempts its token service")),
            None => {}
        }
    }
}
