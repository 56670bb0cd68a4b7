//! GKE's own metadata server, which serves the pods that podvisa leaves alone.

use crate::{
    decision::{pod::Pod, values::Expected},
    providers::{
        checks::{NodeLabels, Platform, PlatformFault},
        gcp::{
            inject::{identity::CREDENTIALS, keys},
            settings::{Email, Pool},
            trust::project,
        },
    },
    trust::{command, shell::required},
};

const NODE_POOL: &str = "cloud.google.com/gke-nodepool";
const HAS_SERVER: &str = "iam.gke.io/gke-metadata-server-enabled";

pub static GKE: Platform = Platform {
    node_labels: &[NODE_POOL, HAS_SERVER],
    key: &keys::GKE_ACCOUNT,
    check,
    rival: CREDENTIALS,
    switch: &keys::SWITCH,
    judge,
};

/// The pool of the cluster's own project, which is the only one that GKE's metadata server uses.
pub fn pool(issuer: &str) -> Option<Pool> {
    let (project, _) =
        issuer.strip_prefix("https://container.googleapis.com/v1/projects/")?.split_once('/')?;
    format!("{project}.svc.id.goog").parse().ok()
}

fn check(value: &str) -> Result<(), Expected> {
    let is_googles = value.parse::<Email>()?.to_lowercase().ends_with(".gserviceaccount.com");
    is_googles.then_some(()).ok_or(Expected("an email that ends in .gserviceaccount.com"))
}

fn judge(node: &NodeLabels, pod: &Pod<'_>) -> Result<String, PlatformFault> {
    if node.get(HAS_SERVER).is_none_or(|value| value != "true") {
        let pool = node.get(NODE_POOL).map_or("POOL", |pool| pool);
        return Err(PlatformFault::Node {
            message: format!(
                "node pool {pool} has no GKE metadata server, so the pod silently gets the node's identity"
            ),
            command: format!(
                "{} --cluster={} --location={} --project={} --workload-metadata=GKE_METADATA",
                command(["gcloud", "container", "node-pools", "update", pool]),
                required("CLUSTER", "the name of the cluster"),
                required("LOCATION", "the region or zone of the cluster"),
                project(None),
            ),
        });
    }
    if pod.spec.host_network == Some(true) {
        let message =
            "with hostNetwork the pod bypasses GKE's metadata server, and gets the node's identity".into();
        return Err(PlatformFault::Pod { message, change: "remove hostNetwork" });
    }
    Ok("its node runs GKE's metadata server".into())
}
