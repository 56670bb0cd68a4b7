//! A provider's side of many ServiceAccounts at once: merging their rules, and reading its own. Pure.

use std::{
    any::Any,
    collections::{BTreeMap, BTreeSet, HashSet},
};

use heck::ToShoutySnakeCase;
use serde_json::Value;

use super::Principal;
use crate::{
    decision::{
        config_map::sha256,
        identity::Identity,
        sources::{Origin, Sources},
    },
    terraform::Block,
    trust::{Caller, NoIssuer, Rule, Verdict},
};

pub trait Fleet {
    /// The roles or accounts that an identity becomes, under names that are the same in every cluster.
    fn targets(&self, identity: &dyn Identity) -> Vec<String>;

    /// The roles that it can take beside those that [`Identity::who`] names.
    fn further(&self, _identity: &dyn Identity) -> Vec<String> {
        Vec::new()
    }

    /// Where the request stands, if that is not simply where the nearest main key does.
    fn origin(&self, _sources: &Sources<'_>) -> Option<Origin> {
        None
    }

    /// One rule for each target, in a stable order. Members may come from clusters with other configs.
    fn merge(&self, members: &[Member<'_>], warnings: &mut Vec<String>) -> Result<Vec<Merged>, NoIssuer>;

    /// What the rules in a document say of this cluster. `None` if they are not this provider's.
    /// Every cluster gets the same rules in the same order.
    fn read<'a>(
        &'a self,
        document: &'a Value,
        issuer: Option<&'a str>,
    ) -> Result<Option<Vec<Reading<'a>>>, NoIssuer>;
}

/// A ServiceAccount of some cluster, with its identity at one provider.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    /// Given when there are several clusters.
    pub context: Option<&'a str>,
    pub caller: Caller<'a>,
    pub identity: &'a dyn Identity,
    pub principal: &'a dyn Principal,
}

impl<'a> Member<'a> {
    pub fn identity<T: Identity>(&self) -> Option<&'a T> {
        identity(self.identity)
    }

    pub fn label(&self) -> String {
        let place = self.context.map(|context| format!(" in {context}")).unwrap_or_default();
        format!("{}/{}{place}", self.caller.namespace, self.caller.name)
    }

    /// The rule for it alone. Its own variables get its name, or one script would give all the same role or bucket.
    pub fn rule(&self) -> Result<Rule, NoIssuer> {
        let (mut rule, label) = (self.principal.rule(self.caller)?, self.label());
        for variable in self.principal.own_variables() {
            let own = format!("{variable} {label} {:.4}", sha256(&label)).to_shouty_snake_case();
            let own = own.replace(|c: char| !c.is_ascii(), "");
            for (what, command) in &mut rule.commands {
                *what = what.replace(variable, &own);
                *command = command
                    .replace(&format!("${{{variable}"), &format!("${{{own}"))
                    .replace(&format!("${{{own}:-}}"), &format!("${{{own}:-${{{variable}:-}}}}"));
            }
        }
        Ok(rule)
    }
}

pub fn identity<T: Identity>(identity: &dyn Identity) -> Option<&T> {
    (identity as &dyn Any).downcast_ref()
}

pub fn group<'a, K: Ord>(
    members: &[Member<'a>],
    key: impl Fn(&Member<'a>) -> Option<K>,
) -> BTreeMap<K, Vec<Member<'a>>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (key, member) in members.iter().filter_map(|member| Some((key(member)?, member))) {
        groups.entry(key).or_default().push(*member);
    }
    groups
}

/// What one role or account needs in order to admit all who ask for it.
pub struct Merged {
    pub target: String,
    /// The [labels](Member::label) of its ServiceAccounts.
    pub accounts: BTreeSet<String>,
    pub rule: Rule,
    /// Or why there is none. Rules may repeat a block that they share.
    pub terraform: Result<Vec<Block>, &'static str>,
}

impl Merged {
    /// For a service where each member's own commands only add. Its fields are the list of their fields.
    pub fn of_each(
        target: String,
        members: &[Member<'_>],
        why_no_terraform: &'static str,
    ) -> Result<Self, NoIssuer> {
        let (mut fields, mut commands) = (Vec::new(), Vec::new());
        let (mut seen_fields, mut seen_commands) = (HashSet::new(), HashSet::new());
        for member in members {
            let rule = member.rule()?;
            fields.extend(seen_fields.insert(rule.fields.to_string()).then_some(rule.fields));
            commands.extend(
                rule.commands.into_iter().filter(|(_, command)| seen_commands.insert(command.clone())),
            );
        }
        Ok(Self {
            target,
            accounts: members.iter().map(Member::label).collect(),
            rule: Rule { fields: serde_json::json!({"each": fields}), commands },
            terraform: Err(why_no_terraform),
        })
    }
}

/// A limit of a token service.
pub struct Limit {
    pub most: usize,
    pub unit: &'static str,
    pub advice: &'static str,
}

impl Limit {
    /// It warns from four fifths on, since the service may hold more than podvisa sees.
    pub fn check(&self, what: &str, needed: usize) -> Option<String> {
        let Self { most, unit, advice } = self;
        let how = if needed > *most { "over" } else { "close to" };
        (needed * 5 >= most * 4)
            .then(|| format!("{what} needs {needed} {unit}, which is {how} the limit of {most}. {advice}"))
    }
}

/// One rule, as far as it bears on one cluster.
#[derive(Default)]
pub struct Reading<'a> {
    /// Where the document gives one. Else the rule goes by the file's.
    pub name: Option<String>,
    /// Tells apart the rules of a document that has no name.
    pub part: Option<String>,
    /// The [target](Fleet::targets) that it guards, where the document says.
    pub target: Option<String>,
    pub clauses: Vec<Clause<'a>>,
    /// Other targets whose holders it admits in turn.
    pub trusts: Vec<String>,
    /// Why it may admit ServiceAccounts that no clause finds.
    pub doubts: Vec<String>,
}

/// A part of a rule that lets some of the cluster's ServiceAccounts in.
pub struct Clause<'a> {
    /// Whom it may admit. This spares `judge` from seeing every ServiceAccount for every rule.
    pub subjects: Vec<Subjects>,
    pub judge: Box<dyn Fn(Caller<'_>) -> Verdict + 'a>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Subjects {
    /// A token's `sub`.
    Exactly(String),
    /// A pattern for it, with `*` and `?`.
    Like(String),
    Uid(String),
}

impl Subjects {
    pub fn all() -> Self {
        Self::Like("*".into())
    }

    pub fn pattern(text: &str) -> Self {
        if text.contains(['*', '?']) { Self::Like(text.into()) } else { Self::Exactly(text.into()) }
    }
}
