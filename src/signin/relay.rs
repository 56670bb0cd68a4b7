//! What admission tells the sidecar of a relay, and what a provider does there to sign it in.

use std::{path::PathBuf, sync::Arc};

use futures::future::{BoxFuture, FutureExt};
use http::{HeaderName, HeaderValue, StatusCode, header};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::time::Instant;

use super::{TokenSource, exchange::Error};

/// The sidecar's flag. It holds a [`Relay`] as JSON, and may be repeated.
pub const FLAG: &str = "relay";
/// The variable that names the address at which the sidecar tries each relay, for `podvisa whoami`.
pub const REPORT_VARIABLE: &str = "PODVISA_RELAYS";
pub const REPORT_PATH: &str = "/relays";
/// A forged request can seldom set a header.
pub const REPORT_HEADER: &str = "podvisa-whoami";

/// One relay of one pod. It holds no secret.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Relay {
    /// It comes first, since the guard finds the flag by how it starts.
    pub name: String,
    pub port: u16,
    pub route: Route,
    /// In seconds.
    pub timeout: u64,
    /// The only CAs that the upstream's certificate may come from. Without it, the public ones count.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca_file: Option<PathBuf>,
    pub token_file: PathBuf,
    /// The section of the config whose provider reads `login`.
    pub sign_in: String,
    pub login: serde_json::Value,
    /// The CAs of the token service.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub login_ca_file: Option<PathBuf>,
}

/// Where a relay leads, and what its credential must be good for.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Route {
    pub upstream: Upstream,
    /// Each provider gives it a meaning, such as OAuth's scope.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub scope: String,
}

/// The one address to which a relay passes its traffic.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Upstream {
    Postgres(Database),
    Http { url: String, require_password: bool },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Database {
    pub host: String,
    pub port: u16,
    /// What the annotation says. A [`Credential`] may name another.
    pub user: String,
}

impl Relay {
    /// How the flag of the relay with this name begins.
    pub fn start_of_flag(name: &str) -> String {
        format!(r#"--{FLAG}={{"name":{},"#, serde_json::json!(name))
    }

    pub fn login<L: DeserializeOwned>(&self) -> anyhow::Result<L> {
        Ok(L::deserialize(&self.login)?)
    }
}

impl Database {
    pub fn address(&self) -> String {
        let Self { host, port, .. } = self;
        if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
    }
}

impl Upstream {
    pub fn database(&self) -> Option<&Database> {
        match self {
            Self::Postgres(database) => Some(database),
            Self::Http { .. } => None,
        }
    }

    pub fn address(&self) -> String {
        match self {
            Self::Postgres(database) => database.address(),
            Self::Http { url, .. } => url.clone(),
        }
    }
}

/// Has no `Debug`, so that it cannot reach a log.
#[derive(Clone, PartialEq, Eq)]
pub struct Credential {
    /// A password or a token.
    pub secret: String,
    /// The database user, where the token service chooses it.
    pub user: Option<String>,
    /// Whom the secret stands for.
    pub who: String,
}

impl Credential {
    pub fn new(secret: String, who: impl Into<String>) -> Self {
        Self { secret, user: None, who: who.into() }
    }
}

/// A provider's part in a running relay. It gets its credentials from a [`Login`](super::Login).
pub trait Signer: Send + Sync {
    fn credential(&self) -> BoxFuture<'_, Result<Credential, Error>>;

    /// Gives up a credential that it had at `got`, since the upstream refused it. Returns whether the next may differ.
    fn discard(&self, got: Instant) -> BoxFuture<'_, bool>;

    /// Makes a request the pod's.
    fn sign<'a>(&'a self, request: &'a mut reqwest::Request) -> BoxFuture<'a, Result<(), Error>> {
        async move {
            let token = secret_header(&format!("Bearer {}", self.credential().await?.secret))?;
            request.headers_mut().insert(header::AUTHORIZATION, token);
            Ok(())
        }
        .boxed()
    }

    /// Whether [`Self::sign`] needs the whole body.
    fn hashes_body(&self) -> bool {
        false
    }

    /// Where this service's clients put a token, beside `Authorization`. They may send the pod's password there.
    fn token_header(&self) -> Option<HeaderName> {
        None
    }

    /// Whether an answer with this status means that the credential is no longer good.
    fn is_refused(&self, status: StatusCode) -> BoxFuture<'_, bool> {
        std::future::ready(status == StatusCode::UNAUTHORIZED).boxed()
    }
}

pub type SharedSigner = Arc<dyn Signer>;

pub fn secret_header(text: &str) -> Result<HeaderValue, Error> {
    let mut value =
        HeaderValue::from_str(text).map_err(|_| Error::setup("the token cannot stand in a header"))?;
    value.set_sensitive(true);
    Ok(value)
}

/// Presents the pod's own token, for a service that trusts the cluster.
pub struct OwnToken(pub TokenSource);

impl Signer for OwnToken {
    fn credential(&self) -> BoxFuture<'_, Result<Credential, Error>> {
        let credential = |secret| Credential::new(secret, "the pod's own token");
        std::future::ready(self.0.read().map(credential)).boxed()
    }

    fn discard(&self, _: Instant) -> BoxFuture<'_, bool> {
        std::future::ready(false).boxed()
    }
}
