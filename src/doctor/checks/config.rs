//! Step 1: podvisa's config can be used, and applies to what was asked about.

use crate::{
    config::installation::ConfigProblem,
    doctor::{
        cases::Cases,
        fix::Fix,
        report::Report,
        snapshot::{Probe, Scope},
    },
};

pub fn readable(Cases { snapshot, .. }: &Cases<'_>, report: &mut Report) {
    let entry = report.about("");
    match snapshot.config_problem().filter(|_| snapshot.scope != Scope::Webhook) {
        Some(problem @ ConfigProblem::Unusable(_)) => entry.fault(
            format!("{problem}. Running replicas keep their last good config, and new ones cannot start"),
            Fix::Helm("rollback RELEASE", snapshot.home()).noted("or correct it"),
        ),
        Some(ConfigProblem::Forbidden) => {
            entry.lacks("list mutatingwebhookconfigurations and get podvisa's ConfigMap");
            if snapshot.unread.is_none() && snapshot.scope != Scope::Cluster {
                report
                    .about("")
                    .note("without podvisa's config, doctor works from the pods and their records");
            }
        }
        Some(problem) => entry.not_run(format!("{problem}. Judging by the default config; pass --config")),
        None => {}
    }
}

pub fn loaded(Cases { snapshot, .. }: &Cases<'_>, report: &mut Report) {
    if snapshot
        .probes
        .iter()
        .any(|(_, probe)| matches!(probe, Probe::Reviewed(Some(it)) if !it.config_loaded))
    {
        report.about("").fault(
            "podvisa cannot load its present config, and runs the last good one",
            Fix::look_at_podvisa(snapshot.home(), "logs", "--tail=20").noted("the log says why"),
        );
    }
}

pub fn scope(Cases { snapshot, .. }: &Cases<'_>, report: &mut Report) {
    let outside =
        |name| format!("the namespace {name} is outside namespaceSelector, so podvisa does nothing there");
    if let Some(why) = snapshot.unread.clone().or(snapshot.unselected().map(outside)) {
        report.about("").needed().not_run(why);
    }
}
