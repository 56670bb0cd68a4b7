//! `allow`: which roles and accounts the ServiceAccounts of a namespace may name.

use std::collections::BTreeMap;

use serde::Deserialize;
use wildmatch::WildMatch;

use super::{
    Context, Refusal,
    binding::fill,
    globs::Globs,
    identity::{Identities, Identity},
    keys::Annotations,
    rules::Rules,
    sources::{Account, Found, Origin, Sources},
    values::{checked_text, or_default},
};
use crate::text::hint;

checked_text!(
    Pattern,
    "a role or an account, where * is any text and the only templates are {namespace} and {serviceAccount}",
    pattern = r"([^{}]|\{namespace\}|\{serviceAccount\})+"
);

#[derive(Debug, Clone, Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Entry {
    namespaces: Globs,
    /// By provider.
    #[serde(deserialize_with = "or_default")]
    identities: BTreeMap<String, Vec<Pattern>>,
}

/// A role, an account or the like that an identity asks for.
#[derive(Debug, Clone)]
pub struct Named<'a> {
    pub name: String,
    /// The annotation that chose it, if one did.
    pub by: Option<Found<'a>>,
}

impl<'a> Named<'a> {
    /// For an audience that an annotation chose. `trust` adds it to a provider that the whole cluster shares.
    pub fn audience(audience: &str, configured: &str, by: Option<Found<'a>>) -> Option<Self> {
        (audience != configured).then(|| Self { name: format!("audience={audience}"), by })
    }
}

impl Entry {
    /// A provider that the config lacks, and what to say of it.
    pub fn unknown_provider(&self, rules: &Rules) -> Option<(&str, String)> {
        // Those with an open prefix stand for a whole section, and give no identity.
        let names = rules.names().filter(|names| names.open_prefix.is_none());
        let names = Vec::from_iter(names.map(|names| &*names.provider));
        let unknown = self.identities.keys().find(|name| !names.contains(&name.as_str()))?;
        Some((unknown, format!("unknown provider; {}", hint(unknown, &names))))
    }
}

/// The config's patterns for a provider in the ServiceAccount's namespace. Every entry that matches counts.
fn configured<'a>(sources: &Sources<'a>, provider: &str) -> impl Iterator<Item = &'a Pattern> {
    let entries = sources.rules.allow.iter().flatten();
    let entries = entries.filter(|entry| entry.namespaces.matches(sources.account.namespace));
    entries.filter_map(move |entry| entry.identities.get(provider)).flatten()
}

/// Whether the config gives the ServiceAccount this name when it has no annotations of its own.
fn is_given_anyway(sources: &Sources<'_>, provider: &str, name: &str) -> bool {
    let none = Annotations::default();
    let account = Account { annotations: &none, namespace_annotations: &none, ..sources.account };
    let gives = |sources: &Sources<'_>| {
        let given = sources.rules.injector(provider).and_then(|injector| injector.offered(sources).ok()?);
        given.is_some_and(|identity| identity.named(sources).iter().any(|given| given.name == name))
    };
    Context { rules: sources.rules, account }.with_sources(gives).0
}

/// What the identity names that no binding or list gives, and that neither `allow` nor `also` has a pattern for.
pub fn unvouched<'a>(
    identity: &'a dyn Identity,
    sources: &'a Sources<'_>,
    also: &[Pattern],
) -> Vec<Named<'a>> {
    let (provider, account) = (identity.provider(), sources.account);
    let mut all = identity.named(sources);
    all.retain(|Named { name, by }| {
        let matches = |pattern: &Pattern| {
            let pattern = fill(pattern, account.namespace, account.name);
            match identity.names_are_case_sensitive() {
                true => WildMatch::new(&pattern).matches(name),
                false => WildMatch::new_case_insensitive(&pattern).matches(name),
            }
        };
        let is_vouched = by.is_some_and(|found| found.origin <= Origin::List)
            || configured(sources, provider).any(matches)
            || also.iter().any(matches)
            || is_given_anyway(sources, provider, name);
        !is_vouched
    });
    all.extend(identity.basis().into_iter().flat_map(|basis| unvouched(basis, sources, also)));
    all
}

/// Refuses an identity that the config's `allow` does not cover. Without that key, all are allowed.
pub fn check(identity: &dyn Identity, sources: &Sources<'_>) -> Result<(), Refusal> {
    if sources.rules.allow.is_none() {
        return Ok(());
    }
    identity.basis().map_or(Ok(()), |basis| check(basis, sources))?;
    let Some(Named { name, by }) = unvouched(identity, sources, &[]).into_iter().next() else {
        return Ok(());
    };
    let (provider, account) = (identity.provider(), sources.account);
    let patterns =
        configured(sources, provider).map(|pattern| fill(pattern, account.namespace, account.name));
    let allowed = match patterns.collect::<Vec<_>>().join(", ") {
        all if all.is_empty() => format!("nothing of {provider}"),
        all => format!("only {all}"),
    };
    let why = format!(
        "allow in podvisa's config gives the namespace {} {allowed}. Ask for what it gives, or have {name:?} added there",
        account.namespace
    );
    Err(match by {
        Some(found) => sources.refuse(found, why),
        None => Refusal::new(format!("{} asks {provider} for {name:?}; {why}", sources.object(Origin::Pod))),
    })
}

/// For a rule that is printed although `allow` does not cover its identity.
pub fn warning(identity: &dyn Identity, context: Context<'_>) -> Option<String> {
    let refusal = context.with_sources(|sources| check(identity, sources)).0.err()?;
    Some(format!("pods will be refused: {refusal}"))
}

pub fn check_all(identities: Identities, sources: &Sources<'_>) -> Result<Identities, Refusal> {
    identities.iter().try_for_each(|identity| check(identity, sources))?;
    Ok(identities)
}
