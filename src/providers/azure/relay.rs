//! What a relay that signs in with Entra ID needs: its login, and the grant for Azure Database for PostgreSQL.

use std::sync::Arc;

use futures::future::{BoxFuture, FutureExt, TryFutureExt};
use tokio::time::Instant;

use super::{CLIENT, NAME, inject::identity::AzureIdentity, signin::entra::Entra};
use crate::{
    decision::{identity::Identity, sources::Sources},
    providers::relaying::{DatabaseAccount, Protocol, Relaying, SidecarLogin},
    signin::{
        Context,
        cached::Cached,
        exchange::Error,
        relay::{Credential, Relay, Route, SharedSigner, Signer},
    },
    trust::{Step, command, rule::Member},
};

/// In the public cloud.
const DATABASES: &str = "https://ossrdbms-aad.database.windows.net";

/// The resource that the token is for.
pub fn scope(protocol: Protocol, given: Option<&str>) -> Result<String, &'static str> {
    match (protocol, given) {
        (Protocol::Postgres, None) => Ok(DATABASES.into()),
        (_, Some(resource)) if !resource.contains(' ') => Ok(resource.into()),
        _ => Err("must name one resource, such as https://cognitiveservices.azure.com"),
    }
}

impl Relaying for AzureIdentity {
    fn login(&self, _: &Route, _: &Sources<'_>) -> Result<SidecarLogin, String> {
        let entra = self.entra().ok_or_else(|| format!("the relay needs {} and a tenant", CLIENT.name))?;
        Ok(SidecarLogin::new(NAME, entra, None))
    }

    fn database_steps(&self, account: &DatabaseAccount<'_>, _: &Member<'_>) -> Vec<Step> {
        let user = &account.database.user;
        // A user that stands for another principal, or has a password, makes this fail.
        let sql = format!(
            "SELECT pgaadauth_create_principal_with_oid('{user}', :'oid', 'service', false, false) WHERE NOT EXISTS \
             (SELECT FROM pg_seclabels WHERE objtype = 'role' AND objname = quote_ident('{user}') AND strpos(label, :'oid') > 0);"
        );
        let find = command([
            "az",
            "ad",
            "sp",
            "show",
            &format!("--id={}", self.who()),
            "--query=id",
            "--output=tsv",
        ]);
        let create =
            format!("oid=$({find}) && [ -n \"$oid\" ] &&\n  {}", account.psql(r#" --set=oid="$oid""#, &sql));
        vec![Step::new(
            format!("As the server's Entra administrator, make the user {user} for this client"),
            create,
        )]
    }
}

struct AzureSigner {
    tokens: Cached<Entra>,
    resource: String,
}

pub fn signer(relay: &Relay, context: Context) -> anyhow::Result<SharedSigner> {
    Ok(Arc::new(AzureSigner {
        tokens: Cached::new(relay.login()?, context),
        resource: relay.route.scope.clone(),
    }))
}

impl Signer for AzureSigner {
    fn credential(&self) -> BoxFuture<'_, Result<Credential, Error>> {
        let token = self.tokens.get(self.resource.clone());
        token.map_ok(|token| Credential::new(token.secret, self.tokens.login().who())).boxed()
    }

    fn discard(&self, got: Instant) -> BoxFuture<'_, bool> {
        self.tokens.discard(&self.resource, got).map(|()| true).boxed()
    }
}
