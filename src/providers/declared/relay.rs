//! How a relay signs in with a declared service: through Vault, or else with the pod's own token.

use std::sync::Arc;

use futures::future::{BoxFuture, FutureExt};
use serde::{Deserialize, Serialize};

use super::{
    DEFINITION,
    declaration::{AuthPath, Service},
    identity::DeclaredIdentity,
};
use crate::{
    decision::{
        identity::Identity,
        sidecar::{AskedBy, Part},
        sources::Sources,
    },
    providers::{
        relaying::{DatabaseAccount, Listener, Protocol, Relaying, SidecarLogin},
        vault::{
            self, Role,
            database::{DEFAULT_MOUNT, StaticRole},
        },
    },
    signin::{
        Attempt, Context, SignIn, SignedIn,
        exchange::Error,
        relay::{Credential, OwnToken, Relay, Route, SharedSigner, Upstream},
    },
    trust::{Caller, Step, rule::Member},
};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Login {
    Vault(Role),
    OwnToken,
}

/// The path of Vault's database engine.
pub fn scope(service: &Service, protocol: Protocol, given: Option<&str>) -> Result<String, &'static str> {
    if !service.is_vault() || protocol == Protocol::Http {
        return given.map_or(Ok(String::new()), |_| Err("has no meaning with this provider and protocol"));
    }
    let mount = given.unwrap_or(DEFAULT_MOUNT).parse::<AuthPath>();
    Ok(mount.map_err(|_| "must be the path of Vault's database engine, such as database")?.to_string())
}

pub fn signer(relay: &Relay, context: Context) -> anyhow::Result<SharedSigner> {
    Ok(match relay.login()? {
        Login::Vault(login) => vault::relay::signer(login, &relay.route, context),
        Login::OwnToken => Arc::new(OwnToken(context.token)),
    })
}

impl DeclaredIdentity {
    fn sidecar_login(&self) -> Result<SidecarLogin, String> {
        if !self.service.is_vault() {
            return Ok(SidecarLogin::new(DEFINITION.section, Login::OwnToken, None));
        }
        let no_url = || format!("the sidecar needs the url of {} in podvisa's config", self.service.name);
        let login = Login::Vault(self.vault().ok_or_else(no_url)?);
        Ok(SidecarLogin::new(DEFINITION.section, login, self.service.ca_bundle.as_ref()))
    }

    /// The ready-made relay to Vault itself.
    pub(super) fn vault_relay(&self) -> Result<Part, String> {
        let (service, login) = (&self.service, self.sidecar_login()?);
        let url = service.url.as_deref().unwrap_or_default().trim_end_matches('/').into();
        let listener = Listener {
            name: &service.name,
            port: vault::RELAY_PORT,
            route: &Route { upstream: Upstream::Http { url, require_password: true }, scope: String::new() },
            timeout: Protocol::Http.default_timeout(),
            cas: service.ca_bundle.as_ref(),
            layout: self.layout(),
        };
        Ok(listener.part(AskedBy::Mode(&vault::MODE.name), login))
    }
}

impl Relaying for DeclaredIdentity {
    fn login(&self, _: &Route, _: &Sources<'_>) -> Result<SidecarLogin, String> {
        self.sidecar_login()
    }

    fn database_steps(&self, account: &DatabaseAccount<'_>, _: &Member<'_>) -> Vec<Step> {
        match self.vault() {
            Some(role) => role.database_steps(account),
            None => {
                vec![Step::new("Make the user, unless it exists", account.psql("", &account.create_user()))]
            }
        }
    }

    fn database_advice(&self, account: &DatabaseAccount<'_>, caller: Caller<'_>) -> Option<String> {
        let user = &account.database.user;
        let advice = format!(
            "The server needs a validator that demands the audience {} and gives the token's subject as the identity.\n\
             In pg_hba.conf: hostssl all \"{user}\" all oauth issuer=\"{}\" scope=\"\" map=podvisa\n\
             In pg_ident.conf: podvisa \"{}\" \"{user}\"",
            self.service.audience,
            caller.issuer.unwrap_or("ISSUER"),
            caller.subject(),
        );
        (!self.service.is_vault()).then_some(advice)
    }

    fn end_credential(&self, account: &DatabaseAccount<'_>) -> String {
        self.vault().map_or_else(|| account.set_user(), |role| role.rotate(account))
    }

    fn sign_in_for<'a>(
        &'a self,
        route: &'a Route,
        attempt: Attempt<'a>,
    ) -> BoxFuture<'a, Result<SignedIn, Error>> {
        let Some((role, database)) = self.vault().zip(route.upstream.database()) else {
            return self.sign_in(attempt);
        };
        async move {
            let context =
                attempt.context(self.service.ca_bundle.as_ref().map(|bundle| bundle.certificates()))?;
            let role_of_user = StaticRole { mount: route.scope.clone(), name: database.user.clone() };
            let (login, role_of_user, client) = (&role, &role_of_user, &context.client);
            let read = |token: Credential| async move {
                Ok(role_of_user.read(login, client, &token.secret).await?.secret.who)
            };
            login.try_out(&context, read).await
        }
        .boxed()
    }
}
