//! Logs in to Vault with the pod's token.

use jiff::{SignedDuration, Timestamp};
use reqwest::{Client, Method, RequestBuilder};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{NAME, NAMESPACE, Role, TOKEN, VARIABLES, policy::FOR_PEOPLE};
use crate::{
    signin::{
        Context, Login, SignedIn, TokenSource, UNPUBLISHED_KEYS,
        container::{Answer, ContainerEnv},
        exchange::{Cause, Error, Known, Service, Token},
        publish_keys,
        relay::Credential,
    },
    trust::{Caller, strings},
};

pub const SERVICE: Service = Service { name: "Vault", explain: |refusal| refusal.find(REFUSALS) };
pub const TOKEN_HEADER: &str = "x-vault-token";
pub const NAMESPACE_HEADER: &str = "x-vault-namespace";
/// For a token that never expires.
const DAY: u32 = 86_400;

impl Role {
    /// `path` is below `/v1/`.
    pub fn request(&self, client: &Client, method: Method, path: &str) -> RequestBuilder {
        let request = client.request(method, format!("{}/v1/{path}", self.url.trim_end_matches('/')));
        self.namespace.iter().fold(request, |request, namespace| request.header(NAMESPACE_HEADER, namespace))
    }

    /// Logs in, does `work` with the token, and revokes that.
    pub async fn try_out<F: Future<Output = Result<String, Error>>>(
        &self,
        context: &Context,
        work: impl FnOnce(Credential) -> F,
    ) -> Result<SignedIn, Error> {
        let token = self.credential(context, &()).await?.secret;
        let who = work(token.clone()).await;
        // A policy may forbid this, and the token then expires by itself.
        let revoke = self.request(&context.client, Method::POST, "auth/token/revoke-self");
        SERVICE.send(revoke.header(TOKEN_HEADER, &token.secret), &token.secret).await.ok();
        who.map(Into::into)
    }

    pub async fn who(&self, context: &Context) -> Result<SignedIn, Error> {
        self.try_out(context, |token| async { Ok(token.who) }).await
    }

    pub fn permissions(&self) -> String {
        self.vault("read", &["-field=token_policies", &self.role_path()])
    }

    pub fn remedy(&self, cause: Cause, caller: Caller<'_>) -> Option<String> {
        let read_config = self.vault("read", &[&format!("auth/{}/config", self.path)]);
        match cause {
            Cause::Issuer => Some(read_config),
            Cause::Keys => Some(format!(
                "{}\n# If this shows jwt_validation_pubkeys, Vault uses only those keys. Replace them, or set oidc_discovery_url:\n{read_config}",
                publish_keys(caller)
            )),
            _ => None,
        }
    }
}

impl Login for Role {
    type Scope = ();
    type Secret = Credential;

    async fn credential(&self, context: &Context, (): &()) -> Result<Token<Credential>, Error> {
        #[derive(Deserialize)]
        struct Reply {
            auth: Auth,
        }
        #[derive(Deserialize)]
        struct Auth {
            client_token: String,
            #[serde(default)]
            policies: Value,
            #[serde(default)]
            lease_duration: u32,
        }
        let (token, asked) = (&context.token.read()?, Timestamp::now());
        let login = self.request(&context.client, Method::POST, &format!("auth/{}/login", self.path));
        let Reply { auth } =
            SERVICE.json(login.json(&json!({"role": self.name, "jwt": token})), token).await?;
        let who = format!("the role {}, with the policies {}", self.name, strings(&auth.policies).join(", "));
        let seconds = if auth.lease_duration == 0 { DAY } else { auth.lease_duration };
        let expires = asked + SignedDuration::from_secs(seconds.into());
        Ok(Token { secret: Credential::new(auth.client_token, who), expires })
    }
}

const OTHER_SUBJECT: &str = "Vault's role names another subject";
const NO_METHOD: &str = "Vault has no JWT auth method set up at this path and namespace";
const NO_METHOD_OR_NETWORK: &str = "Vault has no JWT auth method set up at this path and namespace, or the role's token_bound_cidrs keeps this address out";
const OTHER_ISSUER: &str = "this auth method trusts another issuer. Give this cluster a method of its own, with authPath in podvisa's config";
/// Vault gives no codes, only these words.
const REFUSALS: &[Known] = &[
    ("", "audience claim", Cause::Rule, "Vault's role does not list the token's audience"),
    ("", "(sub) claim", Cause::Rule, OTHER_SUBJECT),
    ("", r#"claim "sub""#, Cause::Rule, OTHER_SUBJECT),
    ("", "role with oidc role_type", Cause::Rule, FOR_PEOPLE),
    ("", "could not be found", Cause::Rule, "Vault has no such role"),
    ("", "could not load configuration", Cause::Rule, NO_METHOD),
    ("", "permission denied", Cause::Rule, NO_METHOD_OR_NETWORK),
    ("", "(iss) claim", Cause::Issuer, OTHER_ISSUER),
    ("", "verifying token signature", Cause::Keys, UNPUBLISHED_KEYS),
];

pub async fn whoami(env: &ContainerEnv) -> Option<Answer> {
    let [url, path, name, file] = VARIABLES;
    let token = TokenSource::File(env.var(file)?.into());
    let who = async {
        env.forbid(TOKEN)?;
        let path = env.require(path)?.trim_start_matches("auth/");
        let (url, name) = (env.require(url)?.into(), env.require(name)?.into());
        let role = Role { url, namespace: env.var(NAMESPACE).map(Into::into), path: path.into(), name };
        role.who(&env.context(env.var("VAULT_CACERT"), token)?).await
    };
    Some(Answer::of(NAME, who.await))
}
