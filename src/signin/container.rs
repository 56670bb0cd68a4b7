//! What providers share when they sign in from inside a pod, with only its variables and files.

use std::{collections::BTreeMap, path::Path};

use rustls::pki_types::CertificateDer;
use serde::Deserialize;
use serde_json::json;

use super::{
    Context, SignedIn, TokenSource,
    exchange::{self, Error},
};
use crate::{
    decision::{
        container::{FileContent, Files, UserContainer},
        pod::Container,
    },
    net::tls,
    trust::Verdict,
};

/// A container, as its SDKs see it.
pub struct ContainerEnv {
    pub env: BTreeMap<String, String>,
    /// Whether the variables are another container's, whose files and programs are not here.
    pub is_on_behalf: bool,
    /// To trust beside the public CAs.
    pub roots: Vec<CertificateDer<'static>>,
}

/// One line of `podvisa whoami`. The sidecar gives one for each relay.
#[derive(Debug, PartialEq, Eq, serde::Serialize, Deserialize)]
pub struct Answer {
    pub provider: String,
    /// Who the pod is, or why it cannot sign in.
    pub result: Result<String, String>,
}

impl Answer {
    pub fn of(provider: &str, result: Result<SignedIn, Error>) -> Self {
        let result = match result {
            Ok(SignedIn { who, verdict: Verdict::Admits }) => Ok(who),
            Ok(SignedIn {
                who,
                verdict: Verdict::Loose(remark) | Verdict::TooWide(remark) | Verdict::NotJudged(remark),
            }) => Ok(format!("{who}, but {remark}")),
            Ok(SignedIn {
                verdict: Verdict::Differs(why) | Verdict::Denies(why) | Verdict::OtherTarget(why),
                ..
            }) => Err(Vec::from_iter(why.lines().map(exchange::one_line)).join("; ")),
            Err(error) => Err(error.explained()),
        };
        Self { provider: provider.into(), result }
    }
}

impl ContainerEnv {
    /// A blank one counts as absent.
    pub fn var(&self, name: &str) -> Option<&str> {
        self.env.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    pub fn require(&self, name: &str) -> Result<&str, Error> {
        self.var(name).ok_or_else(|| Error::Setup(format!("{name} is not set")))
    }

    /// Fails if a variable is set that SDKs prefer to the pod's identity.
    pub fn forbid(&self, name: &str) -> Result<(), Error> {
        let why = |_| Err(Error::Setup(format!("{name} is set, and SDKs prefer that to the pod's identity")));
        self.var(name).map_or(Ok(()), why)
    }

    /// It also trusts the CAs in `ca_file`.
    pub fn context(&self, ca_file: Option<&str>, token: TokenSource) -> Result<Context, Error> {
        let own = tls::read_if_given(ca_file.map(Path::new))?;
        Ok(Context { client: exchange::client(&[self.roots.clone(), own].concat())?, token })
    }

    /// Shows it to checks that `doctor` runs on a pod's spec. They can read the text of these `files`.
    pub fn inspect<T>(
        &self,
        files: &[String],
        check: impl FnOnce(&UserContainer<'_>) -> T,
    ) -> Result<T, Error> {
        let env = Vec::from_iter(self.env.iter().map(|(name, value)| json!({"name": name, "value": value})));
        let spec = json!({"name": "", "env": env, "volumeMounts": [{"name": "", "mountPath": ""}]});
        let whole = Container::deserialize(&spec).map_err(anyhow::Error::new)?;
        let disk = Disk(
            files
                .iter()
                .filter_map(|path| Some((path.clone(), std::fs::read_to_string(path).ok()?)))
                .collect(),
        );
        Ok(check(&UserContainer { files: Some(&disk), ..UserContainer::of(&whole) }))
    }
}

/// Some files' texts, by path.
struct Disk(BTreeMap<String, String>);

impl std::fmt::Debug for Disk {
    /// The texts may hold keys.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.keys().fmt(f)
    }
}

impl Files for Disk {
    fn read(&self, _volume: &str, path: &Path) -> FileContent<'_> {
        match self.0.iter().find(|(known, _)| Path::new(known) == path) {
            Some((_, text)) => FileContent::Text(text),
            None if path.exists() => FileContent::Unknown,
            None => FileContent::Absent,
        }
    }
}
