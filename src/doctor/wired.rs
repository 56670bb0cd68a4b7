//! The identities that someone else has wired into a pod, of providers that its ServiceAccount does not ask.

use serde_json::{Value, json};

use super::{cases::Case, environment::Environment};
use crate::{
    config::{Config, Reader},
    decision::{
        container::UserContainer,
        finding::Finding,
        identity::{Identities, Identity},
    },
    providers::recovery::Recovered,
};

pub struct Wired {
    provider: String,
    /// What podvisa would give a ServiceAccount that asked for the same as the first of the containers has.
    identities: Identities,
    /// Those with which it would ask.
    pub annotations: Vec<(String, String)>,
    /// By position in the pod.
    pub containers: Vec<usize>,
}

impl Wired {
    pub fn identity(&self) -> Option<&dyn Identity> {
        self.identities.of(&self.provider)
    }
}

/// `json` is the pod.
pub fn find(case @ Case { snapshot, owner, .. }: &Case<'_>, json: &Value) -> (Vec<Wired>, Vec<Finding>) {
    let (config, environment) = (snapshot.config(), Environment::new(snapshot, &owner.namespace, json));
    let (volumes, mut written) = case.written();
    written.iter_mut().for_each(|container| container.files = Some(&environment));
    let unasked = config.providers().filter(|it| case.decision.identities.of(it.name()).is_none());
    let mut broken = Vec::new();
    let wired = unasked.filter_map(|provider| {
        let recover = |(at, container): (usize, &UserContainer<'_>)| {
            let wiring = provider.recover_wired(container, &volumes)?;
            Some((at, wiring.map_err(|concern| broken.push(concern.about(container.name()))).ok()?))
        };
        let (containers, recovered): (Vec<_>, Vec<_>) =
            written.iter().enumerate().filter_map(recover).unzip();
        let identities = resolve(case, provider.name(), recovered.first()?)?;
        let annotations = recovered.into_iter().next()?.annotations;
        Some(Wired { provider: provider.name().into(), identities, annotations, containers })
    });
    (wired.collect(), broken)
}

/// The real config comes first, since it can show that the pod has the values of another cluster.
fn resolve(case: &Case<'_>, provider: &str, recovered: &Recovered) -> Option<Identities> {
    let annotations = || recovered.annotations.iter().map(|(key, value)| (&**key, &**value));
    let under = |config: &Config| case.asking(config, annotations()).filter(|all| all.of(provider).is_some());
    let implied = || Reader::default().parse(&json!({provider: recovered.section}).to_string()).ok();
    under(case.snapshot.config()).or_else(|| under(&implied()?))
}

/// A container that signs in without podvisa, and its variable that names a token or a file which may lead to one.
pub fn own_token<'c>(case: &'c Case<'_>) -> Option<(&'c str, &'c str)> {
    let (rules, (volumes, written)) = (case.context().rules, case.written());
    written.iter().filter(|container| volumes.gives_a_token_to(container)).find_map(|container| {
        let is_mounted = |path: &str| container.holders(path).next().is_some();
        let variable = container.env.iter().find(|it| rules.may_give(&it.name) && is_mounted(&it.value))?;
        Some((container.name(), &*variable.name))
    })
}

/// For a first look, which reads no file. A file that leads to the token may stand in another volume.
pub fn may_have_any(case: &Case<'_>) -> bool {
    let (rules, (volumes, written)) = (case.context().rules, case.written());
    written.iter().any(|container| {
        container.env.iter().any(|variable| rules.may_give(&variable.name))
            && volumes.gives_a_token_to(container)
    })
}
