//! The identities that a pod's containers really sign in with, which their own variables may have changed.

use super::{cases::Case, containers::Usage, fix::Fix};
use crate::{
    decision::identity::{Identities, Identity},
    providers::{Principal, checks::ContainerOverride},
    trust::shell::comment,
};

pub struct Signer<'a> {
    /// The provider, and the container if that departs from the ServiceAccount.
    pub label: String,
    pub provider: &'a str,
    /// As in [`ContainerOverride`].
    pub address: Option<(&'static str, &'static str)>,
    chooses_identity: bool,
    usual: &'a dyn Identity,
    own: Option<Result<Identities, String>>,
}

impl Signer<'_> {
    /// A fix to the provider's rule, as it may be printed. A container's own identity is more
    /// often a leftover than a lack of trust.
    pub fn qualify(&self, principal: &dyn Principal, script: Option<String>) -> Option<Fix<'static>> {
        let fix = Fix::Script(script?);
        let first = "The container chose this identity itself. If its ServiceAccount's is meant, remove that choice. Otherwise:";
        Some(match principal.check_words() {
            Err(why) => Fix::Script(comment(&format!("podvisa prints no command, since {why}"))),
            Ok(()) if self.chooses_identity => Fix::Advice(first).then(fix),
            Ok(()) => fix,
        })
    }

    /// The error says why it is not known.
    pub fn identity(&self) -> Result<&dyn Identity, &str> {
        match &self.own {
            None => Ok(self.usual),
            Some(own) => own.as_ref().map_err(String::as_str)?.of(self.provider).ok_or("it has no identity"),
        }
    }
}

/// One for the containers that use the identity as it is given, and one for each other way.
pub fn of<'a>(case: &Case<'_>, usual: &'a dyn Identity, usages: &[&Usage]) -> Vec<Signer<'a>> {
    let (provider, mut distinct) = (usual.provider(), Vec::<&Usage>::new());
    for usage in usages.iter().filter(|usage| usage.provider == provider) {
        if distinct.iter().all(|other| other.overrides != usage.overrides) {
            distinct.push(usage);
        }
    }
    let (as_given, others): (Vec<_>, Vec<_>) =
        distinct.into_iter().partition(|usage| usage.overrides == ContainerOverride::default());
    let plain = || Signer {
        label: provider.into(),
        provider,
        address: None,
        chooses_identity: false,
        usual,
        own: None,
    };
    let own = others.iter().map(|usage| Signer {
        label: format!("{provider}, container {}", usage.container),
        address: usage.overrides.address,
        chooses_identity: !usage.overrides.annotations.is_empty() && usage.wiring.is_empty(),
        own: Some(chosen(case, usage)),
        ..plain()
    });
    (others.is_empty() || !as_given.is_empty()).then(plain).into_iter().chain(own).collect()
}

/// Decides again, as if the ServiceAccount asked for what the container chose.
fn chosen(case: &Case<'_>, Usage { overrides, wiring, .. }: &Usage) -> Result<Identities, String> {
    if overrides.has_own_credentials {
        return Err("it brings credentials of its own, which doctor cannot try".into());
    }
    let own = overrides.annotations.iter().map(|(key, value)| Some((&**key, value.as_deref()?)));
    let own: Vec<_> = own.collect::<Option<_>>().ok_or("doctor cannot tell which identity it chose")?;
    let wiring = wiring.iter().map(|(key, value)| (&**key, &**value));
    let annotations = own.into_iter().chain(wiring).chain(case.context().account.annotations.iter());
    case.asking(case.snapshot.config(), annotations).ok_or("the identity that it chose is not usable".into())
}
