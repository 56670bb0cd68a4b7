//! Where a service mesh's proxy stands among a pod's containers, and which of them it leaves with no network.

use std::ops::Range;

use super::pod::{Container, Spec};

/// Istio's and Linkerd's.
pub const PROXIES: [&str; 2] = ["istio-proxy", "linkerd-proxy"];
/// These redirect the pod's traffic to the proxy. Where a pod has none, a network plugin did so before it started.
const REDIRECTORS: [&str; 2] = ["istio-init", "linkerd-init"];
const VALIDATORS: [&str; 2] = ["istio-validation", "linkerd-network-validator"];

pub fn is_proxy(container: &Container<'_>) -> bool {
    PROXIES.contains(&&*container.name)
}

pub fn is_part(container: &Container<'_>) -> bool {
    [PROXIES, REDIRECTORS, VALIDATORS].as_flattened().contains(&&*container.name)
}

/// The proxy's name, and the positions of the init containers whose traffic goes to it before it runs.
pub fn cut_off<'s>(spec: &'s Spec<'_>) -> Option<(&'s str, Range<usize>)> {
    let (at, proxy) = spec.all_containers().enumerate().find(|(_, container)| is_proxy(container))?;
    let redirector = spec.init_containers.iter().position(|it| REDIRECTORS.contains(&&*it.name));
    Some((&proxy.name, redirector.map_or(0, |at| at + 1)..at.min(spec.init_containers.len())))
}
