//! The stored secrets that a federated credential replaces.

use super::concerns::STATIC_KEYS;
use crate::providers::{
    azure::{Azure, CLIENT},
    credentials::{CredentialKind, is_filled_in, names, settings},
};

/// For Terraform.
const TOOLS_SECRETS: [&str; 1] = ["ARM_CLIENT_SECRET"];
const STORAGE_KEYS: [&str; 6] = [
    "AZURE_STORAGE_KEY",
    "AZURE_STORAGE_ACCOUNT_KEY",
    "AZURE_STORAGE_ACCESS_KEY",
    "AZURE_STORAGE_ACCOUNT_ACCESS_KEY",
    "STORAGE_ACCOUNT_KEY",
    "ARM_ACCESS_KEY",
];

pub fn kinds(azure: &Azure) -> Vec<CredentialKind> {
    let kind = |name| CredentialKind::new(name, &CLIENT.name, azure.settings.is_none());
    vec![
        CredentialKind {
            variables: names(STATIC_KEYS.map(|group| group[0]).into_iter().chain(TOOLS_SECRETS)),
            is_in: Some(is_client_file),
            ..kind("azure-secret")
        },
        CredentialKind {
            variables: names(STORAGE_KEYS),
            likely_variables: &["AZURE_STORAGE_CONNECTION_STRING"],
            is_in: Some(has_connection_string),
            ..kind("azure-key")
        },
    ]
}

/// The SDKs' auth file, or the cloud provider's `azure.json`, where `msi` stands for a managed identity.
fn is_client_file(text: &str) -> bool {
    if !text.starts_with('{') || !text.contains("\"tenantId\"") {
        return false;
    }
    let file: serde_json::Value = serde_json::from_str(text).unwrap_or_default();
    let mut secrets = ["clientSecret", "aadClientSecret"].into_iter().filter_map(|key| file[key].as_str());
    secrets.any(|secret| secret != "msi" && is_filled_in(secret))
}

fn has_connection_string(text: &str) -> bool {
    let is_key = |part: &str| {
        ["AccountKey=", "SharedAccessKey="].iter().any(|key| part.strip_prefix(key).is_some_and(is_filled_in))
    };
    settings(text).any(|line| line.split(';').any(is_key))
}
