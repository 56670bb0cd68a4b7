//! Lists workloads and their pods, each pod with the workload that it belongs to through its ReplicaSet or its Job.

use std::collections::HashMap;

use anyhow::Context;
use k8s_openapi::api::{apps::v1 as apps, batch::v1 as batch, core::v1 as core};
use kube::{Client, Resource};
use serde_json::Value;

use super::{kinds, read::Progress};
use crate::{decision::pod::Metadata, k8s::collection::Collection, manifests::Object};

/// Takes all workloads, and then answers for their pods.
#[derive(Default)]
struct Owners {
    /// By UID, the `KIND/NAME` of the workload that each controller belongs to. A finished Job has none.
    workloads: HashMap<String, Option<String>>,
}

fn controller(metadata: &Metadata<'_>) -> Option<String> {
    metadata.controller().map(|owner| kinds::reference(&owner.api_version, &owner.kind, &owner.name))
}

impl Owners {
    /// Returns the object's `KIND/NAME` if its template makes the next pod.
    fn add(&mut self, object: &Object, metadata: &Metadata<'_>) -> Option<String> {
        // These have a template of the past, and their owner makes the next pod.
        let is_revision =
            object.kind() == "ReplicaSet" || metadata.controller().is_some_and(|it| &*it.kind == "CronJob");
        let conditions = object.value["status"]["conditions"].as_array().into_iter().flatten();
        let mut ends = conditions.filter(|it| it["type"] == "Complete" || it["type"] == "Failed");
        let owner = if is_revision { controller(metadata) } else { None };
        let has_ended = object.kind() == "Job" && ends.any(|it| it["status"] == "True");
        let own = (owner.is_none() && !has_ended).then(|| kinds::reference_to(object));
        self.workloads.insert(metadata.uid.to_string(), owner.or(own.clone()));
        own
    }

    /// `KIND/NAME`, unless the pod is a finished Job's.
    fn workload_of(&self, pod: &Metadata<'_>) -> Option<String> {
        match pod.controller().and_then(|owner| self.workloads.get(&*owner.uid)) {
            Some(workload) => workload.clone(),
            None => Some(controller(pod).unwrap_or_else(|| format!("pod/{}", &*pod.name))),
        }
    }
}

async fn list_whole<K: Resource<DynamicType = ()>>(
    client: &Client,
    namespace: Option<&str>,
    mut each: impl FnMut(&Object) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let read = |text: &str| {
        let object = kinds::listed(text, &K::api_version(&()), &K::kind(&()))?;
        each(&object).with_context(|| format!("{}/{}", object.namespace().unwrap_or_default(), object.name()))
    };
    Collection::of::<K>(namespace)
        .try_list(client, read)
        .await
        .with_context(|| format!("cannot read {}", K::plural(&())))
}

/// What [`walk`] finds. All templates come before the pods.
pub enum Found<'a> {
    /// That of the workload's next pod.
    Template(&'a Value),
    Pod {
        whole: &'a Value,
        has_ended: bool,
    },
}

/// `each` also gets the namespace and `KIND/NAME` of the workload. Only built-in kinds have templates.
pub async fn walk(
    client: &Client,
    namespace: Option<&str>,
    progress: &Progress,
    mut each: impl FnMut((String, String), Found<'_>) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let mut owners = Owners::default();
    let mut add = |object: &Object| {
        progress.workloads.update(|count| count + 1);
        let metadata = object.metadata()?;
        let template = object.template().and_then(|at| object.value.pointer(at)).unwrap_or(&Value::Null);
        let name = owners.add(object, &metadata);
        name.map_or(Ok(()), |name| each((metadata.namespace.to_string(), name), Found::Template(template)))
    };
    list_whole::<apps::Deployment>(client, namespace, &mut add).await?;
    list_whole::<apps::StatefulSet>(client, namespace, &mut add).await?;
    list_whole::<apps::DaemonSet>(client, namespace, &mut add).await?;
    list_whole::<apps::ReplicaSet>(client, namespace, &mut add).await?;
    list_whole::<batch::CronJob>(client, namespace, &mut add).await?;
    list_whole::<batch::Job>(client, namespace, &mut add).await?;
    list_whole::<core::ReplicationController>(client, namespace, &mut add).await?;

    let add = |pod @ Object { value: whole, .. }: &Object| {
        progress.pods.update(|count| count + 1);
        let metadata = pod.metadata()?;
        let has_ended = matches!(whole["status"]["phase"].as_str(), Some("Succeeded" | "Failed"));
        let name = owners.workload_of(&metadata);
        name.map_or(Ok(()), |name| {
            each((metadata.namespace.to_string(), name), Found::Pod { whole, has_ended })
        })
    };
    list_whole::<core::Pod>(client, namespace, add).await
}
