//! Step 2: the pod uses the ServiceAccount that was meant, and the keys are where they count.

use serde_json::json;

use super::{
    Doctor, Inventory,
    report::{Report, Status, Step},
    target::{self, Patient, kubectl},
};
use crate::decision::{
    self, Context, Decision, Refusal,
    clouds::{Identities, azure},
    keys::{AZURE_LABEL, Key, SKIP_LABEL},
    lint,
    pod::{Metadata, Pod},
    values::nearest,
};

fn offers(doctor: &Doctor<'_>, inventory: &Inventory, namespace: &str, name: &str) -> Identities {
    decision::offered(doctor.context(inventory, namespace, name)).0.unwrap_or_default()
}

/// Reports what is wrong with a ServiceAccount's own annotations. Returns whether that is a fault.
pub fn annotations(
    doctor: &Doctor<'_>,
    inventory: &Inventory,
    namespace: &str,
    name: &str,
    on_gke: bool,
    report: &mut Report,
) -> bool {
    let (context, label) =
        (doctor.context(inventory, namespace, name), format!("{namespace}/serviceaccount/{name}"));
    let edit = || Some(kubectl(namespace, ["edit", &format!("serviceaccount/{name}")]));
    let (identities, warnings) = decision::offered(context);
    let has_identity = identities.as_ref().is_ok_and(|identities| !identities.is_empty());
    let mut faulty = false;
    let mut say = |check, status, message: String, fix| {
        faulty |= status == Status::Fault;
        report.about(Step::Account, check, &label).end(status, message, fix);
    };
    let grave = if has_identity { Status::Warning } else { Status::Fault };
    // Without the real config, a cloud that looks unconfigured may not be.
    let certain = |status| if doctor.installation.doubt.is_some() { Status::NotRun } else { status };
    let configure = || {
        let home = doctor.installation.namespace.as_deref().unwrap_or("podvisa");
        Some(format!(
            "helm upgrade RELEASE charts/podvisa -n {home} --reuse-values -f values.yaml  # with that key under `config`"
        ))
    };

    for slip in inventory.slips.get(&format!("{namespace}/{name}")).into_iter().flatten() {
        say("keys", grave, slip.clone(), edit());
    }
    for (key, message) in lint::unconfigured(context) {
        // These may be meant for the cloud's own injector.
        let status = if (key == Key::GkeAccount && on_gke) || key.family() == decision::keys::Family::Eks {
            Status::Note
        } else {
            certain(grave)
        };
        say("cloud", status, message, configure().filter(|_| status == Status::Fault));
    }
    match identities.map_err(|refusal| (format!("its pods are refused: {refusal}"), refusal.needs_config)) {
        Err((message, true)) => say("value", certain(Status::Fault), message, configure()),
        Err((message, false)) => say("value", Status::Fault, message, edit()),
        Ok(_) => warnings.into_iter().for_each(|warning| say("value", Status::Warning, warning, edit())),
    }
    faulty
}

/// Reports keys on a pod or a workload that have no effect there. Returns whether that is a fault.
fn misplaced(
    Context { config, account, .. }: Context<'_>,
    label: &str,
    pod: &Pod<'_>,
    workload: Option<&Metadata<'_>>,
    grave: bool,
    report: &mut Report,
) -> bool {
    let slips: Vec<_> = match workload {
        Some(own) => lint::workload(config, own, &pod.metadata).collect(),
        None => lint::pod(config, &pod.metadata).collect(),
    };
    let (namespace, home) = (account.namespace, format!("serviceaccount/{}", account.name));
    for slip in &slips {
        let fix = match &slip.for_account {
            Some((key, value)) if account.annotations.get(*key).is_none() => {
                kubectl(namespace, ["annotate", &home, &format!("{}={value}", key.name(config))])
            }
            _ => kubectl(namespace, ["edit", label.split_once('/').map_or(label, |(_, object)| object)]),
        };
        report.about(Step::Account, "keys", label).end(
            if grave { Status::Fault } else { Status::Warning },
            &slip.warning,
            Some(fix),
        );
    }
    grave && !slips.is_empty()
}

fn use_account(namespace: &str, object: &str, name: &str) -> String {
    match object.split('/').next() {
        Some("pod" | "job") => format!(
            "{}  # then create it with serviceAccountName: {name}",
            kubectl(namespace, ["delete", object])
        ),
        _ => kubectl(namespace, ["set", "serviceaccount", object, name]),
    }
}

fn add_azure_label(namespace: &str, object: &str) -> String {
    let patch = json!({"spec": {"template": {"metadata": {"labels": {AZURE_LABEL: "true"}}}}});
    match object.split('/').next() {
        Some("deployment" | "statefulset" | "daemonset" | "replicaset") => {
            kubectl(namespace, ["patch", object, "-p", &patch.to_string()])
        }
        _ => format!(
            "{}  # then create it with the label {AZURE_LABEL}=true",
            kubectl(namespace, ["delete", object])
        ),
    }
}

/// For an object that the user named, and so expects to have an identity.
pub fn check(
    doctor: &Doctor<'_>,
    inventory: &Inventory,
    patient: &Patient,
    decision: &Result<Decision, Refusal>,
    on_gke: bool,
    report: &mut Report,
) -> anyhow::Result<()> {
    let (pod, label, namespace) = (patient.pod()?, &*patient.label, &*patient.namespace);
    let (name, object) = (pod.spec.account_name(), patient.editable(&pod));
    let context = doctor.context(inventory, namespace, name);
    let exists = inventory.survey.has(namespace, name);
    let offered = offers(doctor, inventory, namespace, name);
    if exists && annotations(doctor, inventory, namespace, name, on_gke, report) {
        return Ok(());
    }
    if !patient.is_account() {
        let workload = patient
            .object
            .template()
            .filter(|pointer| !pointer.is_empty())
            .map(|_| patient.object.metadata())
            .transpose()?;
        if misplaced(context, label, &pod, workload.as_ref(), offered.is_empty(), report) {
            return Ok(());
        }
    }
    let check = report.about(Step::Account, "account", label);
    let edit = || kubectl(namespace, ["edit", &object]);
    let decision = match decision {
        Ok(decision) => decision,
        Err(_) if decision::offered(context).0.is_err() => return Ok(()),
        Err(refusal) => {
            check.fault(format!("it is refused: {refusal}"), edit());
            return Ok(());
        }
    };
    let identities = if patient.is_account() { &offered } else { &decision.identities };
    if exists && !identities.is_empty() {
        let unserved = !patient.is_account() && decision.chosen.is_empty();
        if unserved {
            check.fault("the container lists leave no container with an identity", edit());
        } else {
            check.pass(format!("ServiceAccount {name} asks for {identities}"));
        }
    } else if exists && !offered.is_empty() && pod.metadata.labels.get(SKIP_LABEL).is_some() {
        check.fault(format!("it opts out with the label {SKIP_LABEL}"), edit());
    } else if exists && offered.azure.is_some() {
        check.fault(
            format!("ServiceAccount {name} has an Azure identity, but the pod lacks the label {AZURE_LABEL}"),
            add_azure_label(namespace, &object),
        );
    } else if exists
        && (on_gke || lint::unconfigured(context).next().is_some())
        && (name != "default" || guess(doctor, inventory, patient, name).is_none())
    {
        check.end(
            Status::Note,
            format!("ServiceAccount {name} asks podvisa for nothing; the cloud's own mechanism may serve it"),
            None,
        );
    } else {
        let fact = match (exists, name) {
            (false, _) => format!("ServiceAccount {name} does not exist"),
            (true, "default") if !patient.is_account() => {
                "it fell back to ServiceAccount default, which asks for no identity".into()
            }
            _ => format!("ServiceAccount {name} asks for no identity"),
        };
        let annotate = kubectl(
            namespace,
            ["annotate", &format!("serviceaccount/{name}"), "eks.amazonaws.com/role-arn=ROLE_ARN"],
        );
        let create = if exists {
            String::new()
        } else {
            format!("{} && ", kubectl(namespace, ["create", "serviceaccount", name]))
        };
        let annotate = format!("{create}{annotate}  # or another cloud's annotation");
        match guess(doctor, inventory, patient, name) {
            Some((home, other)) if home != namespace => check.fault(
                format!("{fact}; {home}/{other} has one, but a pod can use only its own namespace's"),
                annotate,
            ),
            Some((_, other)) if patient.is_account() => {
                check.fault(format!("{fact}; the similar {other} has one"), annotate)
            }
            Some((_, other)) => {
                check.fault(format!("{fact}; {other} has one"), use_account(namespace, &object, other))
            }
            None if exists && doctor.installation.doubt.is_some() => {
                check.not_run(format!("{fact}, unless a binding in podvisa's config gives it one"))
            }
            None => check.fault(fact, annotate),
        }
    }
    Ok(())
}

/// The ServiceAccount with an identity that was probably meant.
fn guess<'c>(
    doctor: &Doctor<'_>,
    inventory: &'c Inventory,
    patient: &Patient,
    name: &str,
) -> Option<(&'c str, &'c str)> {
    let all = inventory.accounts(None).into_iter();
    let relevant =
        all.filter(|(home, other)| *home == patient.namespace || (*other == name && name != "default"));
    let candidates: Vec<_> =
        relevant.filter(|(home, other)| !offers(doctor, inventory, home, other).is_empty()).collect();
    let here = || candidates.iter().copied().filter(|(home, _)| *home == patient.namespace);
    if name == "default" {
        return here()
            .max_by_key(|(_, other)| (strsim::jaro_winkler(other, patient.object.name()) * 1000.0) as u32);
    }
    let similar = nearest(name, here().map(|(_, other)| other));
    let is_similar =
        |(_, other): &(&str, &str)| Some(*other) == similar || other.contains(name) || name.contains(other);
    here().find(is_similar).or_else(|| candidates.iter().copied().find(|(_, other)| *other == name))
}

/// For one pod among many. Most ask for nothing and are right, so only evidence counts.
pub fn check_in_passing(doctor: &Doctor<'_>, inventory: &Inventory, pod: &Pod<'_>, report: &mut Report) {
    let (namespace, name, label, object) =
        (&*pod.metadata.namespace, pod.spec.account_name(), target::label(pod), target::owner(pod));
    let offered = offers(doctor, inventory, namespace, name);
    if pod.metadata.labels.get(SKIP_LABEL).is_some()
        || misplaced(
            doctor.context(inventory, namespace, name),
            &label,
            pod,
            None,
            offered.is_empty(),
            report,
        )
    {
        return;
    }
    let namesake = object.rsplit('/').next().unwrap_or_default();
    let check = report.about(Step::Account, "account", &label);
    if offered.azure.is_some() && !azure::is_asked_for(&pod.metadata) {
        let message =
            format!("ServiceAccount {name} has an Azure identity, but the pod lacks the label {AZURE_LABEL}");
        check.end(Status::Warning, message, Some(add_azure_label(namespace, &object)));
    } else if name == "default"
        && offered.is_empty()
        && inventory.survey.has(namespace, namesake)
        && !offers(doctor, inventory, namespace, namesake).is_empty()
    {
        check.fault(
            format!("it fell back to ServiceAccount default; {namesake} has an identity"),
            use_account(namespace, &object, namesake),
        );
    }
}
