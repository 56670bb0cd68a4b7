//! The config file. Each provider's section stands in that provider's folder.

pub mod inputs;
pub mod installation;
mod schema;

use std::{collections::BTreeMap, sync::Arc};

use clap::ArgMatches;
use schemars::JsonSchema;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

use crate::{
    decision::{
        allow,
        binding::Binding,
        globs::{Glob, Globs},
        guard::Policy,
        identity::Identity,
        injector::Injector,
        rules::Rules,
        selector::Selector,
        sidecar,
        values::{Seconds, or_default},
    },
    providers::{
        BUILT_IN, Definition, Input, Principal, Provider, credentials::Catalog, definition::Surroundings,
    },
    text::yaml::{self, Error},
};

pub const MOST_BINDINGS: usize = 2000;

/// Enough of them to know a file of the chart's values.
const CHART_VALUES: [&str; 6] = ["config", "image", "replicaCount", "guard", "tls", "issuer"];

/// The fields of [`Shared`].
const SHARED_KEYS: [&str; 8] =
    ["lookup", "bindings", "allow", "namespaceSelector", "warnOnly", "drift", "sidecar", "keepUnusedFiles"];

/// The keys that belong to no provider.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Shared {
    lookup: Lookup,
    #[serde(deserialize_with = "or_default")]
    bindings: Vec<Binding>,
    allow: Option<Vec<allow::Entry>>,
    #[serde(deserialize_with = "or_default")]
    namespace_selector: Selector,
    #[serde(deserialize_with = "or_default")]
    warn_only: Vec<Glob>,
    #[serde(deserialize_with = "or_default")]
    drift: Drift,
    #[serde(deserialize_with = "or_default")]
    sidecar: sidecar::Settings,
    keep_unused_files: Option<Seconds<1, { 1 << 32 }>>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Drift {
    pub enabled: bool,
    pub repair: bool,
    pub repair_interval: Seconds<1, 86_400>,
    pub repair_namespaces: Globs,
}

impl Default for Drift {
    fn default() -> Self {
        Self {
            enabled: true,
            repair: false,
            repair_interval: Seconds(10),
            repair_namespaces: Globs::default(),
        }
    }
}

impl Drift {
    pub fn repairs(&self) -> bool {
        self.enabled && self.repair
    }
}

/// Where a review gets its ServiceAccount.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Lookup {
    // From the API server.
    #[default]
    Fresh,
    // From the watch, which can lag behind a write.
    Cached,
}

#[derive(Debug, Clone)]
pub struct Config {
    pub lookup: Lookup,
    pub drift: Drift,
    pub rules: Rules,
    /// The same as `rules.injectors`, in full.
    providers: Vec<Arc<dyn Provider>>,
}

/// Reads configs for one list of providers.
#[derive(Debug, Clone)]
pub struct Reader {
    pub definitions: Vec<Definition>,
    /// Of `podvisa serve`. They beat the file.
    pub flags: Option<ArgMatches>,
}

impl Default for Reader {
    fn default() -> Self {
        Self { definitions: BUILT_IN.into(), flags: None }
    }
}

fn rules(providers: &[Arc<dyn Provider>], bindings: Vec<Binding>, sidecar: sidecar::Settings) -> Rules {
    Rules::new(
        providers.iter().map(|provider| provider.clone() as Arc<dyn Injector>).collect(),
        bindings,
        sidecar,
    )
}

impl Reader {
    pub fn parse(&self, text: &str) -> Result<Config, Error> {
        yaml::check_config_size(text)?;
        let fault = |path: &[&str], why: &str| Err(Error::at(text, path, why.into()));
        let known =
            Vec::from_iter(self.definitions.iter().map(|definition| definition.section).chain(SHARED_KEYS));
        let keys = yaml::read::<Option<BTreeMap<String, IgnoredAny>>>(text)?.unwrap_or_default();
        if let Some(key) = keys.keys().find(|key| CHART_VALUES.contains(&key.as_str())) {
            let why = "is one of the chart's values. podvisa's config is only what they have under config, \
                       which `yq .config FILE` prints";
            return fault(&[key], why);
        }
        if let Some(key) = keys.keys().find(|key| !known.contains(&key.as_str())) {
            return fault(&[key], &Error::about_unknown_key(key, &known));
        }
        let shared = yaml::read::<Option<Shared>>(text)?.unwrap_or_default();
        // This is what is left when the last entry is commented out, and it could mean all or nothing.
        if shared.allow.is_none() && keys.contains_key("allow") {
            let why =
                "has no value. Write [] to allow only what bindings give, or remove the key to allow all";
            return fault(&["allow"], why);
        }
        if let Some((at, why)) = shared.namespace_selector.fault() {
            return fault(&["namespaceSelector", "matchExpressions", &at.to_string()], why);
        }
        if !shared.sidecar.resources.is_valid() {
            return fault(&["sidecar", "resources"], "has a request above its limit");
        }
        let mut providers: Vec<Arc<dyn Provider>> = Vec::new();
        for definition in &self.definitions {
            for provider in
                (definition.read)(text, Surroundings { flags: self.flags.as_ref(), earlier: &providers })?
            {
                if providers.iter().any(|other| other.name() == provider.name()) {
                    let why = "podvisa uses this name itself; choose another";
                    return fault(&[definition.section, provider.name()], why);
                }
                providers.push(provider);
            }
        }
        let mut rules = rules(&providers, shared.bindings, shared.sidecar);
        rules.keep_unused_files = shared.keep_unused_files.map_or(rules.keep_unused_files, Seconds::duration);
        for (at, entry) in shared.allow.iter().flatten().enumerate() {
            if let Some((provider, why)) = entry.unknown_provider(&rules) {
                return fault(&["allow", &at.to_string(), "identities", provider], &why);
            }
        }
        rules.allow = shared.allow;
        rules.namespace_selector = shared.namespace_selector;
        rules.warn_only = shared.warn_only.try_into().ok();
        let config = Config { lookup: shared.lookup, drift: shared.drift, rules, providers };
        config.check_bindings(text)?;
        Ok(config)
    }
}

impl Config {
    pub fn providers(&self) -> impl Iterator<Item = &dyn Provider> {
        self.providers.iter().map(|provider| &**provider)
    }

    pub fn provider(&self, name: &str) -> Option<&dyn Provider> {
        self.providers().find(|provider| provider.name() == name)
    }

    pub fn principal<'a>(&self, identity: &'a dyn Identity) -> Option<&'a dyn Principal> {
        self.provider(identity.provider())?.principal(identity)
    }

    /// The providers in whose format a cloud's rule is. Two declarations of Vault have the same.
    pub fn readers_of(&self, document: &Value) -> impl Iterator<Item = &dyn Provider> {
        self.providers().filter(|provider| provider.recognizes(document))
    }

    pub fn credentials(&self) -> Catalog {
        Catalog::new(self.providers().flat_map(Provider::credentials).collect())
    }

    pub fn inputs(&self) -> Vec<Input> {
        self.providers().flat_map(Provider::inputs).collect()
    }

    /// The config that gives pods what the managed platform with this issuer gives them by itself.
    pub fn on_platform(&self, issuer: &str) -> Option<Self> {
        let (at, provider) = self
            .providers()
            .enumerate()
            .find_map(|(at, provider)| Some((at, provider.on_platform(issuer)?)))?;
        let mut config = self.clone();
        (config.providers[at], config.rules.injectors[at]) = (provider.clone(), provider);
        Some(config)
    }

    /// Hands the content of an input to its provider, and returns the warnings about it.
    pub fn read_input(&mut self, input: &Input, content: &str) -> Result<Vec<String>, String> {
        let mut all = Vec::new();
        for (provider, injector) in self.providers.iter_mut().zip(&mut self.rules.injectors) {
            if provider.inputs().contains(input) {
                let (informed, warnings) = provider
                    .with_input(input, content)
                    .map_err(|why| format!("cannot read {input}: {why}"))?;
                (*provider, *injector) = (informed.clone(), informed);
                all.extend(warnings);
            }
        }
        Ok(all)
    }

    /// Fails for bindings that cannot work. `text` is the config's.
    fn check_bindings(&self, text: &str) -> Result<(), Error> {
        let (bindings, fault) = (&self.rules.bindings, |why| Err(Error::at(text, &["bindings"], why)));
        if bindings.len() > MOST_BINDINGS {
            return fault(format!("there are {}, and podvisa takes up to {MOST_BINDINGS}", bindings.len()));
        }
        for (at, binding) in bindings.iter().enumerate() {
            let for_validation = |provider: &Arc<dyn Provider>| {
                provider.for_validation(&binding.namespaces).unwrap_or_else(|| provider.clone())
            };
            let providers: Vec<_> = self.providers.iter().map(for_validation).collect();
            let alone = rules(&providers, vec![binding.clone()], self.rules.sidecar.clone());
            if let Some((key, why)) = binding.fault(&alone) {
                let path = ["bindings", &at.to_string(), "annotations"];
                return Err(Error::at(text, &[&path, key.as_slice()].concat(), why));
            }
        }
        let guard = Policy::Accounts.spec(&self.rules, "", &Default::default());
        guard.map(drop).or_else(|error| fault(error.to_string()))
    }
}
