//! What the user asked about.

use std::rc::Rc;

use anyhow::Context;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    decision::{pod::Pod, values::DnsName},
    k8s::collection::Collection,
    manifests::Object,
};

#[derive(Debug)]
pub struct Target {
    /// `None` is all of them.
    pub namespace: Option<String>,
    /// The kind, as it was typed, and the name of one object.
    pub object: Option<(String, String)>,
}

impl Target {
    /// Reads `KIND/NAME` or `KIND NAME` as kubectl does. A bare name is a namespace.
    pub fn parse(words: &[String], namespace: Option<&str>) -> anyhow::Result<Self> {
        let text = words.join("/");
        if text.is_empty() {
            return Ok(Self { namespace: namespace.map(Into::into), object: None });
        }
        let (kind, name) = text.split_once('/').unwrap_or(("ns", &text));
        let (kind, name) = (kind.to_lowercase(), name.parse::<DnsName>()?.to_string());
        if ["ns", "namespace", "namespaces"].contains(&&*kind) {
            return Ok(Self { namespace: Some(name), object: None });
        }
        let namespace = namespace.context("a named object cannot be combined with --all-namespaces")?;
        Ok(Self { namespace: Some(namespace.into()), object: Some((kind, name)) })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Pod,
    Account,
    Template,
    /// A controller puts its pods together, so only they show what they are.
    Operated,
}

/// One pod, pod template or ServiceAccount.
pub struct Subject {
    pub object: Rc<Object>,
    pub shape: Shape,
    /// The pod, the template, or a pod that has only the ServiceAccount. Null if even that is not known.
    pub pod: Value,
}

impl Subject {
    /// One for each kind of pod that the object describes. An object in no namespace gets `namespace`.
    pub fn all_of(mut object: Object, namespace: &str) -> Vec<Self> {
        object.value["metadata"]["namespace"] = namespace.into();
        let stand_in = |name: &str| json!({"spec": {"serviceAccountName": name}});
        let templates = object.templates();
        let mut pods: Vec<_> = templates.iter().filter_map(|at| object.value.pointer(at).cloned()).collect();
        let references = object.account_references();
        let shape = match (object.kind(), object.value["apiVersion"] == "v1") {
            ("Pod", true) => Shape::Pod,
            ("ServiceAccount", true) => {
                pods.push(stand_in(object.name()));
                Shape::Account
            }
            _ if pods.is_empty() => {
                pods.extend(references.iter().map(|reference| stand_in(reference.name)));
                Shape::Operated
            }
            _ => {
                // An operator may name the ServiceAccount beside the template.
                for (pod, at) in pods.iter_mut().zip(&templates) {
                    let is_unnamed = ["serviceAccountName", "serviceAccount"]
                        .iter()
                        .all(|field| pod["spec"][field].is_null());
                    if let Some(reference) =
                        references.iter().rfind(|reference| is_unnamed && reference.covers(at))
                    {
                        pod["spec"]["serviceAccountName"] = reference.name.into();
                    }
                }
                Shape::Template
            }
        };
        if pods.is_empty() {
            pods.push(Value::Null);
        }
        let object = Rc::new(object);
        let subject = |pod| Subject { object: object.clone(), shape, pod };
        pods.into_iter().map(subject).collect()
    }

    pub fn pod(&self) -> anyhow::Result<Pod<'_>> {
        Ok(Option::deserialize(&self.pod).map_err(|error| self.object.error(error))?.unwrap_or_default())
    }

    /// The running pods among which its own are.
    pub fn pods(&self) -> anyhow::Result<Collection> {
        let (template, namespace) = (self.pod()?, self.object.namespace());
        if self.shape == Shape::Operated {
            return Ok(Collection::pods(namespace, None));
        }
        let labels: Vec<_> =
            template.metadata.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        // Where an object has several templates, only the ServiceAccount may tell their pods apart.
        let account = (self.object.templates().len() != 1).then(|| template.spec.account_name());
        Ok(Collection::pods(namespace, account).labelled(labels.join(",")))
    }
}

/// The parts of a pod that the decision has no use for.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct State {
    pub status: k8s_openapi::api::core::v1::PodStatus,
}
