//! A compact copy of the annotations that podvisa reads, for all objects of one kind.

use std::{collections::HashMap, sync::Arc};

use kube::Client;
use parking_lot::RwLock;
use serde::Deserialize;

use super::{
    api::Collection,
    watch::{self, Event, Health},
};
use crate::{
    config::Config,
    decision::{keys::Annotations, pod::Metadata},
};

pub struct Index {
    pub health: Arc<Health>,
    /// By `NAMESPACE/NAME`, or `NAME`. The number tells which list last brought the object.
    objects: RwLock<HashMap<Box<str>, (Annotations, u32)>>,
}

/// Reads an object's key and annotations.
pub fn read(config: &Config, object: &str) -> serde_json::Result<(String, Annotations)> {
    #[derive(Deserialize)]
    struct Object<'a> {
        #[serde(borrow)]
        metadata: Metadata<'a>,
    }
    let Metadata { namespace, name, annotations, .. } = serde_json::from_str::<Object<'_>>(object)?.metadata;
    let key = if namespace.is_empty() { name.to_string() } else { format!("{}/{}", &*namespace, &*name) };
    Ok((key, Annotations::select(config, annotations.iter())))
}

impl Index {
    pub fn new(health: Arc<Health>) -> Self {
        Self { health, objects: RwLock::default() }
    }

    pub fn get(&self, key: &str) -> Option<Annotations> {
        self.objects.read().get(key).map(|(annotations, _)| annotations.clone())
    }

    /// Keeps the index up to date. A relist updates it in place, so memory does not double.
    pub async fn follow(
        &self,
        client: &Client,
        collection: Collection,
        config: &Config,
        changed: impl Fn(&str),
    ) {
        let mut list = 0_u32;
        let sink = |event: Event<'_>| match event {
            Event::Listing => list = list.wrapping_add(1),
            Event::Listed => self.objects.write().retain(|_, (_, brought_by)| *brought_by == list),
            Event::Deleted(object) => {
                drop(read(config, object).map(|(key, _)| self.objects.write().remove(&*key)))
            }
            Event::Applied(object) => {
                let Ok((key, annotations)) = read(config, object) else { return };
                let mut objects = self.objects.write();
                let (held, brought_by) = objects.entry(key.as_str().into()).or_default();
                *brought_by = list;
                if *held != annotations {
                    *held = annotations;
                    if self.health.is_listed() {
                        changed(&key);
                    }
                }
            }
        };
        watch::follow(client, collection, &self.health, sink).await;
    }
}
