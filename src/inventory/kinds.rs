//! Finds a kind among those that the cluster serves, as kubectl does.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResource;
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject},
};
use serde_json::Value;

use crate::{
    decision::{
        pod::{Metadata, Owner},
        values::is_made_of,
    },
    k8s::api,
    manifests::Object,
};

pub struct Kind {
    pub(super) resource: ApiResource,
    pub(super) is_namespaced: bool,
}

async fn served(
    client: &Client,
    api_version: &str,
    is_it: impl Fn(&APIResource) -> bool,
) -> Result<Option<Kind>, api::Error> {
    let (list, (group, version)) = match api_version.split_once('/') {
        Some(parts) => (api::call(client.list_api_group_resources(api_version)).await, parts),
        None => (api::call(client.list_core_api_resources(api_version)).await, ("", api_version)),
    };
    let found = list?.resources.into_iter().find(|each| !each.name.contains('/') && is_it(each));
    Ok(found.map(|found| Kind {
        is_namespaced: found.namespaced,
        resource: ApiResource {
            group: group.into(),
            version: version.into(),
            api_version: api_version.into(),
            kind: found.kind,
            plural: found.name,
        },
    }))
}

impl Kind {
    pub(super) async fn of(
        client: &Client,
        api_version: &str,
        kind: &str,
    ) -> Result<Option<Self>, api::Error> {
        served(client, api_version, |each| each.kind == kind).await
    }

    /// Reads a name such as `deploy`, `rollouts` or `rollout.argoproj.io`.
    pub async fn typed(client: &Client, text: &str) -> Result<Option<Self>, api::Error> {
        let (name, wanted) = text.split_once('.').unwrap_or((text, ""));
        let is_it = |each: &APIResource| {
            let mut names = [&each.name, &each.kind].into_iter().chain(each.short_names.iter().flatten());
            names.any(|other| other.eq_ignore_ascii_case(name))
        };
        if let Some(core) = served(client, "v1", is_it).await?.filter(|_| matches!(wanted, "" | "v1")) {
            return Ok(Some(core));
        }
        for group in api::call(client.list_api_groups()).await?.groups {
            for version in &group.versions {
                let fits =
                    group.name.starts_with(wanted) || wanted == format!("{}.{}", version.version, group.name);
                // An extension server that is down must not hide the other groups.
                if fits && let Ok(Some(kind)) = served(client, &version.group_version, is_it).await {
                    return Ok(Some(kind));
                }
            }
        }
        Ok(None)
    }

    pub async fn get(&self, client: &Client, namespace: &str, name: &str) -> Result<Object, api::Error> {
        let objects = match self.is_namespaced {
            true => Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &self.resource),
            false => Api::all_with(client.clone(), &self.resource),
        };
        Ok(from_cluster(serde_json::to_value(api::call(objects.get(name)).await?)?))
    }
}

/// An item of a list, which leaves out its kind.
pub fn listed(text: &str, api_version: &str, kind: &str) -> Result<Object, api::Error> {
    let mut value: serde_json::Value = serde_json::from_str(text)?;
    (value["apiVersion"], value["kind"]) = (api_version.into(), kind.into());
    Ok(from_cluster(value))
}

fn from_cluster(value: serde_json::Value) -> Object {
    Object { place: "the cluster".into(), value }
}

/// One object of any kind.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Link {
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

impl Link {
    /// `None` unless these can be an object's.
    pub fn new(api_version: &str, kind: &str, namespace: &str, name: &str) -> Option<Self> {
        let [api_version, kind, namespace, name] = [api_version, kind, namespace, name].map(String::from);
        Some(Self { api_version, kind, namespace, name }).filter(Self::is_plausible)
    }

    /// Kubernetes takes any text in a reference, which then goes into addresses and fixes.
    pub fn is_plausible(&self) -> bool {
        let is_word = |word: &str, others| is_made_of(word, others) && !word.starts_with(['-', '.']);
        is_word(&self.api_version, "-./") && is_word(&self.kind, "-") && is_word(&self.name, "-._:")
    }

    /// The Secret or the ConfigMap that `holder` names under one of two fields, in that order, and the reference to it.
    pub fn named_in<'v>(namespace: &str, holder: &'v Value, fields: [&str; 2]) -> Option<(Self, &'v Value)> {
        let (kind, field) =
            ["Secret", "ConfigMap"].into_iter().zip(fields).find(|(_, field)| !holder[field].is_null())?;
        let name = holder[field]["name"].as_str().or(holder[field]["secretName"].as_str())?;
        let [api_version, kind, namespace, name] = ["v1", kind, namespace, name].map(String::from);
        Some((Self { api_version, kind, namespace, name }, &holder[field]))
    }

    pub fn is_secret(&self) -> bool {
        self.kind == "Secret"
    }

    /// The object that writes this one. Some operators do not mark themselves as its controller.
    pub fn writer_of(metadata: &Metadata<'_>) -> Option<Self> {
        let owner = writer(metadata)?;
        Self::new(&owner.api_version, &owner.kind, &metadata.namespace, &owner.name)
    }

    pub fn reference(&self) -> String {
        reference(&self.api_version, &self.kind, &self.name)
    }
}

fn writer<'m>(metadata: &'m Metadata<'_>) -> Option<&'m Owner<'m>> {
    let is_custom = |owner: &&Owner<'_>| owner.api_version.contains('.');
    let sole = metadata.owner_references.first().filter(|_| metadata.owner_references.len() == 1);
    metadata.controller().or(sole.filter(is_custom))
}

/// `KIND/NAME` for kubectl. A custom kind gets its group, since another group may have the same kind.
pub fn reference(api_version: &str, kind: &str, name: &str) -> String {
    match api_version.split_once('/').filter(|(group, _)| group.contains('.')) {
        Some((group, _)) => format!("{}.{group}/{name}", kind.to_lowercase()),
        None => format!("{}/{name}", kind.to_lowercase()),
    }
}

pub fn reference_to(object: &Object) -> String {
    reference(object.value["apiVersion"].as_str().unwrap_or_default(), object.kind(), object.name())
}

/// `NAMESPACE/KIND/NAME`
pub fn label(object: &Object) -> String {
    format!("{}/{}", object.namespace().unwrap_or_default(), reference_to(object))
}
