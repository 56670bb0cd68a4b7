//! What Google's SDKs and tools need in a container.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{adc, keys, request};
use crate::{
    decision::{
        allow::Named,
        config_map::Data,
        container::UserContainer,
        finding::Concern,
        identity::{Dir, EnvVar, Grant, Identity, Layout, Purpose},
        record::Record,
        sidecar,
        sources::Sources,
        values::DnsName,
    },
    providers::gcp::{
        Federation, Gcp, Keys, NAME, Settings,
        checks::concerns,
        settings::{DEFAULT_UNIVERSE, Email, Lifetime, Provider},
        signin::metadata,
    },
};

pub const CREDENTIALS: &str = "GOOGLE_APPLICATION_CREDENTIALS";
pub const POINTERS: [&str; 2] = [CREDENTIALS, metadata::HOST];
/// The init container of pfnet's webhook has this, and makes its own file.
pub const PEER_SETUP: &str = "GCP_WORKLOAD_IDENTITY_PROVIDER";
pub const MOUNT_PATH: &str = "/var/run/secrets/tokens/gcp-ksa";
pub const TOKEN: &str = "token";
pub const PROJECT: &str = "GOOGLE_CLOUD_PROJECT";
const CLI_PROJECT: &str = "CLOUDSDK_CORE_PROJECT";
const CLI_REGION: &str = "CLOUDSDK_COMPUTE_REGION";
pub const OWN_FILE_WHO: &str = "the account in ConfigMap ";
/// In the record: the audience for STS, which the guard cannot read from the file.
pub const FEDERATION_NOTE: &str = "federation";

/// What annotations may choose about the credential file. With the config, it yields the file.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Choices {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider: Option<Provider>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub email: Option<Email>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lifetime: Option<Lifetime>,
}

#[derive(Debug)]
pub enum Delivery {
    File,
    /// The user's own ConfigMap holds the file.
    OwnFile(DnsName),
    Metadata(sidecar::Part),
}

#[derive(Debug)]
pub struct GcpIdentity {
    pub federation: Federation,
    pub choices: Choices,
    pub delivery: Delivery,
    pub audience: String,
    pub subject: String,
    pub lifetime: i64,
    /// Those that do not depend on the delivery.
    pub variables: Vec<EnvVar>,
    pub settings: Arc<Settings>,
    pub keys: Arc<Keys>,
}

pub fn default_project(gcp: &Gcp) -> Option<&str> {
    let pool = gcp.settings.pool.as_ref().or(gcp.membership.workload_identity_pool.as_ref());
    let pool_project =
        pool.and_then(|pool| pool.strip_suffix(".svc.id.goog")).filter(|name| !name.contains('.'));
    gcp.settings.project_id.as_deref().or(pool_project)
}

/// The variables that are the same for the whole cluster.
pub fn defaults(gcp: &Gcp) -> Data {
    let all = [
        (PROJECT, default_project(gcp)),
        (CLI_PROJECT, default_project(gcp)),
        (CLI_REGION, gcp.settings.region.as_deref()),
    ];
    all.into_iter().filter_map(|(name, value)| Some((name.into(), value?.into()))).collect()
}

/// The project, the region and the universe. Without a project, Node's library can fail to get a token at all.
pub fn variables(gcp: &Gcp, choices: &Choices) -> Vec<EnvVar> {
    let defaults = defaults(gcp);
    let default =
        |name: &'static str| defaults.get(name).map(|value| EnvVar::new(Purpose::Default, name, value));
    let from_email =
        |purpose, name: &'static str| Some(EnvVar::new(purpose, name, choices.email.as_ref()?.project()?));
    // pfnet's webhook gives gcloud the impersonated account's project.
    let pfnet = choices.provider.as_ref().and_then(|_| from_email(Purpose::Setting, CLI_PROJECT));
    let project = default(PROJECT).or_else(|| from_email(Purpose::Guess, PROJECT));
    // Clients refuse credentials from another universe than the one that they were told of.
    let universe = |name: &'static str| {
        let domain = &*gcp.settings.universe_domain;
        (domain != DEFAULT_UNIVERSE).then(|| EnvVar::new(Purpose::Setting, name, domain))
    };
    let all = [
        project.map(|wanted| wanted.unless(&["GCLOUD_PROJECT"])),
        pfnet.or_else(|| default(CLI_PROJECT)).or_else(|| from_email(Purpose::Guess, CLI_PROJECT)),
        default(CLI_REGION),
        universe("GOOGLE_CLOUD_UNIVERSE_DOMAIN"),
        universe("CLOUDSDK_CORE_UNIVERSE_DOMAIN"),
    ];
    all.into_iter().flatten().collect()
}

impl Identity for GcpIdentity {
    fn provider(&self) -> &str {
        NAME
    }

    fn who(&self) -> String {
        match (&self.delivery, &self.choices.email, &self.federation) {
            (Delivery::OwnFile(name), ..) => format!("{OWN_FILE_WHO}{name}"),
            (_, Some(email), _) => email.to_string(),
            (_, None, Federation::Fleet { pool, .. }) => format!("{} in {pool}", self.subject),
            (_, None, Federation::Plain(provider)) => format!("{} in {}", self.subject, provider.resource()),
        }
    }

    fn named<'a>(&'a self, sources: &'a Sources<'_>) -> Vec<Named<'a>> {
        let named = |name: &str, by| Named { name: name.into(), by };
        let Choices { email, provider, .. } = &self.choices;
        let by_email = || sources.nearest([&keys::GKE_ACCOUNT, &self.keys.account]);
        let mut all = Vec::from_iter(email.iter().map(|email| named(email, by_email())));
        // `trust` would create this provider, and the cluster's subjects would get all that its pool has.
        all.extend(
            provider.iter().map(|provider| named(provider.resource(), sources.find(&self.keys.provider))),
        );
        match self.delivery {
            Delivery::OwnFile(_) => all.push(named(&self.who(), sources.find(&keys::CONFIG_MAP))),
            _ if all.is_empty() => all.push(named(&self.who(), sources.find(&keys::SWITCH))),
            _ => {}
        }
        if let Federation::Plain(_) = self.federation {
            let configured = request::configured_audience(&self.settings, &self.federation, &self.choices);
            all.extend(Named::audience(&self.audience, &configured, sources.find(&self.keys.audience)));
        }
        let charged = self.quota_project().map(|project| format!("projects/{project}"));
        all.extend(charged.map(|project| named(&project, sources.find(&keys::QUOTA_PROJECT))));
        all
    }

    fn layout(&self) -> Layout<'_> {
        Layout {
            volume: "gcp-ksa",
            mount_path: MOUNT_PATH,
            token_path: TOKEN,
            audience: &self.audience,
            lifetime: self.lifetime,
            skip: Some(&self.keys.skip),
            ..Layout::default()
        }
    }

    fn grant(&self, dir: &Dir<'_>) -> Grant {
        let mut grant = match &self.delivery {
            Delivery::File => adc::kept(&self.federation, &self.choices, &self.settings.universe_domain, dir),
            Delivery::OwnFile(config_map) => adc::own(config_map, dir),
            Delivery::Metadata(_) => metadata::grant(dir.sidecar_port),
        };
        grant.variables.extend(self.variables.iter().cloned());
        grant
    }

    fn leaves_alone(&self, container: &UserContainer<'_>, grant: &Grant) -> bool {
        let is_own = |name: &&str| match grant.pointer().filter(|pointer| pointer.name == *name) {
            Some(pointer) => container.overrides(pointer).is_some(),
            None => container.sets(name),
        };
        container.sets(PEER_SETUP) || POINTERS.iter().any(is_own)
    }

    fn can_be_verified(&self) -> bool {
        true
    }

    fn concerns(&self, container: &UserContainer<'_>) -> Vec<Concern> {
        concerns::of(self, container)
    }

    fn sidecar(&self) -> Option<&sidecar::Part> {
        if let Delivery::Metadata(part) = &self.delivery { Some(part) } else { None }
    }

    fn note(&self, record: &mut Record) {
        if matches!(self.delivery, Delivery::File) && self.choices != Choices::default() {
            record.notes.insert(adc::NOTE.into(), serde_json::json!(self.choices));
        }
        record.notes.insert(FEDERATION_NOTE.into(), self.federation.sts_audience().into());
    }
}
