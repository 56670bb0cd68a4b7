//! What Azure's SDKs need in a container.

use std::sync::Arc;

use crate::{
    decision::{
        container::UserContainer,
        finding::Concern,
        identity::{Dir, EnvVar, Grant, Identity, Layout, OR_SKIP, Purpose},
        sidecar::Part,
    },
    providers::azure::{
        NAME, SKIP, Settings,
        checks::concerns,
        settings::{ClientId, Paths, TenantId},
        signin::metadata,
    },
};

pub const CLIENT_ID: &str = "AZURE_CLIENT_ID";
pub const TENANT_ID: &str = "AZURE_TENANT_ID";
pub const TOKEN_FILE: &str = "AZURE_FEDERATED_TOKEN_FILE";
pub const IDENTIFYING: [&str; 4] = [CLIENT_ID, TENANT_ID, TOKEN_FILE, metadata::ENDPOINT];
pub const AUTHORITY: &str = "AZURE_AUTHORITY_HOST";
pub const STATIC_KEY: &str = "AZURE_CLIENT_SECRET";
pub const NO_CLIENT_WHO: &str = "the client that the application names";

#[derive(Debug)]
pub struct AzureIdentity {
    pub client: Option<ClientId>,
    pub tenant: Option<TenantId>,
    pub volume: String,
    pub lifetime: i64,
    pub sidecar: Option<Part>,
    pub settings: Arc<Settings>,
}

impl Identity for AzureIdentity {
    fn provider(&self) -> &str {
        NAME
    }

    fn who(&self) -> String {
        self.client.as_deref().unwrap_or(NO_CLIENT_WHO).into()
    }

    fn layout(&self) -> Layout<'_> {
        let (mount_path, token_path) = match self.settings.layout {
            Paths::V1_5 => ("/var/run/secrets/azure/tokens", "azure-identity-token"),
            Paths::V1_6 => ("/var/run/secrets/azure/wi", "token/azure-identity-token"),
        };
        let (volume, audience, lifetime) = (&self.volume, &self.settings.audience, self.lifetime);
        Layout { volume, mount_path, token_path, audience, lifetime, skip: Some(&SKIP), ..Layout::default() }
    }

    fn grant(&self, dir: &Dir<'_>) -> Grant {
        let variables = [
            self.client.as_ref().map(|id| EnvVar::new(Purpose::Identity, CLIENT_ID, id)),
            self.tenant.as_ref().map(|id| EnvVar::new(Purpose::Identity, TENANT_ID, id)),
            self.sidecar
                .is_none()
                .then(|| EnvVar::new(Purpose::Pointer, TOKEN_FILE, &dir.file(self.layout().token_path))),
            Some(EnvVar::new(Purpose::Setting, AUTHORITY, self.settings.authority())),
        ];
        let of_sidecar = self.sidecar.iter().flat_map(|_| metadata::variables(dir));
        Grant { variables: variables.into_iter().flatten().chain(of_sidecar).collect(), files: Vec::new() }
    }

    fn objection(&self, container: &UserContainer<'_>, _: &Grant) -> Option<String> {
        self.sidecar.as_ref()?;
        let is_another =
            |own: &str| self.client.as_deref().is_some_and(|ours| !own.eq_ignore_ascii_case(ours));
        let (name, effect) = if container.literal(CLIENT_ID).is_some_and(is_another) {
            (CLIENT_ID, "the sidecar serves only the ServiceAccount's client")
        } else if container.literal(metadata::PASSWORD).is_some() {
            (metadata::PASSWORD, "the sidecar would turn its SDKs away")
        } else {
            container.literal(TOKEN_FILE).filter(|file| container.holders(file).next().is_none())?;
            (TOKEN_FILE, "with the sidecar, no token is mounted there")
        };
        Some(format!("sets its own {name}, and {effect}. {OR_SKIP}"))
    }

    fn sidecar(&self) -> Option<&Part> {
        self.sidecar.as_ref()
    }

    fn can_be_verified(&self) -> bool {
        self.client.is_some() && self.tenant.is_some()
    }

    fn concerns(&self, container: &UserContainer<'_>) -> Vec<Concern> {
        concerns::of(self, container)
    }
}
