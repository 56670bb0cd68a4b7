//! The stored credentials that workloads carry: a row for each container and credential.

mod scan;

use std::collections::{BTreeMap, BTreeSet};

use scan::{Found, Scan};
use serde::Serialize;

use crate::{
    decision::verifier,
    inventory::{credentials::Carried, kinds::Link},
};

/// Of the sources that could not be read, how many a message names.
const MOST_NAMED: usize = 5;

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report<'a> {
    pub secrets: Vec<Row<'a>>,
    /// Where there may be more.
    pub not_judged: Vec<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row<'a> {
    pub context: Option<&'a str>,
    pub namespace: &'a str,
    /// `KIND/NAME`
    pub workload: &'a str,
    pub service_account: &'a str,
    pub container: &'a str,
    pub variable: Option<String>,
    /// Its path in the container.
    pub file: Option<String>,
    /// `secret/NAME`, `configmap/NAME`, or `spec` for a value in the pod itself.
    pub source: String,
    pub key: Option<&'a str>,
    pub kind: &'a str,
    /// The one that would replace it.
    pub annotation: &'a str,
    pub marks: Vec<&'static str>,
}

/// In the order of the contexts, the namespaces and the workloads.
pub fn report(all: &[Carried]) -> Report<'_> {
    let mut report = Report::default();
    all.iter().for_each(|carried| add(&mut report, carried));
    report
}

fn add<'a>(report: &mut Report<'a>, carried: &'a Carried) {
    let lacks_config = carried.inventory.installation.unread().is_some();
    let (mut unread, mut not_judged) = (BTreeSet::new(), BTreeSet::new());
    for ((namespace, workload), containers) in &carried.workloads {
        let mut all = BTreeMap::<(&str, Found<'_>), (&str, bool)>::new();
        for (container, in_template) in containers {
            let scan = Scan::of(carried, container);
            for found in scan.found {
                all.entry((&container.name, found)).or_insert((&container.service_account, false)).1 |=
                    in_template;
            }
            unread.extend(scan.unread);
            not_judged.extend(scan.unseen.into_iter().map(|variable| {
                format!("{namespace}/{workload}: {variable} names a file that is in no Secret or ConfigMap")
            }));
        }
        // The verifier repeats the variables of the container that it checks.
        let is_repeat = |name: &str, found: &Found<'_>| {
            name == verifier::NAME && all.keys().any(|(other, same)| *other != name && same == found)
        };
        for ((container, found), (service_account, in_template)) in &all {
            if is_repeat(container, found) {
                continue;
            }
            let kind = &carried.catalog.kinds[found.kind];
            let marks = [
                ("by-name", found.is_by_name),
                ("pod", !in_template),
                ("needs-config", kind.needs_config && !lacks_config),
            ];
            report.secrets.push(Row {
                context: carried.inventory.context.as_deref(),
                namespace,
                workload,
                service_account,
                container,
                variable: found.variable.clone(),
                file: found.file.clone(),
                source: found.source.map_or("spec".into(), Link::reference),
                key: found.key,
                kind: &kind.name,
                annotation: &kind.annotation,
                marks: marks.into_iter().filter_map(|(mark, applies)| applies.then_some(mark)).collect(),
            });
        }
    }
    let config = lacks_config.then(|| {
        "podvisa's config could not be read, so the variables of the providers that it declares are not known. \
         Pass --config"
            .to_owned()
    });
    let messages = config.into_iter().chain(about_unread(&unread)).chain(not_judged);
    report.not_judged.extend(messages.map(|message| carried.inventory.about(message)));
}

fn about_unread(unread: &BTreeSet<&Link>) -> Option<String> {
    let mut named: Vec<_> =
        unread.iter().take(MOST_NAMED).map(|it| format!("{}/{}", it.namespace, it.reference())).collect();
    if unread.len() > MOST_NAMED {
        named.push(format!("and {} more", unread.len() - MOST_NAMED));
    }
    (!unread.is_empty()).then(|| {
        format!(
            "these could not be read, so podvisa goes by the names of variables and files, \
             and misses what envFrom takes from them: {}",
            named.join(", ")
        )
    })
}
