//! Finds running pods whose identity is missing or out of date, and reports them.
//!
//! Only drifted pods are held in memory. When an annotation changes, its pods are listed anew.

mod lease;
pub mod repair;
mod rounds;

use std::{
    collections::{BTreeMap, HashMap, btree_map::Entry},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde_json::json;
use tokio::time::sleep;

use super::{
    Cluster,
    api::{self, Collection},
};
use crate::decision::{
    config_map::sha256,
    drift::{self, Drift, Kind},
    pod::Pod,
};

/// Lets the watch of ServiceAccounts catch up with that of pods, and gathers a burst of edits.
const SETTLE: Duration = Duration::from_secs(1);
const EVENTS_PER_SECOND: usize = 10;

/// Where to look next: by namespace, one ServiceAccount or all. `None` is the whole cluster.
#[derive(Clone, Default)]
pub struct Suspects(Option<Arc<Mutex<Scopes>>>);
type Scopes = BTreeMap<Option<String>, Option<String>>;

impl Suspects {
    /// One that remembers. The default forgets, for when nothing tracks drift.
    pub fn new() -> Self {
        Self(Some(Arc::default()))
    }

    pub fn add(&self, namespace: &str, account: Option<&str>) {
        self.insert(Some(namespace.into()), account.map(Into::into));
    }

    pub fn add_everything(&self) {
        self.insert(None, None);
    }

    fn insert(&self, namespace: Option<String>, account: Option<String>) {
        let Some(scopes) = &self.0 else { return };
        match scopes.lock().entry(namespace) {
            Entry::Vacant(entry) => drop(entry.insert(account)),
            Entry::Occupied(mut entry) if *entry.get() != account => drop(entry.insert(None)),
            Entry::Occupied(_) => {}
        }
    }

    fn take(&self) -> Scopes {
        self.0.as_ref().map(|scopes| std::mem::take(&mut *scopes.lock())).unwrap_or_default()
    }
}

#[derive(Debug, Clone)]
pub struct Drifted {
    pub namespace: String,
    pub name: String,
    pub account: String,
    /// The UID of a controller that will replace it.
    pub owner: Option<String>,
    pub drift: Drift,
    reported: bool,
}

pub struct Tracker {
    cluster: Arc<Cluster>,
    suspects: Suspects,
    /// By UID.
    drifted: Mutex<HashMap<String, Drifted>>,
}

impl Tracker {
    pub fn new(cluster: Arc<Cluster>, suspects: Suspects) -> Arc<Self> {
        Arc::new(Self { cluster, suspects, drifted: Mutex::default() })
    }

    fn judge(&self, pod: &Pod<'_>) -> Option<Drift> {
        let judged = || {
            self.cluster.with_cached(&pod.metadata.namespace, pod.spec.account_name(), |context| {
                drift::judge(context, pod)
            })
        };
        pod.metadata.deletion_timestamp.is_empty().then(judged).flatten().flatten()
    }

    pub fn saw(&self, pod: &Pod<'_>, gone: bool) {
        let mut drifted = self.drifted.lock();
        match if gone { None } else { self.judge(pod) } {
            None => drop(drifted.remove(&*pod.metadata.uid)),
            Some(drift) if drifted.get(&*pod.metadata.uid).is_some_and(|known| known.drift == drift) => {}
            Some(_) => self.suspects.add(&pod.metadata.namespace, Some(pod.spec.account_name())),
        }
    }

    /// After a gap in the watch, any of them may be gone.
    pub fn doubt_all(&self) {
        self.drifted.lock().values().for_each(|pod| self.suspects.add(&pod.namespace, Some(&pod.account)));
    }

    /// Runs for ever.
    pub async fn run(self: Arc<Self>) {
        let scans = async {
            loop {
                let scopes = self.suspects.take();
                sleep(SETTLE).await;
                let began = Instant::now();
                for (namespace, account) in scopes {
                    let live = self.cluster.accounts.health.is_live();
                    if !live || self.scan(namespace.as_deref(), account.as_deref()).await.is_err() {
                        self.suspects.insert(namespace, account);
                    }
                }
                // Constant edits must not turn into constant lists.
                sleep((began.elapsed() * 4).min(3 * SETTLE)).await;
            }
        };
        let reports = async {
            loop {
                self.report().await;
                sleep(Duration::from_secs(1)).await;
            }
        };
        tokio::join!(scans, reports);
    }

    async fn scan(&self, namespace: Option<&str>, account: Option<&str>) -> Result<(), api::Error> {
        let mut found = Vec::new();
        let each = |object: &str| {
            let Ok(pod) = serde_json::from_str::<Pod<'_>>(object) else { return };
            let Some(drift) = self.judge(&pod) else { return };
            // A Job or a workflow would count the eviction as a failure, and a node's pod has no replacement.
            let owner = pod
                .metadata
                .controller()
                .filter(|owner| &*pod.spec.restart_policy == "Always" && &*owner.kind != "Node");
            let drifted = Drifted {
                namespace: pod.metadata.namespace.to_string(),
                name: pod.metadata.name.to_string(),
                account: pod.spec.account_name().into(),
                owner: owner.map(|owner| owner.uid.to_string()),
                reported: self
                    .drifted
                    .lock()
                    .get(&*pod.metadata.uid)
                    .is_some_and(|known| known.reported && known.drift == drift),
                drift,
            };
            found.push((pod.metadata.uid.to_string(), drifted));
        };
        Collection::pods(namespace, account).list(&self.cluster.client, each).await?;
        let mut drifted = self.drifted.lock();
        // A pod that went while the list ran is caught by looking once more.
        for (_, pod) in found.iter().filter(|(uid, _)| !drifted.contains_key(uid)) {
            self.suspects.add(&pod.namespace, Some(&pod.account));
        }
        drifted.retain(|_, pod| {
            namespace.is_some_and(|n| n != pod.namespace) || account.is_some_and(|a| a != pod.account)
        });
        drifted.extend(found);
        Ok(())
    }

    async fn report(&self) {
        let fresh: Vec<_> = {
            let mut drifted = self.drifted.lock();
            for kind in Kind::ALL {
                let count = drifted.values().filter(|pod| pod.drift.kind == kind).count();
                self.cluster.metrics.drifted_pods.with_label_values(&[kind.name()]).set(count as i64);
            }
            let fresh = drifted.iter_mut().filter(|(_, pod)| !pod.reported).take(EVENTS_PER_SECOND);
            fresh
                .map(|(uid, pod)| {
                    pod.reported = true;
                    (uid.clone(), pod.clone())
                })
                .collect()
        };
        for (uid, pod) in fresh {
            let advice = if pod.drift.kind == Kind::Unusable { "" } else { ". Replace the pod" };
            self.event(&uid, &pod, "IdentityDrift", &format!("{}{advice}", pod.drift.message)).await;
        }
    }

    async fn event(&self, uid: &str, pod: &Drifted, reason: &str, message: &str) {
        let now = format!("{:.0}", jiff::Timestamp::now());
        // Every replica makes the same name, so the Event appears once.
        let name = format!("podvisa.{}", sha256(&format!("{uid} {message}")));
        let event = json!({
            "metadata": {"name": name},
            "involvedObject": {"apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": uid},
            "type": "Warning", "reason": reason, "message": message, "source": {"component": "podvisa"},
            "firstTimestamp": now, "lastTimestamp": now, "count": 1,
        });
        let posted =
            api::post(&self.cluster.client, &format!("/api/v1/namespaces/{}/events", pod.namespace), &event)
                .await;
        match posted {
            Ok(_) => tracing::info!(namespace = pod.namespace, pod = pod.name, reason, "{message}"),
            Err(error) if error.is(409) => {}
            Err(error) => {
                tracing::warn!(namespace = pod.namespace, pod = pod.name, %error, "cannot record an Event: {message}")
            }
        }
    }
}
