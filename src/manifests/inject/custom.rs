//! Kinds that are not built in, whose controllers make pods in ways of their own.

use std::collections::HashMap;

use super::Run;
use crate::{
    decision::{self, pod::Pod},
    manifests::{Error, Object},
    text::json::list,
};

impl Run<'_> {
    /// Warns of identities that the object's pods should have, and that no template of it can carry.
    pub(super) fn beyond_templates(&self, object: &Object) -> Vec<String> {
        let (templates, mut warnings) = (object.templates(), Vec::new());
        for reference in object.account_references() {
            let namespace = self.namespace_at(object, &reference.parent);
            let name = self.renames.resolve(object, &namespace, reference.name).unwrap_or(reference.name);
            let asks = |home: &str| {
                !decision::offered(self.survey.context(home, name)).0.is_ok_and(|offered| offered.is_empty())
            };
            // Without --namespace, a ServiceAccount of that name may belong to it from elsewhere.
            let homes = self.survey.accounts.get(name).into_iter().flat_map(HashMap::keys);
            let mut possible =
                homes.filter(|home| self.may_be_together(object.namespace_at(&reference.parent), home, name));
            let is_served = |pointer: &String| {
                reference.covers(pointer)
                    && object
                        .read::<Pod<'_>>(pointer)
                        .is_ok_and(|pod| pod.spec.account_name() == reference.name)
            };
            if (asks(&namespace) || possible.any(|home| asks(home))) && !templates.iter().any(is_served) {
                warnings.push(format!(
                    "{} names ServiceAccount {name}, which asks for an identity. No pod template here uses it, \
                     so those pods need the webhook",
                    reference.path()
                ));
            }
        }
        let generated = object.value["spec"]["serviceAccountTemplate"]["metadata"]["annotations"].as_object();
        let mut keys = generated.into_iter().flatten().map(|(key, _)| key);
        if let Some(key) = keys.find(|key| self.survey.config.rules.key(key).is_some()) {
            warnings.push(format!(
                "spec.serviceAccountTemplate has the annotation {key}, so its pods need the webhook"
            ));
        }
        warnings
    }

    /// Like [`Self::inject`], for a kind whose controller may treat the template in its own way.
    pub(super) fn inject_custom(&mut self, object: &mut Object, pointer: &str) -> Result<Vec<String>, Error> {
        let account = match object.read::<Pod<'_>>(pointer) {
            Ok(pod) => pod.spec.account_name().to_owned(),
            Err(_) => {
                return Ok(vec!["left as it is, since it does not have the shape of a pod template".into()]);
            }
        };
        // Such as a SparkApplication, whose `driver.serviceAccount` overrides `driver.template`.
        let nearest = object.account_references().into_iter().rfind(|reference| reference.covers(pointer));
        if let Some(other) = nearest.filter(|reference| reference.name != account) {
            return Ok(vec![format!(
                "left as it is, since it runs as ServiceAccount {account} and {} says {}; name the same one in both",
                other.path(),
                other.name
            )]);
        }
        let before = knative_features(object, pointer);
        let mut warnings = self.inject(object, pointer)?;
        let added = knative_features(object, pointer).into_iter().filter(|feature| !before.contains(feature));
        warnings
            .extend(added.map(|feature| {
                format!("Knative accepts the result only with its feature {feature} enabled")
            }));
        Ok(warnings)
    }
}

/// The parts of a pod that Knative turns away unless a feature flag allows them.
fn knative_features(object: &Object, pointer: &str) -> Vec<&'static str> {
    let Some(template) = object.value.pointer(pointer).filter(|_| object.group() == "serving.knative.dev")
    else {
        return Vec::new();
    };
    let spec = &template["spec"];
    let mut variables = list(&spec["containers"]).iter().flat_map(|each| list(&each["env"]));
    let features = [
        (
            "kubernetes.podspec-fieldref",
            variables.any(|variable| variable["valueFrom"]["fieldRef"].is_object()),
        ),
        ("kubernetes.podspec-init-containers", spec["initContainers"].is_array()),
    ];
    features.into_iter().filter(|(_, is_used)| *is_used).map(|(feature, _)| feature).collect()
}
