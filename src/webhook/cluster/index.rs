//! A compact copy of the annotations that podvisa reads, for all objects of one kind.

use std::{collections::HashMap, sync::Arc};

use parking_lot::RwLock;

use super::Cluster;
use crate::{
    decision::{
        keys::{Annotations, KeptMetadata},
        pod::Metadata,
        rules::Rules,
    },
    k8s::{
        collection::Collection,
        watch::{self, Event, Health},
    },
};

pub struct Index {
    pub health: Arc<Health>,
    /// By `NAMESPACE/NAME`, or `NAME`. The number tells which list last brought the object.
    objects: RwLock<HashMap<Box<str>, (KeptMetadata, u32)>>,
}

/// What podvisa needs of a ServiceAccount or a Namespace.
#[derive(Debug, Clone)]
pub struct Object {
    pub key: String,
    pub metadata: KeptMetadata,
}

pub fn read(rules: &Rules, object: &str) -> serde_json::Result<Object> {
    let metadata = Metadata::of(object)?;
    Ok(match &*metadata.namespace {
        "" => {
            Object { key: metadata.name.to_string(), metadata: KeptMetadata::of_namespace(rules, &metadata) }
        }
        namespace => Object {
            key: [namespace, &metadata.name].join("/"),
            metadata: KeptMetadata::of_account(rules, &metadata),
        },
    })
}

impl Index {
    pub fn new(health: Arc<Health>) -> Self {
        Self { health, objects: RwLock::default() }
    }

    pub fn get(&self, key: &str) -> Option<KeptMetadata> {
        self.objects.read().get(key).map(|(metadata, _)| metadata.clone())
    }

    /// `read` gets the key and the annotations of each object.
    pub fn with_all<T>(
        &self,
        read: impl for<'a> FnOnce(&mut dyn Iterator<Item = (&'a str, &'a Annotations)>) -> T,
    ) -> T {
        read(&mut self.objects.read().iter().map(|(key, (metadata, _))| (&**key, &metadata.annotations)))
    }

    pub fn keys(&self) -> Vec<Box<str>> {
        self.objects.read().keys().cloned().collect()
    }

    /// Keeps the index up to date. A relist updates it in place, so memory does not double.
    /// After the first list, `changed` hears of each object that comes, goes or changes in what is kept of it.
    pub async fn follow(&self, cluster: &Cluster, collection: Collection, changed: impl Fn(&str)) {
        let (mut list, loaded) = (0_u32, cluster.live.get());
        let sink = |event: Event<'_>| match event {
            Event::Listing => list = list.wrapping_add(1),
            Event::Listed => {
                let mut objects = self.objects.write();
                objects
                    .extract_if(|_, (_, brought_by)| *brought_by != list)
                    .for_each(|(key, _)| changed(&key));
            }
            Event::Deleted(object) => {
                let Ok(Object { key, .. }) = read(&loaded.config.rules, object) else { return };
                self.objects.write().remove(&*key);
                changed(&key);
            }
            Event::Applied(object) => {
                let Ok(Object { key, metadata }) = read(&loaded.config.rules, object) else { return };
                let before = self.objects.write().insert(key.as_str().into(), (metadata.clone(), list));
                if self.health.is_listed() && before.is_none_or(|(held, _)| held != metadata) {
                    changed(&key);
                }
            }
        };
        watch::follow(&cluster.client, collection.metadata_only(), &self.health, sink).await;
    }
}
