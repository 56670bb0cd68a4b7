//! Hands each provider the ServiceAccounts that ask for it and are vouched for, to be merged into its rules.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    decision::{
        self,
        allow::{self, Pattern},
        identity::Identity,
    },
    inventory::Inventory,
    providers::Provider,
    text::terminal::printable,
    trust::{
        Caller, NoIssuer,
        rule::{Member, Rule, Warnings},
    },
};

/// The rules by provider, in the order in which to apply them.
pub type Rules = Vec<(String, Vec<Rule>)>;

fn left_out(inventory: &Inventory, caller: Caller<'_>, why: impl std::fmt::Display) -> String {
    inventory.about(format_args!("an identity of {}/{} is left out: {why}", caller.namespace, caller.name))
}

/// Whose requests get a rule.
#[derive(Debug, Clone, Copy)]
pub enum Coverage<'a> {
    /// The user chose these ServiceAccounts.
    All,
    /// Those that a binding, the config's `allow` or one of these patterns vouches for.
    Vouched(&'a [Pattern]),
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    NoIssuer(#[from] NoIssuer),
    #[error(
        "whoever can annotate a ServiceAccount could have asked for these, and nothing vouches for them:\n  {}\n\
         Say what each namespace may have with `allow` in podvisa's config, or pass --allow PATTERN. \
         For one ServiceAccount, run podvisa trust NAMESPACE/NAME",
        .0.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n  ")
    )]
    Unvouched(Vec<String>),
}

impl Coverage<'_> {
    /// Whether the identity gets a rule. Where nothing says what is allowed, a refusal goes to `undecided`.
    fn includes(
        self,
        (inventory, caller, identity): (&Inventory, Caller<'_>, &dyn Identity),
        warnings: &mut Vec<String>,
        undecided: &mut Vec<String>,
    ) -> bool {
        let context = inventory.survey.context(caller.namespace, caller.name);
        let refusal = || allow::warning(identity, context).map(|warning| inventory.about(warning));
        let Self::Vouched(patterns) = self else {
            warnings.extend(refusal());
            return true;
        };
        let (names, _) = context.with_sources(|sources| {
            Vec::from_iter(allow::unvouched(identity, sources, patterns).into_iter().map(|named| named.name))
        });
        if names.is_empty() {
            // Only these patterns can vouch for more than the config allows.
            if !patterns.is_empty() {
                warnings.extend(refusal());
            }
            return true;
        }
        let asked = format!("{} for {}", identity.provider(), names.join(" and "));
        if patterns.is_empty() && context.rules.allow.is_none() {
            undecided
                .push(inventory.about(format_args!("{}/{} asks {asked}", caller.namespace, caller.name)));
        } else {
            warnings.push(left_out(inventory, caller, format_args!("it asks {asked}, which nothing allows")));
        }
        false
    }
}

pub fn rules(
    inventories: &[Inventory],
    coverage: Coverage<'_>,
    warnings: &mut Vec<String>,
) -> Result<Rules, Error> {
    let (mut offers, mut unserved) = (Vec::new(), BTreeSet::new());
    for inventory in inventories {
        for caller in inventory.callers() {
            let context = inventory.survey.context(caller.namespace, caller.name);
            let (identities, findings) = decision::requested(context);
            warnings.extend(findings.iter().map(|finding| inventory.about(finding)));
            unserved.extend(inventory.unserved(caller).map(|(_, reason)| inventory.about(reason)));
            // One tenant's mistake must not hold up everyone's rules, or take its other identities away.
            let identities = identities.unwrap_or_else(|refusal| {
                warnings.push(left_out(inventory, caller, refusal));
                decision::usable(context)
            });
            offers.push((inventory, caller, identities));
        }
    }
    warnings.extend(unserved);

    let (mut undecided, mut remarks) = (Vec::new(), Warnings::new());
    let mut providers = BTreeMap::<(bool, &str), (&dyn Provider, Vec<Member<'_>>)>::new();
    for (inventory, caller, identities) in &offers {
        let config = &inventory.survey.config;
        for identity in identities.iter() {
            if !coverage.includes((inventory, *caller, identity), warnings, &mut undecided) {
                continue;
            }
            let provider = identity.provider();
            let Some((format, identity)) = config.provider(provider).zip(config.principal(identity)) else {
                remarks.insert(format!("podvisa does not know the rules of {provider}"));
                continue;
            };
            if let Err(why) = identity.check_words() {
                warnings.push(left_out(inventory, *caller, why));
                continue;
            }
            let member =
                Member { context: inventory.context.as_deref(), caller: *caller, identity, is_alone: false };
            // A relay's grant adds to the rule of its basis, and so comes after it.
            providers
                .entry((identity.basis().is_some(), provider))
                .or_insert((format, Vec::new()))
                .1
                .push(member);
        }
    }

    // A Terraform file that shrank in silence would take access away.
    if !undecided.is_empty() {
        return Err(Error::Unvouched(undecided));
    }

    let mut rules = Rules::new();
    for ((_, provider), (format, members)) in providers {
        let merged = format.merge(&members, &mut remarks)?;
        if !merged.is_empty() {
            rules.push((provider.into(), merged));
        }
    }
    warnings.extend(remarks);
    Ok(rules)
}
