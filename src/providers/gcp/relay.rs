//! What a relay that signs in with Google needs: its login, and the grant for Cloud SQL.

use std::sync::Arc;

use futures::future::{BoxFuture, FutureExt, TryFutureExt};
use tokio::time::Instant;

use super::{
    NAME,
    inject::identity::{Delivery, GcpIdentity},
    signin::{
        sts::{CLOUD_PLATFORM, Google},
        tokens::Tokens,
    },
    trust::NO_CONDITION,
};
use crate::{
    decision::sources::Sources,
    providers::relaying::{DatabaseAccount, Protocol, Relaying, SidecarLogin},
    signin::{
        Context,
        exchange::Error,
        relay::{Credential, Relay, Route, SharedSigner, Signer},
    },
    trust::{Caller, Step, command, rule::Member, shell::required},
};

const DATABASE_LOGIN: &str = "https://www.googleapis.com/auth/sqlservice.login";
const DATABASE_ROLE: &str = "roles/cloudsql.instanceUser";

/// OAuth's scopes, with spaces between them.
pub fn scope(protocol: Protocol, given: Option<&str>) -> Result<String, &'static str> {
    let default = match protocol {
        Protocol::Postgres => DATABASE_LOGIN,
        Protocol::Http => CLOUD_PLATFORM,
    };
    Ok(given.unwrap_or(default).into())
}

impl Relaying for GcpIdentity {
    fn login(&self, route: &Route, _: &Sources<'_>) -> Result<SidecarLogin, String> {
        if matches!(self.delivery, Delivery::OwnFile(_)) {
            return Err("the relay cannot sign in with the pod's own credential file".into());
        }
        if let Some(database) = route.upstream.database() {
            let email = self.choices.email.as_deref();
            let email =
                email.ok_or("Cloud SQL signs in only Google service accounts, and the pod acts as none")?;
            let user = email.trim_end_matches(".gserviceaccount.com");
            if user != database.user {
                return Err(format!("Cloud SQL knows {email} as the user {user}"));
            }
        }
        Ok(SidecarLogin::new(NAME, self.google(None, None), None))
    }

    fn database_steps(&self, account: &DatabaseAccount<'_>, _: &Member<'_>) -> Vec<Step> {
        let Some(email) = &self.choices.email else { return Vec::new() };
        let [project, instance] = ["PROJECT", "INSTANCE"].map(|fact| account.variable(fact));
        let id = required(&project, "the ID of the project that holds the instance");
        let user = format!(
            "{} --project={id} --instance={}",
            command([&*account.database.user]),
            required(&instance, "the name of the instance")
        );
        let member = command([&*format!("--member=serviceAccount:{email}")]);
        vec![
            Step::new(
                format!("Set {project} and {instance}, and make the user unless it exists"),
                format!(
                    "gcloud sql users describe {user} >/dev/null 2>&1 ||\n  \
                     gcloud sql users create {user} --type=cloud_iam_service_account"
                ),
            ),
            Step::new(
                "Let the Google account log in to the instances that have it as a user",
                format!(
                    "gcloud projects add-iam-policy-binding {id} --role={DATABASE_ROLE} {member} {NO_CONDITION}"
                ),
            ),
        ]
    }

    fn database_advice(&self, _: &DatabaseAccount<'_>, _: Caller<'_>) -> Option<String> {
        Some(
            "The instance needs the flag cloudsql.iam_authentication. The new user has no privileges yet"
                .into(),
        )
    }
}

struct GcpSigner {
    tokens: Arc<Tokens>,
    scopes: Vec<String>,
    who: String,
}

pub fn signer(relay: &Relay, context: Context) -> anyhow::Result<SharedSigner> {
    let google: Google = relay.login()?;
    let who =
        google.impersonation.as_ref().map_or("the pod's own principal", |account| &account.email).into();
    let scopes = relay.route.scope.split(' ').map(Into::into).collect();
    Ok(Arc::new(GcpSigner { tokens: Tokens::new(google, context), scopes, who }))
}

impl Signer for GcpSigner {
    fn credential(&self) -> BoxFuture<'_, Result<Credential, Error>> {
        self.tokens
            .access(self.scopes.clone())
            .map_ok(|token| Credential::new(token.secret, &self.who))
            .boxed()
    }

    fn discard(&self, got: Instant) -> BoxFuture<'_, bool> {
        self.tokens.discard(self.scopes.clone(), got).map(|()| true).boxed()
    }
}
