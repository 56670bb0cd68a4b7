//! The two lists through which the EKS webhook gives identities without annotations.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{decision::keys::Annotations, providers::aws::Keys, text::json};

/// Parses JSON, taking a blank text as an empty list.
fn parse<'a, T: Deserialize<'a> + Default>(text: &'a str) -> serde_json::Result<T> {
    let text = text.trim_start_matches('\u{feff}').trim();
    if text.is_empty() { Ok(T::default()) } else { serde_json::from_str(text) }
}

/// The ServiceAccounts that use EKS Pod Identity.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PodIdentities(BTreeMap<String, BTreeSet<String>>);

impl PodIdentities {
    pub fn parse(text: &str) -> serde_json::Result<Self> {
        #[derive(Default, Deserialize)]
        struct File {
            identities: Option<Vec<Entry>>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Entry {
            namespace: String,
            service_account: String,
        }
        let mut list = Self::default();
        for entry in parse::<File>(text)?.identities.into_iter().flatten() {
            list.0.entry(entry.namespace).or_default().insert(entry.service_account);
        }
        Ok(list)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().flat_map(|(namespace, names)| names.iter().map(move |name| (&**namespace, &**name)))
    }

    pub fn contains(&self, namespace: &str, name: &str) -> bool {
        self.0.get(namespace).is_some_and(|names| names.contains(name))
    }
}

/// The `pod-identity-webhook` ConfigMap, with each entry turned into annotations.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Roles(BTreeMap<String, BTreeMap<String, Annotations>>);

impl Roles {
    /// Also warns of the keys that are not `NAMESPACE/NAME`, which match nothing.
    pub fn parse(config_map: &str, keys: &Keys) -> serde_json::Result<(Self, Vec<String>)> {
        let config_map: Value = parse(config_map)?;
        let text = config_map["data"]["config"].as_str().unwrap_or_default();
        let (mut roles, mut strays) = (Self::default(), Vec::new());
        for (key, fields) in parse::<BTreeMap<String, Option<Map<String, Value>>>>(text)? {
            let Some((namespace, name)) = key.trim().split_once('/') else {
                strays.push(format!("its key {key:?} is not NAMESPACE/NAME"));
                continue;
            };
            let entry = fields
                .into_iter()
                .flatten()
                .filter_map(|(field, value)| annotation(keys, &field, value))
                .collect();
            roles.0.entry(namespace.into()).or_default().insert(name.into(), entry);
        }
        Ok((roles, strays))
    }

    /// In the order in which they are tried: those for every namespace come last.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str, &Annotations)> {
        let namespaces =
            self.0.iter().filter(|(namespace, _)| *namespace != "*").chain(self.0.get_key_value("*"));
        namespaces.flat_map(|(namespace, names)| {
            names.iter().map(move |(name, entry)| (&**namespace, &**name, entry))
        })
    }

    pub fn entry(&self, namespace: &str, name: &str) -> Option<&Annotations> {
        [namespace, "*"].into_iter().find_map(|namespace| self.0.get(namespace)?.get(name))
    }
}

fn annotation<'k>(keys: &'k Keys, field: &str, value: Value) -> Option<(&'k str, String)> {
    let key = match field.to_ascii_lowercase().as_str() {
        "rolearn" => &*keys.role.name,
        "audience" => &*keys.audience.name,
        "useregionalsts" => &*keys.regional_sts.name,
        "tokenexpiration" if value != 0 => &*keys.expiration.name,
        _ => return None,
    };
    (!value.is_null()).then(|| (key, json::text(&value)))
}
