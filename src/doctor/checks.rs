//! The checks, in the order in which they run. They are pure, and each has an entry in the manual under its ID.

mod account;
mod annotations;
mod config;
pub mod config_maps;
pub mod exchange;
mod guess;
mod issuer;
mod mesh;
mod network;
mod nodes;
mod pod;
mod rules;
mod sameness;
mod webhook;

use Run::{Account, Cluster, Named, Pod};

use super::{
    cases::{AccountCase, Case, Cases, NamedCase},
    report::{Report, Status, Step, counted},
    snapshot::Snapshot,
};

pub const MANUAL: &str = "docs/reference/doctor.md";

pub struct Check {
    pub id: &'static str,
    pub step: Step,
    parts: &'static [Run],
    /// A fault that this other check has found keeps this one's fixes from being printed.
    pub fixes_rest_on: Option<&'static str>,
}

/// What a check, or a part of one, looks at.
enum Run {
    Cluster(fn(&Cases<'_>, &mut Report)),
    Account(fn(&AccountCase<'_>, &mut Report)),
    /// The object that the user named.
    Named(fn(&NamedCase<'_>, &mut Report)),
    /// Each pod and template.
    Pod(fn(&Case<'_>, &mut Report)),
    Clusters(fn(&[Snapshot], &mut Report)),
}

const fn check(step: Step, id: &'static str, parts: &'static [Run]) -> Check {
    Check { id, step, parts, fixes_rest_on: None }
}

/// For a check whose fixes write a rule, which names the issuer.
const fn resting_on_issuer(check: Check) -> Check {
    Check { fixes_rest_on: Some("issuer"), ..check }
}

pub const ALL: &[Check] = &[
    check(Step::Federation, "config", &[Cluster(config::readable), Cluster(config::loaded)]),
    check(Step::Federation, "scope", &[Cluster(config::scope)]),
    check(Step::Federation, "algorithm", &[Cluster(issuer::algorithm)]),
    check(Step::Federation, "issuer", &[Cluster(issuer::published)]),
    check(Step::Federation, "issuer-keys", &[Cluster(issuer::keys)]),
    check(Step::Federation, "reach", &[Cluster(issuer::reach)]),
    check(Step::Federation, "webhook", &[Cluster(webhook::reached)]),
    check(Step::Federation, "guard", &[Cluster(webhook::guard)]),
    check(Step::Federation, "node", &[Pod(nodes::platform)]),
    check(
        Step::Account,
        "keys",
        &[
            Cluster(annotations::namespaces),
            Account(annotations::keys),
            Named(annotations::named),
            Pod(annotations::pod),
        ],
    ),
    check(Step::Account, "cloud", &[Account(annotations::unserved)]),
    check(Step::Account, "value", &[Account(annotations::values)]),
    check(
        Step::Account,
        "account",
        &[Cluster(account::elsewhere), Named(account::named), Pod(account::namesake)],
    ),
    check(Step::Account, "setting", &[Pod(annotations::settings)]),
    check(Step::Identity, "pod", &[Cluster(pod::listed), Pod(pod::admitted), Pod(pod::drift)]),
    check(Step::Identity, "sidecar", &[Pod(pod::sidecar)]),
    check(Step::Identity, "verify", &[Pod(pod::verifier)]),
    check(Step::Identity, "container", &[Pod(pod::containers)]),
    check(Step::Identity, "config-map", &[Cluster(config_maps::hold_files)]),
    resting_on_issuer(check(Step::Identity, "rule", &[Named(rules::compare)])),
    check(Step::Exchange, "mesh", &[Pod(mesh::cut_off)]),
    check(Step::Exchange, "egress", &[Named(network::egress)]),
    resting_on_issuer(check(Step::Exchange, "exchange", &[Cluster(exchange::results)])),
    check(Step::Exchange, "network", &[Cluster(exchange::from_where)]),
    check(Step::Beyond, "image-pull", &[Pod(pod::image_pull)]),
    check(Step::Beyond, "permission", &[Cluster(exchange::permissions)]),
    check(Step::Sameness, "shared", &[Run::Clusters(sameness::shared)]),
];

/// Runs every check on the snapshots, of which there is one for each context.
pub fn judge(snapshots: &[Snapshot]) -> anyhow::Result<Report> {
    let mut report = Report::default();
    for snapshot in snapshots {
        let cases = Cases::of(snapshot)?;
        (report.context, report.cluster) =
            (snapshot.inventory.context.clone(), snapshot.inventory.flags.clone());
        run(&mut report, |part, report| match part {
            Cluster(run) => run(&cases, report),
            Account(run) => cases.accounts.iter().for_each(|account| run(account, report)),
            Named(run) => cases.named.iter().for_each(|named| run(named, report)),
            Pod(run) => cases.pods().for_each(|case| run(case, report)),
            Run::Clusters(_) => {}
        });
        count_what_passed(&cases, &mut report);
    }
    (report.context, report.cluster) = Default::default();
    run(&mut report, |part, report| {
        if let (Run::Clusters(run), [_, _, ..]) = (part, snapshots) {
            run(snapshots, report);
        }
    });
    Ok(report)
}

/// The findings that need nothing but this pod.
pub fn of_pod(case: &Case<'_>) -> Report {
    let mut report = Report::default();
    run(&mut report, |part, report| {
        if let Pod(run) = part {
            run(case, report);
        }
    });
    report
}

fn run(report: &mut Report, mut each: impl FnMut(&Run, &mut Report)) {
    for check in ALL {
        report.check = check;
        check.parts.iter().for_each(|part| each(part, report));
    }
}

/// Where no object is named, one line stands for all in which a step found no fault.
fn count_what_passed(Cases { snapshot, accounts, .. }: &Cases<'_>, report: &mut Report) {
    for check in ALL.iter().filter(|_| !snapshot.is_named() && !accounts.is_empty()) {
        let (count, what) = match check.id {
            "account" => (accounts.len(), "ServiceAccount"),
            "pod" => (snapshot.pods.count, "pod"),
            _ => continue,
        };
        if !report.has(|found| found.step == check.step && found.status == Status::Fault) {
            report.check = check;
            report.about("").pass(format!("no fault in {}", counted(count, what)));
        }
    }
}
