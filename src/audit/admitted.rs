//! The list from the clouds' side: whom each rule admits, whatever the annotations say.

mod refused;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

pub use refused::Refused;
use serde::Serialize;
use serde_json::Value;
use wildmatch::WildMatch;

use super::identities::{self, targets};
use crate::{
    decision::{self, identity::Identity, values::DnsName},
    inventory::Inventory,
    k8s::issuer::SUBJECT_PREFIX,
    trust::{
        Caller, NoIssuer, Verdict,
        verdict::{Access, Clause, IdentityTest, Reading, Subjects},
    },
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "{0} is not a rule of any provider in podvisa's config; pass a role, a policy or a list of them as the service's CLI prints it"
    )]
    Unknown(String),
    #[error(transparent)]
    NoIssuer(#[from] NoIssuer),
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Audit<'a> {
    pub rules: Vec<Audited<'a>>,
    /// The names of the rules that admit nobody from what was read.
    pub unrelated: Vec<String>,
    pub not_admitted: Vec<Refused<'a>>,
    pub not_judged: Vec<String>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Audited<'a> {
    pub rule: String,
    pub file: &'a str,
    pub provider: &'a str,
    pub too_wide: BTreeSet<String>,
    /// Why it may admit more than is listed.
    pub doubts: BTreeSet<String>,
    #[serde(serialize_with = "values")]
    pub admits: BTreeMap<Place<'a>, Admitted<'a>>,
    #[serde(skip)]
    target: Option<String>,
    #[serde(skip)]
    trusts: BTreeSet<String>,
    #[serde(skip)]
    document: Option<&'a Value>,
    #[serde(skip)]
    is_for: Option<IdentityTest<'a>>,
}

/// A context, a namespace and a name.
type Place<'a> = (Option<&'a str>, String, String);

fn values<S: serde::Serializer>(map: &BTreeMap<Place<'_>, Admitted<'_>>, out: S) -> Result<S::Ok, S::Error> {
    out.collect_seq(map.values())
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Admitted<'a> {
    pub context: Option<&'a str>,
    pub namespace: String,
    pub service_account: String,
    pub status: Status,
    /// What podvisa could not judge. With none, the rule admits it for sure.
    pub doubt: Option<String>,
    /// Only a store's rule says what it admits to.
    pub access: Option<Vec<Access>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Asks,
    /// Its pods can still project a token of their own.
    DoesNotAsk,
    /// Whoever creates it gets in.
    Missing,
    /// The manifests lack it, and the cluster may not.
    NotInInput,
    /// A binding or the platform may give it this identity, and podvisa cannot see that.
    NotJudged,
}

/// One cluster's ServiceAccounts, by what rules call them.
struct Index<'a> {
    inventory: &'a Inventory,
    by_subject: HashMap<String, Caller<'a>>,
    by_uid: HashMap<&'a str, Caller<'a>>,
}

pub fn audit<'a>(inventories: &'a [Inventory], documents: &'a [(String, Value)]) -> Result<Audit<'a>, Error> {
    let indexes: Vec<_> = inventories.iter().map(Index::new).collect();
    let mut rules = Vec::new();
    for (file, document) in documents {
        let (first, mut is_known) = (rules.len(), false);
        for index in &indexes {
            let Some(reader) = index.inventory.survey.config.readers_of(document).next() else { continue };
            let (provider, readings) = (reader.name(), reader.read(document, index.inventory.issuer())?);
            is_known = true;
            for (at, mut reading) in readings.into_iter().enumerate() {
                if rules.len() == first + at {
                    let part = reading.part.as_ref().map(|part| format!("#{part}")).unwrap_or_default();
                    let rule = reading.target.clone().unwrap_or_else(|| format!("{file}{part}"));
                    rules.push(Audited {
                        rule,
                        file,
                        provider,
                        target: reading.target.take(),
                        document: reading.document.or(Some(document)),
                        is_for: reading.is_for.take(),
                        ..Audited::default()
                    });
                }
                let rule = &mut rules[first + at];
                reading.clauses.iter().for_each(|clause| index.apply(clause, &reading, rule));
                rule.doubts.extend(reading.not_judged);
                rule.too_wide.extend(reading.too_wide.map(Into::into));
                rule.trusts.extend(reading.trusts);
            }
        }
        let lacking = inventories.iter().filter(|it| it.installation.unread().is_some());
        let mut lacking =
            lacking.filter(|it| it.survey.config.readers_of(document).next().is_none()).peekable();
        if lacking.peek().is_some() {
            let doubts =
                lacking.map(|it| it.about("it may be a rule of a provider that only the config declares"));
            rules.push(Audited { rule: file.clone(), file, doubts: doubts.collect(), ..Audited::default() });
        } else if !is_known {
            return Err(Error::Unknown(file.clone()));
        }
    }
    follow_chains(&mut rules, &indexes);
    let not_admitted = refused::find(inventories, &rules);
    rules.sort_by(|a, b| (a.provider, &a.rule).cmp(&(b.provider, &b.rule)));
    let is_unrelated =
        |rule: &Audited<'_>| rule.admits.is_empty() && rule.too_wide.is_empty() && rule.doubts.is_empty();
    let (unrelated, rules): (Vec<_>, _) = rules.into_iter().partition(is_unrelated);
    let unrelated = unrelated.into_iter().map(|rule| rule.rule).collect();
    Ok(Audit { rules, unrelated, not_admitted, not_judged: identities::not_judged(inventories) })
}

impl Audited<'_> {
    fn is_asked_for(&self, inventory: &Inventory, identity: &dyn Identity) -> bool {
        match (&self.target, &self.is_for) {
            (Some(target), _) => targets(inventory, identity).iter().any(|ours| ours.name == *target),
            (None, Some(is_for)) => inventory.survey.config.principal(identity).is_some_and(|it| is_for(it)),
            (None, None) => true,
        }
    }
}

impl<'a> Index<'a> {
    fn new(inventory: &'a Inventory) -> Self {
        Self {
            inventory,
            by_subject: inventory.callers().map(|caller| (caller.subject(), caller)).collect(),
            by_uid: inventory.callers().filter_map(|caller| Some((caller.uid?, caller))).collect(),
        }
    }

    fn apply(&self, clause: &Clause<'_>, reading: &Reading<'_>, rule: &mut Audited<'a>) {
        let mut callers = Vec::new();
        for subjects in &clause.subjects {
            match subjects {
                Subjects::Exactly(subject) => {
                    callers.extend(self.by_subject.get(subject).copied().or_else(|| self.absent(subject)))
                }
                // A new ServiceAccount gets a new UID, so one that is gone opens nothing.
                Subjects::Uid(uid) => callers.extend(self.by_uid.get(&**uid).copied()),
                Subjects::Like(text) => {
                    let place = self.inventory.context.as_ref().map(|context| format!(" in {context}"));
                    let which = if text == "*" { String::new() } else { format!(" that matches {text}") };
                    let too_wide = format!("admits any ServiceAccount{}{which}", place.unwrap_or_default());
                    rule.too_wide.extend((!reading.is_narrowed).then_some(too_wide));
                    let pattern = WildMatch::new(text);
                    let matching = self.by_subject.iter().filter(|(subject, _)| pattern.matches(subject));
                    callers.extend(matching.map(|(_, caller)| *caller));
                }
            }
        }
        for caller in callers {
            let doubt = match (clause.judge)(caller) {
                Verdict::Differs(_) | Verdict::Denies(_) | Verdict::OtherTarget(_) => continue,
                Verdict::NotJudged(why) => Some(why),
                _ => None,
            };
            self.admit(caller, doubt, reading.access.as_ref().map(|of| of(caller)), rule);
        }
    }

    /// A ServiceAccount that could be created among those that were read.
    fn absent<'s>(&'s self, subject: &'s str) -> Option<Caller<'s>> {
        let (namespace, name) = subject.strip_prefix(SUBJECT_PREFIX)?.split_once(':')?;
        let was_read = self.inventory.namespace.as_deref().is_none_or(|only| only == namespace);
        let can_exist =
            [namespace, name].iter().all(|name| name.parse::<DnsName>().is_ok_and(|it| &*it == *name));
        (was_read && can_exist).then(|| self.inventory.caller(namespace, name))
    }

    fn admit(
        &self,
        caller: Caller<'_>,
        doubt: Option<String>,
        access: Option<Vec<Access>>,
        rule: &mut Audited<'a>,
    ) {
        let (context, status) = (self.inventory.context.as_deref(), self.status(caller, rule));
        let (namespace, name) = (caller.namespace.to_owned(), caller.name.to_owned());
        let place = (context, namespace.clone(), name.clone());
        let new = Admitted { context, namespace, service_account: name, status, doubt, access };
        // One sure way in is enough.
        if new.doubt.is_none() || !rule.admits.contains_key(&place) {
            rule.admits.insert(place, new);
        }
    }

    fn status(&self, caller: Caller<'_>, rule: &Audited<'_>) -> Status {
        if !self.inventory.survey.has(caller.namespace, caller.name) {
            return if self.inventory.is_live { Status::Missing } else { Status::NotInInput };
        }
        let inventory = self.inventory;
        let identities = decision::usable(inventory.survey.context(caller.namespace, caller.name));
        if identities.of(rule.provider).is_some_and(|identity| rule.is_asked_for(inventory, identity)) {
            return Status::Asks;
        }
        let is_unserved = inventory.unserved(caller).any(|(provider, _)| provider == rule.provider);
        let is_on_platform =
            inventory.survey.config.provider(rule.provider).is_some_and(|it| inventory.has_issuer_of(it));
        if is_unserved && rule.target.is_none() {
            Status::Asks
        } else if is_unserved || is_on_platform || inventory.installation.unread().is_some() {
            Status::NotJudged
        } else {
            Status::DoesNotAsk
        }
    }
}

/// Whoever holds a role may get into the roles that trust it, over any number of steps.
fn follow_chains<'a>(rules: &mut [Audited<'a>], indexes: &[Index<'a>]) {
    let mut trusting = HashMap::<_, Vec<_>>::new();
    for (at, rule) in rules.iter().enumerate() {
        rule.trusts.iter().for_each(|target| trusting.entry(target.clone()).or_default().push(at));
    }
    let is_trusted =
        |rule: &Audited<'_>| rule.target.as_ref().is_some_and(|target| trusting.contains_key(target));
    let starts = rules.iter().enumerate().filter(|(_, rule)| is_trusted(rule));
    let starts: Vec<(_, Vec<_>, _)> =
        starts.map(|(at, rule)| (at, rule.admits.keys().cloned().collect(), rule.too_wide.clone())).collect();
    for (start, places, too_wide) in starts {
        let (mut reached, mut pending) = (HashSet::from([start]), vec![start]);
        while let Some(from) = pending.pop() {
            let Some(target) = rules[from].target.clone() else { continue };
            for &next in trusting.get(&target).into_iter().flatten().filter(|next| reached.insert(**next)) {
                pending.push(next);
                rules[next].doubts.extend(
                    too_wide.iter().map(|why| format!("it trusts {target}, and the way there {why}")),
                );
                for (context, namespace, name) in &places {
                    let Some(index) =
                        indexes.iter().find(|index| index.inventory.context.as_deref() == *context)
                    else {
                        continue;
                    };
                    let doubt = format!("by way of {target}, if the policies of both allow it");
                    index.admit(index.inventory.caller(namespace, name), Some(doubt), None, &mut rules[next]);
                }
            }
        }
    }
}
