//! Where a service mesh's proxy stands among a pod's containers, and which of them it leaves with no network.

use std::ops::Range;

use super::pod::{Container, Pod, Spec};

/// Istio's and Linkerd's.
const PROXIES: [&str; 2] = ["istio-proxy", "linkerd-proxy"];
/// Their usual users, whose traffic is not redirected.
const USERS: [i64; 2] = [1337, 2102];
/// Annotations that list the ports, and the addresses, to which traffic goes past the proxy.
const FREE_PORTS: [&str; 2] =
    ["traffic.sidecar.istio.io/excludeOutboundPorts", "config.linkerd.io/skip-outbound-ports"];
const FREE_RANGES: [&str; 2] =
    ["traffic.sidecar.istio.io/excludeOutboundIPRanges", "config.linkerd.io/skip-subnets"];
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

pub fn runs_as_proxy(spec: &Spec<'_>, container: &Container<'_>) -> bool {
    let user = |container: &Container<'_>| container.security_context.as_ref()?.run_as_user;
    let of_proxy = spec.all_containers().find_map(|proxy| {
        let usual = USERS[PROXIES.iter().position(|name| *name == &*proxy.name)?];
        Some(user(proxy).unwrap_or(usual))
    });
    of_proxy.is_some()
        && of_proxy == user(container).or(spec.security_context.as_ref().and_then(|it| it.run_as_user))
}

/// The annotation that lets HTTPS, or traffic to an agent on the node, go past the proxy.
pub fn exemption(pod: &Pod<'_>) -> Option<&'static str> {
    let items =
        |key| pod.metadata.annotations.get(key).into_iter().flat_map(|list| list.split(',')).map(str::trim);
    let by_port = FREE_PORTS.into_iter().find(|key| items(key).any(|port| port == "443"));
    by_port.or(FREE_RANGES.into_iter().find(|key| items(key).any(|range| range.starts_with("169.254."))))
}
