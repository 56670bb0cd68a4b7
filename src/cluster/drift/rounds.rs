//! Chooses the next pod to evict, and never in a loop. Pure: the time is an argument.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use super::Drifted;

/// How long an owner must be free of drift before its round is forgotten.
const MEMORY: Duration = Duration::from_secs(600);

/// One attempt to give an owner's pods one identity.
struct Round {
    asked: HashSet<String>,
    /// The pods that had drifted when it began. Any other is a replacement that did not help.
    pods: HashSet<String>,
    seen: Instant,
    tried: Option<Instant>,
    /// What the owner had before its first eviction.
    before: Option<Headcount>,
}

#[derive(Default)]
pub struct Rounds(HashMap<String, Round>);

/// An owner's pods that are not being deleted.
#[derive(Debug, Clone, Copy, Default)]
pub struct Headcount {
    pub pods: usize,
    pub ready: usize,
}

impl Rounds {
    /// Whether the owner has made up for every eviction of its round.
    pub fn has_recovered(&self, owner: &str, now: Headcount) -> bool {
        self.0
            .get(owner)
            .and_then(|round| round.before)
            .is_none_or(|before| now.pods >= before.pods && now.ready >= before.ready)
    }

    pub fn note_eviction(&mut self, owner: &str, before: Headcount) {
        self.0.get_mut(owner).map(|round| round.before.get_or_insert(before));
    }

    /// The next pod to evict. Owners take turns, so one tight budget holds up no other.
    pub fn next(&mut self, drifted: &HashMap<String, Drifted>, now: Instant) -> Option<(String, Drifted)> {
        let mut by_owner = HashMap::<_, Vec<_>>::new();
        for (uid, pod) in drifted.iter().filter(|(_, pod)| pod.drift.kind.is_repairable()) {
            pod.owner.iter().for_each(|owner| by_owner.entry(owner).or_default().push((uid, pod)));
        }
        self.0.retain(|owner, round| by_owner.contains_key(owner) || now - round.seen < MEMORY);
        by_owner.retain(|owner, pods| {
            let fresh = || Round {
                asked: pods.iter().map(|(_, pod)| pod.drift.asked.clone()).collect(),
                pods: pods.iter().map(|(uid, _)| (*uid).clone()).collect(),
                seen: now,
                tried: None,
                before: None,
            };
            let round = self.0.entry((*owner).clone()).or_insert_with(fresh);
            if round.tried.is_none() || pods.iter().any(|(_, pod)| !round.asked.contains(&pod.drift.asked)) {
                *round = fresh();
            }
            round.seen = now;
            pods.iter().all(|(uid, _)| round.pods.contains(*uid))
        });
        let (owner, pods) =
            by_owner.into_iter().min_by_key(|(owner, _)| self.0.get(*owner).and_then(|round| round.tried))?;
        self.0.get_mut(owner)?.tried = Some(now);
        fastrand::choice(pods).map(|(uid, pod)| (uid.clone(), pod.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decision::drift::{Drift, Kind};

    fn pods(all: &[(&str, Option<&str>, Kind, &str)]) -> HashMap<String, Drifted> {
        let pod = |(uid, owner, kind, asked): &(&str, Option<&str>, Kind, &str)| {
            let (text, drift) =
                (String::new, Drift { kind: *kind, asked: asked.to_string(), message: String::new() });
            let owner = owner.map(Into::into);
            (
                uid.to_string(),
                Drifted { namespace: text(), name: text(), account: text(), owner, drift, reported: true },
            )
        };
        all.iter().map(pod).collect()
    }

    fn next(rounds: &mut Rounds, all: &[(&str, Option<&str>, Kind, &str)]) -> Option<String> {
        rounds.next(&pods(all), Instant::now()).map(|(uid, _)| uid)
    }

    #[test]
    fn only_pods_that_a_controller_will_improve_are_evicted() {
        let all = [
            ("bare", None, Kind::Missing, "a"),
            ("foreign", Some("x"), Kind::Foreign, "a"),
            ("bad", Some("y"), Kind::Unusable, ""),
        ];
        assert_eq!(next(&mut Rounds::default(), &all), None);
    }

    #[test]
    fn a_replacement_that_drifts_too_ends_the_round_until_the_identity_changes() {
        let mut rounds = Rounds::default();
        let pod = |uid, asked| (uid, Some("owner"), Kind::Missing, asked);
        assert!(next(&mut rounds, &[pod("1", "a"), pod("2", "a")]).is_some());
        assert_eq!(next(&mut rounds, &[]), None);
        assert_eq!(next(&mut rounds, &[pod("2", "a"), pod("3", "a")]), None);
        assert_eq!(next(&mut rounds, &[pod("3", "b")]).as_deref(), Some("3"));
    }

    #[test]
    fn the_next_eviction_waits_for_a_ready_replacement() {
        let mut rounds = Rounds::default();
        next(&mut rounds, &[("1", Some("x"), Kind::Outdated, "a")]);
        rounds.note_eviction("x", Headcount { pods: 3, ready: 2 });
        let recovered = [(2, 2), (3, 1), (3, 2)]
            .map(|(pods, ready)| rounds.has_recovered("x", Headcount { pods, ready }));
        assert_eq!(recovered, [false, false, true]);
    }

    #[test]
    fn owners_take_turns() {
        let (mut rounds, all) = (
            Rounds::default(),
            [("1", Some("x"), Kind::Outdated, "a"), ("2", Some("y"), Kind::Outdated, "a")],
        );
        assert_ne!(next(&mut rounds, &all), next(&mut rounds, &all));
    }
}
