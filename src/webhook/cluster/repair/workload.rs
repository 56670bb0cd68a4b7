//! Reads a workload and its pods, fresh from the API server.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::{
    api::{
        apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet},
        core::v1::PodStatus,
    },
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind, ObjectMeta},
    core::{GroupVersion, Selector},
};
use serde::Deserialize;

use super::rules::{Member, Workload};
use crate::{
    decision::{keys::REPAIR_ANNOTATION, values::Switch},
    k8s::{api, collection::Collection},
    webhook::cluster::drift::Controller,
};

/// The parts that Deployments, ReplicaSets, StatefulSets and DaemonSets share, or that a scale has.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    replicas: usize,
    selector: Option<LabelSelector>,
    min_ready_seconds: u64,
    template: Pod,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pod {
    metadata: ObjectMeta,
    status: PodStatus,
}

/// Anything but a clear yes opts out, since a typo must not cost a pod.
fn opts_out(metadata: &ObjectMeta) -> bool {
    let value = metadata.annotations.as_ref().and_then(|all| all.get(REPAIR_ANNOTATION));
    value.is_some_and(|value| !value.trim().is_empty() && value.parse() != Ok(Switch(true)))
}

/// Kinds that are not built in are read through their scale, which is all that podvisa may see of them.
async fn get(client: &Client, controller: &Controller) -> anyhow::Result<Option<DynamicObject>> {
    let built_in = [
        ApiResource::erase::<Deployment>(&()),
        ApiResource::erase::<ReplicaSet>(&()),
        ApiResource::erase::<StatefulSet>(&()),
        ApiResource::erase::<DaemonSet>(&()),
    ];
    let is_it =
        |known: &&ApiResource| known.api_version == controller.api_version && known.kind == controller.kind;
    let objects =
        |resource| Api::<DynamicObject>::namespaced_with(client.clone(), &controller.namespace, resource);
    let read = match built_in.iter().find(is_it) {
        Some(resource) => api::call(objects(resource).get(&controller.name)).await,
        None => {
            let kind: GroupVersionKind =
                controller.api_version.parse::<GroupVersion>()?.with_kind(&controller.kind);
            let Some((resource, _)) =
                api::optional(api::call(kube::discovery::pinned_kind(client, &kind)).await)?
            else {
                return Ok(None);
            };
            api::call(objects(&resource).get_subresource("scale", &controller.name)).await
        }
    };
    let is_alive = |object: &DynamicObject| {
        object.metadata.uid.as_ref() == Some(&controller.uid) && object.metadata.deletion_timestamp.is_none()
    };
    Ok(api::optional(read)?.filter(is_alive))
}

/// `None` when it is gone, or does not say how many pods it wants.
pub async fn read(
    client: &Client,
    controller: &Controller,
    interval: Duration,
) -> anyhow::Result<Option<Workload>> {
    let mut controller = controller.clone();
    let Some(mut object) = get(client, &controller).await? else { return Ok(None) };
    if let Some(owner) = Controller::of_object(&object.metadata).filter(|owner| owner.kind == "Deployment") {
        controller = owner;
        let Some(deployment) = get(client, &controller).await? else { return Ok(None) };
        object = deployment;
    }
    let (spec, status) = (Spec::deserialize(&object.data["spec"])?, &object.data["status"]);
    let selector = match spec.selector {
        Some(selector) => Selector::try_from(selector)?.to_string(),
        None => status["selector"].as_str().unwrap_or_default().into(),
    };
    let is_ours = |owner: &Controller| match &*controller.kind {
        "Deployment" => owner.name.rsplit_once('-').is_some_and(|(stem, _)| stem == controller.name),
        _ => owner.uid == controller.uid,
    };

    let (mut pods, mut opted_out) =
        (BTreeMap::new(), opts_out(&object.metadata) || opts_out(&spec.template.metadata));
    let each = |object: &str| {
        let Pod { metadata, status } = serde_json::from_str(object).unwrap_or_default();
        let owner = Controller::of_object(&metadata)
            .filter(is_ours)
            .filter(|_| metadata.deletion_timestamp.is_none());
        let (Some(owner), Some(uid), Some(created)) = (owner, &metadata.uid, &metadata.creation_timestamp)
        else {
            return;
        };
        let ready = status.conditions.iter().flatten().find(|condition| condition.type_ == "Ready");
        opted_out |= opts_out(&metadata);
        let member = Member {
            uid: uid.clone(),
            controller_uid: owner.uid,
            created: created.0,
            ready: ready.is_some_and(|condition| condition.status == "True"),
            since: ready.and_then(|condition| condition.last_transition_time.as_ref()).unwrap_or(created).0,
        };
        pods.insert(uid.clone(), member);
    };
    Collection::pods(Some(&controller.namespace), None).labelled(selector).list(client, each).await?;
    let count = |field: &str| status[field].as_u64().unwrap_or_default();
    Ok(Some(Workload {
        holds_back_template: match &*controller.kind {
            "Deployment" | "StatefulSet" if controller.api_version == "apps/v1" => {
                count("updatedReplicas") < count("replicas")
            }
            _ => count("updatedNumberScheduled") < count("currentNumberScheduled"),
        },
        wanted: status["desiredNumberScheduled"].as_u64().map_or(spec.replicas, |nodes| nodes as usize),
        pods: pods.into_values().collect(),
        opted_out,
        settle_time: interval.max(Duration::from_secs(spec.min_ready_seconds)),
        controller,
    }))
}
