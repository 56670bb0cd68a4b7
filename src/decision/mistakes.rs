//! Keys that are misspelt or stand on the wrong object, where that would make a pod start as someone else.
//!
//! `lint` warns of the many more that would not.

use super::{
    finding::{Finding, Kind},
    identity::Identities,
    injector::Injector,
    keys::Effect,
    plan::{Volumes, concerns::is_served_by_another},
    pod::Pod,
    record::Owned,
    rules::DecidingKey,
    sources::{Origin, Sources},
    values::{Switch, quoted},
};

struct Judge<'a> {
    sources: &'a Sources<'a>,
    pod: &'a Pod<'a>,
    identities: &'a Identities,
}

/// Notes the mistakes on the pod, its ServiceAccount and its Namespace. `identities` is what they ask for as they are.
pub fn check(sources: &Sources<'_>, pod: &Pod<'_>, identities: &Identities) {
    let (judge, account, metadata) = (Judge { sources, pod, identities }, sources.account, &pod.metadata);
    let on_account = |name: &str| account.annotations.get(name);
    for typed in account.namespace_annotations.iter() {
        // A ServiceAccount that has the real key does not go by its Namespace.
        let real = |name: &str| on_account(name).or(account.namespace_annotations.get(name));
        judge.near_miss(typed, Origin::Namespace, false, real);
    }
    for typed in account.annotations.iter() {
        judge.near_miss(typed, Origin::ServiceAccount, false, on_account);
    }
    for typed in metadata.annotations.iter() {
        judge.near_miss(typed, Origin::Pod, false, |name| metadata.annotations.get(name));
        judge.on_the_pod(typed, false);
    }
    for typed in metadata.labels.iter() {
        judge.near_miss(typed, Origin::Pod, true, |name| metadata.labels.get(name));
        judge.on_the_pod(typed, true);
    }
}

fn asks(key: &DecidingKey, value: &str) -> bool {
    key.effect == Effect::Asks && !value.trim().is_empty() && value.parse() != Ok(Switch(false))
}

impl Judge<'_> {
    fn near_miss<'v>(
        &self,
        (name, value): (&str, &str),
        origin: Origin,
        is_label: bool,
        value_of: impl Fn(&str) -> Option<&'v str>,
    ) {
        let Some(key) = self.sources.rules.deciding_key_near(name).filter(|key| key.name != name) else {
            return;
        };
        let is_set = |value: &str| key.is_label || !value.trim().is_empty();
        let counts_here = if is_label { key.is_label } else { key.counts_on(origin.carrier()) };
        if !counts_here || !is_set(value) || value_of(&key.name).is_some_and(is_set) {
            return;
        }
        let matters = match (self.injector(key), asks(key, value)) {
            (Some(injector), true) => self.would_serve(injector, key),
            _ => self.identities.iter().any(|identity| {
                key.provider.as_deref().is_none_or(|provider| provider == identity.provider())
                    && self.sources.rules.injector(identity.provider()).is_some_and(|it| !self.is_served(it))
            }),
        };
        if matters {
            let message = format!(
                "unknown {} {} on {}: did you mean {}? That key decides who the pod is, so correct this one or remove it",
                if key.is_label { "label" } else { "annotation" },
                quoted(name),
                self.sources.object(origin),
                key.name
            );
            let kind =
                Kind::UnknownKey { name: name.into(), value: value.into(), meant: Some(key.name.clone()) };
            self.sources.note(Finding::refusing(kind, message));
        }
    }

    /// A pod cannot choose its identity, so such a key asks for nothing there, however it is spelt.
    fn on_the_pod(&self, (name, value): (&str, &str), is_label: bool) {
        let Some(key) = self.sources.rules.deciding_key_near(name) else { return };
        let Some(injector) = self.injector(key).filter(|_| asks(key, value)) else { return };
        let is_asked = || {
            self.identities.of(injector.name()).is_some()
                || !matches!(injector.offered(self.sources), Ok(None))
        };
        if (key.is_label && is_label) || is_asked() || !self.would_serve(injector, key) {
            return;
        }
        let account = self.sources.object(Origin::ServiceAccount);
        let (way_out, for_account) = match key.is_label {
            true => (format!("Make it the label {}", key.name), None),
            false => (
                format!("Annotate the ServiceAccount with {}", key.name),
                Some((key.name.clone(), value.into())),
            ),
        };
        let message = format!(
            "{} has no effect on the pod, and {account} does not ask for {} identity. {way_out}, or remove it",
            quoted(name),
            injector.names().title
        );
        self.sources.note(Finding::refusing(Kind::MisplacedKey { name: name.into(), for_account }, message));
    }

    fn injector(&self, key: &DecidingKey) -> Option<&dyn Injector> {
        self.sources.rules.injector(key.provider.as_deref()?)
    }

    /// Whether the key, rightly spelt and placed, would make podvisa give an identity that the pod now lacks.
    fn would_serve(&self, injector: &dyn Injector, key: &DecidingKey) -> bool {
        injector.declines(&key.name, self.sources.account.namespace).is_none() && !self.is_served(injector)
    }

    fn is_served(&self, injector: &dyn Injector) -> bool {
        let owned = Owned::find(self.sources.rules, self.pod);
        let volumes = Volumes::of(self.pod, &owned);
        let mut containers = self.pod.spec.all_containers().map(|container| owned.strip(container));
        containers.any(|container| is_served_by_another(&container, injector, &volumes))
    }
}
