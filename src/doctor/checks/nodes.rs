//! Step 1: on a managed platform, the node serves a pod that podvisa leaves alone.

use crate::{
    decision::{Context, finding::Finding, identity::Identities},
    doctor::{cases::Case, fix::Fix, report::Report, snapshot::Snapshot},
    providers::{
        Provider,
        checks::{NodeLabels, Platform, PlatformFault},
    },
};

fn runs(platform: &Platform, node: &NodeLabels) -> bool {
    platform.node_labels.first().is_some_and(|label| node.contains_key(label))
}

/// Whether the cluster is on this provider's platform, or with `None`, on any.
pub fn is_on_platform(snapshot: &Snapshot, provider: Option<&str>) -> bool {
    let providers =
        snapshot.config().providers().filter(|each| provider.is_none_or(|name| name == each.name()));
    let nodes = || snapshot.nodes.iter().flat_map(|nodes| nodes.values());
    providers.filter_map(Provider::platform).any(|platform| nodes().any(|node| runs(platform, node)))
}

/// The platforms of this cluster that a ServiceAccount asks for an identity which podvisa does not give, each with
/// the annotation's value.
pub fn asked<'a>(
    snapshot: &'a Snapshot,
    context: Context<'a>,
    given: &'a Identities,
) -> impl Iterator<Item = (&'static Platform, &'a str)> {
    snapshot.config().providers().filter(|provider| given.of(provider.name()).is_none()).filter_map(
        move |provider| {
            let platform = provider.platform()?;
            let value =
                context.account.annotations.get(&platform.key.name).filter(|value| !value.is_empty())?;
            // A tenant may not list the nodes, but sees the issuer.
            (is_on_platform(snapshot, Some(provider.name())) || snapshot.inventory.has_issuer_of(provider))
                .then_some((platform, value))
        },
    )
}

/// Whether the platform serves the pod, as its annotation or a rule that the user passed shows.
pub fn serves(case @ Case { snapshot, decision, .. }: &Case<'_>) -> bool {
    let mut readers = snapshot.rules.iter().flat_map(|(_, rule)| snapshot.config().readers_of(rule));
    asked(snapshot, case.context(), &decision.identities).next().is_some()
        || readers
            .any(|it| decision.identities.of(it.name()).is_none() && snapshot.inventory.has_issuer_of(it))
}

/// The containers that bring stored credentials in place of the identity that the platform is asked for.
pub fn rivals(case: &Case<'_>) -> Vec<Finding> {
    let mut found = Vec::new();
    for (&Platform { rival, key, .. }, _) in
        case.served().into_iter().flat_map(|it| asked(case.snapshot, case.context(), &it.identities))
    {
        let (volumes, written) = case.written();
        let effect = format!("which SDKs prefer to the identity that {} asks for", key.name);
        // Beside a token it is wiring, which is judged as such.
        let stored = written.iter().filter(|container| {
            !case.decision.own_credentials.has(container.name()) && !volumes.gives_a_token_to(container)
        });
        found
            .extend(stored.filter_map(|it| Some(it.harmful("static-key", rival, &effect)?.about(it.name()))));
    }
    found
}

pub fn platform(case: &Case<'_>, report: &mut Report) {
    let Some(node) = case.served_state().map(|_| &*case.pod.spec.node_name) else { return };
    let (snapshot, identities) = (case.snapshot, &case.decision.identities);
    let unserved = snapshot.config().providers().filter(|provider| identities.of(provider.name()).is_none());
    for platform in unserved.filter_map(Provider::platform) {
        let is_annotated = case.context().account.annotations.get(&platform.key.name).is_some();
        if !(is_annotated || (snapshot.is_named() && identities.is_empty())) {
            continue;
        }
        let entry = report.about(&case.owner.label());
        let node = snapshot.nodes.as_ref().map(|nodes| nodes.get(node));
        match node.map(|node| node.filter(|it| runs(platform, it)).map(|it| (platform.judge)(it, &case.pod)))
        {
            Err(error) if is_annotated => entry.failed("cannot read its node", "list nodes", error),
            Ok(Some(Err(PlatformFault::Node { message, command }))) => {
                entry.fault(message, Fix::Script(command))
            }
            Ok(Some(Err(PlatformFault::Pod { message, change }))) => {
                entry.fault(message, Fix::ByHand(case, change))
            }
            Ok(Some(Ok(message))) if snapshot.is_named() => entry.pass(message),
            _ => {}
        }
    }
}
