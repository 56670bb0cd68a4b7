//! Google's part of the sidecar: GKE's metadata server, for one pod.

mod routes;
mod tree;

use std::path::PathBuf;

use super::{
    sts::{Google, Impersonation, Sts, address},
    tokens::Tokens,
};
use crate::{
    decision::{
        identity::{EnvVar, Grant, Purpose},
        sidecar::{AskedBy, LOOPBACK, Part},
        sources::Sources,
        values::DnsName,
    },
    providers::gcp::{
        Federation, Gcp,
        inject::{
            identity::{Choices, MOUNT_PATH, TOKEN, default_project},
            keys,
        },
        settings::{DEFAULT_UNIVERSE, Email, Lifetime, ProjectId},
    },
    signin::sidecar::Shared,
};

pub const HOST: &str = "GCE_METADATA_HOST";
pub const HOSTNAME: &str = "metadata.google.internal";

/// Each SDK reads a different one of the three.
pub fn grant(port: u16) -> Grant {
    let names = [
        (Purpose::Pointer, HOST),
        (Purpose::Setting, "GCE_METADATA_IP"),
        (Purpose::Setting, "GCE_METADATA_ROOT"),
    ];
    Grant {
        variables: names
            .map(|(purpose, name)| EnvVar::new(purpose, name, &format!("{LOOPBACK}:{port}")))
            .into(),
        files: Vec::new(),
    }
}

/// What the `email` entry says.
fn email(gcp: &Gcp, sources: &Sources<'_>, federation: &Federation, choices: &Choices) -> String {
    let (number, account) = (gcp.settings.project_number.as_deref(), sources.account);
    match (&choices.email, federation) {
        (Some(email), _) => email.to_string(),
        _ if sources.switch(&keys::PRINCIPAL_AS_EMAIL) == Some(true) => {
            let lacks_number = number.is_none() && matches!(federation, Federation::Fleet { .. });
            if let Some(found) = sources.find(&keys::PRINCIPAL_AS_EMAIL).filter(|_| lacks_number) {
                sources.doubt(
                    found,
                    "the principal lacks its project number: set gcp.projectNumber in podvisa's config",
                );
            }
            let pool = federation.pool_resource(number.unwrap_or("-"));
            format!("principal://{pool}/subject/{}", federation.subject(account.namespace, account.name))
        }
        (None, Federation::Fleet { pool, .. }) => pool.to_string(),
        (None, Federation::Plain(provider)) => {
            provider.resource().rsplit('/').nth(2).unwrap_or_default().into()
        }
    }
}

/// The values of [`Flags`] for one pod.
pub fn part(gcp: &Gcp, sources: &Sources<'_>, federation: &Federation, choices: &Choices) -> Part {
    let settings = &gcp.settings;
    // A fleet's provider ends in locations/LOCATION/{memberships,clusters}/NAME.
    let from_provider = |back| match federation {
        Federation::Fleet { provider, .. } if provider.contains("/locations/") => {
            provider.rsplit('/').nth(back)
        }
        _ => None,
    };
    let quota_project = sources.setting::<ProjectId>(&keys::QUOTA_PROJECT);
    let lifetime = choices.lifetime.map(|seconds| seconds.0.to_string());
    let (token_file, audience, email) = (
        format!("{MOUNT_PATH}/{TOKEN}"),
        federation.sts_audience(),
        email(gcp, sources, federation, choices),
    );
    let flags = [
        ("token-file", Some(&*token_file)),
        ("audience", Some(&*audience)),
        ("email", Some(&*email)),
        ("impersonate", choices.email.as_deref()),
        ("lifetime", lifetime.as_deref()),
        ("quota-project", quota_project.as_deref()),
        ("project-id", default_project(gcp).or(choices.email.as_ref().and_then(Email::project))),
        ("project-number", settings.project_number.as_deref()),
        ("cluster-name", settings.cluster_name.as_deref().or(from_provider(0))),
        ("cluster-location", settings.cluster_location.as_deref().or(from_provider(2))),
        ("universe-domain", Some(&*settings.universe_domain)),
    ];
    Part {
        has_password: false,
        asked_by: AskedBy::Mode(&keys::MODE.name),
        relay: None,
        flags: flags.into_iter().filter_map(|(flag, value)| Some((flag, value?.into()))).collect(),
        hostname: (sources.switch(&keys::HOSTNAME) == Some(true)).then_some((HOSTNAME, keys::HOSTNAME_NAME)),
    }
}

#[derive(Debug, clap::Args)]
#[group(skip)]
#[command(about = None, next_help_heading = "Google")]
pub struct Flags {
    /// The pod's token, read anew for each exchange
    #[arg(long, value_name = "FILE", requires = "audience")]
    token_file: Option<PathBuf>,
    /// The audience for Google's STS
    #[arg(long, requires = "token_file")]
    audience: Option<String>,
    /// The Google service account to act as
    #[arg(long, value_name = "EMAIL")]
    impersonate: Option<Email>,
    /// What the `email` entry says. Default: --impersonate, else "default"
    #[arg(long)]
    email: Option<String>,
    /// Of impersonated tokens
    #[arg(long, value_name = "DURATION", default_value = "1h")]
    lifetime: Lifetime,
    /// The project charged for impersonation calls
    #[arg(long, value_name = "PROJECT")]
    quota_project: Option<ProjectId>,
    #[arg(long, value_name = "PROJECT")]
    project_id: Option<ProjectId>,
    #[arg(long, value_name = "NUMBER")]
    project_number: Option<u64>,
    #[arg(long, value_name = "NAME")]
    cluster_name: Option<String>,
    #[arg(long, value_name = "LOCATION")]
    cluster_location: Option<String>,
    #[arg(long, value_name = "DOMAIN", default_value = DEFAULT_UNIVERSE)]
    universe_domain: DnsName,
    /// In place of https://sts.googleapis.com
    #[arg(long, value_name = "URL")]
    gcp_sts_url: Option<String>,
    /// In place of https://iamcredentials.googleapis.com
    #[arg(long, value_name = "URL")]
    gcp_iam_url: Option<String>,
}

impl Flags {
    pub fn routes(self, shared: &Shared) -> anyhow::Result<Option<axum::Router>> {
        let root = tree::root(&self);
        let Some((token_file, audience)) = self.token_file.zip(self.audience) else { return Ok(None) };
        let sts = Sts { url: address(self.gcp_sts_url.as_deref(), "sts", &self.universe_domain), audience };
        let impersonation = self.impersonate.map(|email| Impersonation {
            url: address(self.gcp_iam_url.as_deref(), "iamcredentials", &self.universe_domain),
            email: email.to_string(),
            lifetime: self.lifetime.0,
            quota_project: self.quota_project.map(|id| id.to_string()),
        });
        let tokens = Tokens::new(Google { sts, impersonation }, shared.context(token_file, None)?);
        Ok(Some(routes::router(root, tokens)))
    }
}
