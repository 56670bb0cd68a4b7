//! The decision, as pure functions: annotations → identities → plan → patch.
//!
//! Nothing here does I/O, reads a clock or names a provider. `serve`, `inject`, `doctor`, `trust`
//! and drift detection all call it, so they cannot disagree.

pub mod allow;
pub mod binding;
pub mod config_map;
pub mod container;
pub mod debug;
pub mod drift;
pub mod finding;
pub mod globs;
pub mod guard;
pub mod helper;
pub mod identity;
pub mod injector;
pub mod keys;
pub mod lint;
pub mod mesh;
pub mod mistakes;
pub mod patch;
pub mod plan;
pub mod pod;
pub mod reapply;
pub mod record;
pub mod resources;
pub mod rules;
pub mod selector;
pub mod shape;
pub mod sidecar;
pub mod sources;
pub mod spelling;
pub mod values;
pub mod verifier;

use std::cell::RefCell;

use config_map::ConfigMap;
use finding::{Finding, Kind};
use identity::Identities;
use injector::Injector;
use keys::{MIRROR_ANNOTATION, SKIP_LABEL};
use patch::{Gap, Patch};
use plan::{Listed, Plan};
use pod::{Map, Pod};
use record::Owned;
use rules::Rules;
use sources::{Account, Sources};

/// Why a pod must not start.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub message: String,
    /// Whether podvisa's config lacks something, where otherwise the object is at fault.
    pub needs_config: bool,
}

impl Refusal {
    pub fn new(message: String) -> Self {
        Self { message, needs_config: false }
    }
}

/// Where the patch goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Target {
    /// To the API server. `seed` spreads the expiry of tokens.
    Cluster { seed: u32 },
    /// Into a manifest, which gets no label and brings its own ConfigMaps.
    Manifest,
}

/// All that a decision rests on, apart from the pod.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub rules: &'a Rules,
    pub account: Account<'a>,
}

impl Context<'_> {
    pub fn warns_only(self) -> bool {
        self.rules.warns_only(self.account.namespace)
    }

    pub fn if_refused(self) -> &'static str {
        self.rules.if_refused(self.account.namespace)
    }

    /// Reads from the sources of a pod that tunes nothing. The findings are those that this made.
    pub fn with_sources<T>(self, read: impl FnOnce(&Sources<'_>) -> T) -> (T, Vec<Finding>) {
        let (findings, tuning) = (RefCell::default(), Map::default());
        let result = read(&Sources::new(self, &tuning, &findings));
        (result, findings.take())
    }
}

/// What podvisa can give a pod, and what it has to say of it.
#[derive(Debug, Default)]
pub struct Decision {
    pub identities: Identities,
    pub patch: Patch,
    /// What the patched pod reads from ConfigMaps that podvisa writes.
    pub config_maps: Vec<ConfigMap>,
    /// Whether the patched pod holds anything of podvisa's.
    pub injected: bool,
    /// For each identity, the positions of the containers that the allow-list and the skip lists leave.
    pub chosen: Vec<Vec<usize>>,
    /// The containers whose own credentials are meant to win.
    pub own_credentials: Listed,
    /// How the pod, unpatched, falls short of its identity.
    pub gap: Option<Gap>,
    pub findings: Vec<Finding>,
}

impl Decision {
    /// Why the pod must not start, outside `warnOnly`.
    pub fn refusal(&self) -> Option<Refusal> {
        self.unusable().or_else(|| self.findings.iter().find_map(|it| it.refusal.clone()).map(Refusal::new))
    }

    /// Why an identity cannot be given at all. For the other refusals it can, and would not be the one in use.
    pub fn unusable(&self) -> Option<Refusal> {
        self.findings.iter().find_map(|finding| match finding.kind {
            Kind::Unusable { needs_config } => {
                Some(Refusal { message: finding.message.clone(), needs_config })
            }
            _ => None,
        })
    }

    /// One line for audit logs.
    pub fn reason(&self) -> String {
        let who = &self.identities;
        match (who.is_empty(), self.injected) {
            (true, _) => "the pod asks for no identity, or opted out".into(),
            (false, true) => who.to_string(),
            (false, false) => format!("every container is skipped or already served ({who})"),
        }
    }
}

/// Decides who `pod` is and how to make it so, or refuses it.
pub fn decide(context: Context<'_>, pod: &Pod<'_>, target: Target) -> Result<Decision, Refusal> {
    let decision = assess(context, pod, target);
    decision.refusal().filter(|_| !context.warns_only()).map_or(Ok(decision), Err)
}

/// Gives `pod` all that it can have. What stands against the rest is among the findings.
pub fn assess(context: Context<'_>, pod: &Pod<'_>, target: Target) -> Decision {
    if !context.account.is_selected {
        return Decision::default();
    }
    let findings = RefCell::default();
    let sources = Sources::new(context, &pod.metadata.annotations, &findings);

    let opted_out = pod.metadata.labels.get(SKIP_LABEL).is_some()
        || pod.metadata.annotations.get(MIRROR_ANNOTATION).is_some();
    let mut identities = Identities::default();
    if !opted_out {
        let allowed = |injector: &dyn Injector| {
            let identity = sources.unless_refused(injector.resolve(&sources, pod)).flatten();
            Ok(identity
                .filter(|identity| sources.unless_refused(allow::check(&**identity, &sources)).is_some()))
        };
        identities = sources.unless_refused(Identities::gather(&sources, allowed)).unwrap_or_default();
        mistakes::check(&sources, pod, &identities);
    }

    let owned = Owned::find(context.rules, pod);
    let plan = Plan::make(&identities, &sources, pod, &owned, target);
    if !opted_out && !plan.serves_a_container {
        verifier::refuse_without_identity(&sources, &identities);
    }
    let (patch, gap) = patch::build(&plan, &sources, pod, &owned, target);
    let injected = !plan.is_empty();
    let Plan { config_maps, chosen, own_credentials, .. } = plan;

    let mut findings = findings.take();
    finding::extend_with_keys(&mut findings, lint::pod(context.rules, &pod.metadata));
    Decision { identities, patch, config_maps, injected, chosen, own_credentials, gap, findings }
}

/// The identities that `pod` asks for, whether or not they are allowed and its containers can take them.
pub fn asked(context: Context<'_>, pod: &Pod<'_>) -> Result<Identities, Refusal> {
    let findings = RefCell::default();
    let sources = Sources::new(context, &pod.metadata.annotations, &findings);
    Identities::gather(&sources, |injector| injector.resolve(&sources, pod))
}

/// As [`requested`], without the providers that refuse. A running pod may still hold the others.
pub fn usable(context: Context<'_>) -> Identities {
    let usable = |sources: &Sources<'_>| {
        Identities::gather(sources, |injector| Ok(injector.offered(sources).unwrap_or_default()))
    };
    context.with_sources(usable).0.unwrap_or_default()
}

/// The identities that a ServiceAccount offers to a pod that tunes nothing, and what is doubtful about them.
pub fn offered(context: Context<'_>) -> (Result<Identities, Refusal>, Vec<Finding>) {
    context.with_sources(|sources| {
        allow::check_all(Identities::gather(sources, |injector| injector.offered(sources))?, sources)
    })
}

/// As [`offered`], whether or not the config allows them.
pub fn requested(context: Context<'_>) -> (Result<Identities, Refusal>, Vec<Finding>) {
    context.with_sources(|sources| Identities::gather(sources, |injector| injector.offered(sources)))
}
