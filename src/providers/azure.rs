//! Azure Workload Identity.

mod checks;
mod inject;
mod relay;
mod settings;
mod signin;
mod trust;

use std::sync::Arc;

use checks::{concerns, credentials};
use clap::{Args, FromArgMatches};
use futures::FutureExt;
use inject::{guard, identity, request};
use settings::Settings;
pub use signin::ENTRA;
use signin::{metadata, whoami};

use super::{
    Definition, Principal, Provider,
    credentials::CredentialKind,
    definition::Conflict,
    downcast,
    relaying::{Basis, Protocol},
};
use crate::{
    decision::{
        self,
        identity::Identity,
        injector::{Declined, Injector, Names, Resolved, shapes},
        keys::{ACCOUNT, ACCOUNT_OR_POD, Carrier, Effect, Key},
        pod::Pod,
        shape::{is_address, is_guid, is_host, is_path},
        sources::Sources,
    },
    providers::definition::{Providers, Section, Surroundings},
};

const NAME: &str = "azure";
const LABEL: &str = "azure.workload.identity/use";
static CLIENT: Key = Key::fixed_main("azure.workload.identity/client-id");
static TENANT: Key = Key::fixed("azure.workload.identity/tenant-id", ACCOUNT).that(Effect::Limits);
static EXPIRATION: Key =
    Key::fixed("azure.workload.identity/service-account-token-expiration", ACCOUNT_OR_POD);
static SKIP: Key = Key::fixed("azure.workload.identity/skip-containers", ACCOUNT_OR_POD).that(Effect::Limits);
static MODE: Key = Key::fixed("podvisa.dev/azure-mode", ACCOUNT_OR_POD);
static PROXY: Key = Key::fixed("azure.workload.identity/inject-proxy-sidecar", &[Carrier::Pod]);

#[derive(Debug)]
struct Azure {
    /// Without them, pods are left to AKS.
    settings: Option<Arc<Settings>>,
    names: Names,
}

pub const DEFINITION: Definition = Definition {
    endpoint_flags: &[(signin::AUTHORITY_FLAG, "In place of Entra ID")],
    flags: &[("metadata", metadata::Flags::augment_args)],
    sidecar_routes: |flags, shared| metadata::Flags::from_arg_matches(flags)?.routes(shared),
    relay_signer: relay::signer,
    whoami: |env| Box::pin(whoami::run(env).map(Vec::from_iter)),
    ..Definition::of::<Settings>()
};

impl Section for Settings {
    const NAME: &'static str = NAME;

    fn build(section: Option<Self>, _: Surroundings<'_>) -> Result<Providers, Conflict> {
        let names = Names {
            provider: NAME.into(),
            title: "an Azure".into(),
            keys: [&CLIENT, &TENANT, &EXPIRATION, &SKIP, &PROXY, &MODE].map(Key::clone).into(),
            foreign_suffixes: &["proxy-sidecar-port", "use"],
            asking_label: Some(LABEL),
            variable_prefixes: &["AZURE_", "IDENTITY_"],
            identifying_flags: &["--azure-client-id=", "--azure-tenant-id="],
            identifying: identity::IDENTIFYING.map(Into::into).into(),
            shapes: shapes([
                (identity::CLIENT_ID, is_guid),
                (identity::TENANT_ID, |tenant| is_guid(tenant) || is_host(tenant)),
                (identity::TOKEN_FILE, is_path),
                (metadata::ENDPOINT, is_address),
            ]),
            shadowing: concerns::STATIC_KEYS.map(|group| group[0].into()).into(),
            routing: &[identity::AUTHORITY, concerns::CHAIN],
            ..Names::default()
        };
        Ok(vec![Arc::new(Azure { settings: section.map(Arc::new), names })])
    }
}

impl Injector for Azure {
    fn names(&self) -> &Names {
        &self.names
    }

    fn resolve(&self, sources: &Sources<'_>, pod: &Pod<'_>) -> Resolved {
        let Some(settings) = &self.settings else { return Ok(None) };
        if !request::is_asked(sources, &pod.metadata)? {
            return Ok(None);
        }
        request::refuse_what_is_left_out(sources, &pod.metadata)?;
        Ok(Some(Box::new(request::build(settings, sources, &pod.metadata)?)))
    }

    fn declines(&self, _: &str, _: &str) -> Option<Declined> {
        let why = "Azure is not configured (azure.tenantId)";
        self.settings.is_none().then_some(Declined { why, on_purpose: false })
    }

    fn guard(&self) -> Option<decision::guard::Rule> {
        self.settings.as_deref().map(guard::rule)
    }
}

impl Provider for Azure {
    fn relay_basis(&self, protocol: Protocol, scope: Option<&str>) -> Option<Result<Basis, &'static str>> {
        Some(relay::scope(protocol, scope).map(Basis::of::<identity::AzureIdentity>))
    }

    fn principal<'a>(&self, identity: &'a dyn Identity) -> Option<&'a dyn Principal> {
        downcast::<identity::AzureIdentity>(identity)
    }

    fn credentials(&self) -> Vec<CredentialKind> {
        credentials::kinds(self)
    }
}
