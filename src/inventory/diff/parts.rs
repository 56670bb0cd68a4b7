//! The parts of a pod that bear on who it is, and how those of two pods differ.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::decision::{
    config_map::is_named_after,
    pod::{Container, Pod},
    record::Owned,
    rules::Rules,
    shape::{is_address, is_path, is_short_name},
    sidecar,
};

const HIDDEN: &str = "(not shown)";
const DAY: i64 = 86_400;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum PartKind {
    /// The sidecar or the verifier.
    Container,
    Variable,
    Token,
    File,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Place {
    pub container: String,
    pub kind: PartKind,
    /// A variable's name, or a file's path.
    pub name: String,
}

/// With no `from` it is a gain, and with no `to` a loss.
#[derive(Debug, Serialize)]
pub struct Change {
    #[serde(flatten)]
    pub place: Place,
    pub from: Option<String>,
    pub to: Option<String>,
}

/// Has no `Debug`, since a value may be a key.
struct Part {
    value: String,
    may_be_shown: bool,
    is_podvisas: bool,
}

#[derive(Default)]
pub struct Parts {
    containers: BTreeSet<String>,
    parts: BTreeMap<Place, Part>,
}

fn may_be_shown(rules: &Rules, name: &str, value: &str) -> bool {
    match rules.names().flat_map(|names| &names.shapes).find(|(variable, _)| variable == name) {
        Some((_, shape)) => shape(value),
        None if ["KEY", "SECRET", "PASSWORD", "TOKEN"].iter().any(|word| name.contains(word)) => {
            is_path(value)
        }
        // A password can look like any name, so only the settings that injectors are known to give count as one.
        None if ["REGION", "ENDPOINTS", "PROJECT", "DISABLED"].iter().any(|end| name.ends_with(end)) => {
            is_short_name(value)
        }
        None => is_path(value) || is_address(value),
    }
}

impl Parts {
    pub fn of(rules: &Rules, pod: &Pod<'_>) -> Self {
        let (owned, mut all) = (Owned::find(rules, pod), Self::default());
        for container in pod.spec.all_containers() {
            if sidecar::is_helper(container) {
                let value = rules.identifying_args(&container.args).join(" ");
                all.add(
                    container,
                    PartKind::Container,
                    "",
                    Part { value, may_be_shown: true, is_podvisas: true },
                );
            } else {
                all.containers.insert(container.name.to_string());
                all.add_variables(&owned, container);
                all.add_files(&owned, pod, container);
            }
        }
        all
    }

    fn add(&mut self, container: &Container<'_>, kind: PartKind, name: &str, part: Part) {
        self.parts.insert(Place { container: container.name.to_string(), kind, name: name.into() }, part);
    }

    fn add_variables(&mut self, owned: &Owned<'_>, container: &Container<'_>) {
        let rules = owned.rules;
        for source in container.env_from.iter().filter_map(|source| source.config_map_ref.as_ref()) {
            let defaults = rules.injectors.iter().flat_map(|injector| injector.defaults());
            for (name, value) in
                defaults.filter(|it| is_named_after(&source.name, &it.name)).flat_map(|it| it.data)
            {
                let value = format!("{value}, unless envFrom sets it");
                self.add(
                    container,
                    PartKind::Variable,
                    &name,
                    Part { value, may_be_shown: true, is_podvisas: true },
                );
            }
        }
        for variable in container.env.iter().filter(|variable| !variable.is_blank()) {
            let (name, is_podvisas) = (&*variable.name, owned.variable(container, variable));
            if is_podvisas || rules.may_give(name) {
                let is_literal = variable.value_from.is_none();
                let value = if is_literal { variable.value.to_string() } else { "(from the kubelet)".into() };
                let may_be_shown = is_podvisas || !is_literal || may_be_shown(rules, name, &value);
                self.add(container, PartKind::Variable, name, Part { value, may_be_shown, is_podvisas });
            }
        }
    }

    fn add_files(&mut self, owned: &Owned<'_>, pod: &Pod<'_>, container: &Container<'_>) {
        for volume in pod.spec.volumes.iter().filter(|volume| volume.holds_a_token()) {
            for mount in container.volume_mounts.iter().filter(|mount| *mount.name == *volume.name) {
                let is_podvisas = owned.mount(container, mount);
                let mut add = |kind, path: &str, value| {
                    let path = format!("{}/{path}", mount.mount_path.trim_end_matches('/'));
                    self.add(container, kind, &path, Part { value, may_be_shown: true, is_podvisas });
                };
                for token in volume.tokens() {
                    // Pod Identity shortens a day by up to two hours, at random.
                    let seconds = token.expiration_seconds.unwrap_or(3600);
                    let seconds = if (DAY - 7200..DAY).contains(&seconds) { DAY } else { seconds };
                    add(
                        PartKind::Token,
                        &token.path,
                        format!("for {}, lasting {seconds} s", &*token.audience),
                    );
                }
                // The key of a file that podvisa keeps is the hash of its content.
                for item in volume.config_maps().flat_map(|source| source.items.iter()) {
                    add(PartKind::File, &item.path, format!("from the key {}", &*item.key));
                }
            }
        }
    }

    /// What the next pod's own template sets is not podvisa's doing, and neither is a container that only one has.
    pub fn changes_to(&self, next: &Self) -> Vec<Change> {
        let in_both = |place: &&Place| {
            place.kind == PartKind::Container
                || (self.containers.contains(&place.container) && next.containers.contains(&place.container))
        };
        let places: BTreeSet<_> = self.parts.keys().chain(next.parts.keys()).filter(in_both).collect();
        let change = |place: &Place| {
            let (from, to) = (self.parts.get(place), next.parts.get(place));
            let is_same = from.map(|part| &part.value) == to.map(|part| &part.value);
            let shown = |part: &Part| if part.may_be_shown { part.value.clone() } else { HIDDEN.into() };
            (!is_same && to.is_none_or(|part| part.is_podvisas)).then(|| Change {
                place: place.clone(),
                from: from.map(shown),
                to: to.map(shown),
            })
        };
        places.into_iter().filter_map(change).collect()
    }
}
