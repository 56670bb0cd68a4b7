//! The stored keys that a role replaces, at Amazon or in a store.

use super::concerns::STATIC_KEYS;
use crate::providers::{
    aws::Aws,
    credentials::{CredentialKind, is_filled_in, names, settings},
};

/// As charts and the config files of S3's clients name the secret.
const TOOLS_SECRETS: [&str; 4] = ["SECRET_ACCESS_KEY", "SECRETACCESSKEY", "S3_SECRET_KEY", "S3_SECRETKEY"];

pub fn kinds(aws: &Aws) -> Vec<CredentialKind> {
    vec![CredentialKind {
        variables: names(
            STATIC_KEYS.iter().flat_map(|(_, secrets, _)| secrets.iter().copied()).chain(TOOLS_SECRETS),
        ),
        id_variables: names(STATIC_KEYS.map(|(id, ..)| id)),
        file_variables: names(["AWS_SHARED_CREDENTIALS_FILE"]),
        likely_files: &[".aws/credentials"],
        is_in: Some(has_key_pair),
        id_is_in: Some(has_key_id),
        ..CredentialKind::new("aws-key", &aws.keys.role.name, false)
    }]
}

/// As in the files of Thanos, Tempo and s3cmd. Alone, `secret_key` is more often a web framework's.
fn has_key_pair(text: &str) -> bool {
    let sets = |name: &str| {
        let mut all = settings(text).filter_map(|line| line.split_once(['=', ':']));
        all.any(|(key, value)| key.trim() == name && is_filled_in(value))
    };
    text.contains("secret_key") && sets("access_key") && sets("secret_key")
}

/// The ID of a key that never expires.
fn has_key_id(text: &str) -> bool {
    let is_id =
        |word: &str| word.len() == 20 && word.starts_with("AKIA") && word == word.to_ascii_uppercase();
    text.contains("AKIA") && text.split(|c: char| !c.is_ascii_alphanumeric()).any(is_id)
}
