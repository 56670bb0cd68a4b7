//! A Google identity as `doctor` and `trust` see it.

use futures::future::{BoxFuture, FutureExt};
use serde_json::Value;

use super::{
    Federation, concerns,
    exchange::{CLOUD_PLATFORM, Endpoints, Google},
    identity::{Delivery, GcpIdentity},
    provider,
    settings::DEFAULT_UNIVERSE,
    trust,
};
use crate::{
    decision::{container::UserContainer, finding::Concern, identity::Identity, plan::Volumes},
    exchange::Refusal,
    issuer::KEYS_PATH,
    providers::principal::{Attempt, Failure, KeySource, Meaning, Principal, SignedIn, UNPUBLISHED_KEYS},
    trust::{
        Caller, NoIssuer, Rule, Verdict, command, script,
        shell::{IN_AUDIENCES, UnsafeWord, check_word},
    },
};

pub const STS_FLAG: &str = "gcp-sts-url";
pub const IAM_FLAG: &str = "gcp-iam-url";

impl GcpIdentity {
    /// The project that the sidecar charges for impersonation.
    pub fn quota_project(&self) -> Option<&str> {
        let (_, project) = self.sidecar()?.flags.iter().find(|(flag, _)| *flag == "quota-project")?;
        self.choices.email.as_ref().map(|_| &**project)
    }
}

impl Principal for GcpIdentity {
    fn check_words(&self) -> Result<(), UnsafeWord> {
        self.choices.email.iter().try_for_each(|email| check_word("the Google account", email, "-_.@+"))?;
        self.quota_project().map_or(Ok(()), |project| check_word("the quota project", project, "-.:"))?;
        check_word("the audience", &self.audience, IN_AUDIENCES)
    }

    fn own_variables(&self) -> &'static [&'static str] {
        &["ROLE"]
    }

    fn rule(&self, caller: Caller<'_>) -> Result<Rule, NoIssuer> {
        Ok(trust::rule(self, caller, &self.settings))
    }

    fn judge(&self, rule: &Value, caller: Caller<'_>) -> Result<Verdict, NoIssuer> {
        Ok(trust::judge(rule, self, caller, &self.settings))
    }

    fn mend(&self, _: &Value, caller: Caller<'_>) -> Result<Vec<(String, String)>, NoIssuer> {
        Ok(trust::grants(self, caller))
    }

    fn algorithms(&self) -> &'static [&'static str] {
        &["RS256", "ES256"]
    }

    fn hosts(&self) -> Vec<String> {
        let services = ["sts"].into_iter().chain(self.choices.email.as_ref().map(|_| "iamcredentials"));
        services.map(|service| format!("{service}.{}", self.settings.universe_domain)).collect()
    }

    fn advice(&self, container: &UserContainer<'_>) -> Vec<Concern> {
        concerns::project(self, container).into_iter().chain(concerns::quota(self, container)).collect()
    }

    fn own_arrangement(&self, container: &UserContainer<'_>, volumes: &Volumes<'_>) -> Option<Vec<Concern>> {
        concerns::own_file(self, container, volumes)
    }

    fn key_source(&self) -> KeySource {
        if matches!(self.federation, Federation::Plain(_)) {
            KeySource::IssuerOrUpload
        } else {
            KeySource::Platform
        }
    }

    fn sign_in<'a>(&'a self, attempt: Attempt<'a>) -> BoxFuture<'a, Result<SignedIn, Failure>> {
        async move {
            let [gcp_sts_url, gcp_iam_url] =
                [STS_FLAG, IAM_FLAG].map(|flag| attempt.endpoints.get(flag).cloned());
            if matches!(self.delivery, Delivery::OwnFile(_)) {
                return Err(Failure::not_tried(
                    "the pod's own credential file decides what is sent to Google",
                ));
            }
            if &*self.settings.universe_domain != DEFAULT_UNIVERSE
                && (gcp_sts_url.is_none() || gcp_iam_url.is_none())
            {
                return Err(Failure::not_tried(
                    "the config names another universe; pass --gcp-sts-url and --gcp-iam-url",
                ));
            }
            let google = Google::new(
                attempt.client.clone(),
                DEFAULT_UNIVERSE,
                &Endpoints { gcp_sts_url, gcp_iam_url },
                self.quota_project().map(Into::into),
            );
            let scopes = [CLOUD_PLATFORM.into()];
            let federated = google.federate(&self.federation.sts_audience(), &scopes, attempt.token).await?;
            if let Some(email) = &self.choices.email {
                google
                    .impersonate(
                        &federated,
                        email,
                        &scopes,
                        self.choices.lifetime.map_or(3600, |lifetime| lifetime.0),
                    )
                    .await?;
            }
            let filter = format!(
                "--filter=bindings.members:\"{}\"",
                self.choices.email.as_deref().unwrap_or(&self.subject)
            );
            let permissions = command([
                "gcloud",
                "projects",
                "get-iam-policy",
                self.settings.project_id.as_deref().unwrap_or("PROJECT_ID"),
                "--flatten=bindings[].members",
                &filter,
            ]);
            Ok(SignedIn::new(self.who(), permissions))
        }
        .boxed()
    }

    fn explain(&self, refusal: &Refusal, caller: Caller<'_>) -> Option<Meaning> {
        let Meaning { text, .. } = explain(refusal)?;
        let command = match (Cause::of(refusal)?, &self.federation) {
            (Cause::ApiDisabled, _) => {
                // Google names the project that it charged, which need not be any that podvisa knows.
                let named = refusal.description.split_once(" in project ").and_then(|(_, rest)| rest.split(' ').next());
                let enable = ["gcloud", "services", "enable", "sts.googleapis.com", "iamcredentials.googleapis.com"];
                command(enable.into_iter().chain([&*format!("--project={}", named.unwrap_or("PROJECT_ID"))]))
            }
            (Cause::Quota | Cause::Impersonation, _) => script(&trust::grants(self, caller)),
            (Cause::NoProvider, Federation::Plain(plain)) => script(&provider::create(plain, &self.audience, caller)),
            (Cause::Audience, Federation::Plain(plain)) => script(&[provider::add_audience(plain, &self.audience)]),
            (Cause::Keys, Federation::Plain(plain)) => format!(
                "{}\n# If the provider holds uploaded keys, upload the present ones:\n# {}",
                Meaning::of_service(UNPUBLISHED_KEYS, caller).command?,
                provider::gcloud(plain, "update-oidc", &["--jwk-json-path", &format!("oidc{KEYS_PATH}")]),
            ),
            // Other clusters may rely on the provider as it is.
            (_, Federation::Plain(plain)) => format!("{}  # and compare", provider::gcloud(plain, "describe", &[])),
            (_, Federation::Fleet { .. }) => {
                "# Compare gcp.pool and gcp.identityProvider in podvisa's config with the authority of the cluster's Membership".into()
            }
        };
        Some(Meaning { text, command: Some(command) })
    }
}

enum Cause {
    ApiDisabled,
    Quota,
    Impersonation,
    NoProvider,
    Condition,
    Audience,
    Issuer,
    Keys,
    Mapping,
}

impl Cause {
    /// Google gives one code for several causes, and tells them apart only in its text.
    fn of(Refusal { code, description, .. }: &Refusal) -> Option<Self> {
        let says = |words| description.contains(words);
        Some(match &**code {
            "PERMISSION_DENIED" if says("is disabled") => Self::ApiDisabled,
            "PERMISSION_DENIED" if says("serviceusage.") => Self::Quota,
            "PERMISSION_DENIED" if says("iam.serviceAccounts.get") => Self::Impersonation,
            "invalid_target" => Self::NoProvider,
            "unauthorized_client" if says("attribute condition") => Self::Condition,
            "invalid_grant" if says("audience in ID Token") => Self::Audience,
            "invalid_grant" if says("issuer in ID Token") => Self::Issuer,
            "invalid_grant" if says("connecting to the given credential's issuer") || says("signature") => {
                Self::Keys
            }
            "invalid_request" | "invalid_grant" if says("google.subject") => Self::Mapping,
            _ => return None,
        })
    }
}

pub fn explain(refusal: &Refusal) -> Option<Meaning> {
    Some(Meaning::of_rule(match Cause::of(refusal)? {
        Cause::ApiDisabled => "the project has not enabled an API that sign-in needs",
        Cause::Quota => "the principal lacks roles/serviceusage.serviceUsageConsumer on the quota project",
        Cause::Impersonation => {
            "the principal lacks roles/iam.workloadIdentityUser on the Google account, or that does not exist"
        }
        Cause::NoProvider => "the pool or the provider does not exist, or is disabled",
        Cause::Condition => "the provider's attribute condition rejects this ServiceAccount",
        Cause::Audience => "the provider does not allow the token's audience",
        Cause::Issuer => "the provider trusts another issuer than this cluster's",
        Cause::Keys => "Google cannot get the key that signed the token from the issuer",
        Cause::Mapping => "the provider's attribute mapping gives no usable google.subject",
    }))
}
