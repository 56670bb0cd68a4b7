//! How a pod's token becomes a credential.
//!
//! Each provider describes that once, as a [`Login`]. `doctor` makes it from an identity, `whoami` from a
//! container's variables, and the sidecar from its flags.

pub mod cache;
pub mod cached;
pub mod container;
pub mod exchange;
pub mod relay;
pub mod sidecar;

use std::{collections::BTreeMap, hash::Hash, path::PathBuf};

use exchange::{Cause, Error, Refusal, Token};
use futures::future::BoxFuture;
use rustls::pki_types::CertificateDer;

use crate::{
    decision::shape::{is_path, shown},
    trust::{Caller, Verdict},
};

/// All that is sent to a token service, except for the pod's token.
pub trait Login: Send + Sync + 'static {
    /// What a credential is good for, such as OAuth's scopes.
    type Scope: Hash + Eq + Clone + Send + Sync;
    type Secret: Clone + Send + Sync;

    fn credential(
        &self,
        context: &Context,
        scope: &Self::Scope,
    ) -> impl Future<Output = Result<Token<Self::Secret>, Error>> + Send;

    /// The codes of the refusals that may pass, beside those that any service gives under load.
    const RETRY_CODES: &'static [&'static str] = &[];
}

/// What a [`Login`] needs from around it.
#[derive(Clone)]
pub struct Context {
    pub client: reqwest::Client,
    pub token: TokenSource,
}

/// Has no `Debug`, so that it cannot reach a log.
#[derive(Clone)]
pub enum TokenSource {
    /// Read for each exchange anew, since the kubelet replaces the file before the token in it expires.
    File(PathBuf),
    Given(String),
}

impl TokenSource {
    pub fn read(&self) -> Result<String, Error> {
        match self {
            Self::Given(token) => Ok(token.clone()),
            Self::File(path) => {
                std::fs::read_to_string(path).map(|text| text.trim().into()).map_err(|error| {
                    Error::Setup(format!(
                        "cannot read the file {}: {error}",
                        shown(&path.to_string_lossy(), is_path)
                    ))
                })
            }
        }
    }
}

/// An identity's part in `doctor --exchange`.
pub trait SignIn: Sync {
    /// Trades the cluster's token, and drops what it gets.
    fn sign_in<'a>(&'a self, attempt: Attempt<'a>) -> BoxFuture<'a, Result<SignedIn, Error>>;

    /// The commands that mend a refusal. `None` leaves that to [`usual_remedy`], and then to its whole rule.
    fn remedy(&self, _cause: Cause, _refusal: &Refusal, _caller: Caller<'_>) -> Option<String> {
        None
    }

    /// The command that shows what it may do once it has signed in.
    fn permissions(&self) -> String;
}

#[derive(Clone, Copy)]
pub struct Attempt<'a> {
    /// To trust beside the public CAs.
    pub roots: &'a [CertificateDer<'static>],
    pub token: &'a str,
    /// From the command line, by [flag](crate::providers::Definition::endpoint_flags).
    pub endpoints: &'a BTreeMap<&'static str, String>,
}

impl Attempt<'_> {
    /// `own` are the CAs of a private token service.
    pub fn context(&self, own: Option<Vec<CertificateDer<'static>>>) -> Result<Context, Error> {
        let client = exchange::client(&[self.roots, &own.unwrap_or_default()].concat())?;
        Ok(Context { client, token: TokenSource::Given(self.token.into()) })
    }
}

pub struct SignedIn {
    pub who: String,
    /// How the rule treats the caller, for a service that lets anyone sign in.
    pub verdict: Verdict,
}

impl From<String> for SignedIn {
    fn from(who: String) -> Self {
        Self { who, verdict: Verdict::Admits }
    }
}

pub const UNPUBLISHED_KEYS: &str =
    "the key that signed the token is not among those that the service has from the issuer";

pub fn usual_remedy(cause: Cause, caller: Caller<'_>) -> Option<String> {
    match cause {
        Cause::Keys => Some(publish_keys(caller)),
        Cause::Advice(advice) => Some(format!("# {advice}")),
        _ => None,
    }
}

/// The fix for a service that fetches the keys by itself, and lacks one.
pub fn publish_keys(caller: Caller<'_>) -> String {
    if caller.keys_are_published {
        return "# The issuer publishes the right keys. So the token service cannot reach it, or holds older keys".into();
    }
    let export = caller.cluster.export_keys(caller.issuer);
    format!("# If podvisa serves the issuer, look at its log and at issuer.revokedKeys. Otherwise:\n{export}")
}
