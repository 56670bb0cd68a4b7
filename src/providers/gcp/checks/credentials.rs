//! The stored keys and tokens that federation replaces.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use super::concerns::PRIVATE_KEY;
use crate::providers::{
    credentials::{CredentialKind, is_filled_in, names},
    gcp::{
        Gcp,
        inject::{adc::CLI_FILE, keys},
    },
};

pub fn kinds(gcp: &Gcp) -> Vec<CredentialKind> {
    let needs_config = !gcp.settings.covers_all() && gcp.settings.pools.is_empty();
    let kind = |name| CredentialKind::new(name, &keys::GKE_ACCOUNT.name, needs_config);
    let (tokens, mut files): (Vec<_>, Vec<_>) =
        gcp.names.shadowing.iter().cloned().partition(|name| name.contains("ACCESS_TOKEN"));
    files.push(CLI_FILE.into());
    vec![
        CredentialKind {
            variables: names([PRIVATE_KEY]),
            file_variables: files,
            likely_files: &["application_default_credentials.json"],
            is_in: Some(|text| is_key_file(text) || embeds_key_file(text)),
            ..kind("gcp-key")
        },
        CredentialKind { variables: tokens, ..kind("gcp-token") },
    ]
}

/// As the YAML of Thanos and Mimir does.
fn embeds_key_file(text: &str) -> bool {
    let key = text.split_once(r#""private_key":"#).and_then(|(_, rest)| rest.split('"').nth(1));
    key.is_some_and(is_filled_in) && text.contains(r#""service_account""#)
}

/// A file that federates holds no secret. Charts often encode a key once more.
fn is_key_file(text: &str) -> bool {
    let decoded = if text.starts_with('e') { BASE64_STANDARD.decode(text).ok() } else { None };
    let text = decoded.as_deref().unwrap_or(text.as_bytes());
    if !text.starts_with(b"{") {
        return false;
    }
    let file: Value = serde_json::from_slice(text).unwrap_or_default();
    let kind = &file.get("source_credentials").unwrap_or(&file)["type"];
    kind == "service_account" || kind == "authorized_user"
}
