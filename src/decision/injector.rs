//! The half of a provider that the decision sees. `providers::Provider` is the other half.

use std::fmt::Debug;

use super::{
    Refusal, config_map::ConfigMap, guard, identity::Identity, keys::Key, pod::Pod, shape::Shape,
    sources::Sources,
};

pub type Resolved = Result<Option<Box<dyn Identity>>, Refusal>;

pub trait Injector: Debug + Send + Sync {
    /// Its names. They must be complete even when the config turns it off.
    fn names(&self) -> &Names;

    fn name(&self) -> &str {
        &self.names().provider
    }

    /// Who the pod is to this provider, if it asks.
    fn resolve(&self, sources: &Sources<'_>, pod: &Pod<'_>) -> Resolved;

    /// The same question in CEL, for while podvisa is down. `None` when it can serve no pod.
    fn guard(&self) -> Option<guard::Rule>;

    /// What a pod of the ServiceAccount gets when it tunes nothing.
    fn offered(&self, sources: &Sources<'_>) -> Resolved {
        self.resolve(sources, &Pod::default())
    }

    /// Why the config leaves to others a pod that asks by this key in this namespace, if it does.
    fn declines(&self, _key: &str, _namespace: &str) -> Option<Declined> {
        None
    }

    /// The present content of [`Names::defaults`]. A container with `envFrom` gets the first that
    /// would override no variable of its own.
    fn defaults(&self) -> Vec<ConfigMap> {
        Vec::new()
    }
}

pub struct Declined {
    pub why: &'static str,
    /// Whether the config says so, where otherwise it only lacks something.
    pub on_purpose: bool,
}

pub fn shapes<const N: usize>(all: [(&str, Shape); N]) -> Vec<(String, Shape)> {
    all.map(|(variable, shape)| (variable.into(), shape)).into()
}

/// What a provider reads and writes. podvisa takes a part of a pod for its own only if it is named here.
#[derive(Debug, Clone, Default)]
pub struct Names {
    /// In records, metrics and fallback paths.
    pub provider: String,
    /// For messages, with its article: "an AWS".
    pub title: String,
    pub keys: Vec<Key>,
    /// A prefix under which the config makes further keys.
    pub open_prefix: Option<&'static str>,
    /// Whether the config alone gives namespaces different identities.
    pub differs_by_namespace: bool,
    /// The suffixes of other tools' keys that look like misspellings of these.
    pub foreign_suffixes: &'static [&'static str],
    /// Other tools' keys that may be mistakes for these, and so get a warning and never a refusal.
    pub foreign_keys: &'static [&'static str],
    /// The label through which a pod asks or opts out.
    pub asking_label: Option<&'static str>,
    /// How the names of the variables that it gives begin. With none, the config chooses the names.
    pub variable_prefixes: &'static [&'static str],
    /// The variables that decide who the pod is, rather than tune.
    pub identifying: Vec<String>,
    /// For those of them whose values a message may show, even from a Secret: what such a value looks like.
    pub shapes: Vec<(String, Shape)>,
    /// The variables that SDKs prefer to the pod's identity.
    pub shadowing: Vec<String>,
    /// The variables that choose the token service or the way to sign in, beside those for a proxy.
    pub routing: &'static [&'static str],
    /// How the sidecar's arguments that decide who the pod is begin.
    pub identifying_flags: &'static [&'static str],
    /// The ConfigMap that holds its files, each under the hash of its content.
    pub files: Option<&'static str>,
    /// The ConfigMaps that hold its cluster-wide variables.
    pub defaults: &'static [&'static str],
    /// What it may write on a pod.
    pub labels: &'static [&'static str],
    pub annotations: &'static [&'static str],
    pub hostnames: &'static [&'static str],
}

impl Names {
    /// Those that name an identity.
    pub fn main_keys(&self) -> impl Iterator<Item = &Key> {
        self.keys.iter().filter(|key| key.is_main)
    }
}
