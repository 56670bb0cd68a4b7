//! Finds running pods whose identity is missing or out of date, and reports them.
//!
//! Only drifted pods are held in memory. When an annotation changes, its pods are listed anew.

use std::{
    collections::{HashMap, HashSet},
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::{
    api::core::v1::{self as core, ObjectReference},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference},
};
use parking_lot::Mutex;
use strum::VariantArray;
use tokio::time::sleep;

use super::{
    Cluster,
    changes::Scope,
    events,
    findings::{Findings, Flagged},
};
use crate::{
    config::Lookup,
    decision::{
        self, Context, Target,
        drift::{self, Drift, Kind},
        pod::Pod,
    },
    k8s::{
        api,
        collection::{Collection, delays},
        watch::Event,
    },
};

/// Lets the watch of ServiceAccounts catch up with that of pods, and gathers a burst of edits.
const SETTLE: Duration = Duration::from_secs(1);

/// The object that makes a pod again.
#[derive(Debug, Clone, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Controller {
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

/// What the pods of one workload have in common. They share one copy of it.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Group {
    pub namespace: String,
    pub controller: Option<Controller>,
    pub drift: Drift,
}

#[derive(Debug, Clone)]
pub struct Drifted {
    pub uid: Arc<str>,
    pub name: Box<str>,
    pub group: Arc<Group>,
    since: Instant,
    reported: bool,
    /// The list that last brought it.
    list: u32,
}

#[derive(Default)]
struct State {
    drifted: HashMap<Arc<str>, Drifted>,
    groups: HashSet<Arc<Group>>,
    findings: Findings,
    list: u32,
    /// The hashes of the scopes that have pods, each with the list that last showed one.
    occupied: HashMap<u64, u32>,
    /// During a scan: the UIDs that the watch has reported, whose listed state may be older.
    newer: Option<HashSet<String>>,
}

pub struct Tracker {
    pub cluster: Arc<Cluster>,
    state: Mutex<State>,
    hasher: RandomState,
}

impl Controller {
    /// A Job or a workflow would count an eviction as a failure, and a node's pod has no replacement.
    fn of(pod: &Pod<'_>) -> Option<Self> {
        let owner = pod.metadata.controller()?;
        (&*pod.spec.restart_policy == "Always" && &*owner.kind != "Node")
            .then(|| Self::or_pod(&pod.metadata.namespace, pod))
    }

    /// The pod's controller of any kind, or else the pod itself.
    pub fn or_pod(namespace: &str, Pod { metadata, .. }: &Pod<'_>) -> Self {
        let name = if metadata.name.is_empty() { &metadata.generate_name } else { &metadata.name };
        let parts: [&str; 4] = match metadata.controller() {
            Some(owner) => [&owner.api_version, &owner.kind, &owner.name, &owner.uid],
            None => ["v1", "Pod", name, &metadata.uid],
        };
        let [api_version, kind, name, uid] = parts.map(Into::into);
        Self { api_version, kind, namespace: namespace.into(), name, uid }
    }

    /// The controller of an object that was read from the API server.
    pub fn of_object(metadata: &ObjectMeta) -> Option<Self> {
        let owner =
            metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true))?;
        let OwnerReference { api_version, kind, name, uid, .. } = owner.clone();
        Some(Self { api_version, kind, namespace: metadata.namespace.clone().unwrap_or_default(), name, uid })
    }

    pub fn reference(&self) -> ObjectReference {
        let Self { api_version, kind, namespace, name, uid } = self.clone();
        let [api_version, kind, namespace, name, uid] = [api_version, kind, namespace, name, uid].map(Some);
        ObjectReference { api_version, kind, namespace, name, uid, ..ObjectReference::default() }
    }
}

impl Drifted {
    pub fn reference(&self) -> ObjectReference {
        let (namespace, name, uid) =
            (self.group.namespace.clone(), self.name.to_string(), self.uid.to_string());
        Controller { api_version: "v1".into(), kind: "Pod".into(), namespace, name, uid }.reference()
    }
}

impl Tracker {
    pub fn new(cluster: Arc<Cluster>) -> Arc<Self> {
        Arc::new(Self { cluster, state: Mutex::default(), hasher: RandomState::new() })
    }

    pub fn drifted(&self) -> Vec<Drifted> {
        self.state.lock().drifted.values().cloned().collect()
    }

    /// `pod` is the event's object, where it has one.
    pub fn observe(&self, event: &Event<'_>, pod: Option<&Pod<'_>>) {
        let state = &mut *self.state.lock();
        match (event, pod) {
            (Event::Listing, _) => state.list = state.list.wrapping_add(1),
            (Event::Listed, _) => {
                state.drifted.retain(|_, pod| pod.list == state.list);
                state.findings.keep_list(state.list);
                state.occupied.retain(|_, list| *list == state.list);
            }
            (_, None) => {}
            (Event::Deleted(_), Some(pod)) => {
                state.drifted.remove(&*pod.metadata.uid);
                state.findings.set(&pod.metadata.uid, None, state.list);
            }
            (Event::Applied(_), Some(pod)) => {
                for account in [None, Some(pod.spec.account_name())] {
                    state
                        .occupied
                        .insert(self.hasher.hash_one((&*pod.metadata.namespace, account)), state.list);
                }
                self.judge(state, pod);
            }
        }
        state.newer.iter_mut().for_each(|uids| uids.extend(pod.map(|pod| pod.metadata.uid.to_string())));
    }

    fn judge(&self, state: &mut State, pod: &Pod<'_>) {
        let (metadata, account) = (&pod.metadata, pod.spec.account_name());
        let known = state.drifted.remove(&*metadata.uid);
        let assess = |context: Context<'_>| {
            let decision = decision::assess(context, pod, Target::Cluster { seed: 0 });
            (drift::of(context, &decision, pod), Flagged::of(context, &decision, pod))
        };
        let (drift, flagged) =
            match metadata.deletion_timestamp.is_empty() && self.cluster.live.get().config.drift.enabled {
                true => self.cluster.with_cached(&metadata.namespace, account, assess).unwrap_or_default(),
                false => Default::default(),
            };
        state.findings.set(&metadata.uid, flagged, state.list);
        let Some(drift) = drift else { return };
        let group =
            Group { namespace: metadata.namespace.to_string(), controller: Controller::of(pod), drift };
        let group = state.groups.get(&group).cloned().unwrap_or_else(|| Arc::new(group));
        state.groups.insert(group.clone());
        let known = known.filter(|known| known.group == group);
        let drifted = Drifted {
            uid: (*metadata.uid).into(),
            name: (*metadata.name).into(),
            group,
            since: known.as_ref().map_or_else(Instant::now, |known| known.since),
            reported: known.is_some_and(|known| known.reported),
            list: state.list,
        };
        state.drifted.insert(drifted.uid.clone(), drifted);
    }

    /// Judges pods again when what they ask for has changed. Runs for ever.
    pub async fn scan_changes(self: Arc<Self>) {
        let backoff = || delays(Duration::from_secs(60));
        let mut retries = backoff();
        loop {
            sleep(SETTLE).await;
            let (began, mut pause) = (Instant::now(), Duration::ZERO);
            let mut scopes = self.cluster.changes.take().into_iter();
            for scope in scopes.by_ref() {
                let Err(error) = self.scan(&scope).await else {
                    retries = backoff();
                    continue;
                };
                tracing::warn!(namespace = scope.0, %error, "cannot list pods to look for drift; retrying");
                pause = retries.next().max(error.retry_after()).unwrap_or_default();
                self.cluster.changes.add(scope);
                break;
            }
            scopes.for_each(|scope| self.cluster.changes.add(scope));
            // Constant edits must not turn into constant lists.
            sleep(pause.max((began.elapsed() * 4).min(Duration::from_secs(30)))).await;
        }
    }

    async fn scan(&self, (namespace, account): &Scope) -> Result<(), api::Error> {
        let (namespace, account) = (namespace.as_deref(), account.as_deref());
        {
            let mut state = self.state.lock();
            let has_pods = namespace.map_or(!state.occupied.is_empty(), |namespace| {
                state.occupied.contains_key(&self.hasher.hash_one((namespace, account)))
            });
            if !has_pods || !self.cluster.live.get().config.drift.enabled {
                return Ok(());
            }
            state.newer = Some(HashSet::new());
        }
        let each = |object: &str| {
            let (state, Ok(pod)) = (&mut *self.state.lock(), serde_json::from_str::<Pod<'_>>(object)) else {
                return;
            };
            if !state.newer.iter().any(|uids| uids.contains(&*pod.metadata.uid)) {
                self.judge(state, &pod);
            }
        };
        let listed = Collection::pods(namespace, account).list(&self.cluster.client, each).await;
        self.state.lock().newer = None;
        listed
    }

    /// Whether fresh reads show the same drift. The watches may be behind, and not equally so.
    pub async fn confirm(&self, drifted: &Drifted) -> anyhow::Result<bool> {
        let (cluster, namespace) = (&self.cluster, &*drifted.group.namespace);
        let read = api::get_text::<core::Pod>(&cluster.client, Some(namespace), &drifted.name).await;
        let Some(text) = api::optional(read)? else { return Ok(false) };
        let pod: Pod<'_> = serde_json::from_str(&text).map_err(api::Error::from)?;
        let found = cluster.look_up(namespace, pod.spec.account_name(), Lookup::Fresh).await?;
        Ok(found.exists
            && *pod.metadata.uid == *drifted.uid
            && pod.metadata.deletion_timestamp.is_empty()
            && drift::judge(found.context(namespace, pod.spec.account_name()), &pod).as_ref()
                == Some(&drifted.group.drift))
    }

    /// Keeps the metric up to date, and records an Event for each pod. Runs for ever.
    pub async fn report(self: Arc<Self>) {
        loop {
            sleep(Duration::from_secs(1)).await;
            for pod in self.count_and_take_unreported() {
                if !self.confirm(&pod).await.unwrap_or(false) {
                    continue;
                }
                let Drift { kind, message, .. } = &pod.group.drift;
                let advice = if *kind == Kind::Unusable { "" } else { ". Replace the pod" };
                events::warn(
                    &self.cluster.client,
                    pod.reference(),
                    "IdentityDrift",
                    &format!("{message}{advice}"),
                )
                .await;
                if let Some(held) =
                    self.state.lock().drifted.get_mut(&pod.uid).filter(|held| held.group == pod.group)
                {
                    held.reported = true;
                }
            }
        }
    }

    fn count_and_take_unreported(&self) -> Vec<Drifted> {
        let state = &mut *self.state.lock();
        if !self.cluster.live.get().config.drift.enabled {
            (state.drifted, state.findings) = Default::default();
        }
        // No fresh read confirms these, so they wait for the scan that follows a changed annotation.
        state.findings.report(&self.cluster, SETTLE * 3);
        state.groups.retain(|group| Arc::strong_count(group) > 1);
        let settled = || state.drifted.values().filter(|pod| pod.since.elapsed() >= SETTLE);
        for &kind in Kind::VARIANTS {
            let count = settled().filter(|pod| pod.group.drift.kind == kind).count();
            self.cluster.metrics.drifted_pods.with_label_values(&[kind]).set(count as i64);
        }
        // At random, so that pods which cannot be confirmed do not hold up the rest.
        let unreported = fastrand::choose_multiple(settled().filter(|pod| !pod.reported), events::PER_SECOND);
        unreported.into_iter().cloned().collect()
    }
}
