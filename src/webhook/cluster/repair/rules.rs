//! Which pod may be evicted, and when repair must wait. Pure: the time is an argument.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use crate::{decision::config_map::sha256, webhook::cluster::drift::Controller};

/// Keeps the progress within the size of an annotation.
const MOST_ROUNDS: usize = 1000;
/// How long a round outlives its last eviction, so that a drifted replacement has time to show.
const ROUND_MEMORY: Duration = Duration::from_secs(60);

/// A Deployment, or another controller of pods, as it is now.
#[derive(Debug, Clone)]
pub struct Workload {
    pub controller: Controller,
    pub wanted: usize,
    /// Without those that are being deleted.
    pub pods: Vec<Member>,
    pub opted_out: bool,
    /// Whether some pods are older than its template, so that an eviction would also roll that out.
    pub holds_back_template: bool,
    /// How long a pod must have been ready, or unready, to count as such.
    pub settle_time: Duration,
}

#[derive(Debug, Clone)]
pub struct Member {
    pub uid: String,
    pub controller_uid: String,
    pub created: Timestamp,
    pub ready: bool,
    /// When `ready` last changed.
    pub since: Timestamp,
}

/// What a workload lacks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::AsRefStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Shortfall {
    NotReplaced,
    NotReady,
}

impl Workload {
    fn is_settled(&self, pod: &Member, now: Timestamp) -> bool {
        pod.since + self.settle_time <= now
    }

    pub fn shortfall(&self, now: Timestamp) -> Option<Shortfall> {
        // A Deployment has pods of two ReplicaSets while it rolls out.
        let is_rolling = self.pods.iter().any(|pod| pod.controller_uid != self.pods[0].controller_uid);
        if self.pods.len() < self.wanted {
            Some(Shortfall::NotReplaced)
        } else {
            let all_ready = self.pods.iter().all(|pod| pod.ready && self.is_settled(pod, now));
            (is_rolling || !all_ready).then_some(Shortfall::NotReady)
        }
    }
}

/// All that repair must remember. It is stored in the Lease before each eviction.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// The last eviction of a ready pod, until its workload has recovered.
    pub awaited: Option<Eviction>,
    rounds: BTreeMap<String, Round>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Eviction {
    pub workload: Controller,
    pub pod: String,
    pub at: Timestamp,
    round: String,
}

/// One attempt to give one controller's pods one identity.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Round {
    /// When its newest pod was made, as the round began. A later one that drifts is a replacement that did not help.
    newest: Timestamp,
    evicted: Timestamp,
}

pub fn round_key(controller: &Controller, asked: &str) -> String {
    sha256(&format!("{} {asked}", controller.uid))
}

impl Progress {
    /// `drifting` tells whether a round still has drifted pods.
    pub fn forget_finished_rounds(&mut self, drifting: impl Fn(&str) -> bool, now: Timestamp) {
        let awaited = self.awaited.as_ref().map(|eviction| &eviction.round);
        self.rounds
            .retain(|key, round| drifting(key) || awaited == Some(key) || now < round.evicted + ROUND_MEMORY);
    }

    /// Ends the wait for a workload that has recovered. Where its new pods are right, a later drift is no
    /// sign that evictions do not help, as when a change is undone and made again.
    pub fn note_recovery(&mut self, pods: &[Member], has_drifted: impl Fn(&Member) -> bool) {
        let Some(round) = self.awaited.take().and_then(|eviction| self.rounds.get_mut(&eviction.round))
        else {
            return;
        };
        if !pods.iter().any(|pod| pod.created > round.newest && has_drifted(pod)) {
            round.newest = pods.iter().map(|pod| pod.created).fold(round.newest, Timestamp::max);
        }
    }

    /// Whether a pod that replaced an evicted one has drifted too, so that more evictions would not help.
    pub fn is_futile(&self, round: &str, drifted: &[&Member]) -> bool {
        self.rounds.get(round).is_some_and(|round| drifted.iter().any(|pod| pod.created > round.newest))
    }

    /// The one among a workload's `drifted` pods to evict now.
    pub fn choose<'a>(
        &self,
        workload: &Workload,
        round: &str,
        drifted: &[&'a Member],
        now: Timestamp,
    ) -> Option<&'a Member> {
        let has_room = self.rounds.len() < MOST_ROUNDS || self.rounds.contains_key(round);
        let is_its_turn =
            self.awaited.as_ref().is_none_or(|eviction| eviction.workload == workload.controller);
        let may_lose_one = self.awaited.is_none() && workload.shortfall(now).is_none();
        // To evict a pod that is down takes nothing from its workload, and may be what brings it up.
        let may_go = |pod: &&Member| if pod.ready { may_lose_one } else { workload.is_settled(pod, now) };
        let is_open = has_room
            && is_its_turn
            && !workload.opted_out
            && !workload.holds_back_template
            && !self.is_futile(round, drifted);
        drifted.iter().copied().filter(may_go).min_by_key(|pod| pod.created).filter(|_| is_open)
    }

    pub fn note_eviction(
        &mut self,
        workload: &Workload,
        round: &str,
        pod: &Member,
        name: &str,
        now: Timestamp,
    ) {
        let newest = workload.pods.iter().map(|pod| pod.created).max().unwrap_or(pod.created);
        self.rounds.entry(round.into()).or_insert(Round { newest, evicted: now }).evicted = now;
        if pod.ready {
            let (workload, pod, round) = (workload.controller.clone(), name.into(), round.into());
            self.awaited = Some(Eviction { workload, pod, at: now, round });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(1_800_000_000 + second).unwrap()
    }

    fn pod(uid: &str, ready: bool, made: i64) -> Member {
        Member { uid: uid.into(), controller_uid: "set".into(), created: at(made), ready, since: at(made) }
    }

    fn workload(name: &str, wanted: usize, pods: &[Member]) -> Workload {
        let [api_version, kind, namespace, name, uid] =
            ["apps/v1", "StatefulSet", "shop", name, name].map(Into::into);
        let controller = Controller { api_version, kind, namespace, name, uid };
        Workload {
            controller,
            wanted,
            pods: pods.into(),
            opted_out: false,
            holds_back_template: false,
            settle_time: Duration::from_secs(10),
        }
    }

    /// Every pod of the workload has drifted.
    fn choice(progress: &Progress, workload: &Workload) -> Option<String> {
        let drifted: Vec<_> = workload.pods.iter().collect();
        progress.choose(workload, "round", &drifted, at(100)).map(|pod| pod.uid.clone())
    }

    #[test]
    fn a_ready_pod_goes_only_from_a_workload_that_lacks_nothing() {
        let (none, a, b) = (Progress::default(), pod("a", true, 0), pod("b", true, 1));
        let rolling = Member { controller_uid: "next".into(), ..b.clone() };
        for (wanted, pods, expected) in [
            (2, [a.clone(), b.clone()], Some("a")),
            (3, [a.clone(), b.clone()], None),
            (2, [a.clone(), pod("just ready", true, 95)], None),
            (2, [a.clone(), pod("starting", false, 95)], None),
            (2, [a.clone(), pod("down", false, 1)], Some("down")),
            (2, [a.clone(), rolling], None),
        ] {
            assert_eq!(choice(&none, &workload("db", wanted, &pods)).as_deref(), expected, "{pods:?}");
        }
        assert_eq!(choice(&none, &Workload { opted_out: true, ..workload("db", 2, &[a, b]) }), None);
    }

    #[test]
    fn while_a_replacement_is_awaited_only_its_own_workload_is_mended() {
        let (first, mut progress) = (workload("first", 1, &[pod("a", true, 0)]), Progress::default());
        progress.note_eviction(&first, "earlier", &first.pods[0], "a", at(50));
        let progress = serde_json::from_str(&serde_json::to_string(&progress).unwrap()).unwrap();
        assert_eq!(choice(&progress, &workload("other", 1, &[pod("b", true, 0)])), None);
        assert_eq!(choice(&progress, &workload("other", 1, &[pod("b", false, 0)])), None);
        assert_eq!(choice(&progress, &workload("first", 1, &[pod("c", false, 51)])).as_deref(), Some("c"));
    }

    #[test]
    fn evicting_a_pod_that_was_down_holds_up_nothing() {
        let (sick, mut progress) = (workload("sick", 1, &[pod("a", false, 0)]), Progress::default());
        progress.note_eviction(&sick, "earlier", &sick.pods[0], "a", at(50));
        assert_eq!(choice(&progress, &workload("other", 1, &[pod("b", true, 0)])).as_deref(), Some("b"));
    }

    #[test]
    fn a_replacement_that_was_right_at_first_does_not_end_the_round() {
        for (drifted_at_first, expected) in [(false, Some("b")), (true, None)] {
            let (before, mut progress) = (workload("db", 1, &[pod("a", true, 0)]), Progress::default());
            progress.note_eviction(&before, "round", &before.pods[0], "a", at(10));
            let after = workload("db", 1, &[pod("b", true, 11)]);
            progress.note_recovery(&after.pods, |_| drifted_at_first);
            assert_eq!((&progress.awaited, choice(&progress, &after).as_deref()), (&None, expected));
        }
    }

    #[test]
    fn a_replacement_that_drifts_too_ends_the_round_for_as_long_as_it_drifts() {
        let (before, mut progress) = (workload("db", 1, &[pod("a", false, 0)]), Progress::default());
        progress.note_eviction(&before, "round", &before.pods[0], "a", at(10));
        let after = workload("db", 1, &[pod("b", true, 11)]);
        progress.forget_finished_rounds(|_| true, at(100));
        assert_eq!(choice(&progress, &after), None);
        progress.forget_finished_rounds(|_| false, at(100));
        assert_eq!(choice(&progress, &after).as_deref(), Some("b"));
    }
}
