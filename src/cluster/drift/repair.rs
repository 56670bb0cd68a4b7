//! Evicts drifted pods, one at a time, so that their controllers replace them.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::PodStatus;
use serde::Deserialize;
use serde_json::json;

use super::{
    Drifted, Tracker,
    lease::Lease,
    rounds::{Headcount, Rounds},
};
use crate::{
    cluster::api::{self, Collection},
    decision::{
        Context, drift,
        pod::{Metadata, Pod},
    },
};

/// How long a replacement that does not appear holds up every other owner's repair.
const PATIENCE: Duration = Duration::from_secs(600);

struct Repair {
    tracker: Arc<Tracker>,
    lease: Lease,
    rounds: Rounds,
    /// The last evicted pod, how many its owner had, and when.
    awaited: Option<(Drifted, usize, Instant)>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Sibling<'a> {
    #[serde(borrow)]
    metadata: Metadata<'a>,
    status: PodStatus,
}

/// Runs for ever.
pub async fn run(tracker: Arc<Tracker>, own_namespace: String, lease_name: String) {
    let interval = tracker.cluster.config.drift.repair_interval.duration();
    let lease = Lease::new(&own_namespace, &lease_name, interval * 2 + Duration::from_secs(10));
    let mut repair = Repair { tracker, lease, rounds: Rounds::default(), awaited: None };
    loop {
        tokio::time::sleep(interval).await;
        // Every replica keeps the rounds, so that a new holder of the Lease does not start them again.
        let next = repair.rounds.next(&repair.tracker.drifted.lock(), Instant::now());
        if let Some((uid, pod)) = next
            && let Err(error) = repair.step(&uid, &pod).await
        {
            tracing::info!(namespace = pod.namespace, pod = pod.name, %error, "not evicted");
        }
    }
}

impl Repair {
    async fn step(&mut self, uid: &str, pod: &Drifted) -> anyhow::Result<()> {
        if !self.lease.hold(&self.tracker.cluster.client).await? {
            return Ok(());
        }
        // If the API server cannot reach podvisa, the guard refuses every replacement.
        if let Some((evicted, had, _)) = self.awaited.as_ref().filter(|(.., at)| at.elapsed() < PATIENCE) {
            let replaced = self.headcount(evicted).await?.pods >= *had;
            anyhow::ensure!(replaced, "{}/{} has not been replaced yet", evicted.namespace, evicted.name);
        }
        self.awaited = None;
        let (owner, before) = (pod.owner.as_deref().unwrap_or_default(), self.headcount(pod).await?);
        anyhow::ensure!(
            self.rounds.has_recovered(owner, before),
            "its controller has fewer ready pods than before"
        );
        if evict(&self.tracker, uid, pod).await? {
            self.rounds.note_eviction(owner, before);
            self.awaited = Some((pod.clone(), before.pods, Instant::now()));
            self.tracker.cluster.metrics.evictions.inc();
            self.tracker
                .event(uid, pod, "IdentityRepair", &format!("evicted, since {}", pod.drift.message))
                .await;
        }
        Ok(())
    }

    async fn headcount(&self, of: &Drifted) -> Result<Headcount, api::Error> {
        let mut count = Headcount::default();
        let each = |object: &str| {
            let Sibling { metadata, status } = serde_json::from_str(object).unwrap_or_default();
            let owner = metadata.controller().map(|owner| &*owner.uid);
            if owner.is_some_and(|uid| Some(uid) == of.owner.as_deref())
                && metadata.deletion_timestamp.is_empty()
            {
                count.pods += 1;
                let conditions = status.conditions.iter().flatten();
                count.ready += conditions.filter(|c| c.type_ == "Ready" && c.status == "True").count();
            }
        };
        Collection::pods(Some(&of.namespace), Some(&of.account))
            .list(&self.tracker.cluster.client, each)
            .await?;
        Ok(count)
    }
}

/// Judges the pod once more from fresh reads, then asks the Eviction API, which honours budgets.
async fn evict(tracker: &Tracker, uid: &str, drifted: &Drifted) -> anyhow::Result<bool> {
    let Drifted { namespace, name, account, .. } = drifted;
    let (cluster, path) = (&tracker.cluster, format!("/api/v1/namespaces/{namespace}/pods/{name}"));
    let text = api::get(&cluster.client, &path).await?;
    let pod: Pod<'_> = serde_json::from_str(&text).map_err(api::Error::from)?;
    let found = cluster.look_up(namespace, account).await?;
    let context = Context {
        config: &cluster.config,
        facts: &cluster.facts.load(),
        account: found.account(namespace, account),
    };
    if !found.exists
        || !pod.metadata.deletion_timestamp.is_empty()
        || drift::judge(context, &pod).as_ref() != Some(&drifted.drift)
    {
        return Ok(false);
    }
    let eviction = json!({
        "apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name},
        "deleteOptions": {"preconditions": {"uid": uid}},
    });
    api::post(&cluster.client, &format!("{path}/eviction"), &eviction).await?;
    Ok(true)
}
