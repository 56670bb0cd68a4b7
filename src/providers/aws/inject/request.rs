//! Reads what a ServiceAccount asks of AWS.

use super::{
    chain::{self, Chain},
    identity::AwsIdentity,
    keys, mode,
};
use crate::{
    decision::{
        Refusal,
        identity::{EnvVar, Purpose},
        pod::Pod,
        sidecar,
        sources::{Entry, Found, Origin, Sources},
        values::{Region, Switch, builtin},
    },
    providers::aws::{
        Aws,
        arn::{self, RoleArn},
        endpoint::Kind,
        signin::sts::ANY_REGION,
    },
};

/// `guard.rs` asks the same in CEL.
pub fn resolve(aws: &Aws, sources: &Sources<'_>, pod: &Pod<'_>) -> Result<Option<AwsIdentity>, Refusal> {
    if !aws.settings.enabled {
        return Ok(None);
    }
    let (namespace, name, keys) = (sources.account.namespace, sources.account.name, &aws.keys);
    if aws.pod_identities.contains(namespace, name) {
        return build(aws, sources, pod, None).map(Some);
    }

    let role = sources.find(&keys.role);
    let pod_identity = match sources.find(&keys::POD_IDENTITY) {
        Some(found) if sources.parse::<Switch>(found)?.0 => Some(found.origin),
        _ => None,
    };
    let nearest = pod_identity.max(role.map(|found| found.origin));
    if nearest < Some(Origin::List)
        && let Some(annotations) = aws.roles.entry(namespace, name)
    {
        let replaced = [&keys.role, &keys.audience, &keys.regional_sts, &keys.expiration];
        let sources = sources.with_entry(Entry {
            list: "the pod-identity-webhook ConfigMap",
            annotations,
            keys: &replaced,
        });
        return sources.find(&keys.role).map(|role| build(aws, &sources, pod, Some(role))).transpose();
    }
    // A binding may give a second role to those of its ServiceAccounts that have a first.
    if let Some(found) =
        chain::request(sources).filter(|found| nearest.is_none() && found.origin != Origin::Binding)
    {
        let (role, pod_identity) = (&keys.role.name, &keys::POD_IDENTITY.name);
        return Err(sources
            .refuse(found, format_args!("it needs a first role: add {role}, or {pod_identity}: \"true\"")));
    }
    // Where one object asks for both, Pod Identity wins, as it does on EKS.
    nearest.map(|_| build(aws, sources, pod, role.filter(|_| pod_identity != nearest))).transpose()
}

/// Builds IRSA when there is a `role`, else Pod Identity.
fn build(
    aws: &Aws,
    sources: &Sources<'_>,
    pod: &Pod<'_>,
    role: Option<Found<'_>>,
) -> Result<AwsIdentity, Refusal> {
    let (settings, keys) = (&aws.settings, &aws.keys);
    let (region, region_purpose) = match sources.setting::<Region>(&keys::REGION) {
        Some(region) => (Some(region), Purpose::Setting),
        None => (settings.region.clone(), Purpose::Default),
    };
    let endpoint_of = |role: &str| settings.endpoint(role).cloned();
    let read = |found: Found<'_>| read_role(aws, sources, found, region.as_deref());
    let is_seaweedfs =
        |role: &RoleArn| endpoint_of(role).is_some_and(|endpoint| endpoint.kind == Kind::Seaweedfs);
    let first = role.map(|found| {
        match RoleArn::without_account(found.value) {
            Some(role) if is_seaweedfs(&role) => Ok(role),
            Some(_) => Err(sources.refuse(found, "expected a role ARN with an account, such as arn:aws:iam::111122223333:role/app, or an entry for SeaweedFS in aws.endpoints")),
            None => read(found),
        }
    });
    let (first, chain) = (first.transpose()?, Chain::read(sources, read)?);
    let endpoint = first.as_deref().and_then(endpoint_of);
    if let Some(found) =
        chain::request(sources).filter(|_| endpoint.as_ref().is_some_and(|e| e.kind != Kind::Aws))
    {
        return Err(sources.refuse(found, "the first role is in a store, which cannot chain roles"));
    }
    let is_amazons = first.as_ref().is_none_or(RoleArn::is_aws);
    let stray = chain.iter().flat_map(Chain::hops).find(|hop| hop.role.is_aws() != is_amazons);
    if let Some((found, hop)) = chain::request(sources).zip(stray) {
        return Err(
            sources.refuse(found, format_args!("{} is not in the same service as the first role", hop.role))
        );
    }
    let block_node = sources.switch(&keys::BLOCK_NODE).unwrap_or(settings.block_node_identity);
    let mut identity = AwsIdentity {
        role: None,
        audience: settings.pod_identity.audience.clone(),
        region,
        region_purpose,
        lifetime: sources.lifetime(&keys.expiration, settings.token_expiration, 600),
        regional_sts: sources.switch(&keys.regional_sts).unwrap_or(settings.sts_regional_endpoints),
        session_name: None,
        blocks_node: block_node
            || chain.is_some()
            || endpoint.as_ref().is_some_and(|endpoint| endpoint.is_store()),
        chain,
        sidecar: None,
        endpoint: endpoint.clone(),
        settings: settings.clone(),
        keys: keys.clone(),
    };
    let Some((found, first)) = role.zip(first) else {
        if let Some(found) = sources.find(&keys::MODE)
            && sources.parse::<sidecar::Mode>(found)? == sidecar::Mode::Metadata
        {
            sources.doubt(found, "ignored: EKS Pod Identity has the node's agent for this");
        }
        return Ok(identity);
    };

    if endpoint.is_none() && !first.is_aws() {
        sources.doubt(found, "it is not Amazon's role, and its token would go to Amazon: add the store to aws.endpoints in podvisa's config");
    }
    match endpoint.as_ref().and_then(|endpoint| endpoint.region.clone()) {
        _ if region_purpose == Purpose::Setting => {}
        Some(region) => (identity.region, identity.region_purpose) = (Some(region), Purpose::Setting),
        // A store takes any region, and most SDKs want one.
        None if identity.region.is_none() && endpoint.is_some() && identity.is_elsewhere(&first) => {
            (identity.region, identity.region_purpose) = (Some(builtin(ANY_REGION)), Purpose::Guess);
        }
        None => {}
    }
    identity.role = Some(first);
    identity.audience =
        sources.setting(&keys.audience).unwrap_or_else(|| identity.configured_audience().clone());
    mode::choose(&mut identity, sources, pod)?;
    if sources.switch(&keys::SESSION_NAME).unwrap_or(settings.pod_session_name) {
        match sources.find(&keys::SESSION_NAME) {
            _ if identity.chain.is_none() && identity.sidecar.is_none() => {
                identity.session_name = Some(session_name(&pod.metadata.name))
            }
            Some(found) => sources.doubt(
                found,
                "with further roles or the sidecar, sessions are named after the ServiceAccount",
            ),
            None => {}
        }
    }
    Ok(identity)
}

fn read_role(
    aws: &Aws,
    sources: &Sources<'_>,
    found: Found<'_>,
    region: Option<&str>,
) -> Result<RoleArn, Refusal> {
    let role =
        RoleArn::complete(found.value, aws.settings.account_id.as_deref(), region).map_err(|unusable| {
            Refusal {
                needs_config: matches!(unusable, arn::Unusable::NoAccount),
                ..sources.refuse(found, unusable)
            }
        })?;
    if let Some(region) =
        region.filter(|region| role.is_aws() && arn::partition_of(region) != role.partition())
    {
        sources.doubt(
            found,
            format_args!("region {region} is in another partition, {}", arn::partition_of(region)),
        );
    }
    Ok(role)
}

/// STS takes 2 to 64 characters. A name that is yet to be generated always fits.
fn session_name(pod: &str) -> EnvVar {
    const NAME: &str = "AWS_ROLE_SESSION_NAME";
    match pod.chars().count() {
        0 | 2..=64 => EnvVar::of_pod(NAME, "metadata.name"),
        1 => EnvVar::new(Purpose::Setting, NAME, &format!("pod-{pod}")),
        _ => EnvVar::new(Purpose::Setting, NAME, &format!("{pod:.64}")),
    }
}
