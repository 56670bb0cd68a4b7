//! Finds the nearest value of a key among a binding, the Namespace, the ServiceAccount and the pod.

use std::{cell::RefCell, fmt::Display, str::FromStr, sync::LazyLock};

use super::{
    Context, Refusal,
    finding::{Finding, Kind},
    injector::Injector,
    keys::{Annotations, Carrier, Effect, KeptMetadata, Key, LONGEST_VALUE, MOST_BYTES},
    pod::Map,
    rules::Rules,
    sidecar::Mode,
    values::{Switch, TokenLifetime, helm_number_hint, quoted},
};

/// A ServiceAccount and its Namespace.
#[derive(Debug, Clone, Copy)]
pub struct Account<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    pub annotations: &'a Annotations,
    pub namespace_annotations: &'a Annotations,
    /// Whether `namespaceSelector` takes in its namespace. Otherwise it asks podvisa for nothing.
    pub is_selected: bool,
}

impl<'a> Account<'a> {
    /// A Namespace that is not known has no annotations, and is selected unless its name rules that out.
    pub fn new(
        rules: &Rules,
        (namespace, name): (&'a str, &'a str),
        annotations: &'a Annotations,
        outer: Option<&'a KeptMetadata>,
    ) -> Self {
        static NONE: LazyLock<Annotations> = LazyLock::new(Annotations::default);
        let is_selected = rules.selects(namespace, outer) != Some(false);
        let namespace_annotations = outer.map_or(&*NONE, |outer| &outer.annotations);
        Self { namespace, name, annotations, namespace_annotations, is_selected }
    }
}

/// Where a value stands, from far to near.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Origin {
    Binding,
    /// An [`Entry`].
    List,
    Namespace,
    #[strum(serialize = "annotation")]
    ServiceAccount,
    Pod,
}

impl Origin {
    /// The object for whose annotations it stands.
    pub fn carrier(self) -> Carrier {
        match self {
            Self::Pod => Carrier::Pod,
            Self::Namespace => Carrier::Namespace,
            _ => Carrier::ServiceAccount,
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Found<'a> {
    pub key: &'a Key,
    pub value: &'a str,
    pub origin: Origin,
}

/// An entry in a provider's own list of ServiceAccounts.
#[derive(Debug, Clone, Copy)]
pub struct Entry<'a> {
    /// For messages.
    pub list: &'a str,
    pub annotations: &'a Annotations,
    /// The keys for which it takes the place of the ServiceAccount and the binding.
    pub keys: &'a [&'a Key],
}

#[derive(Clone)]
pub struct Sources<'a> {
    pub rules: &'a Rules,
    pub account: Account<'a>,
    pod: &'a Map<'a>,
    binding: Option<Annotations>,
    entry: Option<Entry<'a>>,
    findings: &'a RefCell<Vec<Finding>>,
}

impl<'a> Sources<'a> {
    pub fn new(
        Context { rules, account }: Context<'a>,
        pod: &'a Map<'a>,
        findings: &'a RefCell<Vec<Finding>>,
    ) -> Self {
        let binding = rules.bindings.iter().find(|binding| binding.matches(account.namespace, account.name));
        let binding = binding.map(|binding| binding.render(account.namespace, account.name));
        Self { rules, account, pod, binding, entry: None, findings }
    }

    pub fn with_entry<'b>(&'b self, entry: Entry<'b>) -> Sources<'b> {
        Sources { entry: Some(entry), ..self.clone() }
    }

    /// Every value of `key`, the nearest first. Blank ones too.
    pub fn all<'s>(&'s self, key: &'s Key) -> impl Iterator<Item = Found<'s>> {
        let entry = self.entry.filter(|entry| entry.keys.contains(&key));
        let on_account = key.counts_on(Carrier::ServiceAccount) && entry.is_none();
        let origins = [Origin::Pod, Origin::ServiceAccount, Origin::Namespace, Origin::List, Origin::Binding];
        origins.into_iter().filter_map(move |origin| {
            let value = match origin {
                Origin::Pod if key.counts_on(Carrier::Pod) => self.pod.get(&key.name)?.trim(),
                Origin::ServiceAccount if on_account => self.account.annotations.get(&key.name)?,
                Origin::Namespace if key.counts_on(Carrier::Namespace) => {
                    self.account.namespace_annotations.get(&key.name)?
                }
                Origin::List => entry?.annotations.get(&key.name)?,
                Origin::Binding if on_account => self.binding.as_ref()?.get(&key.name)?,
                _ => return None,
            };
            Some(Found { key, value, origin })
        })
    }

    pub fn find<'s>(&'s self, key: &'s Key) -> Option<Found<'s>> {
        self.all(key).find(|found| !found.value.is_empty())
    }

    /// As [`Self::find`], unless that value turns the key off.
    pub fn asking<'s>(&'s self, key: &'s Key) -> Option<Found<'s>> {
        self.find(key).filter(|found| found.value.parse() != Ok(Switch(false)))
    }

    /// The nearest value of a provider's mode, if the mode is `metadata`.
    pub fn asking_for_sidecar<'s>(&'s self, mode: &'s Key) -> Option<Found<'s>> {
        self.find(mode).filter(|_| self.setting(mode) == Some(Mode::Metadata))
    }

    /// The nearest value of any of the keys.
    pub fn nearest<'s>(&'s self, keys: impl IntoIterator<Item = &'s Key>) -> Option<Found<'s>> {
        keys.into_iter().filter_map(|key| self.find(key)).max_by_key(|found| found.origin)
    }

    /// Whether an annotation on the ServiceAccount itself asks this provider for an identity.
    pub fn is_asked_by_account(&self, injector: &dyn Injector) -> bool {
        let keys = injector.names().keys.iter().filter(|key| key.effect == Effect::Asks);
        let asks = |found: Found<'_>| {
            found.origin == Origin::ServiceAccount
                && injector.declines(&found.key.name, self.account.namespace).is_none()
        };
        keys.filter_map(|key| self.asking(key)).any(asks)
    }

    /// Reads a value that says who the pod is. An unusable one refuses the pod.
    pub fn identity<T: FromStr<Err: Display>>(&self, key: &Key) -> Result<Option<T>, Refusal> {
        self.find(key).map(|found| self.parse(found)).transpose()
    }

    pub fn parse<T: FromStr<Err: Display>>(&self, found: Found<'_>) -> Result<T, Refusal> {
        found.value.parse().map_err(|expected| self.refuse(found, expected))
    }

    /// Reads a value that tunes. An unusable one is noted, and the next source is tried.
    pub fn setting<T: FromStr<Err: Display>>(&self, key: &Key) -> Option<T> {
        self.usable(key).map(|(_, value)| value)
    }

    pub fn switch(&self, key: &Key) -> Option<bool> {
        self.setting(key).map(|Switch(on)| on)
    }

    /// Reads a token's lifetime and raises it to `floor`.
    pub fn lifetime(&self, key: &Key, default: TokenLifetime, floor: i64) -> i64 {
        let Some((found, lifetime)) = self.usable::<TokenLifetime>(key) else { return default.0.max(floor) };
        if lifetime.0 < floor {
            self.doubt(found, format_args!("raised to the minimum, {floor} seconds"));
        }
        lifetime.0.max(floor)
    }

    fn usable<'s, T: FromStr<Err: Display>>(&'s self, key: &'s Key) -> Option<(Found<'s>, T)> {
        self.all(key).filter(|found| !found.value.is_empty()).find_map(|found| match found.value.parse() {
            Ok(value) => Some((found, value)),
            Err(expected) => {
                self.note(
                    Kind::UnusableValue(found.origin)
                        .with(self.describe(found, format_args!("ignored: {expected}"))),
                );
                None
            }
        })
    }

    /// A value that is not known could be a skip list, so no default can stand in for it.
    pub(super) fn check_limits(&self) -> Result<(), Refusal> {
        let on_account = self.account.annotations.too_long(self.rules, Carrier::ServiceAccount);
        let on_namespace = self.account.namespace_annotations.too_long(self.rules, Carrier::Namespace);
        let (key, origin) = match (on_account, on_namespace) {
            (Some(key), _) => (key, Origin::ServiceAccount),
            (None, Some(key)) => (key, Origin::Namespace),
            (None, None) => return Ok(()),
        };
        Err(Refusal::new(format!(
            "{key} on {} is too long; podvisa reads up to {LONGEST_VALUE} bytes of a value, and {MOST_BYTES} of all on one object",
            self.object(origin)
        )))
    }

    pub fn refuse(&self, found: Found<'_>, why: impl Display) -> Refusal {
        Refusal::new(self.describe(found, why) + helm_number_hint(found.value))
    }

    /// Notes a value that may not do what was meant.
    pub fn doubt(&self, found: Found<'_>, remark: impl Display) {
        self.note(Kind::DoubtfulValue(found.origin).with(self.describe(found, remark)));
    }

    pub fn object(&self, origin: Origin) -> String {
        let Account { namespace, name, .. } = self.account;
        match origin {
            Origin::Binding => format!("the binding for {namespace}/{name}"),
            Origin::List => {
                format!("{}'s entry for {namespace}/{name}", self.entry.map_or("a list", |entry| entry.list))
            }
            Origin::Namespace => format!("Namespace {namespace}"),
            Origin::ServiceAccount => format!("ServiceAccount {namespace}/{name}"),
            Origin::Pod => "the pod".into(),
        }
    }

    /// Names the object, the key and the value, then adds `remark`.
    fn describe(&self, found: Found<'_>, remark: impl Display) -> String {
        format!("{} on {} is {}; {remark}", found.key.name, self.object(found.origin), quoted(found.value))
    }

    /// Notes a refusal and goes on, since under `warnOnly` the pod gets all the rest.
    pub fn unless_refused<T>(&self, result: Result<T, Refusal>) -> Option<T> {
        result.map_err(|refusal| self.note(refusal.into())).ok()
    }

    pub fn note(&self, finding: Finding) {
        // A pod can have thousands of containers.
        const MOST: usize = 64;
        let mut findings = self.findings.borrow_mut();
        let is_first_refusal =
            finding.refusal.is_some() && findings.iter().all(|known| known.refusal.is_none());
        if (findings.len() < MOST || is_first_refusal) && !findings.contains(&finding) {
            findings.push(finding);
        }
    }
}
