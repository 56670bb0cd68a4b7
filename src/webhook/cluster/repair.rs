//! Evicts drifted pods, one at a time, so that their controllers replace them.
//!
//! Each step starts from the Lease and from fresh reads, so any replica can take the next one.

mod lease;
mod rules;
mod workload;

use std::{collections::HashMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api,
    api::{DeleteParams, EvictParams, Preconditions},
};
pub use lease::Lease;
use rules::{Eviction, Progress, Shortfall, round_key};
use strum::VariantArray;

use super::{
    drift::{Controller, Drifted, Tracker},
    events,
};
use crate::{config, k8s::api};

/// Bounds the reads of one step, when many workloads have no pod that may go.
const WORKLOADS_PER_STEP: usize = 20;
/// A wait of this many intervals is a pause, and is reported.
const INTERVALS_TO_PAUSE: u32 = 6;
/// Shorter than the Lease, so that no eviction lands after another replica has taken over.
const EVICTION_TIME: Duration = Duration::from_secs(8);

struct Step<'a> {
    tracker: &'a Tracker,
    settings: &'a config::Drift,
    lease: &'a mut Lease,
    progress: Progress,
}

/// Runs for ever. The tracker must have seen every pod.
pub async fn run(tracker: Arc<Tracker>, mut lease: Lease) {
    let mut reported = None;
    loop {
        let loaded = tracker.cluster.live.get();
        let config = &loaded.config;
        let mut paused = None;
        // A replica that runs an earlier config would take the right identities for drift.
        if config.drift.repairs() && tracker.cluster.live.is_loaded() {
            let stepped = async {
                let Some(progress) = lease.read().await? else { return Ok(()) };
                let mut step =
                    Step { tracker: &tracker, settings: &config.drift, lease: &mut lease, progress };
                step.save().await?;
                paused = step.check_awaited().await?;
                step.evict_one().await
            };
            if let Some(error) = stepped.await.err().filter(|error| !api::is_race(error)) {
                tracing::warn!(%error, "a step of repair failed");
            }
        }
        for &shortfall in Shortfall::VARIANTS {
            let is_it = paused.as_ref().is_some_and(|(_, lacks)| *lacks == shortfall);
            tracker.cluster.metrics.repair_paused.with_label_values(&[shortfall]).set(is_it.into());
        }
        if let Some((eviction, shortfall)) = paused.as_ref().filter(|_| paused != reported) {
            report_pause(&tracker, eviction, *shortfall).await;
        }
        reported = paused;
        tokio::time::sleep(config.drift.repair_interval.duration()).await;
    }
}

async fn report_pause(
    tracker: &Tracker,
    Eviction { workload, pod, at, .. }: &Eviction,
    shortfall: Shortfall,
) {
    let what = match shortfall {
        Shortfall::NotReplaced => "no pod has replaced it",
        Shortfall::NotReady => "its pods are not all ready",
    };
    let message = format!(
        "repair is paused in the whole cluster: podvisa evicted {pod} from {} {} at {at:.0}, and {what}. \
         Check the new identity. To go on without this workload, annotate its pods with podvisa.dev/repair=false",
        workload.kind, workload.name,
    );
    events::warn(&tracker.cluster.client, workload.reference(), "IdentityRepairPaused", &message).await;
}

impl Step<'_> {
    fn interval(&self) -> Duration {
        self.settings.repair_interval.duration()
    }

    async fn save(&mut self) -> Result<(), api::Error> {
        self.lease.write(&self.progress, self.interval() * 2 + Duration::from_secs(10)).await
    }

    /// Stops waiting for a workload that has recovered. Returns the cause of a pause.
    async fn check_awaited(&mut self) -> anyhow::Result<Option<(Eviction, Shortfall)>> {
        let Some(eviction) = self.progress.awaited.clone() else { return Ok(None) };
        let workload =
            workload::read(&self.tracker.cluster.client, &eviction.workload, self.interval()).await?;
        let counts = self.settings.repair_namespaces.matches(&eviction.workload.namespace);
        let (workload, now) = (workload.filter(|workload| counts && !workload.opted_out), Timestamp::now());
        let Some(shortfall) = workload.as_ref().and_then(|workload| workload.shortfall(now)) else {
            let (pods, drifted) = (workload.map(|workload| workload.pods), self.tracker.drifted());
            self.progress
                .note_recovery(&pods.unwrap_or_default(), |pod| drifted.iter().any(|it| *it.uid == pod.uid));
            self.save().await?;
            return Ok(None);
        };
        Ok((eviction.at + self.interval() * INTERVALS_TO_PAUSE <= now).then_some((eviction, shortfall)))
    }

    async fn evict_one(&mut self) -> anyhow::Result<()> {
        let drifted = self.tracker.drifted();
        let mut by_workload = HashMap::<_, Vec<_>>::new();
        for pod in drifted.iter().filter(|pod| pod.group.drift.kind.is_repairable()) {
            if let Some(controller) = &pod.group.controller {
                by_workload.entry((controller, &pod.group.drift.asked)).or_default().push(pod);
            }
        }
        let rounds = by_workload
            .into_iter()
            .map(|((controller, asked), pods)| (round_key(controller, asked), (controller, pods)));
        let rounds: HashMap<_, _> = rounds.collect();
        let before = self.progress.clone();
        self.progress.forget_finished_rounds(|round| rounds.contains_key(round), Timestamp::now());
        if self.progress != before {
            self.save().await?;
        }

        let is_open = |namespace: &str| {
            self.settings.repair_namespaces.matches(namespace)
                && before.awaited.as_ref().is_none_or(|eviction| eviction.workload.namespace == namespace)
        };
        // At random, so that workloads which can never lose a pod do not keep the others waiting.
        let mut open: Vec<_> =
            rounds.iter().filter(|(_, (controller, _))| is_open(&controller.namespace)).collect();
        fastrand::shuffle(&mut open);
        for (round, (controller, pods)) in open.into_iter().take(WORKLOADS_PER_STEP) {
            match self.try_workload(controller, round, pods).await {
                Ok(false) => {}
                Ok(true) => break,
                Err(error) => {
                    tracing::info!(namespace = controller.namespace, workload = controller.name, %error, "not evicted");
                    // The eviction may have happened all the same.
                    if self.progress.awaited != before.awaited {
                        break;
                    }
                }
            }
        }
        Ok(())
    }

    /// Says whether it evicted a pod.
    async fn try_workload(
        &mut self,
        controller: &Controller,
        round: &str,
        drifted: &[&Drifted],
    ) -> anyhow::Result<bool> {
        let cluster = &self.tracker.cluster;
        let Some(workload) = workload::read(&cluster.client, controller, self.interval()).await? else {
            anyhow::bail!("its controller is gone, or does not say how many pods it wants");
        };
        let by_uid: HashMap<_, _> = drifted.iter().map(|pod| (&*pod.uid, *pod)).collect();
        let members: Vec<_> = workload.pods.iter().filter(|pod| by_uid.contains_key(&*pod.uid)).collect();
        anyhow::ensure!(
            !self.progress.is_futile(round, &members),
            "the replacement of an evicted pod has drifted too"
        );
        let Some(member) = self.progress.choose(&workload, round, &members, Timestamp::now()) else {
            return Ok(false);
        };
        let pod = by_uid[&*member.uid];
        if !self.tracker.confirm(pod).await? {
            return Ok(false);
        }

        let before = self.progress.clone();
        self.progress.note_eviction(&workload, round, member, &pod.name, Timestamp::now());
        self.save().await?;
        let preconditions = Preconditions { uid: Some(member.uid.clone()), resource_version: None };
        let params = EvictParams {
            delete_options: Some(DeleteParams::default().preconditions(preconditions)),
            ..EvictParams::default()
        };
        let pods = Api::<Pod>::namespaced(cluster.client.clone(), &controller.namespace);
        if let Err(error) = api::within(EVICTION_TIME, pods.evict(&pod.name, &params)).await {
            // Such as by a disruption budget.
            if error.status().is_some_and(|status| status.code < 500) {
                self.progress = before;
                self.save().await?;
            }
            return Err(error.into());
        }
        cluster.metrics.evictions.inc();
        let message = format!("evicted, since {}", pod.group.drift.message);
        events::warn(&cluster.client, pod.reference(), "IdentityRepair", &message).await;
        Ok(true)
    }
}
