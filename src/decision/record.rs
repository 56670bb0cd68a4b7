//! The record on a pod, and which parts of a pod it shows to be podvisa's.
//!
//! Tenants can edit the record. So a part is podvisa's only if it also looks like something
//! podvisa makes, and a variable only while it still has the value that podvisa gave it.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    hash::Hasher,
};

use serde::{Deserialize, Serialize};

use super::{
    config_map::is_named_after,
    container::UserContainer,
    keys::RECORD_ANNOTATION,
    pod::{Container, EnvSource, Mount, Pod, Variable, Volume},
    rules::Rules,
    sidecar,
};

pub const VERSION: u32 = 1;
/// More than any config has providers. It keeps a forged record from making searches slow.
const MOST_VOLUMES: usize = 128;

/// Stored on pods: every later release must read every earlier version.
#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub v: u32,
    /// Who the pod is, by provider.
    pub is: BTreeMap<String, String>,
    /// The volumes that podvisa added, by provider.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub volumes: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub added: Vec<Added>,
    /// What providers [noted](super::identity::Identity::note), under names of their own.
    #[serde(flatten)]
    pub notes: BTreeMap<String, serde_json::Value>,
    /// The sidecar's image, before any other webhook rewrote it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sidecar: Option<String>,
    /// Labels, sysctls and host names.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub also: Vec<String>,
}

/// What a group of containers got.
#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Added {
    pub to: Vec<String>,
    /// Names, each with the [`digest`] of its value.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub mounts: Vec<String>,
}

impl Record {
    pub fn read(pod: &Pod<'_>) -> Option<Self> {
        let record: Self = serde_json::from_str(pod.metadata.annotations.get(RECORD_ANNOTATION)?).ok()?;
        (record.v == VERSION).then_some(record)
    }
}

/// The low 32 bits of FNV-1a. It notices an edit and guards no secret.
pub fn digest(value: &str) -> String {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(value.as_bytes());
    hex::encode(&hasher.finish().to_be_bytes()[4..])
}

/// The parts of a pod that an earlier pass put there.
#[derive(Debug)]
pub struct Owned<'a> {
    pub rules: &'a Rules,
    pub record: Option<Record>,
    pub volumes: Vec<&'a str>,
    /// The volumes that hold a token for some audience. podvisa may have mounted another injector's.
    tokens: HashSet<&'a str>,
    /// Those that the sidecar holds on behalf of the containers.
    behind_sidecar: HashSet<&'a str>,
    /// From a container's name to its place in `record.added`.
    groups: HashMap<String, usize>,
}

impl<'a> Owned<'a> {
    pub fn find(rules: &'a Rules, pod: &'a Pod<'a>) -> Self {
        let record = Record::read(pod);
        let sidecar = pod.spec.init_containers.iter().find(|container| sidecar::is_ours(container));
        let is_ours = |volume: &&Volume<'_>| {
            let recorded = record.iter().flat_map(|r| r.volumes.values()).any(|name| *name == *volume.name);
            // These two show it even after the record is gone, as in `kubectl debug --copy-to`.
            let reads_ours = volume.config_maps().any(|source| rules.holds_files(&source.name));
            let feeds_sidecar =
                sidecar.and_then(|c| c.volume_mounts.first()).is_some_and(|m| *m.name == *volume.name);
            (recorded || reads_ours || feeds_sidecar) && volume.holds_a_token()
        };
        let volumes =
            pod.spec.volumes.iter().filter(is_ours).map(|volume| &*volume.name).take(MOST_VOLUMES).collect();
        let groups = record.iter().flat_map(|record| record.added.iter().enumerate());
        let groups =
            groups.flat_map(|(at, added)| added.to.iter().map(move |name| (name.clone(), at))).collect();
        let tokens = pod
            .spec
            .volumes
            .iter()
            .filter(|volume| volume.holds_a_token())
            .map(|volume| &*volume.name)
            .collect();
        let behind_sidecar = sidecar.iter().flat_map(|c| c.volume_mounts.iter()).map(|m| &*m.name).collect();
        Self { rules, record, volumes, tokens, behind_sidecar, groups }
    }

    fn added(&self, container: &Container<'_>) -> Option<&Added> {
        self.record.as_ref()?.added.get(*self.groups.get(&*container.name)?)
    }

    pub fn serves(&self, container: &Container<'_>) -> bool {
        self.added(container).is_some()
    }

    pub fn variable(&self, container: &Container<'_>, variable: &Variable<'_>) -> bool {
        let recorded = self.added(container).and_then(|added| added.env.get(&*variable.name));
        recorded.is_some_and(|recorded| {
            *recorded == digest(&variable.value)
                && (self.rules.may_give(&variable.name) || self.has_declared(container))
        })
    }

    /// Whether it or the sidecar mounts the token of a provider whose variables could have had any name, under an
    /// earlier config.
    fn has_declared(&self, container: &Container<'_>) -> bool {
        let has_any_names = |provider: &str| {
            self.rules.injector(provider).is_none_or(|injector| injector.names().variable_prefixes.is_empty())
        };
        self.record.iter().flat_map(|record| &record.volumes).take(MOST_VOLUMES).any(|(provider, volume)| {
            let is_it = |mount: &Mount<'_>| *mount.name == *volume && self.mount(container, mount);
            volume.strip_prefix("podvisa-").is_some_and(|rest| rest.starts_with(provider))
                && has_any_names(provider)
                && (self.behind_sidecar.contains(&**volume) || container.volume_mounts.iter().any(is_it))
        })
    }

    pub fn mount(&self, container: &Container<'_>, mount: &Mount<'_>) -> bool {
        self.tokens.contains(&*mount.name)
            && self
                .added(container)
                .is_some_and(|added| added.mounts.iter().any(|path| *path == *mount.mount_path))
    }

    pub fn env_source(&self, source: &EnvSource<'_>) -> bool {
        let is_ours = |name: &str| self.rules.default_config_maps().any(|ours| is_named_after(name, ours));
        source.config_map_ref.as_ref().is_some_and(|reference| is_ours(&reference.name))
    }

    pub fn also(&self, name: &str) -> bool {
        self.record.iter().flat_map(|record| &record.also).any(|recorded| recorded == name)
    }

    pub fn strip(&self, container: &'a Container<'a>) -> UserContainer<'a> {
        let mut own = UserContainer::of(container);
        own.env.retain(|variable| !self.variable(container, variable));
        own.mounts.retain(|mount| !self.mount(container, mount));
        own.has_env_from = !container.env_from.iter().all(|source| self.env_source(source));
        own
    }
}
