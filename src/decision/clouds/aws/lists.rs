//! The two lists through which the EKS webhook gives identities without annotations.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::decision::keys::{Annotations, Key};

pub const ROLES_CONFIG_MAP: &str = "pod-identity-webhook";

/// Parses JSON, taking a blank text as an empty list.
fn parse<'a, T: Deserialize<'a> + Default>(text: &'a str) -> serde_json::Result<T> {
    let text = text.trim_start_matches('\u{feff}').trim();
    if text.is_empty() { Ok(T::default()) } else { serde_json::from_str(text) }
}

/// The ServiceAccounts that use EKS Pod Identity.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct PodIdentities(HashMap<String, HashSet<String>>);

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

    pub fn contains(&self, namespace: &str, name: &str) -> bool {
        self.0.get(namespace).is_some_and(|names| names.contains(name))
    }
}

/// The `pod-identity-webhook` ConfigMap, with each entry turned into annotations.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Roles(HashMap<String, HashMap<String, Annotations>>);

impl Roles {
    /// Also returns the keys that are not `NAMESPACE/NAME`, which match nothing.
    pub fn parse(text: &str) -> serde_json::Result<(Self, Vec<String>)> {
        let (mut roles, mut strays) = (Self::default(), Vec::new());
        for (key, fields) in parse::<HashMap<String, Option<Map<String, Value>>>>(text)? {
            let Some((namespace, name)) = key.trim().split_once('/') else {
                strays.push(key);
                continue;
            };
            let entry =
                fields.into_iter().flatten().filter_map(|(field, value)| annotation(&field, value)).collect();
            roles.0.entry(namespace.into()).or_default().insert(name.into(), entry);
        }
        Ok((roles, strays))
    }

    pub fn entry(&self, namespace: &str, name: &str) -> Option<&Annotations> {
        [namespace, "*"].into_iter().find_map(|namespace| self.0.get(namespace)?.get(name))
    }
}

fn annotation(field: &str, value: Value) -> Option<(Key, String)> {
    let key = match field.to_ascii_lowercase().as_str() {
        "rolearn" => Key::AwsRole,
        "audience" => Key::AwsAudience,
        "useregionalsts" => Key::AwsRegionalSts,
        "tokenexpiration" if value != 0 => Key::AwsExpiration,
        _ => return None,
    };
    match value {
        Value::Null => None,
        Value::String(text) => Some((key, text)),
        other => Some((key, other.to_string())),
    }
}
