//! What providers share when they sign in from inside a pod, with only its variables and files.

use std::{collections::BTreeMap, path::Path};

use rustls::pki_types::CertificateDer;

use crate::{
    certificates,
    decision::shape::{is_path, shown},
    exchange::{self, Error, Refusal},
    issuer,
};

/// A container, as its SDKs see it.
pub struct Inside {
    pub env: BTreeMap<String, String>,
    /// To trust beside the public CAs.
    pub roots: Vec<CertificateDer<'static>>,
}

/// One identity's sign-in.
#[derive(Debug, PartialEq, Eq)]
pub struct Outcome {
    pub provider: String,
    /// Who the pod is, or why it cannot sign in.
    pub result: Result<String, String>,
}

/// Why a sign-in failed.
pub enum Problem {
    Setup(String),
    Exchange(Error),
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self::Exchange(error)
    }
}

impl From<anyhow::Error> for Problem {
    fn from(error: anyhow::Error) -> Self {
        Self::Setup(format!("{error:#}"))
    }
}

impl Outcome {
    /// `explain` is what `doctor` knows of the provider's refusals.
    pub fn of(
        provider: &str,
        result: Result<String, Problem>,
        explain: impl FnOnce(&Refusal) -> Option<&'static str>,
    ) -> Self {
        let result = result.map_err(|problem| match problem {
            Problem::Exchange(Error::Refused(refusal)) => match explain(&refusal) {
                Some(meaning) => format!("{meaning}. {refusal}"),
                None => refusal.to_string(),
            },
            Problem::Exchange(error) => error.to_string(),
            Problem::Setup(why) => why,
        });
        Self { provider: provider.into(), result }
    }
}

impl Inside {
    /// A blank one counts as absent.
    pub fn var(&self, name: &str) -> Option<&str> {
        self.env.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    pub fn require(&self, name: &str) -> Result<&str, Problem> {
        self.var(name).ok_or_else(|| Problem::Setup(format!("{name} is not set")))
    }

    /// Fails if a variable is set that SDKs prefer to the pod's identity.
    pub fn forbid(&self, name: &str) -> Result<(), Problem> {
        let why =
            |_| Err(Problem::Setup(format!("{name} is set, and SDKs prefer that to the pod's identity")));
        self.var(name).map_or(Ok(()), why)
    }

    pub fn read(&self, file: &str) -> Result<String, Problem> {
        let text = std::fs::read_to_string(file).map_err(|error| {
            Problem::Setup(format!("cannot read the file {}: {error}", shown(file, is_path)))
        })?;
        Ok(text.trim().into())
    }

    /// It also trusts the CAs in the file that this variable names.
    pub fn client(&self, ca_variable: &str) -> Result<reqwest::Client, Problem> {
        let own = certificates::read_if_given(self.var(ca_variable).map(Path::new))?;
        Ok(exchange::client(&[self.roots.clone(), own].concat()).map_err(anyhow::Error::new)?)
    }

    /// For the sidecar or the node's agent, which no proxy can reach. It outwaits the sidecar's retries.
    pub fn near_client(&self) -> Result<reqwest::Client, Problem> {
        let builder = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .redirect(reqwest::redirect::Policy::none());
        Ok(builder.timeout(std::time::Duration::from_secs(25)).build().map_err(anyhow::Error::new)?)
    }
}

/// The subject that a token names. Nothing is verified.
pub fn subject_of(token: &str) -> Option<String> {
    issuer::claims(token)?["sub"].as_str().map(Into::into)
}
