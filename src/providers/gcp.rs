//! Google Cloud: fleet pools, self-managed pools and plain Workload Identity Federation.

mod checks;
mod federation;
mod inject;
mod relay;
mod settings;
mod signin;
mod trust;

use std::sync::Arc;

use checks::{concerns, credentials, gke};
use clap::{Args, FromArgMatches};
use federation::{Federation, Membership};
use futures::FutureExt;
use inject::{adc, guard, identity, keys, request};
use keys::Keys;
use settings::Settings;
pub use signin::STS;
use signin::{metadata, whoami};

use super::{
    Definition, Informed, Input, Principal, Provider,
    checks::Platform,
    credentials::CredentialKind,
    definition::Conflict,
    downcast,
    relaying::{Basis, Protocol},
};
use crate::{
    decision::{
        self,
        config_map::ConfigMap,
        globs::Globs,
        identity::Identity,
        injector::{Declined, Injector, Names, Resolved, shapes},
        pod::Pod,
        shape::{is_host, is_path},
        sources::{Origin, Sources},
    },
    providers::definition::{Providers, Section, Surroundings},
};

const NAME: &str = "gcp";
/// The second lacks the libraries' project, for a container that names its own in another variable.
const DEFAULTS: [&str; 2] = ["podvisa-gcp-defaults", "podvisa-gcp-cli-defaults"];
const MEMBERSHIP: Input = Input::Object {
    group: "hub.gke.io",
    version: "v1",
    kind: "Membership",
    namespaced: false,
    name: "membership",
};

#[derive(Debug, Clone)]
struct Gcp {
    settings: Arc<Settings>,
    keys: Arc<Keys>,
    names: Names,
    /// Empty unless the config says to read it.
    membership: Membership,
}

pub const DEFINITION: Definition = Definition {
    endpoint_flags: &[
        (signin::STS_FLAG, "In place of https://sts.googleapis.com"),
        (signin::IAM_FLAG, "In place of https://iamcredentials.googleapis.com"),
    ],
    flags: &[("metadata", metadata::Flags::augment_args)],
    sidecar_routes: |flags, shared| metadata::Flags::from_arg_matches(flags)?.routes(shared),
    relay_signer: relay::signer,
    whoami: |env| Box::pin(whoami::run(env).map(Vec::from_iter)),
    ..Definition::of::<Settings>()
};

impl Section for Settings {
    const NAME: &'static str = NAME;

    fn build(section: Option<Self>, _: Surroundings<'_>) -> Result<Providers, Conflict> {
        let settings = section.unwrap_or_default();
        settings.check()?;
        let keys = Keys::new(&settings.annotation_prefix);
        let names = Names {
            provider: NAME.into(),
            title: "a Google".into(),
            keys: keys.all(),
            differs_by_namespace: !settings.pools.is_empty(),
            foreign_suffixes: &["injection-mode", "gcloud-run-as-user", "external-credentials-json"],
            variable_prefixes: &["GOOGLE_", "GCE_METADATA_", "CLOUDSDK_", "BOTO_CONFIG"],
            identifying: identity::POINTERS.map(Into::into).into(),
            shapes: shapes([(identity::CREDENTIALS, is_path), (metadata::HOST, is_host)]),
            shadowing: [identity::CREDENTIALS]
                .into_iter()
                .chain(concerns::TOOLS_CREDENTIALS.map(|(name, _)| name))
                .map(Into::into)
                .collect(),
            identifying_flags: &["--audience=", "--impersonate="],
            files: Some(adc::CONFIG_MAP),
            defaults: &DEFAULTS,
            annotations: &[adc::BOTO_ANNOTATION],
            hostnames: &[metadata::HOSTNAME],
            ..Names::default()
        };
        Ok(vec![Arc::new(Gcp {
            settings: settings.into(),
            keys: keys.into(),
            names,
            membership: Membership::default(),
        })])
    }
}

impl Injector for Gcp {
    fn names(&self) -> &Names {
        &self.names
    }

    fn resolve(&self, sources: &Sources<'_>, _: &Pod<'_>) -> Resolved {
        Ok(request::resolve(self, sources)?.map(|identity| Box::new(identity) as _))
    }

    fn guard(&self) -> Option<decision::guard::Rule> {
        Some(guard::rule(self))
    }

    fn declines(&self, key: &str, namespace: &str) -> Option<Declined> {
        let why = "Google is not configured (gcp.pool or gcp.provider)";
        (!self.settings.covers(namespace) && key != self.keys.provider.name)
            .then_some(Declined { why, on_purpose: false })
    }

    fn defaults(&self) -> Vec<ConfigMap> {
        let all = identity::defaults(self);
        let for_cli = all
            .iter()
            .filter(|(name, _)| *name != identity::PROJECT)
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect();
        DEFAULTS
            .into_iter()
            .zip([all, for_cli])
            .map(|(name, data)| ConfigMap { name: name.into(), data })
            .collect()
    }
}

impl Provider for Gcp {
    fn relay_basis(&self, protocol: Protocol, scope: Option<&str>) -> Option<Result<Basis, &'static str>> {
        Some(relay::scope(protocol, scope).map(Basis::of::<identity::GcpIdentity>))
    }

    fn principal<'a>(&self, identity: &'a dyn Identity) -> Option<&'a dyn Principal> {
        downcast::<identity::GcpIdentity>(identity)
    }

    fn origin(&self, sources: &Sources<'_>) -> Option<Origin> {
        Some(request::request(self, sources).ok()??.origin)
    }

    fn credentials(&self) -> Vec<CredentialKind> {
        credentials::kinds(self)
    }

    fn inputs(&self) -> Vec<Input> {
        self.settings.from_membership.then_some(MEMBERSHIP).into_iter().collect()
    }

    fn with_input(&self, _: &Input, content: &str) -> Result<Informed, String> {
        let membership = Membership::parse(content).map_err(|error| error.to_string())?;
        Ok((Arc::new(Self { membership, ..self.clone() }), Vec::new()))
    }

    fn for_validation(&self, namespaces: &Globs) -> Option<Arc<dyn Provider>> {
        let may_have_pool = self.settings.from_membership
            || self.settings.pools.iter().any(|pool| pool.namespaces.overlaps(namespaces));
        let settings = || Settings { from_membership: true, ..Settings::clone(&self.settings) }.into();
        may_have_pool.then(|| {
            Arc::new(Self { settings: settings(), membership: Membership::example(), ..self.clone() }) as _
        })
    }

    fn platform(&self) -> Option<&'static Platform> {
        Some(&gke::GKE)
    }

    fn on_platform(&self, issuer: &str) -> Option<Arc<dyn Provider>> {
        let pool = gke::pool(issuer).filter(|_| !self.settings.covers_all())?;
        let identity_provider = Some(issuer.parse().ok()?);
        let settings = Settings { pool: Some(pool), identity_provider, ..Settings::clone(&self.settings) };
        Some(Arc::new(Self { settings: settings.into(), ..self.clone() }))
    }

    fn shared_pool(&self, namespace: &str) -> Option<String> {
        match Federation::find(self, namespace, None) {
            Ok(Federation::Fleet { pool, .. }) => Some(pool.to_string()),
            _ => None,
        }
    }
}
