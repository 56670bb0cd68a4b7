//! The pods and ServiceAccounts in a snapshot, each with what admission decides for it.

use std::{
    collections::HashSet,
    hash::{DefaultHasher, Hash, Hasher},
    rc::Rc,
};

use serde::Deserialize;
use serde_json::Value;

use super::{
    checks,
    containers::{self, Containers},
    owner::Owner,
    signers::{self, Signer},
    snapshot::{Files, Pods, Probe, Read, Scope, Snapshot},
    target::{Shape, State, Subject},
    wired::{self, Wired},
};
use crate::{
    config::Config,
    decision::{
        self, Context, Decision, Refusal, Target,
        container::UserContainer,
        finding::Finding,
        identity::{Identities, Identity},
        lint,
        plan::Volumes,
        pod::Pod,
        record::Owned,
        sources::Account,
    },
    inventory::kinds,
    manifests::Object,
    providers::{Principal, Provider, checks::KeySource},
    trust::Caller,
};

/// A pod or a pod template.
pub struct Case<'s> {
    pub snapshot: &'s Snapshot,
    pub pod: Pod<'s>,
    pub owner: Owner,
    /// `None` for a template.
    pub state: Option<State>,
    pub decision: Decision,
    /// Not looked for in a whole cluster, where no Secret or ConfigMap is read.
    pub wired: Vec<Wired>,
    /// About the wiring that leads to no identity at all.
    pub miswired: Vec<Finding>,
    pub containers: Containers<'s>,
}

impl<'s> Case<'s> {
    /// With `json`, which is the pod, it also looks at the Secrets and ConfigMaps that the containers get.
    fn new(
        snapshot: &'s Snapshot,
        pod: Pod<'s>,
        owner: Owner,
        state: Option<State>,
        json: Option<&'s Value>,
    ) -> Self {
        let context = snapshot.inventory.survey.context(&owner.namespace, pod.spec.account_name());
        let target = if state.is_some() { Target::Cluster { seed: 0 } } else { Target::Manifest };
        let decision = decision::assess(context, &pod, target);
        let (wired, miswired, containers) = Default::default();
        let mut case = Self { snapshot, pod, owner, state, decision, wired, miswired, containers };
        if case.served().is_some() {
            let json = json.filter(|_| snapshot.scope != Scope::Cluster);
            (case.wired, case.miswired) = json.map(|json| wired::find(&case, json)).unwrap_or_default();
            case.containers = containers::examine(&case, json);
        }
        case
    }

    fn running(snapshot: &'s Snapshot, object: &'s Rc<Object>, owner: Owner) -> anyhow::Result<Self> {
        let state = State::deserialize(&object.value)?;
        Ok(Self::new(snapshot, object.read("")?, owner, Some(state), Some(&object.value)))
    }

    /// The namespace and name of its ServiceAccount.
    pub fn account(&self) -> (&str, &str) {
        (&self.owner.namespace, self.pod.spec.account_name())
    }

    pub fn has_account(&self) -> bool {
        self.snapshot.inventory.survey.has(&self.owner.namespace, self.pod.spec.account_name())
    }

    pub fn context(&self) -> Context<'_> {
        self.snapshot.inventory.survey.context(&self.owner.namespace, self.pod.spec.account_name())
    }

    /// What it would ask for under `config`, if its ServiceAccount had these annotations.
    pub fn asking<'a>(
        &self,
        config: &Config,
        annotations: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> Option<Identities> {
        let account = Account { annotations: &annotations.collect(), ..self.context().account };
        decision::asked(Context { rules: &config.rules, account }, &self.pod).ok()
    }

    /// Its volumes, and each container as its author wrote it.
    pub fn written(&self) -> (Volumes<'_>, Vec<UserContainer<'_>>) {
        let owned = Owned::find(&self.snapshot.config().rules, &self.pod);
        (Volumes::of(&self.pod, &owned), self.pod.spec.all_containers().map(|it| owned.strip(it)).collect())
    }

    pub fn is_being_deleted(&self) -> bool {
        !self.pod.metadata.deletion_timestamp.is_empty()
    }

    /// The decision, unless the pod is on its way out or cannot get an identity that it asks for.
    pub fn served(&self) -> Option<&Decision> {
        let is_leaving = self.state.is_some() && (self.is_being_deleted() || !self.has_account());
        (!is_leaving && self.decision.unusable().is_none()).then_some(&self.decision)
    }

    /// The state of a running pod that is [served](Self::served).
    pub fn served_state(&self) -> Option<&State> {
        self.served().and(self.state.as_ref())
    }
}

impl Pods {
    /// Takes a first look at a listed pod, so that a large cluster's need not all be kept.
    pub fn add(&mut self, snapshot: &Snapshot, text: &str) {
        self.count += 1;
        let (Ok(pod), Ok(state)) = (serde_json::from_str::<Pod<'_>>(text), serde_json::from_str(text)) else {
            return self.has_unreadable = true;
        };
        let owner = Owner::guess(&pod.metadata);
        let case = Case::new(snapshot, pod, owner, Some(state), None);
        if !case.context().account.is_selected {
            return;
        }
        checks::config_maps::add(&case, &mut self.files);
        let (first_look, metadata, mut hasher) =
            (checks::of_pod(&case), &case.pod.metadata, DefaultHasher::new());
        (metadata.controller().map_or(&*metadata.uid, |owner| &owner.uid), &first_look).hash(&mut hasher);
        let is_worth_it = match snapshot.scope {
            Scope::Named => true,
            Scope::Namespace => {
                !first_look.is_empty() || !case.decision.identities.is_empty() || wired::may_have_any(&case)
            }
            Scope::Cluster | Scope::Webhook => !first_look.is_empty(),
        };
        if is_worth_it && self.looks.insert(hasher.finish()) {
            self.kept.extend(kinds::listed(text, "v1", "Pod").map(|mut pod| {
                pod.value["metadata"]["managedFields"].take();
                Rc::new(pod)
            }));
        }
    }
}

pub struct AccountCase<'s> {
    pub snapshot: &'s Snapshot,
    pub namespace: &'s str,
    pub name: &'s str,
    pub offered: Result<Identities, Refusal>,
    pub warnings: Vec<Finding>,
}

impl<'s> AccountCase<'s> {
    fn new(snapshot: &'s Snapshot, (namespace, name): (&'s str, &'s str)) -> Self {
        let (offered, warnings) = decision::offered(snapshot.inventory.survey.context(namespace, name));
        Self { snapshot, namespace, name, offered, warnings }
    }

    pub fn context(&self) -> Context<'s> {
        self.snapshot.inventory.survey.context(self.namespace, self.name)
    }

    pub fn has_identity(&self) -> bool {
        self.offered.as_ref().is_ok_and(|identities| !identities.is_empty())
    }

    /// Whether the default config refuses what the real one, which could not be read, may accept.
    pub fn needs_probe(&self) -> bool {
        self.snapshot.lacks_config() && self.offered.is_err()
    }

    /// The webhook's words, where it refuses a plain pod for a reason that only the unread config holds.
    pub fn unforeseen_refusal(&self) -> Option<&'s str> {
        let Probe::Refused(words) = self.snapshot.probe(self.namespace, self.name)? else { return None };
        let is_foreseen = self.offered.is_ok() && !lint::near_misses(self.context()).is_empty();
        (self.snapshot.lacks_config() && !is_foreseen).then_some(words)
    }
}

/// What the user named, and so expects to have an identity.
pub struct NamedCase<'s> {
    pub shape: Shape,
    pub object: &'s Rc<Object>,
    /// The pod, the template, or a pod that has only the ServiceAccount.
    pub case: Case<'s>,
    pub running: Vec<Case<'s>>,
    pub offered: Identities,
    /// What it would have if podvisa were configured as the issuer's platform is.
    from_platform: Identities,
}

impl<'s> NamedCase<'s> {
    fn new(shape: Shape, object: &'s Rc<Object>, case: Case<'s>, running: Vec<Case<'s>>) -> Self {
        let (snapshot, (namespace, name)) = (case.snapshot, case.account());
        let on_platform =
            snapshot.inventory.issuer().and_then(|issuer| snapshot.config().on_platform(issuer));
        // Every pod there is a principal of its own, which matters once the user passes that cloud's rule.
        let readers = snapshot.rules.iter().flat_map(|(_, rule)| snapshot.config().readers_of(rule));
        let platforms = readers.filter_map(Provider::platform);
        let switches = platforms.map(|platform| (&*platform.switch.name, "true"));
        let annotations = case.context().account.annotations.iter().chain(switches);
        let from_platform =
            on_platform.and_then(|config| case.asking(&config, annotations)).unwrap_or_default();
        Self {
            shape,
            object,
            offered: snapshot.inventory.offered(namespace, name),
            from_platform,
            case,
            running,
        }
    }

    pub fn is_account(&self) -> bool {
        matches!(self.shape, Shape::Account | Shape::Operated)
    }

    pub fn identities(&self) -> impl Iterator<Item = &dyn Identity> {
        let of_pod = self.case.decision.unusable().is_none().then_some(&self.case.decision.identities);
        let all = if self.is_account() { Some(&self.offered) } else { of_pod };
        all.filter(|_| self.case.has_account()).into_iter().flat_map(Identities::iter)
    }

    /// Another webhook wires only the running pods, and not their template.
    pub fn wired(&self) -> impl Iterator<Item = &dyn Identity> + Clone {
        let case = if self.case.wired.is_empty() { self.sample() } else { &self.case };
        case.wired.iter().filter(|_| !self.is_account()).filter_map(Wired::identity)
    }

    /// A running pod if there is one, since only that has a network.
    pub fn sample(&self) -> &Case<'s> {
        self.running.first().unwrap_or(&self.case)
    }

    pub fn caller(&self) -> Caller<'_> {
        let (namespace, name) = self.case.account();
        self.case.snapshot.inventory.caller(namespace, name)
    }

    pub fn signers(&self) -> Vec<Signer<'_>> {
        let is_own = |pod: &&Case<'_>| self.shape == Shape::Template && pod.account() == self.case.account();
        let pods = [&self.case].into_iter().chain(self.running.iter().filter(is_own));
        let usages = Vec::from_iter(pods.flat_map(|pod| &pod.containers.usages));
        let own = || self.identities().chain(self.wired());
        let is_unserved = |it: &&dyn Identity| own().all(|own| own.provider() != it.provider());
        let all = own().chain(self.from_platform.iter().filter(is_unserved));
        all.flat_map(|identity| signers::of(&self.case, identity, &usages)).collect()
    }
}

pub struct Cases<'s> {
    pub snapshot: &'s Snapshot,
    pub accounts: Vec<AccountCase<'s>>,
    pub named: Vec<NamedCase<'s>>,
    /// The named objects of which no pod runs, or whose pods could not be listed.
    pub idle: Vec<(&'s Subject, &'s Read<Pods>)>,
    other_pods: Vec<Case<'s>>,
    pub files: Files,
}

impl<'s> Cases<'s> {
    /// It notes in the snapshot which further objects it would need.
    pub fn of(snapshot: &'s Snapshot) -> anyhow::Result<Self> {
        let (accounts, named, idle, other_pods) = Default::default();
        let mut cases =
            Self { snapshot, accounts, named, idle, other_pods, files: snapshot.pods.files.clone() };
        if snapshot.unread.is_some() || snapshot.unselected().is_some() {
            return Ok(cases);
        }
        for (subject, listed) in &snapshot.subjects {
            cases.add_subject(subject, listed)?;
        }
        for pod in &snapshot.pods.kept {
            cases.other_pods.push(Case::running(snapshot, pod, Owner::of(&snapshot.objects, pod))?);
        }

        let is_meant = |account: &(&str, &str)| match snapshot.scope {
            Scope::Named => cases.named.iter().any(|named| named.case.account() == *account),
            _ => snapshot.inventory.namespace.as_deref().is_none_or(|only| only == account.0),
        };
        let accounts =
            snapshot.accounts().filter(is_meant).map(|account| AccountCase::new(snapshot, account));
        cases.accounts = accounts.collect();
        // All else that could be said of these would rest on another config than the webhook's.
        for refused in cases.accounts.iter().filter(|account| account.unforeseen_refusal().is_some()) {
            cases.named.retain(|named| named.case.account() != (refused.namespace, refused.name));
        }

        let mut files = std::mem::take(&mut cases.files);
        cases.pods().for_each(|case| checks::config_maps::add(case, &mut files));
        files.keys().for_each(|link| snapshot.objects.want(link));
        Ok(Self { files, ..cases })
    }

    fn add_subject(&mut self, subject: &'s Subject, listed: &'s Read<Pods>) -> anyhow::Result<()> {
        let (snapshot, object) = (self.snapshot, &subject.object);
        let owner = Owner::of(&snapshot.objects, object);
        if subject.shape == Shape::Pod {
            let case = Case::running(snapshot, object, owner)?;
            self.named.push(NamedCase::new(Shape::Pod, object, case, Vec::new()));
            return Ok(());
        }
        let mut own = Vec::new();
        for pod in listed.iter().flat_map(|pods| &pods.kept) {
            let owner = Owner::of(&snapshot.objects, pod);
            if subject.shape == Shape::Account || owner.passes_through(&kinds::reference_to(object)) {
                own.push((pod, Case::running(snapshot, pod, owner)?));
            }
        }
        if own.is_empty() {
            self.idle.push((subject, listed));
        }
        if subject.shape != Shape::Operated || (own.is_empty() && !subject.pod.is_null()) {
            let template = Case::new(snapshot, subject.pod()?, owner, None, Some(&subject.pod));
            let running = own.into_iter().map(|(_, case)| case).collect();
            self.named.push(NamedCase::new(subject.shape, object, template, running));
            return Ok(());
        }
        // One pod for each ServiceAccount stands in for the template that the object lacks.
        let mut accounts = HashSet::new();
        for (pod, case) in own {
            match accounts.insert(case.pod.spec.account_name().to_owned()) {
                true => self.named.push(NamedCase::new(Shape::Pod, pod, case, Vec::new())),
                false => self.other_pods.push(case),
            }
        }
        Ok(())
    }

    /// Every pod and template.
    pub fn pods(&self) -> impl Iterator<Item = &Case<'s>> {
        let named = self.named.iter().flat_map(|named| [&named.case].into_iter().chain(&named.running));
        named.chain(&self.other_pods)
    }

    /// The identities whose token services have demands on the issuer.
    pub fn principals(&self) -> impl Iterator<Item = &dyn Principal> {
        let accounts = self.accounts.iter().filter(|_| !self.snapshot.is_named());
        let offered = accounts.flat_map(|account| &account.offered).flat_map(Identities::iter);
        let all = self.named.iter().flat_map(|named| named.identities().chain(named.wired())).chain(offered);
        all.filter_map(|identity| self.snapshot.config().principal(identity))
    }

    /// The most that any of them demands.
    pub fn key_source(&self) -> KeySource {
        self.principals().map(|it| it.token_service().key_source).max().unwrap_or(KeySource::Platform)
    }
}
