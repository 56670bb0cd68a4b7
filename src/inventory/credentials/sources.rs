//! The keys of Secrets and ConfigMaps, of which only a summary is kept.

use std::collections::{BTreeMap, HashMap};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use crate::{
    inventory::kinds::Link,
    manifests::Object,
    providers::credentials::{Catalog, Summary},
};

/// Each key of a Secret or a ConfigMap, with its text.
pub fn entries(object: &Value, is_secret: bool) -> impl Iterator<Item = (String, String)> {
    let fields = [("data", is_secret), ("binaryData", true), ("stringData", false)];
    fields.into_iter().flat_map(move |(field, is_encoded)| {
        object[field].as_object().into_iter().flatten().map(move |(key, value)| {
            let text = match value {
                Value::String(text) if is_encoded => {
                    let joined: String = text.split_whitespace().collect();
                    let decoded = BASE64_STANDARD.decode(joined).unwrap_or(text.clone().into_bytes());
                    String::from_utf8_lossy(&decoded).into()
                }
                Value::String(text) => text.clone(),
                Value::Null => String::new(),
                other => other.to_string(),
            };
            (key.clone(), text)
        })
    })
}

/// By key.
pub type Keys = BTreeMap<String, Summary>;

/// The sources that were read. One that does not exist in the cluster has no keys.
#[derive(Default)]
pub struct Contents(HashMap<Link, Keys>);

impl Contents {
    /// `None` where the user may not read it, or the manifests lack it.
    pub fn get(&self, source: &Link) -> Option<&Keys> {
        self.0.get(source)
    }

    pub(super) fn add(&mut self, catalog: &Catalog, source: Link, object: &Value) {
        let keys = entries(object, source.is_secret()).map(|(key, text)| (key, catalog.summarize(&text)));
        self.0.insert(source, keys.collect());
    }

    pub(super) fn add_manifest(&mut self, catalog: &Catalog, object: &Object, home: &str) {
        let link = Link::new("v1", object.kind(), object.namespace().unwrap_or(home), object.name());
        if let Some(link) = link.filter(|_| ["Secret", "ConfigMap"].contains(&object.kind())) {
            self.add(catalog, link, &object.value);
        }
    }
}
