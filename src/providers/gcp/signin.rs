//! Signs an identity in to Google, and explains its refusals.

pub mod metadata;
pub mod sts;
pub mod tokens;
pub mod whoami;

use futures::future::{BoxFuture, FutureExt};
use sts::{DEFAULT_LIFETIME, Google, Impersonation, Sts, address};

use super::{
    Federation,
    inject::identity::{Delivery, GcpIdentity},
    settings::DEFAULT_UNIVERSE,
    trust::{project, provider},
};
use crate::{
    decision::identity::Identity,
    k8s::issuer::KEYS_PATH,
    signin::{
        Attempt, SignIn, SignedIn,
        exchange::{Cause, Error, Known, Refusal, Service},
        publish_keys,
    },
    trust::{Caller, command, rule::Member, script},
};

pub const STS: Service = Service { name: "Google STS", explain: |refusal| refusal.find(REFUSALS) };
pub const STS_FLAG: &str = "gcp-sts-url";
pub const IAM_FLAG: &str = "gcp-iam-url";

impl GcpIdentity {
    /// `sts` and `iam` stand in for Google's addresses.
    pub fn google(&self, sts: Option<&str>, iam: Option<&str>) -> Google {
        let universe = &self.settings.universe_domain;
        let impersonation = self.choices.email.as_ref().map(|email| Impersonation {
            url: address(iam, "iamcredentials", universe),
            email: email.to_string(),
            lifetime: self.choices.lifetime.map_or(DEFAULT_LIFETIME, |lifetime| lifetime.0),
            quota_project: self.quota_project().map(Into::into),
        });
        let sts = Sts { url: address(sts, "sts", universe), audience: self.federation.sts_audience() };
        Google { sts, impersonation }
    }

    /// The project that the sidecar charges for impersonation.
    pub fn quota_project(&self) -> Option<&str> {
        let (_, project) = self.sidecar()?.flags.iter().find(|(flag, _)| *flag == "quota-project")?;
        self.choices.email.as_ref().map(|_| &**project)
    }
}

impl SignIn for GcpIdentity {
    fn sign_in<'a>(&'a self, attempt: Attempt<'a>) -> BoxFuture<'a, Result<SignedIn, Error>> {
        async move {
            let [sts, iam] = [STS_FLAG, IAM_FLAG].map(|flag| attempt.endpoints.get(flag).map(String::as_str));
            if matches!(self.delivery, Delivery::OwnFile(_)) {
                return Err(Error::setup("the pod's own credential file decides what is sent to Google"));
            }
            if &*self.settings.universe_domain != DEFAULT_UNIVERSE && sts.and(iam).is_none() {
                return Err(Error::setup(
                    "the config names another universe; pass --gcp-sts-url and --gcp-iam-url",
                ));
            }
            self.google(sts, iam).sign_in(&attempt.context(None)?).await?;
            Ok(self.who().into())
        }
        .boxed()
    }

    fn permissions(&self) -> String {
        let filter = format!(
            "--filter=bindings.members:\"{}\"",
            self.choices.email.as_deref().unwrap_or(&self.subject)
        );
        let flags = command(["--flatten=bindings[].members", &filter]);
        format!("gcloud projects get-iam-policy {} {flags}", project(self.settings.project_id.as_deref()))
    }

    fn remedy(&self, cause: Cause, refusal: &Refusal, caller: Caller<'_>) -> Option<String> {
        Some(match (cause, &self.federation) {
            (Cause::ApiDisabled, _) => {
                // Google names the project that it charged, which need not be any that podvisa knows.
                let named = refusal.description.split_once(" in project ").and_then(|(_, rest)| rest.split(' ').next());
                format!("gcloud services enable sts.googleapis.com iamcredentials.googleapis.com --project={}", project(named))
            }
            (Cause::SecondStep, _) => script(&self.grants(&Member::alone(self, caller))),
            (Cause::Issuer, Federation::Plain(plain)) => script(&provider::create(plain, &self.audience, caller)),
            (Cause::Audience, Federation::Plain(plain)) => script(&[provider::add_audience(plain, &self.audience)]),
            (Cause::Keys, Federation::Plain(plain)) => format!(
                "{}\n# If the provider holds uploaded keys, upload the present ones, which `podvisa issuer export` writes:\n# {}",
                publish_keys(caller),
                provider::gcloud(plain, "update-oidc", &["--jwk-json-path", &format!("oidc{KEYS_PATH}")]),
            ),
            // Other clusters may rely on the provider as it is.
            (_, Federation::Plain(plain)) => format!("{}  # and compare", provider::gcloud(plain, "describe", &[])),
            (_, Federation::Fleet { .. }) => {
                "# Compare the pool and the provider with the authority of the cluster's Membership.\n# They stand in the pod's own credential file, or else in gcp.pool and gcp.identityProvider of podvisa's config".into()
            }
        })
    }
}

const NO_KEY: &str = "Google cannot get the key that signed the token from the issuer";
const NO_SUBJECT: &str = "the provider's attribute mapping gives no usable google.subject";
const REFUSALS: &[Known] = &[
    (
        "PERMISSION_DENIED",
        "is disabled",
        Cause::ApiDisabled,
        "the project has not enabled an API that sign-in needs",
    ),
    (
        "PERMISSION_DENIED",
        "serviceusage.",
        Cause::SecondStep,
        "the principal lacks roles/serviceusage.serviceUsageConsumer on the quota project",
    ),
    (
        "PERMISSION_DENIED",
        "iam.serviceAccounts.get",
        Cause::SecondStep,
        "the principal lacks roles/iam.workloadIdentityUser on the Google account, or that does not exist",
    ),
    ("invalid_target", "", Cause::Issuer, "the pool or the provider does not exist, or is disabled"),
    (
        "unauthorized_client",
        "attribute condition",
        Cause::Setting,
        "the provider's attribute condition rejects this ServiceAccount",
    ),
    (
        "invalid_grant",
        "audience in ID Token",
        Cause::Audience,
        "the provider does not allow the token's audience",
    ),
    (
        "invalid_grant",
        "issuer in ID Token",
        Cause::Setting,
        "the provider trusts another issuer than this cluster's",
    ),
    ("invalid_grant", "connecting to the given credential's issuer", Cause::Keys, NO_KEY),
    ("invalid_grant", "signature", Cause::Keys, NO_KEY),
    ("invalid_grant", "google.subject", Cause::Setting, NO_SUBJECT),
    ("invalid_request", "google.subject", Cause::Setting, NO_SUBJECT),
];
