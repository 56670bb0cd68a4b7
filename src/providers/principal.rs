//! An identity as its token service sees it: the rule that admits it, and how it signs in.

use std::collections::BTreeMap;

use futures::future::BoxFuture;
use rustls::pki_types::CertificateDer;
use serde_json::Value;

use super::ca_bundle::CaBundle;
use crate::{
    decision::{container::UserContainer, finding::Concern, plan::Volumes},
    exchange,
    trust::{Caller, NoIssuer, Rule, Verdict, command, shell::UnsafeWord},
};

pub trait Principal: Sync {
    /// Checks each text from an annotation that would stand in its rule or its commands. Nothing is printed
    /// for an identity that fails this.
    fn check_words(&self) -> Result<(), UnsafeWord>;

    /// What to set up at the token service.
    fn rule(&self, caller: Caller<'_>) -> Result<Rule, NoIssuer>;

    /// The shell variables in the rule's commands whose values are right for one ServiceAccount only.
    /// One that is spelt `${NAME:-}` can also be set for all of them.
    fn own_variables(&self) -> &'static [&'static str] {
        &[]
    }

    /// How a rule that its provider [recognizes](super::Provider::recognizes) treats the caller.
    fn judge(&self, rule: &Value, caller: Caller<'_>) -> Result<Verdict, NoIssuer>;

    /// The commands that make a rule which differs admit the caller, and still admit all whom it does now.
    fn mend(&self, _rule: &Value, caller: Caller<'_>) -> Result<Vec<(String, String)>, NoIssuer> {
        Ok(self.rule(caller)?.commands)
    }

    /// Whether the rule says that it belongs to another role or account than this one.
    fn is_anothers(&self, _rule: &Value) -> bool {
        false
    }

    fn key_source(&self) -> KeySource;

    /// Why the token service cannot be set up for an issuer of this name.
    fn unusable_issuer(&self, _issuer: &str) -> Option<String> {
        None
    }

    /// The algorithms of the tokens that it takes. None are listed where it takes all that Kubernetes uses.
    fn algorithms(&self) -> &'static [&'static str] {
        &[]
    }

    /// The hosts that a container calls in order to sign in.
    fn hosts(&self) -> Vec<String> {
        Vec::new()
    }

    /// What a container seems to lack, where its image often supplies it, so that admission stays quiet.
    fn advice(&self, _container: &UserContainer<'_>) -> Vec<Concern> {
        Vec::new()
    }

    /// What is wrong with the credentials of a container that podvisa leaves alone, by the files that it mounts.
    /// `None` where they do not tell.
    fn own_arrangement(
        &self,
        _container: &UserContainer<'_>,
        _volumes: &Volumes<'_>,
    ) -> Option<Vec<Concern>> {
        None
    }

    /// How a container's own variables depart from this identity.
    fn departure(&self, _container: &UserContainer<'_>) -> Departure {
        Departure::default()
    }

    /// The annotation that chooses the token's audience.
    fn audience_key(&self) -> Option<&str> {
        None
    }

    /// Trades the cluster's token, and drops what it gets.
    fn sign_in<'a>(&'a self, attempt: Attempt<'a>) -> BoxFuture<'a, Result<SignedIn, Failure>>;

    /// What a refusal means. `None` for one that podvisa does not know.
    fn explain(&self, refusal: &exchange::Refusal, caller: Caller<'_>) -> Option<Meaning>;
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Departure {
    /// The annotations that would give it the identity that it has chosen. `None` is a value that is not known.
    pub annotations: Vec<(String, Option<String>)>,
    /// The variable in which it names a token service of its own, and the flag that lets `doctor` try one.
    pub address: Option<(&'static str, &'static str)>,
    /// Whether it brings a token or credentials that no annotation could ask for.
    pub is_on_its_own: bool,
}

impl Departure {
    /// Notes the container's own value for `variable`, if it has another than `usual`.
    pub fn note(&mut self, container: &UserContainer<'_>, variable: &str, usual: Option<&str>, key: &str) {
        let own = container.literal(variable);
        if container.sets(variable) && (own.is_none() || own != usual) {
            self.annotations.push((key.into(), own.map(Into::into)));
        }
    }
}

pub fn host_of(url: &str) -> Option<String> {
    url.parse::<http::Uri>().ok()?.host().map(Into::into)
}

/// How a token service gets the cluster's public keys, from the least demanding to the most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum KeySource {
    /// The platform hands them over.
    Platform,
    /// From the issuer, which may be on a private network, as the service itself is.
    NearIssuer,
    IssuerOrUpload,
    Issuer,
}

#[derive(Clone, Copy)]
pub struct Attempt<'a> {
    pub client: &'a reqwest::Client,
    /// What `client` trusts beside the public CAs.
    pub roots: &'a [CertificateDer<'static>],
    pub token: &'a str,
    pub caller: Caller<'a>,
    /// From the command line, by [flag](super::Definition::ENDPOINT_FLAGS).
    pub endpoints: &'a BTreeMap<&'static str, String>,
}

impl Attempt<'_> {
    pub fn client_trusting(&self, bundle: Option<&CaBundle>) -> Result<reqwest::Client, Failure> {
        let Some(bundle) = bundle else { return Ok(self.client.clone()) };
        exchange::client(&[self.roots, &bundle.certificates()].concat())
            .map_err(|error| Failure::NotTried(format!("cannot use the config's CAs: {error}")))
    }
}

pub struct SignedIn {
    pub who: String,
    /// The command that shows what it may do.
    pub permissions: String,
    /// How the rule treats the caller, where the service shows it.
    pub verdict: Option<Verdict>,
}

impl SignedIn {
    pub fn new(who: String, permissions: String) -> Self {
        Self { who, permissions, verdict: None }
    }
}

pub enum Failure {
    /// Why it cannot be tried.
    NotTried(String),
    Exchange(exchange::Error),
}

impl Failure {
    pub fn not_tried(why: &str) -> Self {
        Self::NotTried(why.into())
    }
}

impl From<exchange::Error> for Failure {
    fn from(error: exchange::Error) -> Self {
        Self::Exchange(error)
    }
}

pub struct Meaning {
    pub text: &'static str,
    /// `None` when the fix is the trust rule.
    pub command: Option<String>,
}

impl Meaning {
    pub fn of_rule(text: &'static str) -> Self {
        Self { text, command: None }
    }

    /// For a cause that no command is sure to mend.
    pub fn with_advice(text: &'static str, advice: &str) -> Self {
        Self { text, command: Some(format!("# {advice}")) }
    }

    /// For a service that fetches the keys by itself. Its rule is the fix for all but [`UNPUBLISHED_KEYS`].
    pub fn of_service(text: &'static str, caller: Caller<'_>) -> Self {
        let issuer = caller.issuer.into_iter().flat_map(|issuer| ["--issuer", issuer]);
        let export = command(["podvisa", "issuer", "export", "--out", "oidc"].into_iter().chain(issuer));
        Self {
            text,
            command: (text == UNPUBLISHED_KEYS).then(|| format!("# If podvisa serves the issuer, look at its log and at issuer.revokedKeys. Otherwise:\n{export}  # then serve that folder")),
        }
    }
}

pub const UNPUBLISHED_KEYS: &str =
    "the key that signed the token is not among those that the service has from the issuer";
