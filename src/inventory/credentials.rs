//! Reads workloads, and the Secrets and ConfigMaps that they use, for `podvisa secrets`. It keeps no value.

pub mod containers;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Context;
use base64::{Engine, prelude::BASE64_STANDARD};
use containers::Container;
use kube::Client;
use serde_json::Value;

use super::{
    kinds, objects,
    owners::{self, Found},
    read::Progress,
};
use crate::{
    config::Config,
    inventory::{Inventory, kinds::Link},
    k8s::api,
    manifests::{Manifests, Object, Survey},
    providers::credentials::{Catalog, Summary},
    text::json,
};

/// What the workloads of one cluster, or of some manifests, carry.
pub struct Carried {
    /// It has only the config, and says where this was read.
    pub inventory: Inventory,
    pub catalog: Catalog,
    /// By namespace and `KIND/NAME`, each container with whether a template has it, and not only a running pod.
    pub workloads: BTreeMap<(String, String), BTreeMap<Container, bool>>,
    /// A summary of each key of the Secrets and ConfigMaps that could be read. One that does not exist has no keys.
    pub contents: HashMap<Link, BTreeMap<String, Summary>>,
}

impl Carried {
    fn new(inventory: Inventory) -> Self {
        let catalog = inventory.survey.config.credentials();
        Self { inventory, catalog, workloads: BTreeMap::new(), contents: HashMap::new() }
    }

    fn add(&mut self, workload: &(String, String), spec: &Value, is_template: bool) {
        let all = Container::all(&self.catalog, &workload.0, spec);
        let known = self.workloads.entry(workload.clone()).or_default();
        for container in all {
            *known.entry(container).or_default() |= is_template;
        }
    }

    fn add_source(&mut self, source: Link, object: &Value) {
        let keys =
            entries(object, source.is_secret()).map(|(key, text)| (key, self.catalog.summarize(&text)));
        self.contents.insert(source, keys.collect());
    }

    /// Objects with no namespace count as being in the selected one, or else in `default`.
    pub fn of_manifests(manifests: &Manifests, config: Config, selected: Option<&str>) -> Self {
        let (mut carried, home) =
            (Self::new(Inventory::empty(Survey::new(config), selected, None)), selected.unwrap_or("default"));
        for object in &manifests.0 {
            let source = Link::new("v1", object.kind(), object.namespace().unwrap_or(home), object.name());
            if let Some(source) =
                source.filter(|_| ["Secret", "ConfigMap"].iter().any(|kind| object.is(&[""], kind)))
            {
                carried.add_source(source, &object.value);
            }
            for pointer in object.templates() {
                let namespace = object.namespace_at(&pointer).unwrap_or(home);
                if selected.is_none_or(|only| only == namespace) {
                    let spec = object.value.pointer(&format!("{pointer}/spec")).unwrap_or(&Value::Null);
                    carried.add(&(namespace.into(), kinds::reference_to(object)), spec, true);
                }
            }
        }
        carried
    }

    pub async fn of_cluster(
        client: &Client,
        inventory: Inventory,
        progress: &Progress,
    ) -> anyhow::Result<Self> {
        let only = inventory.namespace.clone();
        let (mut carried, mut templates, namespace) =
            (Self::new(inventory), BTreeSet::new(), only.as_deref());
        let add = |workload: (String, String), found: Found<'_>| {
            match found {
                Found::Template(template) => {
                    templates.insert(workload.clone());
                    carried.add(&workload, &template["spec"], true);
                }
                // A pod with no template that podvisa knows stands for its own.
                Found::Pod { whole, has_ended: false } => {
                    carried.add(&workload, &whole["spec"], !templates.contains(&workload))
                }
                Found::Pod { .. } => {}
            }
            Ok(())
        };
        owners::walk(client, namespace, progress, add).await?;

        let used = carried.workloads.values().flat_map(BTreeMap::keys).flat_map(Container::sources);
        let (wanted, mut failure) = (used.filter(|source| source.is_plausible()).cloned().collect(), Ok(()));
        let add = |source: Link, read: Result<Option<Object>, api::Error>| match read {
            Ok(object) => carried.add_source(source, &object.map(|it| it.value).unwrap_or_default()),
            Err(error) if error.is(403) => {}
            Err(error) => failure = Err(error).context(format!("cannot read {}s", source.kind)),
        };
        objects::read(client, namespace, wanted, progress, add).await;
        failure.map(|()| carried)
    }
}

/// Each key of a Secret or a ConfigMap, with its text.
pub fn entries(object: &Value, is_secret: bool) -> impl Iterator<Item = (String, String)> {
    let fields = [("data", is_secret), ("binaryData", true), ("stringData", false)];
    fields.into_iter().flat_map(move |(field, is_encoded)| {
        object[field].as_object().into_iter().flatten().map(move |(key, value)| {
            let text = json::text(value);
            let decode = || BASE64_STANDARD.decode(String::from_iter(text.split_whitespace())).ok();
            let decoded = if is_encoded && value.is_string() { decode() } else { None };
            (key.clone(), decoded.map_or(text, |bytes| String::from_utf8_lossy(&bytes).into()))
        })
    })
}
