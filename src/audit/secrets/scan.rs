//! Finds the credentials among one container's variables and files.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use crate::{
    inventory::{
        credentials::{
            Carried,
            containers::{Container, Mount, Variable},
        },
        kinds::Link,
    },
    providers::credentials::{Catalog, Neighbours, Summary, Use},
};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Found<'a> {
    pub variable: Option<String>,
    pub file: Option<String>,
    /// Its position in the catalog.
    pub kind: usize,
    /// `None` for a value in the pod itself.
    pub source: Option<&'a Link>,
    pub key: Option<&'a str>,
    /// Whether its value could not be read.
    pub is_by_name: bool,
}

/// The value of a variable, or the content of a file.
#[derive(Clone, Copy)]
struct Held<'a> {
    source: Option<&'a Link>,
    key: Option<&'a str>,
    /// `None` where it could not be read.
    summary: Option<&'a Summary>,
}

impl Held<'_> {
    fn is_in_secret(self) -> bool {
        self.source.is_some_and(|source| source.is_secret())
    }

    fn may_be_set(self) -> bool {
        self.summary.is_none_or(|summary| summary.is_set)
    }

    /// For a place whose name suggests the kind. Only a Secret is taken to hold one unseen.
    fn may_hold(self, kind: usize) -> bool {
        self.summary.map_or(self.is_in_secret(), |summary| summary.holds.contains(&kind))
    }
}

pub struct Scan<'a> {
    carried: &'a Carried,
    container: &'a Container,
    /// A folder stands for the files of a source that could not be read.
    files: BTreeMap<PathBuf, Vec<Held<'a>>>,
    /// Public halves, which count where nothing else of their kind is found.
    ids: Vec<Found<'a>>,
    pub found: Vec<Found<'a>>,
    pub unread: BTreeSet<&'a Link>,
    /// The variables that name a file of the image, or of a volume that something else fills.
    pub unseen: Vec<String>,
}

impl<'a> Scan<'a> {
    pub fn of(carried: &'a Carried, container: &'a Container) -> Self {
        let mut scan = Self {
            carried,
            container,
            files: BTreeMap::new(),
            ids: Vec::new(),
            found: Vec::new(),
            unread: BTreeSet::new(),
            unseen: Vec::new(),
        };
        container.mounts.iter().for_each(|mount| scan.mount(mount));
        let variables = scan.variables();
        for (name, held) in &variables {
            scan.check_variable(name, *held);
        }
        scan.check_neighbours(&variables);
        for (path, all) in scan.files.clone() {
            // A ConfigMap's files are mostly scripts and examples, so one counts only where a variable names it.
            all.into_iter().filter(|held| held.is_in_secret()).for_each(|held| scan.check_file(&path, held));
        }
        for id in std::mem::take(&mut scan.ids) {
            if scan.found.iter().all(|found| found.kind != id.kind) {
                scan.found.push(id);
            }
        }
        scan
    }

    fn catalog(&self) -> &'a Catalog {
        &self.carried.catalog
    }

    /// `None` for a key that its source lacks.
    fn key(&mut self, source: &'a Link, key: &'a str) -> Option<Held<'a>> {
        let summary = match self.carried.contents.get(source) {
            Some(keys) => Some(keys.get(key)?),
            None => None,
        };
        Some(Held { source: Some(source), key: Some(key), summary })
    }

    fn mount(&mut self, mount: &'a Mount) {
        for (source, items) in &mount.volume.sources {
            let keys = self.carried.contents.get(source);
            if keys.is_none() && source.is_secret() {
                self.unread.insert(source);
            }
            // Each key with its path in the volume.
            let listed: Vec<(&str, &str)> = match keys {
                _ if !items.is_empty() => items.iter().map(|(key, path)| (&**key, &**path)).collect(),
                Some(keys) => keys.keys().map(|key| (&**key, &**key)).collect(),
                None if !mount.sub_path.is_empty() => vec![(&mount.sub_path, &mount.sub_path)],
                None => {
                    let folder = Held { source: Some(source), key: None, summary: None };
                    self.files.entry(mount.path.clone().into()).or_default().push(folder);
                    continue;
                }
            };
            for (key, path) in listed {
                if let Ok(rest) = Path::new(path).strip_prefix(&mount.sub_path)
                    && let Some(held) = self.key(source, key)
                {
                    let path = Path::new(&mount.path).components().chain(rest.components()).collect();
                    self.files.entry(path).or_default().push(held);
                }
            }
        }
    }

    /// As the kubelet sets them, where a later one replaces an earlier one.
    fn variables(&mut self) -> BTreeMap<String, Held<'a>> {
        let mut all = BTreeMap::new();
        for (source, prefix) in &self.container.env_from {
            let Some(keys) = self.carried.contents.get(source) else {
                self.unread.insert(source);
                continue;
            };
            for (key, summary) in keys {
                let held = Held { source: Some(source), key: Some(key), summary: Some(summary) };
                all.insert(format!("{prefix}{key}"), held);
            }
        }
        for (name, variable) in &self.container.env {
            let held = match variable {
                Variable::Literal(summary, taken) => {
                    // In `postgres://app:$(PASSWORD)@db`, the credential comes from where the password does.
                    let password = taken.iter().find(|name| name.to_ascii_uppercase().contains("PASS"));
                    let from: Option<&Held<'_>> = password.and_then(|name| all.get(name));
                    let (source, key) = from.map_or((None, None), |from| (from.source, from.key));
                    Some(Held { source, key, summary: Some(summary) })
                }
                Variable::Alias(other) => all.get(other).copied(),
                Variable::Key(source, key) => {
                    // A missing key that is optional leaves the earlier value.
                    let Some(held) = self.key(source, key) else { continue };
                    if held.summary.is_none() {
                        self.unread.insert(source);
                    }
                    Some(held)
                }
                Variable::Other => None,
            };
            match held {
                Some(held) => all.insert(name.clone(), held),
                None => all.remove(name),
            };
        }
        all
    }

    fn add(&mut self, kind: usize, role: Use, place: (Option<&str>, Option<&Path>), held: Held<'a>) {
        let found = Found {
            variable: place.0.map(Into::into),
            file: place.1.map(|path| path.display().to_string()),
            kind,
            source: held.source,
            key: held.key,
            is_by_name: held.summary.is_none(),
        };
        let is_same = |other: &Found<'_>| {
            let kinds = &self.catalog().kinds;
            let is_replaced_alike = kinds[other.kind].annotation == kinds[kind].annotation;
            let is_same_key =
                found.source.is_some() && (other.source, other.key) == (found.source, found.key);
            is_replaced_alike
                && (is_same_key || (found.variable.is_some() && other.variable == found.variable))
        };
        if role == Use::Id {
            self.ids.push(found);
        } else if !self.found.iter().any(is_same) {
            self.found.push(found);
        }
    }

    fn add_content(&mut self, place: (Option<&str>, Option<&Path>), held: Held<'a>) {
        let Some(summary) = held.summary else { return };
        summary.holds.iter().for_each(|kind| self.add(*kind, Use::Secret, place, held));
        summary.holds_ids.iter().for_each(|kind| self.add(*kind, Use::Id, place, held));
    }

    fn check_variable(&mut self, name: &str, held: Held<'a>) {
        let (catalog, place) = (self.catalog(), (Some(name), None));
        // Outside a Secret, a name such as `USE_VAULT_TOKEN` is more likely a setting.
        let named = match held.is_in_secret() {
            true => catalog.named_with_prefix(name).or_else(|| catalog.named(held.key?)),
            false => catalog.named(name),
        };
        if let Some((kind, role)) = named.filter(|_| held.may_be_set()) {
            let paths = held.summary.and_then(|summary| summary.paths.as_deref());
            let files: Vec<_> =
                paths.iter().flat_map(|all| all.split(':')).flat_map(|it| self.at(it)).collect();
            match role {
                Use::Secret if !files.is_empty() => {
                    let filled = files.iter().filter(|(_, file)| file.may_be_set());
                    filled.for_each(|(path, file)| self.add(kind, role, (Some(name), Some(path)), *file));
                }
                Use::Secret | Use::Id => self.add(kind, role, place, held),
                Use::File if !files.is_empty() => {
                    let holding = files.iter().filter(|(_, file)| file.may_hold(kind));
                    holding.for_each(|(path, file)| self.add(kind, role, (Some(name), Some(path)), *file));
                }
                Use::File if paths.is_some_and(|path| self.cannot_see(path)) => self.unseen.push(name.into()),
                Use::File | Use::Likely if held.may_hold(kind) => self.add(kind, role, place, held),
                Use::File | Use::Likely => {}
            }
        }
        self.add_content(place, held);
    }

    /// What may be at a path. It returns podvisa's own spelling, since the one given may be a Secret's text.
    fn at(&self, path: &str) -> Vec<(PathBuf, Held<'a>)> {
        let path = Path::new(path);
        let places = [Some(path), path.parent()].into_iter().flatten();
        let entries = places.filter_map(|place| self.files.get_key_value(place));
        let all = entries.flat_map(|(place, all)| all.iter().map(|held| (place.clone(), *held)));
        all.filter(|(place, held)| place == path || held.key.is_none()).collect()
    }

    /// Beside a token of its own, a file that podvisa cannot see is taken to federate.
    fn cannot_see(&self, path: &str) -> bool {
        let mounts = &self.container.mounts;
        let holders = mounts.iter().filter(|mount| Path::new(path).starts_with(&mount.path));
        let is_known =
            holders.max_by_key(|mount| mount.path.len()).is_some_and(|mount| !mount.volume.has_other_files);
        !is_known
            && mounts.iter().flat_map(|mount| &mount.volume.tokens).all(|(_, audience)| audience.is_empty())
    }

    fn check_neighbours(&mut self, variables: &BTreeMap<String, Held<'a>>) {
        for (at, kind) in self.catalog().kinds.iter().enumerate() {
            let Some(by) = kind.by_neighbours else { continue };
            let names_service =
                |held: &Held<'_>| held.summary.is_some_and(|it| it.names_services.contains(&at));
            let naming = variables.iter().filter(|(_, held)| names_service(held)).map(|(name, _)| &**name);
            let neighbours =
                Neighbours { image: self.container.image.as_deref(), naming_service: naming.collect() };
            for (name, held) in variables {
                if held.may_be_set() && (by.holds)(name, &neighbours) {
                    self.add(at, Use::Secret, (Some(name), None), *held);
                }
                // Bitnami's charts and Docker's own images pass it as a file.
                if name.strip_suffix("_FILE").is_some_and(|stem| (by.holds)(stem, &neighbours)) {
                    let path = held.summary.and_then(|summary| summary.paths.as_deref());
                    for (path, file) in path.map(|path| self.at(path)).unwrap_or_default() {
                        if file.may_be_set() {
                            self.add(at, Use::Secret, (Some(name), Some(&path)), file);
                        }
                    }
                }
            }
        }
    }

    fn check_file(&mut self, path: &Path, held: Held<'a>) {
        let place = (None, Some(path));
        match held.key.and_then(|key| self.catalog().named(key)) {
            Some((kind, role @ (Use::Secret | Use::Id))) if held.may_be_set() => {
                self.add(kind, role, place, held)
            }
            _ => {}
        }
        self.add_content(place, held);
        if held.summary.is_none() {
            let is_usual = |end: &&str| match held.key {
                Some(_) => path.ends_with(end),
                None => Path::new(end).parent().is_some_and(|folder| folder != "" && path.ends_with(folder)),
            };
            let kind = self.catalog().kinds.iter().position(|kind| kind.likely_files.iter().any(is_usual));
            kind.into_iter().for_each(|kind| self.add(kind, Use::Likely, place, held));
        }
    }
}
