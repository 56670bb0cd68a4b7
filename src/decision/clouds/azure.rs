//! Azure Workload Identity.

use serde::Deserialize;

use crate::decision::{
    Refusal,
    config_map::sha256,
    grant::{Bare, Dir, Grant, Identity, Layout, Role, Wanted},
    keys::{AZURE_LABEL, Key},
    pod::{Metadata, Pod},
    sources::Sources,
    values::{Audience, Seconds, Switch, Url, builtin, checked_text, is_made_of, optional},
};

pub const CLIENT: &str = "AZURE_CLIENT_ID";
pub const STATIC_KEY: &str = "AZURE_CLIENT_SECRET";
pub const IDENTIFYING: [&str; 3] = [CLIENT, "AZURE_TENANT_ID", "AZURE_FEDERATED_TOKEN_FILE"];

checked_text!(ClientId, "a client ID such as 11111111-2222-3333-4444-555555555555", |text| is_made_of(
    text, "-"
));
checked_text!(TenantId, "a tenant ID such as 11111111-2222-3333-4444-555555555555, or a domain", |text| {
    text.starts_with(|c: char| c.is_ascii_alphanumeric()) && is_made_of(text, "-.")
});

/// The `azure` section of the config.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    #[serde(deserialize_with = "optional")]
    pub tenant_id: Option<TenantId>,
    pub cloud: Cloud,
    #[serde(deserialize_with = "optional")]
    pub authority_host: Option<Url>,
    pub audience: Audience,
    pub layout: Paths,
}

impl Default for Settings {
    fn default() -> Self {
        let audience = builtin("api://AzureADTokenExchange");
        Self { tenant_id: None, cloud: Cloud::Public, authority_host: None, audience, layout: Paths::V1_5 }
    }
}

#[derive(Debug, Clone, Copy, Deserialize)]
pub enum Cloud {
    #[serde(rename = "AzurePublicCloud")]
    Public,
    #[serde(rename = "AzureUSGovernmentCloud")]
    UsGovernment,
    #[serde(rename = "AzureChinaCloud")]
    China,
    #[serde(rename = "AzureGermanCloud")]
    German,
}

/// The release of Azure's own webhook whose paths to use.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
pub enum Paths {
    #[serde(rename = "v1.5")]
    V1_5,
    #[serde(rename = "v1.6")]
    V1_6,
}

#[derive(Debug)]
pub struct Azure {
    pub client: Option<ClientId>,
    pub tenant: Option<TenantId>,
    pub authority: String,
    pub audience: Audience,
    paths: Paths,
    volume: String,
    lifetime: i64,
}

pub fn is_asked_for(pod: &Metadata<'_>) -> bool {
    pod.labels.get(AZURE_LABEL).is_some_and(|value| value.parse() == Ok(Switch(true)))
}

pub fn resolve(sources: &Sources<'_>, pod: &Pod<'_>) -> Result<Option<Azure>, Refusal> {
    let Some(settings) = sources.config.azure.as_ref().filter(|_| is_asked_for(&pod.metadata)) else {
        return Ok(None);
    };
    if let Some(found) = sources.all(Key::AzureProxy).find(|found| found.value.parse() != Ok(Switch(false))) {
        let why = "podvisa leaves out Azure's proxy sidecar, which needs a privileged container. Remove the annotation \
                   and use an SDK that reads AZURE_FEDERATED_TOKEN_FILE";
        return Err(sources.refuse(found, why));
    }
    let custom_endpoint = |(key, value): &(&str, &str)| {
        key.starts_with("azure.workload.identity/use-") && value.parse() == Ok(Switch(true))
    };
    if let Some((key, _)) = pod.metadata.annotations.iter().find(custom_endpoint) {
        return Err(Refusal::new(format!(
            "{key} on the pod asks for a custom token endpoint, which podvisa leaves out. \
             Remove the annotation and use a federated credential"
        )));
    }
    build(sources, settings, &pod.metadata).map(Some)
}

/// What a pod of this ServiceAccount would get by carrying the label.
pub fn offered(sources: &Sources<'_>) -> Result<Option<Azure>, Refusal> {
    let settings = sources.config.azure.as_ref().filter(|_| sources.find(Key::AzureClient).is_some());
    settings.map(|settings| build(sources, settings, &Metadata::default())).transpose()
}

fn build(sources: &Sources<'_>, settings: &Settings, pod: &Metadata<'_>) -> Result<Azure, Refusal> {
    let is_guid = |text: &str| {
        text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
            && text.bytes().all(|b| b == b'-' || b.is_ascii_hexdigit())
    };
    let client = sources.identity(Key::AzureClient)?;
    if let Some(found) = sources.find(Key::AzureClient).filter(|found| !is_guid(found.value)) {
        sources.warn(sources.describe(found, "Entra ID's client IDs are GUIDs"));
    }
    let tenant = match sources.all(Key::AzureTenant).next() {
        // Azure's webhook lets an empty annotation switch the default tenant off.
        Some(found) if found.value.is_empty() => None,
        Some(found) => Some(sources.parse(found)?),
        None => settings.tenant_id.clone(),
    };
    let authority = settings.authority_host.as_deref().unwrap_or(match settings.cloud {
        Cloud::Public => "https://login.microsoftonline.com/",
        Cloud::UsGovernment => "https://login.microsoftonline.us/",
        Cloud::China => "https://login.chinacloudapi.cn/",
        Cloud::German => "https://login.microsoftonline.de/",
    });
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
    Ok(Azure {
        client,
        tenant,
        authority: authority.into(),
        audience: settings.audience.clone(),
        paths: settings.layout,
        volume,
        lifetime: sources
            .setting::<Seconds<3600, 86_400>>(Key::AzureExpiration)
            .map_or(3600, |seconds| seconds.0),
    })
}

impl Identity for Azure {
    fn cloud(&self) -> &'static str {
        "azure"
    }

    fn who(&self) -> String {
        self.client.as_deref().unwrap_or("the client that the application names").into()
    }

    fn layout(&self) -> Layout<'_> {
        let (mount_path, token_path) = match self.paths {
            Paths::V1_5 => ("/var/run/secrets/azure/tokens", "azure-identity-token"),
            Paths::V1_6 => ("/var/run/secrets/azure/wi", "token/azure-identity-token"),
        };
        Layout {
            volume: &self.volume,
            mount_path,
            token_path,
            audience: &self.audience,
            lifetime: self.lifetime,
            spread: 0,
            skip: Key::AzureSkip,
            label: None,
        }
    }

    fn grant(&self, dir: &Dir<'_>) -> Grant {
        let [client, tenant, token] = IDENTIFYING;
        let variables = [
            self.client.as_ref().map(|id| Wanted::new(Role::Identity, client, id)),
            self.tenant.as_ref().map(|id| Wanted::new(Role::Identity, tenant, id)),
            Some(Wanted::new(Role::Pointer, token, &dir.file(self.layout().token_path))),
            Some(Wanted::new(Role::Setting, "AZURE_AUTHORITY_HOST", &self.authority)),
        ];
        Grant { variables: variables.into_iter().flatten().collect(), files: Vec::new() }
    }

    fn stands_aside(&self, _: &Bare<'_>, _: &Grant) -> bool {
        false
    }

    fn caution(&self, container: &Bare<'_>) -> Option<String> {
        if container.sets(STATIC_KEY) {
            return Some(format!(
                "sets {STATIC_KEY}, which DefaultAzureCredential prefers to the pod's identity"
            ));
        }
        let [client, tenant, _] = IDENTIFYING;
        [(client, self.client.is_some(), "client-id"), (tenant, self.tenant.is_some(), "tenant-id")]
            .into_iter()
            .find(|(name, given, _)| !given && !container.sets(name))
            .map(|(name, _, key)| {
                format!("gets no {name}: the ServiceAccount has no azure.workload.identity/{key}")
            })
    }
}
