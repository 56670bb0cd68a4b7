//! AWS: IAM roles for service accounts (IRSA), EKS Pod Identity, and the stores that copy IRSA.

mod arn;
mod checks;
mod endpoint;
mod flags;
mod inject;
mod relay;
mod settings;
mod signin;
mod stores;
mod trust;

use std::sync::Arc;

use checks::{concerns, credentials};
use clap::{Args, FromArgMatches};
use inject::{chain, guard, identity, keys, lists, request};
use keys::Keys;
use settings::Settings;
pub use signin::sts::STS;
use signin::{metadata, whoami};

use super::{
    Definition, Informed, Input, Principal, Provider,
    credentials::CredentialKind,
    definition::Conflict,
    downcast,
    relaying::{Basis, Protocol},
};
use crate::{
    decision::{
        self,
        config_map::{ConfigMap, FILES},
        identity::Identity,
        injector::{Declined, Injector, Names, Resolved, shapes},
        pod::Pod,
        shape::{is_address, is_path},
        sources::{Origin, Sources},
    },
    providers::definition::{Providers, Section, Surroundings},
};

const NAME: &str = "aws";
const DEFAULTS: &str = "podvisa-aws-defaults";
const ROLES_CONFIG_MAP: Input = Input::Object {
    group: "",
    version: "v1",
    kind: "ConfigMap",
    namespaced: true,
    name: "pod-identity-webhook",
};

#[derive(Debug, Clone)]
struct Aws {
    settings: Arc<Settings>,
    keys: Arc<Keys>,
    names: Names,
    pod_identities: lists::PodIdentities,
    roles: lists::Roles,
}

pub const DEFINITION: Definition = Definition {
    endpoint_flags: &[(signin::STS_FLAG, "In place of AWS's STS")],
    flags: &[("metadata", metadata::Flags::augment_args), ("serve", flags::Flags::augment_args)],
    sidecar_routes: |flags, shared| metadata::Flags::from_arg_matches(flags)?.routes(shared),
    relay_signer: relay::signer,
    whoami: |env| Box::pin(whoami::run(env)),
    ..Definition::of::<Settings>()
};

impl Section for Settings {
    const NAME: &'static str = NAME;

    fn build(section: Option<Self>, around: Surroundings<'_>) -> Result<Providers, Conflict> {
        let mut settings = section.unwrap_or_default();
        if let Some(flags) = around.flags.and_then(|flags| flags::Flags::from_arg_matches(flags).ok()) {
            flags.apply(&mut settings)?;
        }
        settings.endpoints.iter().enumerate().try_for_each(|(at, endpoint)| endpoint.check(at))?;
        let keys = Keys::new(&settings.annotation_prefix);
        let names = Names {
            provider: NAME.into(),
            title: "an AWS".into(),
            keys: keys.all(),
            foreign_suffixes: &["ecr-role-arn"],
            // Some clusters run the EKS webhook with this prefix.
            foreign_keys: &["sts.amazonaws.com/role-arn"],
            variable_prefixes: &["AWS_", endpoint::NODE_CAS, endpoint::CA_FOLDERS],
            identifying: [identity::IRSA, identity::POD_IDENTITY, [chain::CONFIG_FILE, endpoint::STS_URL]]
                .concat()
                .into_iter()
                .map(Into::into)
                .collect(),
            shapes: shapes([
                (identity::ROLE, arn::is_role),
                (identity::TOKEN_FILE, is_path),
                (identity::POD_IDENTITY[0], is_address),
                (identity::POD_IDENTITY[1], is_path),
                (chain::CONFIG_FILE, is_path),
                (endpoint::STS_URL, is_address),
            ]),
            identifying_flags: &["--aws-role=", "--aws-assume-role=", "--aws-external-id="],
            routing: &[
                identity::REGIONS[0],
                identity::REGIONS[1],
                endpoint::STS_URL,
                concerns::ANY_URL,
                "AWS_PROFILE",
            ],
            files: Some(FILES),
            shadowing: concerns::STATIC_KEYS.map(|(name, ..)| name.into()).into(),
            defaults: &[DEFAULTS],
            labels: &[identity::POD_IDENTITY_LABEL],
            ..Names::default()
        };
        let (settings, keys) = (settings.into(), keys.into());
        Ok(vec![Arc::new(Aws {
            settings,
            keys,
            names,
            pod_identities: Default::default(),
            roles: Default::default(),
        })])
    }
}

impl Injector for Aws {
    fn names(&self) -> &Names {
        &self.names
    }

    fn resolve(&self, sources: &Sources<'_>, pod: &Pod<'_>) -> Resolved {
        Ok(request::resolve(self, sources, pod)?.map(|identity| Box::new(identity) as _))
    }

    fn guard(&self) -> Option<decision::guard::Rule> {
        self.settings.enabled.then(|| guard::rule(self))
    }

    fn declines(&self, _: &str, _: &str) -> Option<Declined> {
        (!self.settings.enabled).then_some(Declined { why: "aws.enabled is false", on_purpose: true })
    }

    fn defaults(&self) -> Vec<ConfigMap> {
        let data = |region: &str| identity::REGIONS.map(|name| (name.into(), region.into())).into();
        vec![ConfigMap {
            name: DEFAULTS.into(),
            data: self.settings.region.as_deref().map(data).unwrap_or_default(),
        }]
    }
}

impl Provider for Aws {
    fn relay_basis(&self, protocol: Protocol, scope: Option<&str>) -> Option<Result<Basis, &'static str>> {
        Some(relay::scope(protocol, scope).map(Basis::of::<identity::AwsIdentity>))
    }

    fn principal<'a>(&self, identity: &'a dyn Identity) -> Option<&'a dyn Principal> {
        downcast::<identity::AwsIdentity>(identity)
    }

    fn origin(&self, sources: &Sources<'_>) -> Option<Origin> {
        let (namespace, name) = (sources.account.namespace, sources.account.name);
        if self.pod_identities.contains(namespace, name) {
            return Some(Origin::List);
        }
        let found = [&self.keys.role, &keys::POD_IDENTITY].into_iter().filter_map(|key| sources.asking(key));
        found.map(|found| found.origin).chain(self.roles.entry(namespace, name).map(|_| Origin::List)).max()
    }

    fn credentials(&self) -> Vec<CredentialKind> {
        credentials::kinds(self)
    }

    fn inputs(&self) -> Vec<Input> {
        let file = self.settings.pod_identity.identities_file.clone().map(Input::File);
        file.into_iter().chain(self.settings.watch_config_map.then_some(ROLES_CONFIG_MAP)).collect()
    }

    fn with_input(&self, input: &Input, content: &str) -> Result<Informed, String> {
        let (mut informed, mut warnings) = (self.clone(), Vec::new());
        let read = match input {
            Input::File(_) => lists::PodIdentities::parse(content).map(|list| informed.pod_identities = list),
            Input::Object { .. } => {
                lists::Roles::parse(content, &self.keys).map(|read| (informed.roles, warnings) = read)
            }
        };
        read.map(|()| (Arc::new(informed) as _, warnings)).map_err(|error| error.to_string())
    }
}
