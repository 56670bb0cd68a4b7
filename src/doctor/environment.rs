//! What the kubelet will put into a container from Secrets and ConfigMaps, which admission cannot see.

use std::{cell::RefCell, collections::BTreeMap, fmt, path::Path};

use serde_json::{Value, json};

use super::snapshot::Snapshot;
use crate::{
    decision::{
        container::{FileContent, Files},
        identity::Grant,
        rules::Rules,
    },
    inventory::{credentials::containers::Volume, kinds::Link},
    k8s::api,
    text::json::list,
};

/// A snapshot's Secrets and ConfigMaps, as one pod sees them.
pub struct Environment<'a> {
    snapshot: &'a Snapshot,
    rules: &'a Rules,
    namespace: String,
    spec: &'a Value,
    /// The sources that were needed and could not be read.
    pub unread: RefCell<BTreeMap<Link, &'a api::Error>>,
}

impl fmt::Debug for Environment<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Environment").finish_non_exhaustive()
    }
}

/// A container whose `env` holds all that could be learnt.
pub struct Resolved {
    pub container: Value,
    /// Where each variable that `envFrom` offers comes from.
    pub offered: BTreeMap<String, Link>,
}

impl<'a> Environment<'a> {
    pub fn new(snapshot: &'a Snapshot, namespace: &str, pod: &'a Value) -> Self {
        let rules = &snapshot.config().rules;
        Self { snapshot, rules, namespace: namespace.into(), spec: &pod["spec"], unread: RefCell::default() }
    }

    fn source<'v>(&self, holder: &'v Value, fields: [&str; 2]) -> Option<(Link, &'v Value)> {
        Link::named_in(&self.namespace, holder, fields).filter(|(link, _)| link.is_plausible())
    }

    /// `None` if it could not be read. An object that does not exist has no data.
    fn data(&self, source: &Link) -> Option<&'a Value> {
        let read = self.snapshot.objects.get(source);
        let object = read.map_err(|error| self.unread.borrow_mut().insert(source.clone(), error)).ok()?;
        Some(object.map_or(&Value::Null, |object| &object.value["data"]))
    }

    /// Messages quote values, so a Secret's stays unknown unless it says who the pod is. One that should,
    /// and looks like something else, is known to be wrong and gets a text in its place.
    fn variable(&self, name: &str, value: &str, source: &Link, grant: &Grant) -> Value {
        let mut shapes = self.rules.names().flat_map(|names| &names.shapes);
        let is_expected = shapes.any(|(variable, shape)| variable == name && shape(value.trim()))
            || grant.variables.iter().any(|ours| ours.name == name && ours.value.as_deref() == Some(value));
        match self.rules.identifies(name) {
            _ if !source.is_secret() || value.is_empty() => json!({"name": name, "value": value}),
            true if is_expected => json!({"name": name, "value": value}),
            true => {
                json!({"name": name, "value": format!("(a value from {}, not shown)", source.reference())})
            }
            false => json!({"name": name, "valueFrom": {}}),
        }
    }

    /// `base` holds the variables that yield to `envFrom`, and `is_given` says which ones beat it.
    pub fn resolve(
        &self,
        name: &str,
        grant: &Grant,
        base: Vec<Value>,
        is_given: impl Fn(&str) -> bool,
    ) -> Option<Resolved> {
        let own = list(&self.spec["initContainers"])
            .iter()
            .chain(list(&self.spec["containers"]))
            .find(|each| each["name"] == name)?;
        let (mut env, mut offered, mut unknown) = (base, BTreeMap::new(), Vec::new());
        for entry in list(&own["envFrom"]) {
            let Some((source, _)) = self.source(entry, ["secretRef", "configMapRef"]) else { continue };
            let Some(data) = self.data(&source) else {
                unknown.push(entry);
                continue;
            };
            for (key, value) in data.as_object().into_iter().flatten() {
                let name = format!("{}{key}", entry["prefix"].as_str().unwrap_or_default());
                if !is_given(&name) {
                    env.retain(|earlier| earlier["name"] != name);
                    env.push(self.variable(&name, value.as_str().unwrap_or_default(), &source, grant));
                    offered.insert(name, source.clone());
                }
            }
        }
        for variable in list(&own["env"]) {
            let name = variable["name"].as_str().unwrap_or_default();
            // Other Secrets are none of doctor's business.
            let matters = self.rules.may_give(name)
                || self.rules.names().any(|names| names.shadowing.iter().any(|other| other == name));
            let source =
                self.source(&variable["valueFrom"], ["secretKeyRef", "configMapKeyRef"]).filter(|_| matters);
            let resolved =
                match source.and_then(|(source, reference)| Some((self.data(&source)?, source, reference))) {
                    Some((data, source, reference)) => {
                        match reference["key"].as_str().and_then(|key| data[key].as_str()) {
                            Some(value) => self.variable(name, value, &source, grant),
                            None if reference["optional"] == true => continue,
                            None => variable.clone(),
                        }
                    }
                    None => expand(variable, &env),
                };
            env.retain(|earlier| earlier["name"] != name);
            env.push(resolved);
        }
        let mut container = own.clone();
        (container["env"], container["envFrom"]) = (env.into(), json!(unknown));
        Some(Resolved { container, offered })
    }
}

/// Fills in `$(NAME)` from the variables before it.
fn expand(variable: &Value, earlier: &[Value]) -> Value {
    let Some(text) = variable["value"].as_str().filter(|text| text.contains("$(") && !text.contains("$$"))
    else {
        return variable.clone();
    };
    let known = earlier.iter().filter_map(|each| each["name"].as_str().zip(each["value"].as_str()));
    let text = known.fold(text.to_owned(), |text, (name, value)| text.replace(&format!("$({name})"), value));
    json!({"name": variable["name"], "value": text})
}

impl Files for Environment<'_> {
    fn read(&self, volume: &str, path: &Path) -> FileContent<'_> {
        let Volume { sources, tokens, has_other_files } = Volume::read(&self.namespace, self.spec, volume);
        let mut items = sources.iter().flat_map(|(_, items)| items);
        let is_folder = path.components().next().is_none()
            || items.any(|(_, inner)| path != inner && Path::new(inner).starts_with(path));
        let mut is_unknown = is_folder || has_other_files || tokens.iter().any(|(token, _)| path == token);
        for (source, items) in sources.iter().filter(|(source, _)| source.is_plausible() && !is_folder) {
            let listed = items.iter().find(|(_, inner)| path == inner).map(|(key, _)| &**key);
            let key = if items.is_empty() { path.components().as_path().to_str() } else { listed };
            match key.map(|key| self.data(source).map(|data| data[key].as_str())) {
                Some(Some(Some(text))) => return FileContent::Text(text),
                Some(None) => is_unknown = true,
                _ => {}
            }
        }
        if is_unknown { FileContent::Unknown } else { FileContent::Absent }
    }
}
