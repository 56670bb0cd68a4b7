//! Sends dry-run pods, and looks for podvisa's marks on them.

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt, api::PostParams};
use serde_json::json;

use super::Gatherer;
use crate::{
    decision::{
        guard::MESSAGE_START,
        keys::{INJECTED_LABEL, STATUS_ANNOTATION},
    },
    doctor::snapshot::{Probe, Read, Snapshot},
    k8s::api,
    webhook::cluster::guard,
};

impl Gatherer<'_> {
    /// `accounts` holds namespaces and names.
    pub async fn webhook(&self, snapshot: &mut Snapshot, accounts: Vec<(String, String)>) {
        snapshot.probes.clear();
        for account in accounts {
            let probe = probe(self.dry_run(&account.0, &account.1).await);
            snapshot.probes.push((account, probe));
        }
        snapshot.guard = match (snapshot.probes.first(), &snapshot.inventory.installation.guard) {
            (Some((_, Probe::Reviewed(Some(status)))), _) => Some(Ok(status.guard)),
            (_, Some(name)) => Some(guard::survey(&self.client, name).await),
            (_, None) => None,
        };
    }

    /// What podvisa makes of a plain pod of this ServiceAccount now.
    pub(super) async fn dry_run(&self, namespace: &str, name: &str) -> Read<Pod> {
        let amounts = json!({"cpu": "10m", "memory": "16Mi"});
        let container = json!({
            "name": "probe", "image": "probe", "resources": {"requests": amounts, "limits": amounts},
            "securityContext": {
                "runAsNonRoot": true, "allowPrivilegeEscalation": false,
                "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
            },
        });
        // This label brings the pod to podvisa even from outside `namespaceSelector`.
        let labels = json!({STATUS_ANNOTATION: "true"});
        let metadata = json!({"generateName": "podvisa-doctor-", "labels": labels, "annotations": {STATUS_ANNOTATION: ""}});
        let pod: Pod = serde_json::from_value(
            json!({"metadata": metadata, "spec": {"serviceAccountName": name, "containers": [container]}}),
        )?;
        let params = PostParams { dry_run: true, ..PostParams::default() };
        api::call(Api::namespaced(self.client.clone(), namespace).create(&params, &pod)).await
    }
}

fn probe(reply: Read<Pod>) -> Probe {
    // The API server names the admission step that refused a pod only in its text.
    let says =
        |error: &api::Error, part: &str| error.status().is_some_and(|status| status.message.contains(part));
    match reply {
        Ok(pod) => {
            match pod.annotations().get(STATUS_ANNOTATION).and_then(|text| serde_json::from_str(text).ok()) {
                None if !pod.labels().contains_key(INJECTED_LABEL) => Probe::NotReviewed,
                status => Probe::Reviewed(status),
            }
        }
        Err(error) if says(&error, MESSAGE_START) || says(&error, r#"podvisa.dev": failed to call"#) => {
            Probe::NotReviewed
        }
        Err(error) if says(&error, r#"podvisa.dev" denied the request"#) => Probe::Refused(error.to_string()),
        Err(error) => Probe::Failed(error),
    }
}
