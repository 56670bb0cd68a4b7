//! The list from the clusters' side: a row for each ServiceAccount and provider.

use std::collections::{BTreeSet, HashMap};

use serde::Serialize;

use crate::{
    decision::{
        self, allow,
        identity::{Identities, Identity},
        sources::Origin,
    },
    inventory::{
        Inventory,
        pods::{Count, Counts},
        sharing,
    },
    trust::Target,
};

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row<'a> {
    pub context: Option<&'a str>,
    pub namespace: &'a str,
    pub service_account: &'a str,
    /// `None`, as the identity is, when the ServiceAccount's pods are refused.
    pub provider: Option<String>,
    pub identity: Option<String>,
    pub further_roles: Vec<String>,
    pub audience: Option<String>,
    pub source: Option<&'static str>,
    /// `None` when the pods are not known.
    pub pods: Option<usize>,
    pub drifted: Option<usize>,
    pub marks: Vec<&'static str>,
    /// The other contexts that can take the same role or account.
    pub shared_with: BTreeSet<&'a str>,
    /// Why it is refused, not allowed or not served.
    pub reason: Option<String>,
    #[serde(skip)]
    targets: Vec<String>,
}

/// In the order of the contexts, the namespaces and the names.
pub fn rows(inventories: &[Inventory]) -> Vec<Row<'_>> {
    let mut rows = Vec::new();
    for inventory in inventories {
        // Pods can outlive their ServiceAccount.
        let in_use = inventory.pods.iter().flat_map(|usage| usage.0.keys());
        for account in inventory.accounts.keys().chain(in_use).collect::<BTreeSet<_>>() {
            add_account(&mut rows, inventory, account);
        }
    }
    if inventories.len() > 1 {
        mark_shared(&mut rows, inventories);
    }
    rows
}

/// What the rows may lack.
pub fn not_judged(inventories: &[Inventory]) -> Vec<String> {
    let about = |inventory: &Inventory| {
        Some(inventory.about(format_args!(
            "{}, so podvisa sees only annotations and what it gave to pods. Bindings, `allow`, drift and \
             the providers that need config are not judged. Pass --config",
            inventory.installation.unread()?
        )))
    };
    inventories.iter().filter_map(about).collect()
}

fn add_account<'a>(rows: &mut Vec<Row<'a>>, inventory: &'a Inventory, account: &'a (String, String)) {
    let (namespace, name, has_config) = (&*account.0, &*account.1, inventory.installation.unread().is_none());
    let mut counts: Option<Counts> =
        inventory.pods.as_ref().map(|usage| usage.0.get(account).cloned().unwrap_or_default());
    let row = |count: Option<Count>| {
        let marks =
            [("unused", has_config && count == Some(Count::default())), ("default", name == "default")];
        Row {
            context: inventory.context.as_deref(),
            namespace,
            service_account: name,
            pods: count.map(|count| count.current),
            drifted: if has_config { count.map(|count| count.drifted) } else { None },
            marks: marks.into_iter().filter_map(|(mark, applies)| applies.then_some(mark)).collect(),
            ..Row::default()
        }
    };
    // The real config may have what the default one lacks.
    let without_identity = |provider, mark, reason| match has_config {
        true => Row { provider, marks: vec![mark], reason: Some(reason), ..row(None) },
        false => Row { provider, marks: vec!["not-judged"], ..row(None) },
    };
    let (caller, context) = (inventory.caller(namespace, name), inventory.survey.context(namespace, name));
    let identities = match inventory.accounts.contains_key(account).then(|| inventory.requested(caller)) {
        None => Identities::default(),
        Some(Ok(identities)) => identities,
        Some(Err(refusal)) => {
            rows.push(without_identity(None, "refused", refusal.message));
            if has_config { Identities::default() } else { decision::usable(context) }
        }
    };
    for identity in identities.iter() {
        let key = (identity.provider().to_owned(), identity.who());
        let provider = inventory.survey.config.provider(identity.provider());
        let targets = targets(inventory, identity);
        let count = counts.as_mut().map(|counts| counts.remove(&key).unwrap_or_default());
        let ((refusal, origin), _) = context.with_sources(|sources| {
            (allow::check(identity, sources).err(), provider.and_then(|provider| provider.origin(sources)))
        });
        let mut row = row(count);
        row.marks.extend(refusal.as_ref().map(|_| "not-allowed"));
        rows.push(Row {
            reason: refusal.map(|refusal| refusal.message),
            provider: Some(key.0),
            identity: Some(key.1),
            further_roles: targets.iter().filter(|it| it.is_optional).map(|it| it.name.clone()).collect(),
            audience: has_config.then(|| identity.layout().audience.into()),
            source: origin.map(Into::into),
            targets: targets.into_iter().map(|target| target.name).collect(),
            ..row
        });
    }
    for (provider, reason) in inventory.unserved(caller) {
        rows.push(without_identity(Some(provider), "not-served", reason));
    }
    for ((provider, who), count) in counts.unwrap_or_default() {
        let source = Some(Origin::Pod.into());
        rows.push(Row { provider: Some(provider), identity: Some(who), source, ..row(Some(count)) });
    }
}

pub(super) fn targets(inventory: &Inventory, identity: &dyn Identity) -> Vec<Target> {
    inventory.survey.config.principal(identity).map_or_else(|| vec![identity.who().into()], |it| it.targets())
}

fn mark_shared<'a>(rows: &mut [Row<'a>], inventories: &'a [Inventory]) {
    let mut holders = HashMap::<_, BTreeSet<_>>::new();
    for row in rows.iter() {
        for target in &row.targets {
            holders.entry((row.provider.clone(), target.clone())).or_default().extend(row.context);
        }
    }
    for row in rows {
        let holding = row.targets.iter().flat_map(|target| &holders[&(row.provider.clone(), target.clone())]);
        let pool = row.provider.as_deref().zip(row.audience.as_deref());
        let namesakes = pool.map(|pool| sharing(inventories, pool, (row.namespace, row.service_account)));
        let namesakes = namesakes.into_iter().flatten().filter_map(|other| other.context.as_deref());
        row.shared_with =
            holding.copied().chain(namesakes).filter(|other| Some(*other) != row.context).collect();
        row.marks.extend((!row.shared_with.is_empty()).then_some("shared"));
    }
}
