//! Step 2: annotations are spelt right, have usable values and stand where they count.

use super::nodes;
use crate::{
    decision::{
        self, Context,
        finding::{Finding, Kind, extend_with_keys},
        keys::SKIP_LABEL,
        lint,
        pod::Metadata,
        sources::Account,
        values::{is_word, quoted},
    },
    doctor::{
        cases::{AccountCase, Case, Cases, NamedCase},
        fix::Fix,
        report::{Report, Status},
        snapshot::{Probe, Snapshot},
        target::Shape,
    },
};

pub fn label((namespace, name): (&str, &str)) -> String {
    format!("{namespace}/serviceaccount/{name}")
}

/// The object that writes a ServiceAccount, and so would undo a change to it.
pub fn writer<'s>(snapshot: &'s Snapshot, (namespace, name): (&str, &str)) -> Option<&'s str> {
    snapshot.inventory.writers.get(&(namespace.into(), name.into())).map(String::as_str)
}

pub fn edit_account<'a>(snapshot: &Snapshot, account @ (namespace, name): (&'a str, &str)) -> Fix<'a> {
    match writer(snapshot, account) {
        Some(writer) => Fix::kubectl(namespace, ["edit", writer]).noted("it writes the ServiceAccount"),
        None => Fix::kubectl(namespace, ["edit", &format!("serviceaccount/{name}")]),
    }
}

/// Puts the key that a finding is about on the ServiceAccount, unless it is there already or would not last.
fn annotate<'a>(
    snapshot: &Snapshot,
    Context { account, .. }: Context<'a>,
    finding: &Finding,
) -> Option<Fix<'a>> {
    let (key, value, removal) = match &finding.kind {
        Kind::UnknownKey { name, value, meant: Some(key) } => (key, value.trim(), Some(format!("{name}-"))),
        Kind::MisplacedKey { for_account: Some((key, value)), .. } => (key, value.trim(), None),
        _ => return None,
    };
    let words = ["annotate", &format!("serviceaccount/{}", account.name), &format!("{key}={value}")];
    let would_last = writer(snapshot, (account.namespace, account.name)).is_none();
    (account.annotations.get(key).is_none() && is_word(value) && would_last)
        .then(|| Fix::kubectl(account.namespace, words.into_iter().chain(removal.as_deref())))
}

pub fn namespaces(Cases { snapshot, .. }: &Cases<'_>, report: &mut Report) {
    if snapshot.namespaces.is_err() {
        report.about("").lacks("get namespaces");
    }
    for (name, findings) in &snapshot.inventory.namespace_findings {
        for finding in findings {
            let text = finding.text(snapshot.config().rules.if_refused(name));
            report.about(&format!("namespace/{name}")).end(Status::of(finding), text, None);
        }
    }
}

/// `NotRun` stands for a finding that only the real config could confirm.
fn tell(
    account: &AccountCase<'_>,
    status: Status,
    message: String,
    fix: Option<Fix<'_>>,
    report: &mut Report,
) {
    let is_accepted =
        matches!(account.snapshot.probe(account.namespace, account.name), Some(Probe::Reviewed(_)));
    if account.unforeseen_refusal().is_some()
        || (account.needs_probe() && is_accepted && !account.snapshot.is_named())
    {
        return;
    }
    let entry = report.about(&label((account.namespace, account.name)));
    match status {
        Status::NotRun if account.has_identity() => entry.by_default_config(message),
        Status::NotRun => entry.needed().by_default_config(message),
        _ => entry.end(status, message, fix),
    }
}

/// A slip is a fault where it leaves the ServiceAccount with no identity.
fn gravity(account: &AccountCase<'_>) -> Status {
    match (account.has_identity(), account.snapshot.lacks_config()) {
        (true, _) => Status::Warning,
        (false, true) => Status::NotRun,
        (false, false) => Status::Fault,
    }
}

/// Without the real config, a cloud that looks unconfigured may not be.
fn if_config_is_real(snapshot: &Snapshot, status: Status) -> Status {
    if snapshot.config_problem().is_some() { Status::NotRun } else { status }
}

fn configure(snapshot: &Snapshot) -> Fix<'_> {
    Fix::Helm("upgrade RELEASE charts/podvisa --reuse-values -f values.yaml", snapshot.home())
        .noted("with that key under `config`")
}

pub fn keys(account @ &AccountCase { snapshot, namespace, name, .. }: &AccountCase<'_>, report: &mut Report) {
    let context = account.context();
    // The Namespace's own near misses are reported once, with the Namespace.
    let alone = Account::new(context.rules, (namespace, name), context.account.annotations, None);
    let mut findings = lint::near_misses(Context { account: alone, ..context });
    let of_keys = snapshot.inventory.key_findings.get(&(namespace.into(), name.into()));
    extend_with_keys(&mut findings, of_keys.into_iter().flatten().cloned());
    for finding in &findings {
        let fix =
            annotate(snapshot, context, finding).unwrap_or_else(|| edit_account(snapshot, (namespace, name)));
        let status = if finding.refusal.is_some() { Status::Fault } else { gravity(account) };
        tell(account, status, finding.text(context.if_refused()), Some(fix), report);
    }
}

pub fn unserved(account @ &AccountCase { snapshot, .. }: &AccountCase<'_>, report: &mut Report) {
    for finding in lint::unserved(account.context()) {
        let status = match finding.kind {
            // These may be meant for the cloud's own injector.
            Kind::NotServed { provider, on_purpose }
                if on_purpose || nodes::is_on_platform(snapshot, Some(&provider)) =>
            {
                Status::Note
            }
            _ => if_config_is_real(snapshot, gravity(account)),
        };
        tell(
            account,
            status,
            finding.message,
            (status == Status::Fault).then(|| configure(snapshot)),
            report,
        );
    }
}

pub fn values(
    account @ &AccountCase { snapshot, namespace, name, .. }: &AccountCase<'_>,
    report: &mut Report,
) {
    if let Some(words) = account.unforeseen_refusal() {
        return report.about(&label((namespace, name))).fault(format!("its pods are refused: {words}"), None);
    }
    let edit = || edit_account(snapshot, (namespace, name));
    for (platform, value) in
        account.offered.iter().flat_map(|given| nodes::asked(snapshot, account.context(), given))
    {
        if let Err(expected) = (platform.check)(value) {
            let message = format!("{} is {}; {expected}", platform.key.name, quoted(value));
            tell(account, Status::Fault, message, Some(edit()), report);
        }
    }
    let Err(refusal) = &account.offered else {
        let warnings = account.warnings.iter().map(|warning| warning.message.clone());
        return warnings.for_each(|warning| tell(account, Status::Warning, warning, Some(edit()), report));
    };
    let (status, fix) = match refusal.needs_config {
        true => (if_config_is_real(snapshot, Status::Fault), configure(snapshot)),
        false => (gravity(account), edit()),
    };
    tell(account, status, format!("{}{refusal}", account.context().if_refused()), Some(fix), report);
}

pub fn named(named: &NamedCase<'_>, report: &mut Report) {
    let workload = named.object.metadata().ok().filter(|_| named.shape == Shape::Template);
    misplaced(&named.case, workload.as_ref(), report);
}

pub fn pod(case: &Case<'_>, report: &mut Report) {
    if !case.snapshot.is_named() && case.pod.metadata.labels.get(SKIP_LABEL).is_none() {
        misplaced(case, None, report);
    }
}

/// Reports the keys on a pod or a workload that have no effect there.
fn misplaced(case: &Case<'_>, workload: Option<&Metadata<'_>>, report: &mut Report) {
    let (context, (namespace, name)) = (case.context(), case.account());
    let mut findings =
        Vec::from_iter(case.decision.findings.iter().filter(|it| it.kind.key().is_some()).cloned());
    findings.retain(|finding| !lint::near_misses(context).contains(finding));
    let of_workload =
        workload.into_iter().flat_map(|own| lint::workload(context.rules, own, &case.pod.metadata));
    extend_with_keys(&mut findings, of_workload);
    for finding in &findings {
        // On `default`, the key would reach every pod that names no ServiceAccount.
        let can_move = matches!(finding.kind, Kind::MisplacedKey { .. }) && name != "default";
        let fix = if can_move { annotate(case.snapshot, context, finding) } else { None };
        let has_none = case.snapshot.inventory.offered(namespace, name).is_empty();
        report.about(&case.owner.label()).end(
            if has_none { Status::Fault } else { Status::of(finding) },
            finding.text(context.if_refused()),
            fix.unwrap_or(Fix::ByHand(case, "move or correct the key")),
        );
    }
}

/// The warnings about a pod's own values, without those that its ServiceAccount has.
pub fn settings(case: &Case<'_>, report: &mut Report) {
    for finding in case.served().iter().flat_map(|decision| &decision.findings) {
        if matches!(finding.kind, Kind::UnusableValue(_) | Kind::DoubtfulValue(_) | Kind::Patch)
            && !decision::offered(case.context()).1.contains(finding)
        {
            let text = finding.text(case.context().if_refused());
            report.about(&case.owner.label()).end(Status::of(finding), text, None);
        }
    }
}
