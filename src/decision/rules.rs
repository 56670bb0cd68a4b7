//! What the config means for pods: the providers, the bindings, what is allowed, and the sidecar.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::{
    allow,
    binding::Binding,
    config_map::is_named_after,
    injector::{Injector, Names},
    keys::{self, Key, OWN_PREFIX},
    sidecar,
};

pub const KEEP_UNUSED_FILES: Duration = Duration::from_secs(600);

#[derive(Debug, Clone)]
pub struct Rules {
    pub injectors: Vec<Arc<dyn Injector>>,
    pub bindings: Vec<Binding>,
    /// `None` allows every identity.
    pub allow: Option<Vec<allow::Entry>>,
    pub sidecar: sidecar::Settings,
    /// How long a file in a ConfigMap outlives its last pod.
    pub keep_unused_files: Duration,
    /// Of every key, each once.
    pub prefixes: Vec<String>,
    suffixes: BTreeSet<String>,
}

impl Rules {
    pub fn new(
        injectors: Vec<Arc<dyn Injector>>,
        bindings: Vec<Binding>,
        sidecar: sidecar::Settings,
    ) -> Self {
        let mut rules = Self {
            injectors,
            bindings,
            allow: None,
            sidecar,
            keep_unused_files: KEEP_UNUSED_FILES,
            prefixes: Vec::new(),
            suffixes: BTreeSet::new(),
        };
        let prefixes: BTreeSet<_> = rules.keys().map(|key| key.parts().0.to_owned()).collect();
        let foreign = rules.keys().map(Key::parts).filter(|(prefix, _)| !prefix.ends_with(OWN_PREFIX));
        rules.suffixes = foreign.map(|(_, suffix)| suffix.into()).collect();
        rules.prefixes = prefixes.into_iter().collect();
        rules
    }

    pub fn names(&self) -> impl Iterator<Item = &Names> + Clone {
        self.injectors.iter().map(|injector| injector.names())
    }

    pub fn injector(&self, name: &str) -> Option<&dyn Injector> {
        self.injectors.iter().find(|injector| injector.name() == name).map(|injector| &**injector)
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        keys::SHARED.into_iter().chain(self.names().flat_map(|names| &names.keys))
    }

    pub fn key(&self, name: &str) -> Option<&Key> {
        self.keys().find(|key| key.name == name)
    }

    /// Whether some config could make this an annotation that podvisa reads. Prefixes can be configured.
    pub fn may_read(&self, name: &str) -> bool {
        name.split_once('/')
            .is_some_and(|(prefix, suffix)| prefix.ends_with(OWN_PREFIX) || self.suffixes.contains(suffix))
    }

    /// Whether podvisa could have given a variable of this name.
    pub fn may_give(&self, variable: &str) -> bool {
        self.names().flat_map(|names| names.variable_prefixes).any(|start| variable.starts_with(start))
            || self.identifies(variable)
    }

    /// Whether a variable of this name decides who the pod is.
    pub fn identifies(&self, variable: &str) -> bool {
        self.names().flat_map(|names| &names.identifying).any(|name| name == variable)
    }

    /// Whether the variable decides which way a container's token goes.
    pub fn routes(&self, variable: &str) -> bool {
        let proxies = ["HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY"];
        proxies.iter().any(|name| variable.eq_ignore_ascii_case(name))
            || self.names().any(|names| names.routing.contains(&variable))
    }

    /// The ConfigMaps that hold files. With those of the defaults, they are the only ones that `serve` may write.
    pub fn file_config_maps(&self) -> impl Iterator<Item = &'static str> {
        self.names().filter_map(|names| names.files)
    }

    pub fn default_config_maps(&self) -> impl Iterator<Item = &'static str> {
        self.names().flat_map(|names| names.defaults).copied()
    }

    /// Whether it is a ConfigMap of files, as `serve` or `inject` names it.
    pub fn holds_files(&self, config_map: &str) -> bool {
        self.file_config_maps().any(|fixed| is_named_after(config_map, fixed))
    }
}
