//! A Lease that lets one replica act at a time.

use std::time::{Duration, Instant};

use k8s_openapi::api::coordination::v1 as coordination;
use kube::Client;
use serde_json::json;

use crate::cluster::api;

pub struct Lease {
    path: String,
    holder: String,
    duration: Duration,
    /// Another holder's last write and when it was first seen, so that clocks need not agree.
    seen: Option<(Option<String>, Instant)>,
}

impl Lease {
    pub fn new(namespace: &str, name: &str, duration: Duration) -> Self {
        let path = format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{name}");
        let holder = format!("{}-{:08x}", std::env::var("HOSTNAME").unwrap_or_default(), fastrand::u32(..));
        Self { path, holder, duration, seen: None }
    }

    /// Takes or renews it, and says whether this replica holds it.
    pub async fn hold(&mut self, client: &Client) -> Result<bool, api::Error> {
        let text = match api::optional(api::get(client, &self.path).await)? {
            Some(text) => text,
            None => api::create_empty(client, &self.path, "coordination.k8s.io/v1", "Lease").await?,
        };
        let lease: coordination::Lease = serde_json::from_str(&text)?;
        let version = lease.metadata.resource_version;
        if lease.spec.and_then(|spec| spec.holder_identity).is_some_and(|holder| holder != self.holder) {
            self.seen.take_if(|(seen, _)| *seen != version);
            if self.seen.get_or_insert_with(|| (version.clone(), Instant::now())).1.elapsed() < self.duration
            {
                return Ok(false);
            }
        }
        let spec = json!({
            "holderIdentity": self.holder,
            "leaseDurationSeconds": self.duration.as_secs(),
            "renewTime": format!("{:.6}", jiff::Timestamp::now()),
        });
        match api::patch(client, &self.path, &json!({"metadata": {"resourceVersion": version}, "spec": spec}))
            .await
        {
            Err(error) if error.is(409) => Ok(false),
            other => other.map(|_| true),
        }
    }
}
