//! Step 3: the pod has what it asks for, nothing shadows it, and the cloud's rule admits it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context as _;
use serde_json::Value;

use super::{
    Doctor,
    report::{Report, Status, Step},
    target::{self, Patient, State, kubectl},
};
use crate::{
    cluster::api,
    decision::{
        self, Context,
        clouds::{
            Identities, aws, azure,
            gcp::{self, Delivery, sidecar},
        },
        config_map::{ADC, is_named_after, sha256},
        drift,
        pod::{Container, Pod},
        record::Owned,
    },
    trust::{self, Caller, Verdict},
};

/// The variables that SDKs prefer to these identities.
fn static_keys(identities: &Identities) -> Vec<&'static str> {
    let keys = [
        identities.aws.as_ref().map(|_| aws::STATIC_KEY),
        identities.azure.as_ref().map(|_| azure::STATIC_KEY),
    ];
    keys.into_iter().flatten().collect()
}

/// Whether a container points Google's SDKs at a file with no projected token beside it.
fn has_google_key_file(pod: &Pod<'_>, container: &Container<'_>) -> bool {
    let holds_token = |name: &str| pod.spec.volumes.iter().any(|v| &*v.name == name && v.holds_a_token());
    let Some(file) = container.variable(gcp::CREDENTIALS) else { return false };
    let mut holders = container.volume_mounts.iter().filter(|mount| file.starts_with(&*mount.mount_path));
    let from_secret = holders
        .any(|mount| pod.spec.volumes.iter().any(|volume| *volume.name == *mount.name && volume.is_secret()));
    from_secret || !container.volume_mounts.iter().any(|mount| holds_token(&mount.name))
}

pub fn check(
    doctor: &Doctor<'_>,
    context: Context<'_>,
    pod: &Pod<'_>,
    state: &State,
    identities: &Identities,
    asked: bool,
    report: &mut Report,
) {
    let (label, namespace, owner) = (target::label(pod), &*pod.metadata.namespace, target::owner(pod));
    let check = report.about(Step::Identity, "pod", &label);
    match drift::judge(context, pod) {
        Some(drift) if doctor.installation.doubt.is_some() && drift.kind == drift::Kind::Outdated => {
            check.not_run(format!("by the default config, {}", drift.message));
        }
        Some(drift) => check.fault(drift.message, target::replace(pod)),
        None if asked && !identities.is_empty() => {
            check.pass("the pod has what its ServiceAccount asks for now")
        }
        None => {}
    }

    for container in pod.spec.all_containers() {
        let google =
            (identities.gcp.is_some() && has_google_key_file(pod, container)).then_some(gcp::CREDENTIALS);
        for key in
            static_keys(identities).into_iter().filter(|key| container.variable(key).is_some()).chain(google)
        {
            let fix = match owner.starts_with("pod/") {
                true => format!("{}  # then create it without {key}", kubectl(namespace, ["delete", &owner])),
                false => {
                    kubectl(namespace, ["set", "env", &owner, "-c", &container.name, &format!("{key}-")])
                }
            };
            let message =
                format!("container {} sets {key}, which SDKs prefer to the pod's identity", &*container.name);
            report.about(Step::Identity, "static-key", &label).fault(message, fix);
        }
        let own_role = container.variable(aws::ROLE).filter(|own| {
            identities.aws.as_ref().and_then(aws::Aws::role).is_some_and(|role| **role != **own)
        });
        if let Some(own) = own_role.filter(|_| asked && !report.has_fault_in(Step::Identity)) {
            let message = format!(
                "container {} chooses its own role, {own}; the checks below are of the ServiceAccount's",
                &*container.name
            );
            report.about(Step::Identity, "own-role", &label).end(Status::Warning, message, None);
        }
    }

    let mut statuses = state.status.init_container_statuses.iter().flatten();
    if let Some(status) = statuses.find(|status| status.name == sidecar::NAME) {
        let check = report.about(Step::Identity, "sidecar", &label);
        match status.state.as_ref().and_then(|state| state.waiting.as_ref()?.reason.as_deref()) {
            Some(reason) if reason != "PodInitializing" => {
                let fix = format!(
                    "{}  # its image is gcp.metadataImage",
                    kubectl(namespace, ["describe", "pod", &pod.metadata.name])
                );
                check.fault(format!("the metadata sidecar does not start: {reason}"), fix);
            }
            _ if !asked => {}
            _ if status.started == Some(true) => check.pass("the metadata sidecar is serving"),
            _ => check.not_run("the metadata sidecar has not started yet"),
        }
    }
}

/// Objects that pods read, gathered so that each is fetched once.
#[derive(Default)]
pub struct Needs {
    /// The keys of each ConfigMap, by namespace and name.
    files: BTreeMap<(String, String), BTreeSet<String>>,
    /// For each `envFrom` source, by namespace and `RESOURCE/NAME`: the keys that it must not have.
    sources: BTreeMap<(String, String), BTreeSet<&'static str>>,
}

impl Needs {
    pub fn add_template(&mut self, context: Context<'_>, patient: &Patient, pod: &Pod<'_>) {
        let gcp = decision::decide(context, pod, decision::Target::Manifest)
            .ok()
            .and_then(|decision| decision.identities.gcp);
        if let Some(Delivery::OwnFile(name)) = gcp.map(|gcp| gcp.delivery) {
            self.files
                .entry((patient.namespace.clone(), name.to_string()))
                .or_default()
                .insert("config".into());
        }
    }

    /// Secrets are read only for a pod that the user named.
    pub fn add_pod(&mut self, pod: &Pod<'_>, identities: &Identities, asked: bool) {
        let (namespace, owned) = (&pod.metadata.namespace, Owned::find(pod));
        let ours = pod.spec.volumes.iter().filter(|volume| owned.volumes.contains(&&*volume.name));
        for source in ours.flat_map(|volume| volume.config_maps()) {
            let keys = source.items.iter().map(|item| item.key.to_string());
            self.files.entry((namespace.to_string(), source.name.to_string())).or_default().extend(keys);
        }
        let sources = pod.spec.all_containers().flat_map(|container| container.env_from.iter());
        for source in sources.filter(|source| asked && source.prefix.is_empty() && !Owned::env_source(source))
        {
            let named = [("secrets", &source.secret_ref), ("configmaps", &source.config_map_ref)];
            for (resource, named) in
                named.into_iter().filter_map(|(resource, named)| Some((resource, named.as_ref()?)))
            {
                self.sources
                    .entry((namespace.to_string(), format!("{resource}/{}", &*named.name)))
                    .or_default()
                    .extend(static_keys(identities));
            }
        }
    }

    pub async fn check(self, doctor: &Doctor<'_>, report: &mut Report) {
        let read = async |namespace: &str, object: &str| {
            api::optional(
                api::get_as::<Value>(&doctor.client, &format!("/api/v1/namespaces/{namespace}/{object}"))
                    .await,
            )
        };
        for ((namespace, name), keys) in self.files {
            let check = report.about(Step::Identity, "config-map", &format!("{namespace}/configmap/{name}"));
            let fix = match (name == ADC, is_named_after(&name, ADC)) {
                (true, _) => {
                    let home = doctor.installation.namespace.as_deref().unwrap_or("podvisa");
                    format!(
                        "{}  # podvisa restores it while it runs",
                        kubectl(home, ["logs", "-l", "app.kubernetes.io/name=podvisa"])
                    )
                }
                (false, true) => "podvisa inject -f MANIFESTS | kubectl apply -f -".into(),
                (false, false) => kubectl(
                    &namespace,
                    [
                        "create",
                        "configmap",
                        &name,
                        &format!("--from-file={}=FILE", keys.first().map_or("config", |key| key)),
                    ],
                ),
            };
            let is_right = |object: &Value, key: &String| {
                object["data"][key]
                    .as_str()
                    .is_some_and(|text| !is_named_after(&name, ADC) || sha256(text) == *key)
            };
            match read(&namespace, &format!("configmaps/{name}")).await {
                Err(error) => check.not_run(format!("cannot read it: {error}")),
                Ok(None) => {
                    check.fault("it is missing, so pods do not start and running ones get no new token", fix)
                }
                Ok(Some(object)) => match keys.iter().find(|key| !is_right(&object, key)) {
                    Some(key) => check.fault(format!("its key {key} is missing or was edited"), fix),
                    None => check.pass("it holds the files that the pods read"),
                },
            }
        }
        for ((namespace, object), keys) in self.sources.into_iter().filter(|(_, keys)| !keys.is_empty()) {
            let check = report.about(Step::Identity, "static-key", &format!("{namespace}/{object}"));
            match read(&namespace, &object).await.map(|found| {
                keys.into_iter()
                    .find(|key| found.as_ref().is_some_and(|found| found["data"][key].is_string()))
            }) {
                Err(error) => check.not_run(format!("cannot look for a static key in it: {error}")),
                Ok(Some(key)) => {
                    let fix = kubectl(
                        &namespace,
                        ["patch", &object, "-p", &serde_json::json!({"data": {key: null}}).to_string()],
                    );
                    check.fault(
                        format!("it gives the pod {key} by envFrom, which SDKs prefer to the pod's identity"),
                        fix,
                    );
                }
                Ok(None) => {}
            }
        }
    }
}

pub fn rules(
    doctor: &Doctor<'_>,
    identities: &Identities,
    caller: Caller<'_>,
    report: &mut Report,
) -> anyhow::Result<()> {
    if doctor.rules.is_empty() {
        report.about(Step::Identity, "rule", "").not_run("pass --rule FILE to compare the cloud's rule");
    }
    for (file, document) in doctor.rules {
        let (cloud, verdict) = trust::compare(document, identities, caller, &doctor.installation.config)
            .with_context(|| format!("{file} is not an AWS role or trust policy, a Google IAM policy, or Azure federated credentials"))?;
        let (check, fix) =
            (report.about(Step::Identity, "rule", file), doctor.trust_commands(identities, caller, cloud));
        match verdict {
            Verdict::Admits => check.pass("the rule admits the pod"),
            Verdict::TooWide(why) | Verdict::Differs(why) => check.fault(why, fix),
            Verdict::CannotTell(why) => check.not_run(why),
        }
    }
    Ok(())
}
