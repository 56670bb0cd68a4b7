//! Reads what a pod and its ServiceAccount ask of Azure.

use std::sync::Arc;

use super::identity::AzureIdentity;
use crate::{
    decision::{
        Refusal,
        config_map::sha256,
        pod::Metadata,
        shape::is_guid,
        sources::Sources,
        values::{Seconds, Switch, quoted},
    },
    providers::azure::{
        CLIENT, EXPIRATION, LABEL, MODE, PROXY, Settings, TENANT, settings::Paths, signin::metadata,
    },
};

/// The label decides where the pod has it, and otherwise a client ID asks. `guard.rs` asks the same in CEL.
pub fn is_asked(sources: &Sources<'_>, pod: &Metadata<'_>) -> Result<bool, Refusal> {
    let Some(value) = pod.labels.get(LABEL).filter(|value| !value.is_empty()) else {
        return Ok(sources.find(&CLIENT).is_some());
    };
    let unreadable =
        |expected| Refusal::new(format!("the label {LABEL} on the pod is {}; {expected}", quoted(value)));
    value.parse().map(|Switch(is_on)| is_on).map_err(unreadable)
}

pub fn refuse_what_is_left_out(sources: &Sources<'_>, pod: &Metadata<'_>) -> Result<(), Refusal> {
    if let Some(found) = sources.all(&PROXY).find(|found| found.value.parse() != Ok(Switch(false))) {
        let why = "podvisa leaves out Azure's proxy sidecar, which needs a privileged container. Remove the annotation. \
                   For clients that want a managed identity endpoint, set podvisa.dev/azure-mode: metadata";
        return Err(sources.refuse(found, why));
    }
    let custom_endpoint = |(key, value): &(&str, &str)| {
        key.starts_with("azure.workload.identity/use-") && value.parse() == Ok(Switch(true))
    };
    match pod.annotations.iter().find(custom_endpoint) {
        Some((key, _)) => Err(Refusal::new(format!(
            "{key} on the pod asks for a custom token endpoint, which podvisa leaves out. \
             Remove the annotation and use a federated credential"
        ))),
        None => Ok(()),
    }
}

pub fn build(
    settings: &Arc<Settings>,
    sources: &Sources<'_>,
    pod: &Metadata<'_>,
) -> Result<AzureIdentity, Refusal> {
    let client = sources.identity(&CLIENT)?;
    if let Some(found) = sources.find(&CLIENT).filter(|found| !is_guid(found.value)) {
        sources.doubt(found, "Entra ID's client IDs are GUIDs");
    }
    let tenant = match sources.all(&TENANT).next() {
        // Azure's webhook lets an empty annotation switch the default tenant off.
        Some(found) if found.value.is_empty() => None,
        Some(found) => Some(sources.parse(found)?),
        None => settings.tenant_id.clone(),
    };
    let volume = match settings.layout {
        Paths::V1_5 => "azure-identity-token".into(),
        Paths::V1_6 => {
            let name = if pod.name.is_empty() {
                format!("{} (prefix)", &*pod.generate_name)
            } else {
                pod.name.to_string()
            };
            format!("azure-workload-identity-reserved-{:.30}", sha256(&name))
        }
    };
    let lifetime = sources.setting::<Seconds<3600, 86_400>>(&EXPIRATION).map_or(3600, |seconds| seconds.0);
    let mut identity =
        AzureIdentity { client, tenant, volume, lifetime, sidecar: None, settings: settings.clone() };
    if let Some(mode) = sources.asking_for_sidecar(&MODE) {
        let unknown = || sources.refuse(mode, format_args!("the sidecar needs {} and a tenant", CLIENT.name));
        identity.sidecar = Some(metadata::part(&identity).ok_or_else(unknown)?);
    }
    Ok(identity)
}
