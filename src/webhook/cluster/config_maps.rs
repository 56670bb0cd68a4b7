//! Writes the ConfigMaps that pods read, undoes edits of them, and removes what no pod uses.

mod ledger;

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1 as core;
use kube::{Api, api::Patch};
use ledger::{Changes, Ledger, MOST_BYTES, MOST_KEYS, Stored};
use parking_lot::Mutex;
use serde_json::json;

use super::Cluster;
use crate::{
    decision::{
        self, Target,
        config_map::{ConfigMap, Data, LARGEST_FILE, sha256},
        pod::Pod,
        record::Record,
        rules::Rules,
    },
    k8s::{
        api,
        batches::Batches,
        collection::Collection,
        watch::{self, Event, Health},
    },
    net::tasks::Tasks,
    providers::{Provider, recovery::Served},
};

const REPAIR_EVERY: Duration = Duration::from_millis(500);
const RETRY_AFTER: Duration = Duration::from_secs(5);

/// A namespace, and one of the fixed names.
type Id = (String, &'static str);

#[derive(Default)]
struct Slot {
    ledger: Ledger,
    /// Counts watch events, so that the reply to a write never replaces newer knowledge.
    events: u64,
    /// What the reviews that wait for a write need. Each holds its own, so one that gives up leaves nothing.
    waiting: Vec<Weak<Data>>,
    failed: Option<Instant>,
}

impl Slot {
    fn waiting(&mut self) -> Vec<Arc<Data>> {
        self.waiting.retain(|data| data.strong_count() > 0);
        self.waiting.iter().filter_map(Weak::upgrade).collect()
    }
}

pub struct Keeper {
    cluster: Arc<Cluster>,
    slots: Mutex<HashMap<Id, Slot>>,
    writes: Arc<Batches<Id, ()>>,
    /// By name. These are the only ConfigMaps that it writes.
    watches: HashMap<&'static str, Arc<Health>>,
    /// Of those, the ones that hold files. The others hold defaults.
    of_files: Vec<&'static str>,
}

/// The present content of a ConfigMap of defaults.
fn defaults(rules: &Rules, name: &str) -> Data {
    let mut all = rules.injectors.iter().flat_map(|injector| injector.defaults());
    all.find(|config_map| config_map.name == name).map(|config_map| config_map.data).unwrap_or_default()
}

impl Keeper {
    pub fn start(cluster: Arc<Cluster>, tasks: &mut Tasks) -> Arc<Self> {
        let rules = &cluster.live.get().config.rules;
        let names = rules.file_config_maps().chain(rules.default_config_maps());
        let watches = names.map(|name| (name, Health::new(name, &cluster.metrics.watch_live))).collect();
        let keeper = Arc::new(Self {
            of_files: rules.file_config_maps().collect(),
            cluster,
            slots: Mutex::default(),
            writes: Batches::of_writes(),
            watches,
        });
        for (name, health) in &keeper.watches {
            tasks.spawn("watch ConfigMaps", keeper.clone().follow(name, health.clone()));
        }
        keeper
    }

    pub fn holds_files(&self, name: &str) -> bool {
        self.of_files.contains(&name)
    }

    /// Whether it knows of no ConfigMap, and of no pod that reads one.
    pub fn is_idle(&self) -> bool {
        self.slots.lock().is_empty()
    }

    /// Whether pods of some ServiceAccount would read a ConfigMap, which may have been deleted while podvisa was down.
    pub fn is_asked_for(&self) -> bool {
        let pod = serde_json::from_str(r#"{"spec": {"containers": [{"name": "any", "envFrom": [{}]}]}}"#)
            .unwrap_or_default();
        let reads_one = |context: decision::Context<'_>| {
            !decision::assess(context, &pod, Target::Manifest).config_maps.is_empty()
        };
        self.cluster
            .accounts
            .keys()
            .iter()
            .filter_map(|key| key.split_once('/'))
            .any(|(namespace, name)| self.cluster.with_cached(namespace, name, reads_one) == Some(true))
    }

    fn with<T>(&self, id: &Id, change: impl FnOnce(&mut Slot) -> T) -> T {
        change(self.slots.lock().entry(id.clone()).or_default())
    }

    fn is_watched(&self, name: &str) -> bool {
        self.watches.get(name).is_some_and(|health| health.is_live())
    }

    /// Whether these are the defaults of the present config, and so cannot undo a newer replica's.
    async fn is_present(&self, name: &str, data: &Data) -> bool {
        let live = &self.cluster.live;
        live.present().await.is_ok_and(|loaded| defaults(&loaded.config.rules, name) == *data)
            && live.is_loaded()
    }

    /// Returns once the ConfigMap holds what a new pod needs.
    pub async fn ensure(self: &Arc<Self>, namespace: &str, wanted: &ConfigMap) -> anyhow::Result<()> {
        let Some((&name, _)) = self.watches.get_key_value(&*wanted.name) else { return Ok(()) };
        let id = (namespace.to_owned(), name);
        let (held, has_others) = self.with(&id, |Slot { ledger, .. }| {
            (
                wanted.data.iter().all(|(key, content)| ledger.keeps(key, content)),
                ledger.stored.as_ref().is_some_and(|stored| !stored.data.is_empty()),
            )
        });
        if !held && has_others && !self.holds_files(name) && !self.is_present(name, &wanted.data).await {
            return Ok(());
        }
        if !(held && self.is_watched(name)) {
            let _place = self.queue(&id, &wanted.data)?;
            self.writes.join(id.clone(), |id| self.clone().write_waiting(id.clone())).await?;
        }
        self.with(&id, |slot| slot.ledger.promise(&wanted.data, Instant::now()));
        Ok(())
    }

    /// Adds `data` to the coming writes, for as long as the result lives.
    fn queue(&self, id: &Id, data: &Data) -> anyhow::Result<Arc<Data>> {
        self.with(id, |slot| {
            let others = slot.waiting();
            anyhow::ensure!(
                slot.ledger.has_room_for(data, others.iter().map(|other| &**other)),
                "it has reached its limit of {MOST_KEYS} files or {MOST_BYTES} bytes; unused ones go after a while"
            );
            let place = Arc::new(data.clone());
            slot.waiting.push(Arc::downgrade(&place));
            Ok(place)
        })
    }

    /// One write for all the reviews that wait.
    async fn write_waiting(self: Arc<Self>, id: Id) -> Result<(), api::Error> {
        let changes: Changes = self.with(&id, |slot| {
            let waiting = slot.waiting();
            let needed = waiting.iter().flat_map(|data| data.iter());
            needed
                .filter(|(key, content)| !(self.is_watched(id.1) && slot.ledger.keeps(key, content)))
                .map(|(key, content)| (key.clone(), Some(content.clone())))
                .collect()
        });
        if changes.is_empty() {
            return Ok(());
        }
        self.write(&id, changes).await
    }

    async fn write(&self, id: &Id, mut changes: Changes) -> Result<(), api::Error> {
        let (config_maps, name) =
            (Api::<core::ConfigMap>::namespaced(self.cluster.client.clone(), &id.0), id.1);
        let (events, exists, immutable) = self.with(id, |Slot { events, ledger, .. }| {
            (*events, ledger.stored.is_some(), ledger.stored.as_ref().is_some_and(|stored| stored.immutable))
        });
        let written = async {
            if immutable {
                api::call(config_maps.delete_opt(name, &Default::default())).await?;
                changes = self.with(id, |slot| slot.ledger.everything()).into_iter().chain(changes).collect();
            }
            // A patch of single keys cannot undo another replica's.
            let patch = Patch::Merge(json!({"data": changes, "binaryData": null}));
            if exists && let Some(object) = api::optional(api::patch(&config_maps, name, &patch).await)? {
                return Ok(object);
            }
            api::apply(&config_maps, name, json!({})).await?;
            api::patch(&config_maps, name, &patch).await
        };
        let written = written.await;
        self.cluster
            .metrics
            .config_map_writes
            .with_label_values(&[if written.is_ok() { "ok" } else { "failed" }])
            .inc();
        let (_, stored) = read(written?);
        if self.with(id, |slot| slot.events) == events {
            self.observe(id, Some(stored));
        }
        Ok(())
    }

    fn defaults(&self, name: &str) -> Data {
        defaults(&self.cluster.live.get().config.rules, name)
    }

    fn observe(&self, id: &Id, stored: Option<Stored>) {
        let defaults = self.defaults(id.1);
        let right = |key: &str, content: &str| match self.holds_files(id.1) {
            true => (content.len() <= LARGEST_FILE && sha256(content) == key).then(|| content.into()),
            false => defaults.get(key).cloned(),
        };
        self.with(id, |slot| {
            slot.events += 1;
            slot.ledger.observe(stored, right, Instant::now());
        });
    }

    async fn follow(self: Arc<Self>, name: &'static str, health: Arc<Health>) {
        let mut unlisted = HashSet::new();
        let sink = |event: Event<'_>| match event {
            Event::Listing => {
                unlisted = self.slots.lock().keys().filter(|id| id.1 == name).cloned().collect()
            }
            Event::Listed => unlisted.drain().for_each(|id| self.observe(&id, None)),
            Event::Applied(object) | Event::Deleted(object) => {
                let Ok((namespace, stored)) = serde_json::from_str(object).map(read) else { return };
                let id = (namespace, name);
                unlisted.remove(&id);
                self.observe(&id, matches!(event, Event::Applied(_)).then_some(stored));
            }
        };
        watch::follow(
            &self.cluster.client,
            Collection::of::<core::ConfigMap>(None).named(name),
            &health,
            sink,
        )
        .await;
    }

    /// The keys of our ConfigMaps that a pod reads.
    fn uses(&self, pod: &Pod<'_>) -> Vec<(&'static str, String)> {
        let ours = |name: &str| self.watches.get_key_value(name).map(|(name, _)| *name);
        let sources = pod.spec.volumes.iter().flat_map(|volume| volume.config_maps());
        let files = sources
            .filter_map(|source| Some((ours(&source.name).filter(|name| self.holds_files(name))?, source)));
        let files = files
            .flat_map(|(name, source)| source.items.iter().map(move |item| (name, item.key.to_string())));
        let env_from: HashSet<_> = pod.spec.env_config_maps().filter_map(ours).collect();
        let defaults =
            env_from.into_iter().flat_map(|name| self.defaults(name).into_keys().map(move |key| (name, key)));
        files.take(64).chain(defaults).collect()
    }

    /// Notes what a pod reads, and learns the content in case the ConfigMap is gone.
    pub fn saw(&self, pod: &Pod<'_>) {
        for (name, key) in self.uses(pod) {
            let content = || {
                if self.holds_files(name) {
                    self.rebuild(pod, &key)
                } else {
                    self.defaults(name).remove(&key)
                }
            };
            self.with(&(pod.metadata.namespace.to_string(), name), |slot| {
                slot.ledger.note_use(&key, content, Instant::now())
            });
        }
    }

    /// The record is only a hint: the file must hash to the key in the pod's spec, which cannot be edited.
    fn rebuild(&self, pod: &Pod<'_>, key: &str) -> Option<String> {
        let (loaded, record) = (self.cluster.live.get(), Record::read(pod).unwrap_or_default());
        let files = |provider: &dyn Provider| {
            provider.rebuild_files(&Served { pod, record: &record, provider: provider.name() })
        };
        let from_record = loaded.config.providers().flat_map(files).find(|text| sha256(text) == key);
        let from_annotations = |context: decision::Context<'_>| {
            decision::assess(context, pod, Target::Manifest)
                .config_maps
                .into_iter()
                .find_map(|mut config_map| config_map.data.remove(key))
        };
        from_record.or_else(|| {
            self.cluster.with_cached(&pod.metadata.namespace, pod.spec.account_name(), from_annotations)?
        })
    }

    /// Runs for ever. It must have seen every pod.
    pub async fn repair(&self) {
        loop {
            let (now, loaded) = (Instant::now(), self.cluster.live.get());
            let keep = loaded.config.rules.keep_unused_files;
            let due: Vec<_> = {
                let mut slots = self.slots.lock();
                slots.retain(|_, slot| !slot.ledger.is_empty() || !slot.waiting().is_empty());
                for name in loaded.config.rules.default_config_maps() {
                    let present = self.defaults(name);
                    slots
                        .iter_mut()
                        .filter(|(id, _)| id.1 == name)
                        .for_each(|(_, slot)| slot.ledger.follow(&present));
                }
                let is_due = |(id, slot): &(&Id, &Slot)| {
                    self.is_watched(id.1)
                        && (self.holds_files(id.1) || self.cluster.live.is_loaded())
                        && slot.failed.is_none_or(|at| now - at > RETRY_AFTER)
                        && (slot.ledger.has_doubts(keep, now) || slot.ledger.changes().is_some())
                };
                slots.iter().filter(is_due).map(|(id, _)| id.clone()).collect()
            };
            for id in due {
                let failure = self.repair_one(&id, keep).await.err();
                // A namespace that is being deleted takes no new objects, and needs none.
                if failure.as_ref().is_some_and(|error| error.is(404) || error.is_namespace_terminating()) {
                    self.slots.lock().remove(&id);
                    continue;
                }
                let before = self.with(&id, |slot| {
                    std::mem::replace(&mut slot.failed, failure.as_ref().map(|_| Instant::now()))
                });
                if let Some(error) = failure.filter(|_| before.is_none()) {
                    tracing::warn!(namespace = id.0, name = id.1, %error, "cannot repair a ConfigMap; retrying");
                }
            }
            tokio::time::sleep(REPAIR_EVERY).await;
        }
    }

    async fn repair_one(&self, id: &Id, keep: Duration) -> Result<(), api::Error> {
        let listed = Instant::now();
        if self.with(id, |slot| slot.ledger.has_doubts(keep, listed)) {
            let mut in_use = HashSet::new();
            let each = |object: &str| {
                let uses = serde_json::from_str(object).map(|pod| self.uses(&pod)).unwrap_or_default();
                in_use.extend(uses.into_iter().filter(|(name, _)| *name == id.1).map(|(_, key)| key));
            };
            Collection::pods(Some(&id.0), None).list(&self.cluster.client, each).await?;
            self.with(id, |slot| slot.ledger.settle(&in_use, keep, listed));
        }
        let Some(changes) = self.with(id, |slot| slot.ledger.changes()) else { return Ok(()) };
        let data = self
            .with(id, |slot| slot.ledger.everything())
            .into_iter()
            .filter_map(|(key, content)| Some((key, content?)));
        let data: Data = data.collect();
        // With no pod that uses them, the defaults are removed, and that must rest on the present config too.
        let rests_on = if data.is_empty() { self.defaults(id.1) } else { data };
        if !self.holds_files(id.1) && !self.is_present(id.1, &rests_on).await {
            return Ok(());
        }
        // A review may have come to need a key during that read.
        if self.with(id, |slot| slot.ledger.changes()).as_ref() != Some(&changes) {
            return Ok(());
        }
        tracing::info!(namespace = id.0, name = id.1, keys = changes.len(), "repairing a ConfigMap");
        self.write(id, changes).await
    }
}

fn read(object: core::ConfigMap) -> (String, Stored) {
    let has_binary_data = object.binary_data.is_some_and(|data| !data.is_empty());
    let stored = Stored {
        data: object.data.unwrap_or_default(),
        has_binary_data,
        immutable: object.immutable == Some(true),
    };
    (object.metadata.namespace.unwrap_or_default(), stored)
}
