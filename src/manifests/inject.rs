//! Applies the decision to every pod and pod template among some manifests.

mod custom;

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use super::{Error, Manifests, Object, Survey, helm, kustomize::Renames, templates::dotted};
use crate::{
    config::Config,
    decision::{
        self, Decision, Target,
        config_map::ConfigMap,
        finding::{Finding, extend_with_keys},
        lint,
        pod::Pod,
        record::Record,
        rules::Rules,
    },
};

#[derive(Debug, Default)]
pub struct Outcome {
    /// In their order, each ConfigMap that podvisa adds just before its first user.
    pub objects: Vec<Value>,
    pub warnings: Vec<String>,
    pub refusals: Vec<String>,
}

struct Run<'a> {
    survey: Survey,
    /// From `--namespace`.
    namespace: Option<&'a str>,
    /// The ServiceAccounts that name no namespace.
    without_namespace: HashSet<String>,
    renames: Renames,
    /// By namespace and name. Those that podvisa added have their position in the outcome.
    config_maps: HashMap<(String, String), Option<usize>>,
    outcome: Outcome,
}

pub fn all(manifests: Manifests, config: Config, namespace: Option<&str>) -> Result<Outcome, Error> {
    let assumed = namespace.unwrap_or("default");
    let of_kind = |kind| manifests.0.iter().filter(move |object| object.is(&[""], kind));
    let mut run = Run {
        survey: manifests.survey(config, assumed)?,
        namespace,
        without_namespace: of_kind("ServiceAccount")
            .filter(|object| object.namespace().is_none())
            .map(|object| object.name().into())
            .collect(),
        renames: Renames::among(of_kind("ServiceAccount"), assumed),
        config_maps: of_kind("ConfigMap")
            .map(|object| ((object.namespace().unwrap_or(assumed).into(), object.name().into()), None))
            .collect(),
        outcome: Outcome::default(),
    };
    manifests.0.into_iter().try_for_each(|object| run.add(object))?;
    Ok(run.outcome)
}

impl Run<'_> {
    fn add(&mut self, mut object: Object) -> Result<(), Error> {
        let namespace = self.namespace_at(&object, "");
        let texts = |findings: Vec<Finding>, namespace| {
            findings
                .iter()
                .map(|finding| finding.text(self.survey.config.rules.if_refused(namespace)))
                .collect()
        };
        let mut warnings = if object.is(&[""], "ServiceAccount") {
            texts(
                lint::service_account(self.survey.context(&namespace, object.name()), &object.metadata()?),
                &namespace,
            )
        } else if object.is(&[""], "Namespace") {
            texts(lint::namespace(&self.survey.config.rules, &object.metadata()?), object.name())
        } else {
            self.beyond_templates(&object)
        };
        for pointer in object.templates() {
            let found = match object.template() {
                Some(_) => self.inject(&mut object, &pointer)?,
                None => self.inject_custom(&mut object, &pointer)?,
            };
            warnings.extend(found.into_iter().map(|warning| locate(&object, &pointer, warning)));
            if let Some(template) = object.value.pointer_mut(&pointer) {
                quote_our_values(&self.survey.config.rules, template);
            }
        }
        self.outcome.warnings.extend(warnings.into_iter().map(|warning| object.error(warning).to_string()));
        quote_our_values(&self.survey.config.rules, &mut object.value);
        self.outcome.objects.push(object.value);
        Ok(())
    }

    fn namespace_at(&self, object: &Object, pointer: &str) -> String {
        object.namespace_at(pointer).or(self.namespace).unwrap_or("default").into()
    }

    /// Returns the warnings.
    fn inject(&mut self, object: &mut Object, pointer: &str) -> Result<Vec<String>, Error> {
        let pod: Pod<'_> = object.read(pointer)?;
        let namespace = self.namespace_at(object, pointer);
        if self.survey.selects(&namespace) == Some(false) {
            return Ok(Vec::new());
        }
        let (mut warnings, mut findings) = (Vec::new(), Vec::new());
        // A template with no containers, such as a Kustomize patch, gives only a part of its workload.
        let decided = match pod.spec.containers.is_empty() {
            true => Ok(None),
            false => self.decide(object, pointer, &pod, &mut warnings),
        };
        let mut decision = decided.unwrap_or_else(|refusal| {
            self.outcome.refusals.push(object.error(locate(object, pointer, refusal)).to_string());
            None
        });
        findings.extend(decision.iter_mut().flat_map(|decision| decision.findings.drain(..)));
        let rules = &self.survey.config.rules;
        if !pointer.is_empty() {
            extend_with_keys(&mut findings, lint::workload(rules, &object.metadata()?, &pod.metadata));
        }
        warnings.extend(findings.iter().map(|finding| finding.text(rules.if_refused(&namespace))));
        let Some(decision) = decision else { return Ok(warnings) };

        for config_map in decision.config_maps {
            self.add_config_map(config_map, object, pointer);
        }
        let patched = object.value.pointer_mut(pointer).map(|template| decision.patch.apply(template));
        patched.transpose().map_err(|error| object.error(error))?;
        Ok(warnings)
    }

    fn add_config_map(&mut self, ConfigMap { name, data }: ConfigMap, user: &Object, pointer: &str) {
        let key = (self.namespace_at(user, pointer), name.clone());
        let objects = &mut self.outcome.objects;
        let position = self.config_maps.entry(key).or_insert_with(|| {
            let mut metadata = json!({"name": name});
            user.namespace_at(pointer).inspect(|namespace| metadata["namespace"] = json!(namespace));
            objects
                .push(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}));
            Some(objects.len() - 1)
        });
        if let Some(position) = *position {
            helm::create_before(&mut objects[position], user);
        }
    }

    /// Whether only --namespace could tell if the ServiceAccount `name` in `home` is beside its user.
    fn may_be_together(&self, users_namespace: Option<&str>, home: &str, name: &str) -> bool {
        self.namespace.is_none()
            && (users_namespace.is_none() || (home == "default" && self.without_namespace.contains(name)))
    }

    /// `None` leaves the pod as it is.
    fn decide(
        &self,
        object: &Object,
        pointer: &str,
        pod: &Pod<'_>,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Decision>, String> {
        let (stated, namespace) = (object.namespace_at(pointer), &*self.namespace_at(object, pointer));
        let name = self.renames.resolve(object, namespace, pod.spec.account_name())?;
        let known = self.survey.has(namespace, name);
        if !known {
            let mut namesakes = self
                .survey
                .accounts
                .get(name)
                .into_iter()
                .flatten()
                .filter(|(_, annotations)| !annotations.is_empty());
            if let Some((home, _)) = namesakes.find(|(home, _)| self.may_be_together(stated, home, name)) {
                let likely = stated.unwrap_or(home);
                return Err(format!(
                    "only one of it and ServiceAccount {name} names a namespace, so they may or may not belong together. \
                     Pass --namespace, such as -n {likely}"
                ));
            }
        }
        if !known && Record::read(pod).is_some() {
            warnings
                .push(format!("left as it is, since ServiceAccount {namespace}/{name} is not in the input"));
            return Ok(None);
        }
        let context = self.survey.context(namespace, name);
        let decision = decision::decide(context, pod, Target::Manifest).map_err(|refusal| refusal.message)?;
        if !known && name != "default" {
            warnings.push(format!(
                "ServiceAccount {namespace}/{name} is not in the input, so its annotations are unknown"
            ));
        }
        if decision.injected && self.survey.selects(namespace).is_none() {
            warnings.push(format!(
                "Namespace {namespace} is not in the input, and is taken to match namespaceSelector"
            ));
        }
        // A binding, a Namespace or the config may give the same pod another identity elsewhere.
        let rules = &self.survey.config.rules;
        let by_namespace = !rules.bindings.is_empty()
            || !rules.namespace_selector.is_empty()
            || !self.survey.namespaces.is_empty()
            || rules.names().any(|names| names.differs_by_namespace);
        if by_namespace && stated.or(self.namespace).is_none() {
            warnings.push(
                "it names no namespace and is taken to be in `default`; pass --namespace if it is not".into(),
            );
        }
        Ok(Some(decision))
    }
}

/// A built-in workload has one template, which needs no name.
fn locate(object: &Object, pointer: &str, message: String) -> String {
    if object.template().is_some() { message } else { format!("{}: {message}", dotted(pointer)) }
}

/// `podvisa.dev/gcp: true` means what it seems to, but the API server takes only strings.
fn quote_our_values(rules: &Rules, object: &mut Value) {
    for map in ["/metadata/annotations", "/metadata/labels"] {
        for (key, value) in object.pointer_mut(map).and_then(Value::as_object_mut).into_iter().flatten() {
            if (value.is_boolean() || value.is_number())
                && (rules.key(key).is_some()
                    || key == decision::keys::REPAIR_ANNOTATION
                    || rules.names().any(|names| names.asking_label == Some(key)))
            {
                *value = value.to_string().into();
            }
        }
    }
}
