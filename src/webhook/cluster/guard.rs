//! Keeps the guard's policies in the cluster, and knows whether they are in force.

mod edits;
mod pace;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::{
    api::admissionregistration::v1::{
        MutatingWebhookConfiguration, ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
        ValidatingAdmissionPolicySpec,
    },
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::{
    Api, Client, ResourceExt,
    api::{ObjectMeta, PostParams},
};
use pace::Pace;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use super::{Cluster, live::Loaded};
use crate::{
    decision::{
        config_map::sha256,
        guard::{Policy, boot_namespaces, edit_entry, roster::Roster},
    },
    k8s::{
        NAME_LABEL, api,
        collection::Collection,
        watch::{self, Health},
    },
};

/// The digest of the config that a policy was made from, and of its `spec` as it was written.
const CONFIG_ANNOTATION: &str = "podvisa.dev/config";
const SPEC_ANNOTATION: &str = "podvisa.dev/spec";
/// The digest that its `spec` would have with an empty roster.
const BASE_ANNOTATION: &str = "podvisa.dev/base";
/// Two versions of podvisa can make different policies from one config. Each leaves the other's for this long.
const TOLERANCE: Duration = Duration::from_secs(20);
const RESYNC: Duration = Duration::from_secs(300);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::AsRefStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum State {
    /// The installation has none.
    Off,
    Current,
    Outdated,
    Unbound,
    Missing,
}

/// Whether the policies exist and are bound. Only a replica can tell whether they are current.
pub async fn survey(client: &Client, guard: &str) -> Result<State, api::Error> {
    let (policies, bindings) = (
        Api::<ValidatingAdmissionPolicy>::all(client.clone()),
        Api::<ValidatingAdmissionPolicyBinding>::all(client.clone()),
    );
    let mut state = State::Current;
    for policy in Policy::ALL {
        let name = policy.name(guard);
        let binding = api::call(bindings.get_opt(&name)).await?.and_then(|binding| binding.spec);
        if api::call(policies.get_metadata_opt(&name)).await?.is_none() {
            return Ok(State::Missing);
        }
        if !binding.is_some_and(|spec| {
            let acts = spec.validation_actions.iter().flatten().any(|action| action != "Audit");
            let reads_all_accounts =
                spec.param_ref.as_ref().map(|params| params.name.is_none() && params.namespace.is_none());
            spec.policy_name == Some(name)
                && acts
                && reads_all_accounts == policy.has_params().then_some(true)
        }) {
            state = State::Unbound;
        }
    }
    Ok(state)
}

fn digest(spec: Option<&ValidatingAdmissionPolicySpec>) -> String {
    sha256(&serde_json::to_string(&spec).unwrap_or_default())
}

fn is_as_written(policy: &ValidatingAdmissionPolicy) -> bool {
    policy.annotations().get(SPEC_ANNOTATION) == Some(&digest(policy.spec.as_ref()))
}

/// `None` if the policy is not as podvisa wrote it.
fn roster_in(policy: &ValidatingAdmissionPolicy) -> Option<Roster> {
    let variables = policy.spec.as_ref().filter(|_| is_as_written(policy))?.variables.as_ref()?;
    Roster::read(variables.iter().map(|each| (&*each.name, &*each.expression))).ok()
}

pub struct Keeper {
    cluster: Arc<Cluster>,
    name: String,
    /// The name of the MutatingWebhookConfiguration.
    registration: String,
    owner: Option<OwnerReference>,
    /// The config for which the stored policies were last this replica's own.
    written: Option<Arc<Loaded>>,
    /// Since when one of them has been another replica's.
    differs_since: Option<Instant>,
    /// As it was last read or written.
    roster: Roster,
    pace: Pace,
    /// Whether the next roster takes in new ServiceAccounts, where otherwise it only drops the changed ones.
    is_adding: bool,
}

impl Keeper {
    pub fn new(
        cluster: Arc<Cluster>,
        name: String,
        registration: String,
        owner: Option<OwnerReference>,
    ) -> Self {
        let (roster, pace) = Default::default();
        Self {
            cluster,
            name,
            registration,
            owner,
            written: None,
            differs_since: None,
            roster,
            pace,
            is_adding: true,
        }
    }

    /// Runs for ever.
    pub async fn run(mut self) {
        let (cluster, edited) = (self.cluster.clone(), Notify::new());
        let registration = Collection::of::<MutatingWebhookConfiguration>(None).named(&self.registration);
        let follow = async |resource, collection: Collection| {
            let ours = collection.labelled(format!("{NAME_LABEL}=podvisa")).metadata_only();
            watch::follow(&cluster.client, ours, &Health::new(resource, &cluster.metrics.watch_live), |_| {
                edited.notify_one()
            })
            .await;
        };
        let keep = async {
            let (mut changed, mut failing) = (cluster.live.changed.subscribe(), false);
            loop {
                let outcome = self.reconcile().await;
                if let Some(error) = outcome.as_ref().err().filter(|error| !failing && !api::is_race(error)) {
                    tracing::warn!(
                        error = format!("{error:#}"),
                        "cannot keep the guard up to date; retrying"
                    );
                }
                failing = outcome.is_err();
                // The pause keeps a fight with another writer from becoming a storm.
                sleep(Duration::from_millis(200)).await;
                let pause =
                    if failing || self.differs_since.is_some() { Duration::from_secs(2) } else { RESYNC };
                tokio::select! {
                    () = edited.notified() => {}
                    _ = changed.changed() => {}
                    () = self.roster_needs_a_write() => {}
                    () = sleep(pause) => {}
                }
            }
        };
        tokio::join!(
            follow("validatingadmissionpolicies", Collection::of::<ValidatingAdmissionPolicy>(None)),
            follow(
                "validatingadmissionpolicybindings",
                Collection::of::<ValidatingAdmissionPolicyBinding>(None)
            ),
            follow("guard_registration", registration),
            keep,
        );
    }

    /// Returns when a listed ServiceAccount has changed, or it is time to list new ones.
    async fn roster_needs_a_write(&mut self) {
        const TICK: Duration = Duration::from_millis(250);
        loop {
            let has_changed = timeout(TICK, self.cluster.account_changed.notified()).await.is_ok();
            if has_changed {
                self.pace.note_change(Instant::now());
            }
            // A watch that is behind could list a ServiceAccount as it once was.
            self.is_adding |= self.cluster.accounts.health.is_live() && self.pace.take_turn(Instant::now());
            if (has_changed || self.is_adding) && self.next_roster(&self.roster) != self.roster {
                return;
            }
            self.is_adding = false;
            if has_changed {
                sleep(TICK).await;
            }
        }
    }

    fn successor(&self, stored: &Roster) -> Roster {
        self.cluster.accounts.with_all(|all| stored.successor(all, boot_namespaces(&self.cluster.namespace)))
    }

    fn next_roster(&self, stored: &Roster) -> Roster {
        let accounts = &self.cluster.accounts;
        let kept = stored.without_changed(|key| accounts.get(key).map(|account| account.annotations));
        if !self.is_adding {
            return kept;
        }
        let mut next = self.successor(stored);
        // Namespaces come and go in writes of their own, since each needs the policies written in another order.
        if next.has_namespace_beyond(stored) {
            next.keep_namespaces_of(&kept);
        }
        if next.adds_to(&kept) { next } else { kept }
    }

    /// Each write names the version that was read here, so one that rests on an old roster fails.
    /// The policy that holds the roster comes last.
    async fn read_policies(&self) -> anyhow::Result<Vec<(Policy, Option<ValidatingAdmissionPolicy>)>> {
        let (policies, mut all) = (Api::all(self.cluster.client.clone()), Vec::new());
        for policy in Policy::ALL.into_iter().rev() {
            all.push((policy, api::call(policies.get_opt(&policy.name(&self.name))).await?));
        }
        Ok(all)
    }

    async fn reconcile(&mut self) -> anyhow::Result<()> {
        let (loaded, mut policies) = (self.cluster.live.get(), self.read_policies().await?);
        let stored = policies.last().and_then(|(_, policy)| roster_in(policy.as_ref()?));
        // Another replica may be halfway through moving a namespace, which this one must not undo.
        let has_other_namespaces = |stored: &Roster| {
            self.cluster.accounts.health.is_live()
                && !self.successor(stored).namespaces().eq(stored.namespaces())
        };
        self.is_adding |= stored.as_ref().is_none_or(has_other_namespaces);
        let stored = stored.unwrap_or_default();
        let mut roster = self.next_roster(&stored);
        if roster.adds_to(&stored) {
            self.pace.note_write(Instant::now());
        }
        // A namespace gets its new protection before it loses the old one, and a failed step holds the others back.
        let is_growing = roster.has_namespace_beyond(&stored);
        if is_growing {
            policies.reverse();
        }
        let entry = edit_entry(&loaded.config.rules, if is_growing { &roster } else { &stored });
        let mut outcome =
            edits::keep(&self.cluster.client, &self.registration, &entry).await.map_err(Into::into);
        let mut all_ours = outcome.is_ok();
        for (policy, as_read) in policies {
            if !all_ours && !roster.namespaces().eq(stored.namespaces()) {
                roster = stored.clone();
            }
            let is_ours = self.reconcile_one(policy, as_read, &loaded, &roster).await;
            if is_ours.as_ref().is_err_and(api::is_race) {
                return is_ours.map(drop);
            }
            all_ours &= *is_ours.as_ref().unwrap_or(&false);
            outcome = outcome.and(is_ours.map(drop));
        }
        if roster != self.roster {
            // What another replica wrote, or this one dropped, may leave ServiceAccounts to add.
            self.pace.note_change(Instant::now());
        }
        (self.roster, self.is_adding) = (roster, self.is_adding && !all_ours);
        self.differs_since = (!all_ours).then(|| self.differs_since.unwrap_or_else(Instant::now));
        if all_ours {
            self.written = Some(loaded);
        }
        let state = survey(&self.cluster.client, &self.name).await?.max(if all_ours {
            State::Current
        } else {
            State::Outdated
        });
        for fault in [State::Outdated, State::Unbound, State::Missing] {
            self.cluster.metrics.guard_fault.with_label_values(&[fault]).set((state == fault).into());
        }
        if self.cluster.guard.send_replace(state) != state && state > State::Current {
            tracing::warn!(?state, "the guard is not in force as it should be");
        }
        outcome
    }

    /// Says whether the stored policy is now the one that this replica makes.
    async fn reconcile_one(
        &self,
        policy: Policy,
        stored: Option<ValidatingAdmissionPolicy>,
        loaded: &Arc<Loaded>,
        roster: &Roster,
    ) -> anyhow::Result<bool> {
        let (policies, name) =
            (Api::<ValidatingAdmissionPolicy>::all(self.cluster.client.clone()), policy.name(&self.name));
        let spec_with = |roster| {
            anyhow::Ok(serde_json::from_value(policy.spec(
                &loaded.config.rules,
                &self.cluster.namespace,
                roster,
            )?)?)
        };
        let empty = Roster::default();
        let (spec, base) = (spec_with(roster)?, digest(Some(&spec_with(&empty)?)));
        let metadata = ObjectMeta {
            name: Some(name.clone()),
            labels: Some([(NAME_LABEL.into(), "podvisa".into())].into()),
            annotations: Some(
                [
                    (CONFIG_ANNOTATION.into(), loaded.digest.clone()),
                    (SPEC_ANNOTATION.into(), digest(Some(&spec))),
                    (BASE_ANNOTATION.into(), base.clone()),
                ]
                .into(),
            ),
            owner_references: self.owner.clone().map(|owner| vec![owner]),
            ..ObjectMeta::default()
        };
        let mut wanted = ValidatingAdmissionPolicy { metadata, spec: Some(spec), status: None };
        let Some(stored) = stored else {
            api::apply(&policies, &name, serde_json::to_value(&wanted)?).await?;
            tracing::info!(name, "wrote a policy of the guard");
            return Ok(true);
        };
        let is_intact = is_as_written(&stored)
            && stored.labels().contains_key(NAME_LABEL)
            && stored.owner_references() == wanted.owner_references();
        if is_intact && stored.spec == wanted.spec {
            return Ok(true);
        }
        let differs_in_roster_only = stored.annotations().get(BASE_ANNOTATION) == Some(&base);
        if is_intact && !differs_in_roster_only && !self.may_replace(&stored, loaded).await {
            return Ok(false);
        }
        wanted.metadata.resource_version = stored.resource_version();
        let params = PostParams { field_manager: Some(api::FIELD_MANAGER.into()), ..PostParams::default() };
        api::call(policies.replace(&name, &params, &wanted)).await?;
        tracing::info!(name, "wrote a policy of the guard");
        Ok(true)
    }

    /// For a policy that another replica wrote, which may know a newer config than this one.
    async fn may_replace(&self, stored: &ValidatingAdmissionPolicy, loaded: &Arc<Loaded>) -> bool {
        let made_from = stored.annotations().get(CONFIG_ANNOTATION);
        let has_news = !self.written.as_ref().is_some_and(|written| Arc::ptr_eq(written, loaded))
            || made_from != Some(&loaded.digest);
        // A replica that is left with its last good config must not undo one that could load a later config.
        let is_not_later = self.written.iter().chain([loaded]).any(|ours| made_from == Some(&ours.digest));
        (has_news || self.differs_since.is_some_and(|since| since.elapsed() > TOLERANCE))
            && self.cluster.live.still_serves(loaded).await
            && (self.cluster.live.is_loaded() || is_not_later)
    }
}
