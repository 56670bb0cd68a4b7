//! JSON Patch operations, and the edits of a list or a map that they add up to.

use std::fmt::Display;

use serde::Serialize;
use serde_json::{Value, value::RawValue};

use crate::decision::pod::Map;

/// Holds its value as JSON text, which costs far less than a tree.
#[derive(Debug, Serialize)]
#[serde(tag = "op", rename_all = "lowercase")]
pub enum Operation {
    Add { path: String, value: Box<RawValue> },
    Remove { path: String },
}

impl Operation {
    pub fn add(path: String, value: &impl Serialize) -> Self {
        // Only a map with keys that are not strings could fail, and the plan has none.
        Self::Add { path, value: serde_json::value::to_raw_value(value).unwrap_or_default() }
    }

    /// Removes a label or an annotation.
    pub fn remove_key(map: &str, key: &str) -> Self {
        Self::Remove { path: key_path(map, key) }
    }
}

/// Applies `patch` to a pod or a pod template.
pub fn apply(pod: &mut Value, patch: &[Operation]) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let patch: json_patch::Patch = serde_json::from_str(&serde_json::to_string(patch)?)?;
    Ok(json_patch::patch(pod, &patch)?)
}

fn key_path(map: &str, key: &str) -> String {
    format!("/metadata/{map}/{}", json_patch::jsonptr::Token::new(key).encoded())
}

#[derive(Clone, Copy)]
pub enum End {
    Front,
    Back,
}

/// Removes the items at `stale`, which ascend, from a list of `length`, then adds `fresh`.
pub fn edit_list<T: Serialize>(
    patch: &mut Vec<Operation>,
    path: impl Display,
    length: usize,
    stale: &[usize],
    fresh: &[T],
    end: End,
) {
    patch.extend(stale.iter().rev().map(|at| Operation::Remove { path: format!("{path}/{at}") }));
    if length == 0 && !fresh.is_empty() {
        return patch.push(Operation::add(path.to_string(), &fresh));
    }
    patch.extend(fresh.iter().enumerate().map(|(at, item)| match end {
        End::Front => Operation::add(format!("{path}/{at}"), item),
        End::Back => Operation::add(format!("{path}/-"), item),
    }));
}

/// Gives each key of `wanted` its value in the labels or annotations, or removes it.
pub fn edit_map(patch: &mut Vec<Operation>, name: &str, map: &Map<'_>, wanted: &[(&str, Option<&str>)]) {
    let changes = wanted.iter().filter(|(key, value)| map.get(key) != *value);
    if map.is_empty() {
        let whole: std::collections::BTreeMap<_, _> = changes.copied().collect();
        return patch
            .extend((!whole.is_empty()).then(|| Operation::add(format!("/metadata/{name}"), &whole)));
    }
    patch.extend(changes.map(|(key, value)| match value {
        Some(value) => Operation::add(key_path(name, key), value),
        None => Operation::remove_key(name, key),
    }));
}
