//! Kubernetes objects from YAML and JSON text, each with the place where it stands.

pub mod helm;
pub mod inject;
pub mod kustomize;
pub mod templates;

use std::collections::HashMap;

use serde_json::Value;
use serde_saphyr::Spanned;

use crate::{
    config::Config,
    decision::{
        Context,
        keys::{Annotations, KeptMetadata},
        pod::Metadata,
        rules::Rules,
        sources::Account,
    },
    providers::Input,
    text::yaml,
};

#[derive(Debug, thiserror::Error)]
#[error("{place}: {message}")]
pub struct Error {
    place: String,
    message: String,
}

#[derive(Debug)]
pub struct Object {
    /// `FILE:LINE`
    pub place: String,
    pub value: Value,
}

impl Object {
    pub fn kind(&self) -> &str {
        self.value["kind"].as_str().unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        let metadata = &self.value["metadata"];
        metadata["name"].as_str().or(metadata["generateName"].as_str()).unwrap_or_default()
    }

    pub fn namespace(&self) -> Option<&str> {
        self.value["metadata"]["namespace"].as_str().filter(|namespace| !namespace.is_empty())
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.value["metadata"]["annotations"][key].as_str()
    }

    fn group(&self) -> &str {
        self.value["apiVersion"]
            .as_str()
            .and_then(|version| version.split_once('/'))
            .map_or("", |(group, _)| group)
    }

    /// Whether it is of a built-in kind, and not of some other group's that has the same name.
    pub fn is(&self, groups: &[&str], kind: &str) -> bool {
        self.kind() == kind && groups.contains(&self.group())
    }

    /// Where a built-in workload's pod or template is, as a JSON pointer. [`Self::templates`] takes any kind.
    pub fn template(&self) -> Option<&'static str> {
        let places = [
            ("", "Pod", ""),
            ("", "ReplicationController", "/spec/template"),
            ("apps", "Deployment", "/spec/template"),
            ("apps", "StatefulSet", "/spec/template"),
            ("apps", "DaemonSet", "/spec/template"),
            ("apps", "ReplicaSet", "/spec/template"),
            ("batch", "Job", "/spec/template"),
            ("batch", "CronJob", "/spec/jobTemplate/spec/template"),
        ];
        places.into_iter().find(|(group, kind, _)| self.is(&[group], kind)).map(|(.., pointer)| pointer)
    }

    pub fn metadata(&self) -> Result<Metadata<'_>, Error> {
        self.read("/metadata")
    }

    pub fn read<'a, T: serde::Deserialize<'a> + Default>(&'a self, pointer: &str) -> Result<T, Error> {
        let part = self.value.pointer(pointer).filter(|part| !part.is_null());
        let read = part.map(serde_path_to_error::deserialize).transpose().map_err(|error| {
            let path = format!("{}.{}", pointer.replace('/', "."), error.path());
            self.error(format!("{}: {}", path.trim_matches('.'), error.inner()))
        });
        Ok(read?.unwrap_or_default())
    }

    pub fn error(&self, message: impl std::fmt::Display) -> Error {
        Error { place: self.place.clone(), message: format!("{} {}: {message}", self.kind(), self.name()) }
    }
}

#[derive(Debug, Default)]
pub struct Manifests(pub Vec<Object>);

impl Manifests {
    /// Adds the objects of one file. A `List` gives its items.
    pub fn add(&mut self, file: &str, text: &str) -> Result<(), Error> {
        let documents = match json_stream(text) {
            Some(documents) => documents,
            None => yaml::documents::<Spanned<Value>>(&yaml::quote_ambiguous(text))
                .map_err(|error| Error { place: format!("{file}:{}", error.line), message: error.message })?
                .into_iter()
                .map(|document| (document.referenced.line(), document.value))
                .collect(),
        };
        documents.into_iter().try_for_each(|(line, value)| self.add_value(&format!("{file}:{line}"), value))
    }

    fn add_value(&mut self, place: &str, mut value: Value) -> Result<(), Error> {
        let kind = value["kind"].as_str().unwrap_or_default().to_owned();
        let is_list = kind == "List"
            || (kind.ends_with("List") && value["items"].is_array() && value["metadata"]["name"].is_null());
        if is_list {
            let Value::Array(items) = value["items"].take() else { return Ok(()) };
            for (at, mut item) in items.into_iter().enumerate() {
                // The API server leaves these out of the items of a PodList and the like.
                if let Some(fields) = item.as_object_mut().filter(|_| kind != "List") {
                    fields.entry("apiVersion").or_insert(value["apiVersion"].clone());
                    fields.entry("kind").or_insert(kind.trim_end_matches("List").into());
                }
                self.add_value(&format!("{place} (item {})", at + 1), item)?;
            }
        } else if !kind.is_empty() {
            self.0.push(Object { place: place.into(), value });
        } else if !value.is_null() && value.as_object().is_none_or(|fields| !fields.is_empty()) {
            return Err(Error {
                place: place.into(),
                message: "this is not a Kubernetes object: it has no `kind`".into(),
            });
        }
        Ok(())
    }

    /// Gathers what decisions rest on. Objects with no namespace count as being in `namespace`.
    pub fn survey(&self, mut config: Config, namespace: &str) -> Result<Survey, Error> {
        for input in config.inputs() {
            let Input::Object { group, kind, name, .. } = input else { continue };
            for object in self.0.iter().filter(|object| object.is(&[group], kind) && object.name() == name) {
                config.read_input(&input, &object.value.to_string()).map_err(|error| object.error(error))?;
            }
        }
        let mut survey = Survey::new(config);
        for object in &self.0 {
            let read = |keep: fn(&Rules, &Metadata<'_>) -> KeptMetadata| {
                Ok(keep(&survey.config.rules, &object.metadata()?))
            };
            let differs = if object.is(&[""], "ServiceAccount") {
                let (homes, now) = (
                    survey.accounts.entry(object.name().into()),
                    read(KeptMetadata::of_account)?.annotations,
                );
                let home = object.namespace().unwrap_or(namespace).into();
                homes.or_default().insert(home, now.clone()).is_some_and(|earlier| earlier != now)
            } else if object.is(&[""], "Namespace") {
                let now = read(KeptMetadata::of_namespace)?;
                let earlier = survey.namespaces.insert(object.name().into(), now.clone());
                earlier.is_some_and(|earlier| earlier.annotations != now.annotations)
            } else {
                false
            };
            if differs {
                return Err(object.error("it is in the input twice, with different identity annotations"));
            }
        }
        Ok(survey)
    }
}

/// JSON values one after another, as `jq` and kubectl print them, which is not YAML.
fn json_stream(text: &str) -> Option<Vec<(u64, Value)>> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<serde_json::Map<String, Value>>();
    let (mut documents, mut line, mut counted) = (Vec::new(), 1, 0);
    loop {
        let start = text.len() - text[values.byte_offset()..].trim_start().len();
        line += text[counted..start].matches('\n').count() as u64;
        counted = start;
        let Some(value) = values.next() else { return Some(documents) };
        documents.push((line, value.ok()?.into()));
    }
}

/// Some ServiceAccounts and Namespaces, and the config by which they are read.
#[derive(Debug)]
pub struct Survey {
    pub config: Config,
    /// By name, then by namespace.
    pub accounts: HashMap<String, HashMap<String, Annotations>>,
    pub namespaces: HashMap<String, KeptMetadata>,
    none: Annotations,
}

impl Survey {
    pub fn new(config: Config) -> Self {
        Self { config, accounts: HashMap::new(), namespaces: HashMap::new(), none: Annotations::default() }
    }

    pub fn has(&self, namespace: &str, name: &str) -> bool {
        self.accounts.get(name).is_some_and(|all| all.contains_key(namespace))
    }

    /// Whether `namespaceSelector` takes it in. `None` when its labels decide that, and are not known.
    pub fn selects(&self, namespace: &str) -> Option<bool> {
        self.config.rules.selects(namespace, self.namespaces.get(namespace))
    }

    /// One that is not among them has no annotations.
    pub fn context<'a>(&'a self, namespace: &'a str, name: &'a str) -> Context<'a> {
        let annotations = self.accounts.get(name).and_then(|all| all.get(namespace)).unwrap_or(&self.none);
        let rules = &self.config.rules;
        Context {
            rules,
            account: Account::new(rules, (namespace, name), annotations, self.namespaces.get(namespace)),
        }
    }
}
