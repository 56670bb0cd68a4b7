//! The entries under `/computeMetadata/v1/`, and how they are listed. Pure.

use heck::ToLowerCamelCase;
use serde_json::{Value, json};

use super::Flags;
use crate::providers::gcp::signin::tokens::DEFAULT_SCOPES;

/// These stand where a request makes a token.
pub const ACCESS_TOKEN: Value = Value::Bool(true);
pub const ID_TOKEN: Value = Value::Bool(false);
/// The folders whose entries' names are data, and so stay out of camel case.
const VERBATIM: [&str; 2] = ["attributes", "service-accounts"];

/// The folder that holds `computeMetadata/v1/`. An entry that is not known is null.
pub fn root(flags: &Flags) -> Value {
    let email = flags.email.as_deref().or(flags.impersonate.as_deref()).unwrap_or("default");
    let account = json!({
        "aliases": ["default"], "email": email, "identity": ID_TOKEN, "scopes": DEFAULT_SCOPES, "token": ACCESS_TOKEN,
    });
    let place = flags.project_number.zip(flags.cluster_location.as_ref());
    let mut root = json!({"computeMetadata": {"v1": {
        "instance": {
            "attributes": {"cluster-location": flags.cluster_location, "cluster-name": flags.cluster_name},
            "service-accounts": {"default": account, email: account},
            "zone": place.map(|(number, zone)| format!("projects/{number}/zones/{zone}")),
        },
        // gcloud takes a server without a number for no server. No project has the number 0.
        "project": {"numeric-project-id": flags.project_number.unwrap_or(0), "project-id": flags.project_id},
        "universe": {"universe-domain": flags.universe_domain},
    }}});
    root.sort_all_objects();
    root
}

fn entries(folder: &Value) -> impl Iterator<Item = (&String, &Value)> {
    folder.as_object().into_iter().flatten().filter(|(_, entry)| !entry.is_null())
}

/// The entry at a path below this one, with its name. A name may itself hold slashes, since a principal can stand in
/// for the email. gcloud halves its `//`.
pub fn find<'a>((name, entry): (&'a str, &'a Value), path: &str) -> Option<(&'a str, &'a Value)> {
    if path.trim_start_matches('/').is_empty() {
        return Some((name, entry));
    }
    entries(entry).find_map(|(name, inner)| {
        let rest = name.split('/').filter(|part| !part.is_empty()).try_fold(path, |rest, part| {
            rest.trim_start_matches('/')
                .strip_prefix(part)
                .filter(|rest| rest.is_empty() || rest.starts_with('/'))
        });
        find((name, inner), rest?)
    })
}

pub fn to_text(entry: &Value) -> String {
    let slash = |inner: &Value| if inner.is_object() { "/" } else { "" };
    match entry {
        Value::String(text) => text.clone(),
        Value::Array(lines) => lines.iter().map(|line| to_text(line) + "\n").collect(),
        Value::Object(_) => entries(entry).flat_map(|(name, inner)| [name, slash(inner), "\n"]).collect(),
        number => number.to_string(),
    }
}

/// It leaves out the tokens.
pub fn to_json((name, entry): (&str, &Value)) -> Value {
    if !entry.is_object() {
        return entry.clone();
    }
    let key = |key: &String| if VERBATIM.contains(&name) { key.clone() } else { key.to_lower_camel_case() };
    let listed = entries(entry).filter(|(_, inner)| !inner.is_boolean());
    listed.map(|(name, inner)| (key(name), to_json((name, inner)))).collect()
}
