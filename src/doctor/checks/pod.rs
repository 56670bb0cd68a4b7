//! Step 3: a pod has what it asks for, and its containers can use it.

use k8s_openapi::api::core::v1::ContainerStatus;

use super::nodes;
use crate::{
    decision::{
        self,
        drift::{self, Kind},
        finding::{self, Remedy, Severity},
        record::Record,
        sidecar,
        verifier::NAME as VERIFIER,
    },
    doctor::{
        cases::{Case, Cases},
        fix::{Edit, Fix},
        report::{Report, Status},
    },
    inventory::kinds,
};

pub fn listed(Cases { snapshot, idle, .. }: &Cases<'_>, report: &mut Report) {
    if snapshot.subjects.iter().flat_map(|(_, pods)| pods).chain([&snapshot.pods]).any(|it| it.has_unreadable)
    {
        report.about("").not_run("a pod is past podvisa's limits");
    }
    for (subject, listed) in idle {
        let entry = report.about(&kinds::label(&subject.object));
        match listed {
            Err(error) => entry.needed().failed("cannot list its pods", "list pods", error),
            Ok(_) if subject.pod.is_null() => entry
                .needed()
                .not_run("it has no pod template, names no ServiceAccount and has no running pod"),
            Ok(_) => entry.not_run("it has no running pod to check"),
        }
    }
}

/// Says why a running pod is not [served](Case::served).
pub fn admitted(case @ Case { snapshot, .. }: &Case<'_>, report: &mut Report) {
    if case.state.is_none() || case.served().is_some() {
        return;
    }
    let (entry, (namespace, name)) = (report.about(&case.owner.label()), case.account());
    match case.decision.unusable() {
        _ if case.is_being_deleted() && snapshot.is_named() => entry.not_run("it is being deleted"),
        _ if case.is_being_deleted() => {}
        _ if !case.has_account() && Record::read(&case.pod).is_some() => entry.fault(
            format!("its ServiceAccount {name} is gone, so its token is not renewed"),
            Fix::kubectl(namespace, ["create", "serviceaccount", name])
                .noted("better, apply its manifest, which has its annotations"),
        ),
        // Step 2 reports the others.
        Some(refusal)
            if case.has_account() && !snapshot.is_named() && decision::offered(case.context()).0.is_ok() =>
        {
            super::account::refused(case, entry, format!("a new pod would be refused: {refusal}"))
        }
        _ => {}
    }
}

pub fn drift(case @ Case { snapshot, pod, decision, .. }: &Case<'_>, report: &mut Report) {
    if case.served_state().is_none() {
        return;
    }
    let (entry, identities) = (report.about(&case.owner.label()), &decision.identities);
    // A recovered config lacks the settings, so only who the pod is can be compared.
    if let Some(record) = Record::read(pod).filter(|_| snapshot.lacks_config()) {
        let differs = identities.iter().any(|it| record.is.get(it.provider()) != Some(&it.who()));
        if differs && decision.gap.is_some() {
            let message = format!("the pod has an earlier identity than it now asks for ({identities})");
            entry.fault(message, Fix::Replace(case));
        } else if snapshot.is_named() {
            let has = record.is.iter().map(|(provider, who)| format!("{provider}: {}", who.escape_debug()));
            entry.pass(format!("by its record, the pod has {}", Vec::from_iter(has).join("; ")));
        }
        return;
    }
    match drift::against(&snapshot.config().rules, decision, pod) {
        Some(drift) if snapshot.config_problem().is_some() && drift.kind == Kind::Outdated => {
            entry.by_default_config(drift.message)
        }
        Some(drift) if drift.kind == Kind::Foreign => {
            entry.fault(drift.message, Fix::Replace(case).noted("if the template sets it, remove it there"));
        }
        Some(drift) => entry.fault(drift.message, Fix::Replace(case)),
        None if snapshot.is_named() && !identities.is_empty() => {
            entry.pass("the pod has what its ServiceAccount asks for now")
        }
        None => {}
    }
}

fn statuses<'c>(case: &'c Case<'_>) -> impl Iterator<Item = &'c ContainerStatus> {
    let lists =
        case.served_state().map(|it| [&it.status.init_container_statuses, &it.status.container_statuses]);
    lists.into_iter().flatten().flatten().flatten()
}

fn waiting_for(status: &ContainerStatus) -> Option<&str> {
    status.state.as_ref()?.waiting.as_ref()?.reason.as_deref()
}

pub fn sidecar(case: &Case<'_>, report: &mut Report) {
    let Some(status) = statuses(case).find(|status| status.name == sidecar::NAME) else { return };
    let entry = report.about(&case.owner.label());
    match waiting_for(status) {
        Some(reason) if reason != "PodInitializing" => entry.fault(
            format!("the metadata sidecar does not start: {}", reason.escape_debug()),
            Fix::kubectl(&case.owner.namespace, ["describe", "pod", &case.pod.metadata.name])
                .noted("its image is sidecar.image"),
        ),
        _ if !case.snapshot.is_named() => {}
        _ if status.started == Some(true) => entry.pass("the metadata sidecar is serving"),
        _ => entry.not_run("the metadata sidecar has not started yet"),
    }
}

pub fn verifier(case: &Case<'_>, report: &mut Report) {
    let Some(status) = statuses(case).find(|status| status.name == VERIFIER) else { return };
    // While it waits to be tried again, its last state holds the result.
    let end =
        [&status.state, &status.last_state].into_iter().find_map(|state| state.as_ref()?.terminated.as_ref());
    let entry = report.about(&case.owner.label());
    match end {
        Some(end) if end.exit_code != 0 => {
            let said = match end.message.as_deref().map(str::trim).filter(|said| !said.is_empty()) {
                // A tenant can write it, so it must not pass for doctor's own words.
                Some(said) => format!("> {}", said.replace('\n', "\n> ")),
                None => format!("it exited with {}", end.exit_code),
            };
            entry.fault(format!("{VERIFIER} could not sign in from inside the pod\n{said}"), None);
        }
        Some(_) if case.snapshot.is_named() => {
            entry.pass(format!("{VERIFIER} signed in from inside the pod"))
        }
        _ => {}
    }
}

pub fn containers(case: &Case<'_>, report: &mut Report) {
    for finding in case.containers.findings.iter().chain(&case.miswired).chain(&nodes::rivals(case)) {
        let finding::Kind::Container { name: container, check, severity, remedy } = &finding.kind else {
            continue;
        };
        let edit = match remedy {
            Remedy::None => None,
            Remedy::Remove { names, .. } => Some(Edit::Variables { container, remove: names, set: &[] }),
            Remedy::Set(set) => Some(Edit::Variables { container, remove: &[], set }),
        };
        report.about(&case.owner.label()).caused_by(check).end(
            if *severity == Severity::Fault { Status::Fault } else { Status::of(finding) },
            finding.text(case.context().if_refused()),
            edit.map(|edit| Fix::Edit(case, edit)),
        );
    }
    for (source, error) in &case.containers.unread {
        let right = if source.is_secret() { "get secrets" } else { "get configmaps" };
        let entry = report.about(&format!("{}/{}", source.namespace, source.reference()));
        entry.caused_by("static-key").needed().failed("cannot look for credentials in it", right, error);
    }
}

/// A failed pull looks like a failed sign-in, and is not one.
pub fn image_pull(case: &Case<'_>, report: &mut Report) {
    if !case.snapshot.is_named() && case.decision.identities.is_empty() {
        return;
    }
    for status in
        statuses(case).filter(|it| matches!(waiting_for(it), Some("ErrImagePull" | "ImagePullBackOff")))
    {
        let image = status.image.escape_debug();
        report.about(&case.owner.label()).fault(
            format!("{image} cannot be pulled. An image pull uses the node's identity, not the pod's"),
            Fix::Advice("Check the image's name. Then let the nodes read the registry, or give the pod imagePullSecrets"),
        );
    }
}
