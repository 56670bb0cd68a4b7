//! Step 1: podvisa is reached, and has its guard in force.

use crate::{
    doctor::{cases::Cases, fix::Fix, report::Report, snapshot::Probe},
    webhook::cluster::guard::State,
};

pub fn reached(Cases { snapshot, .. }: &Cases<'_>, report: &mut Report) {
    let Some((_, probe)) = snapshot.probes.first() else { return };
    let entry = report.about("");
    match (probe, &snapshot.inventory.installation.namespace) {
        (Probe::Reviewed(_) | Probe::Refused(_), _) => {
            entry.pass("podvisa is reached through the API server")
        }
        (Probe::NotReviewed, Some(home)) => entry.fault(
            "podvisa did not review a dry-run pod: it is down, or the API server cannot reach its port",
            Fix::look_at_podvisa(home, "get", "pods,endpointslices"),
        ),
        (Probe::NotReviewed, None) if snapshot.lacks_config() => {
            entry.fault("podvisa did not review a dry-run pod: it is down, or not installed", None);
        }
        (Probe::NotReviewed, None) => entry.fault(
            "podvisa did not review a dry-run pod, and no installation of it is visible",
            Fix::Helm("install podvisa charts/podvisa --create-namespace", snapshot.home()),
        ),
        (Probe::Failed(error), _) => entry.failed("cannot create a dry-run pod", "create pods", error),
    }
}

pub fn guard(Cases { snapshot, .. }: &Cases<'_>, report: &mut Report) {
    let Some(state) = &snapshot.guard else { return };
    let (entry, logs) = (report.about(""), Fix::look_at_podvisa(snapshot.home(), "logs", "--tail=20"));
    let unguarded = "so pods can start without their identity while podvisa is down";
    match state {
        Ok(State::Current) => entry.pass("the guard is in force"),
        Ok(State::Off) => entry.note(format!("the guard is turned off, {unguarded}")),
        Ok(State::Missing) => entry.fault(
            format!("a policy of the guard is missing, {unguarded}"),
            logs.noted("podvisa restores it while it runs"),
        ),
        Ok(State::Outdated) => {
            entry.fault("the guard does not match podvisa's config", logs.noted("the log says why"))
        }
        Ok(State::Unbound) => entry.fault(
            format!("a binding of the guard is missing, {unguarded}"),
            Fix::Helm("upgrade RELEASE charts/podvisa --reuse-values", snapshot.home()),
        ),
        Err(error) => entry.failed(
            "cannot read the guard",
            "read validatingadmissionpolicies and their bindings",
            error,
        ),
    }
}
