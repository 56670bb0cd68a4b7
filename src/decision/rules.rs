//! What the config means for pods: the providers, the bindings, what is allowed, and the sidecar.

use std::{collections::BTreeSet, ops::Deref, sync::Arc, time::Duration};

use super::{
    allow,
    binding::Binding,
    config_map::is_named_after,
    globs::Globs,
    injector::{Injector, Names},
    keys::{self, Carrier, Effect, KeptMetadata, Key, OWN_PREFIX, SKIP_LABEL},
    selector::Selector,
    sidecar,
    spelling::{Spelling, Typed},
};

const KEEP_UNUSED_FILES: Duration = Duration::from_secs(600);

#[derive(Debug, Clone)]
pub struct Rules {
    pub injectors: Vec<Arc<dyn Injector>>,
    pub bindings: Vec<Binding>,
    /// `None` allows every identity.
    pub allow: Option<Vec<allow::Entry>>,
    pub namespace_selector: Selector,
    /// The namespaces in which nothing is refused.
    pub warn_only: Option<Globs>,
    pub sidecar: sidecar::Settings,
    /// How long a file in a ConfigMap outlives its last pod.
    pub keep_unused_files: Duration,
    /// Of every key, each once.
    pub prefixes: Vec<String>,
    suffixes: BTreeSet<String>,
    deciding: Vec<DecidingKey>,
    /// The parts of those keys that no config changes: podvisa's own prefixes, and the suffixes of the others.
    own_prefixes: Vec<Spelling>,
    deciding_suffixes: Vec<Spelling>,
}

/// An annotation or a pod's label that asks for, chooses or withholds an identity.
#[derive(Debug, Clone)]
pub struct DecidingKey {
    pub name: String,
    pub spelling: Spelling,
    pub effect: Effect,
    /// `None` for a key that bears on all of them.
    pub provider: Option<String>,
    pub is_label: bool,
    carriers: &'static [Carrier],
}

impl DecidingKey {
    fn all(injectors: &[Arc<dyn Injector>]) -> Vec<Self> {
        let new = |name: &str, effect, carriers: &'static [Carrier], provider: Option<&str>| Self {
            name: name.into(),
            spelling: Spelling::new(name),
            provider: provider.map(Into::into),
            is_label: carriers.is_empty(),
            effect,
            carriers,
        };
        let annotation = |key: &Key, provider| new(&key.name, key.effect, key.carriers, provider);
        let mut all = Vec::from(keys::SHARED.map(|key| annotation(key, None)));
        all.push(new(SKIP_LABEL, Effect::Limits, &[], None));
        for injector in injectors {
            let (names, provider) = (injector.names(), Some(injector.name()));
            all.extend(names.keys.iter().map(|key| annotation(key, provider)));
            all.extend(names.asking_label.map(|label| new(label, Effect::Asks, &[], provider)));
        }
        all.retain(|key| key.effect != Effect::Tunes);
        all
    }

    /// As an annotation.
    pub fn counts_on(&self, carrier: Carrier) -> bool {
        self.carriers.contains(&carrier)
    }
}

impl Rules {
    pub fn new(
        injectors: Vec<Arc<dyn Injector>>,
        bindings: Vec<Binding>,
        sidecar: sidecar::Settings,
    ) -> Self {
        let mut rules = Self {
            deciding: DecidingKey::all(&injectors),
            own_prefixes: Vec::new(),
            deciding_suffixes: Vec::new(),
            namespace_selector: Selector::default(),
            warn_only: None,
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
        let open = rules.names().filter_map(|names| names.open_prefix);
        rules.own_prefixes = open.chain([OWN_PREFIX]).map(Spelling::new).collect();
        let deciding = rules.keys().filter(|key| key.effect != Effect::Tunes).map(Key::parts);
        let deciding: BTreeSet<_> =
            deciding.filter(|(prefix, _)| !prefix.ends_with(OWN_PREFIX)).map(|(_, suffix)| suffix).collect();
        rules.deciding_suffixes = deciding.into_iter().map(Spelling::new).collect();
        rules
    }

    /// `None` when that depends on the labels of a Namespace that is not known.
    pub fn selects(&self, namespace: &str, metadata: Option<&KeptMetadata>) -> Option<bool> {
        self.namespace_selector.selects(namespace, metadata.and_then(|metadata| metadata.labels.as_deref()))
    }

    /// Whether a Namespace can give or take an identity there. If it can only cause a refusal, a review spares the read.
    pub fn reads_namespace(&self, namespace: &str) -> bool {
        let is_bound = |key: &Key| self.bindings.iter().any(|it| it.annotations.contains_key(&*key.name));
        let reads = |injector: &&Arc<dyn Injector>| {
            injector.names().keys.iter().any(|key| key.counts_on(Carrier::Namespace))
        };
        let acts = |injector: &Arc<dyn Injector>| {
            let mut served =
                injector.names().keys.iter().filter(|key| injector.declines(&key.name, namespace).is_none());
            served.any(|key| key.counts_on(Carrier::Namespace) || is_bound(key))
        };
        self.selects(namespace, None).is_none() || self.injectors.iter().filter(reads).any(acts)
    }

    pub fn warns_only(&self, namespace: &str) -> bool {
        self.warn_only.as_ref().is_some_and(|namespaces| namespaces.matches(namespace))
    }

    /// What goes before the reason, in a warning of a refusal.
    pub fn if_refused(&self, namespace: &str) -> &'static str {
        if self.warns_only(namespace) {
            "outside warnOnly, pods would be refused: "
        } else {
            "pods will be refused: "
        }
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

    /// Whether some config could make this a near miss of a key that decides who a pod is.
    pub fn may_be_near_miss(&self, name: &str) -> bool {
        let is_near = |part, all: &[Spelling]| all.iter().any(|real| real.distance(part).is_some());
        match name.split_once('/') {
            Some((prefix, suffix)) => {
                is_near(Typed::new(prefix), &self.own_prefixes)
                    || is_near(Typed::new(suffix), &self.deciding_suffixes)
            }
            None => {
                name.to_ascii_lowercase().contains("podvisa")
                    || self.deciding_suffixes.iter().any(|real| real.is_near_end_of(name))
            }
        }
    }

    pub fn deciding_keys(&self) -> impl Iterator<Item = &DecidingKey> {
        self.deciding.iter()
    }

    /// The one that `name` is, or is a near miss of. A name that means something else is none.
    pub fn deciding_key_near(&self, name: &str) -> Option<&DecidingKey> {
        let typed = Typed::new(name);
        let near = self
            .deciding
            .iter()
            .filter_map(|key| Some((key.name != name, key.spelling.distance(typed)?, key)));
        let (is_miss, _, key) = near.min_by_key(|(is_miss, edits, _)| (*is_miss, *edits))?;
        let has_own_meaning = || {
            self.key(name).is_some()
                || self.is_known(name)
                || self.names().any(|names| names.foreign_keys.contains(&name))
        };
        (!is_miss || key.is_label || !has_own_meaning()).then_some(key)
    }

    /// Whether it has a meaning of its own, though podvisa does not read it as a key.
    pub fn is_known(&self, name: &str) -> bool {
        let suffix = name.rsplit('/').next().unwrap_or_default();
        keys::UNREAD.contains(&name)
            || self.names().any(|names| {
                names.annotations.contains(&name)
                    || names.labels.contains(&name)
                    || names.foreign_suffixes.contains(&suffix)
            })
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

    /// Those of the sidecar's arguments that decide who the pod is.
    pub fn identifying_args<'a>(&self, args: &'a [impl Deref<Target = str>]) -> Vec<&'a str> {
        let starts = self.names().flat_map(|names| names.identifying_flags);
        args.iter().map(|arg| &**arg).filter(|arg| starts.clone().any(|it| arg.starts_with(it))).collect()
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
