//! Evicts drifted pods, one at a time, so that their controllers replace them.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use serde_json::json;

use super::{Drifted, Tracker, lease::Lease};
use crate::{
    cluster::api,
    decision::{Context, drift, pod::Pod},
};

/// How long an owner must be free of drift before its round is forgotten.
const MEMORY: Duration = Duration::from_secs(600);

/// One attempt to give an owner's pods one identity.
struct Round {
    asked: HashSet<String>,
    /// The pods that had drifted when it began. Any other is a replacement that did not help.
    pods: HashSet<String>,
    seen: Instant,
    tried: Option<Instant>,
}

#[derive(Default)]
struct Rounds(HashMap<String, Round>);

impl Rounds {
    /// The next pod to evict. Owners take turns, so one tight budget holds up no other.
    fn next(&mut self, drifted: &HashMap<String, Drifted>, now: Instant) -> Option<(String, Drifted)> {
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

/// Runs for ever.
pub async fn run(tracker: Arc<Tracker>, own_namespace: String, lease_name: String) {
    let cluster = &tracker.cluster;
    let interval = cluster.config.drift.repair_interval.duration();
    let mut lease = Lease::new(&own_namespace, &lease_name, interval * 2 + Duration::from_secs(10));
    let mut rounds = Rounds::default();
    loop {
        tokio::time::sleep(interval).await;
        // Every replica keeps the rounds, so that a new holder of the Lease does not start them again.
        let Some((uid, pod)) = rounds.next(&tracker.drifted.lock(), Instant::now()) else { continue };
        let evicted =
            async { anyhow::Ok(lease.hold(&cluster.client).await? && evict(&tracker, &uid, &pod).await?) };
        match evicted.await {
            Ok(false) => {}
            Ok(true) => {
                cluster.metrics.evictions.inc();
                tracker
                    .event(&uid, &pod, "IdentityRepair", &format!("evicted, since {}", pod.drift.message))
                    .await;
            }
            Err(error) => tracing::info!(namespace = pod.namespace, pod = pod.name, %error, "not evicted"),
        }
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
    fn owners_take_turns() {
        let (mut rounds, all) = (
            Rounds::default(),
            [("1", Some("x"), Kind::Outdated, "a"), ("2", Some("y"), Kind::Outdated, "a")],
        );
        assert_ne!(next(&mut rounds, &all), next(&mut rounds, &all));
    }
}
