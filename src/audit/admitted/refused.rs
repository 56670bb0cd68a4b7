//! The ServiceAccounts that ask for a role whose rule keeps them out. The verdicts are `doctor`'s.

use std::collections::HashMap;

use serde::Serialize;

use super::Audited;
use crate::{
    inventory::Inventory,
    providers::Principal,
    trust::{Caller, Verdict},
};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Refused<'a> {
    pub context: Option<&'a str>,
    pub namespace: &'a str,
    pub service_account: &'a str,
    pub provider: &'a str,
    pub asks_for: String,
    /// `None`, as the file is, where several rules may be the one and none admits it.
    pub rule: Option<String>,
    pub file: Option<&'a str>,
    pub reason: String,
}

pub(super) fn find<'a>(inventories: &'a [Inventory], rules: &[Audited<'a>]) -> Vec<Refused<'a>> {
    // The rules that name no target stand together, since any of them may be the one that is asked for.
    let mut groups = HashMap::<_, Vec<_>>::new();
    for rule in rules {
        groups.entry((rule.provider, rule.target.as_deref())).or_default().push(rule);
    }
    let mut all = Vec::new();
    for inventory in inventories.iter().filter(|inventory| inventory.installation.unread().is_none()) {
        for caller in inventory.callers() {
            let identities = inventory.requested(caller).unwrap_or_default();
            for principal in identities.iter().filter_map(|it| inventory.survey.config.principal(it)) {
                let named = principal.targets().into_iter().map(|target| Some(target.name));
                for target in named.chain([None]) {
                    let Some(group) = groups.get(&(principal.provider(), target.as_deref())) else {
                        continue;
                    };
                    let asks_for = target.clone().unwrap_or_else(|| principal.who());
                    all.extend(refusal(inventory, caller, principal, asks_for, group));
                }
            }
        }
    }
    all
}

fn refusal<'a>(
    inventory: &'a Inventory,
    caller: Caller<'a>,
    principal: &dyn Principal,
    asks_for: String,
    rules: &[&Audited<'a>],
) -> Option<Refused<'a>> {
    let (context, Caller { namespace, name, .. }) = (inventory.context.as_deref(), caller);
    let (place, is_asked_for) = ((context, namespace.into(), name.into()), |rule: &Audited<'_>| {
        rule.is_asked_for(inventory, principal)
    });
    if rules.iter().any(|rule| rule.admits.contains_key(&place) && is_asked_for(rule)) {
        return None;
    }
    let mut refusing = Vec::new();
    for of_document in
        rules.chunk_by(|a, b| a.document.map(std::ptr::from_ref) == b.document.map(std::ptr::from_ref))
    {
        match principal.judge(of_document[0].document?, caller).ok()? {
            Verdict::Differs(why) | Verdict::Denies(why) => refusing.push((of_document, why)),
            Verdict::OtherTarget(_) => {}
            _ => return None,
        }
    }
    let (provider, (rule, file, reason)) = (
        rules[0].provider,
        match &refusing[..] {
            [] => return None,
            [(of_document, why)] => {
                let file = of_document[0].file;
                let asked = Vec::from_iter(of_document.iter().filter(|rule| is_asked_for(rule)));
                let rule = if let [one] = asked[..] { one.rule.clone() } else { file.into() };
                (Some(rule), Some(file), why.clone())
            }
            several => (None, None, format!("each of {} rules keeps it out", several.len())),
        },
    );
    Some(Refused { context, namespace, service_account: name, provider, asks_for, rule, file, reason })
}
