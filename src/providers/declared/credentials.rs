//! The stored credentials that a declared service replaces.

use serde_json::Value;
use strum::VariantArray;

use super::{
    PREFIX,
    declaration::{Preset, VariableName},
};
use crate::{
    decision::values::is_made_of,
    providers::credentials::{CredentialKind, is_filled_in, names},
    text::yaml,
};

/// For the service with this name in the config.
pub fn kind(name: &str, preset: Option<Preset>, shadowed_by: &[VariableName]) -> CredentialKind {
    // A profile's name shadows the identity too, and is no secret.
    let shadows = shadowed_by.iter().map(|name| &**name).filter(|name| !name.ends_with("_PROFILE"));
    let (ids, secrets): (Vec<_>, Vec<_>) = shadows.partition(|name| name.ends_with("_ID"));
    let mut kind = CredentialKind {
        name: format!("{}-key", preset.as_ref().map_or(name, Preset::as_ref)),
        annotation: format!("{PREFIX}/{name}"),
        variables: names(secrets),
        id_variables: names(ids),
        ..CredentialKind::default()
    };
    match preset {
        Some(Preset::Vault) => {
            kind.name = "vault-token".into();
            kind.variables.push("VAULT_SECRET_ID".into());
            kind.likely_files = &[".vault-token"];
            kind.is_in = Some(is_vault_token);
        }
        Some(Preset::Kubernetes) => {
            kind.name = "kubeconfig".into();
            kind.file_variables = std::mem::take(&mut kind.variables);
            kind.likely_files = &[".kube/config", "kubeconfig"];
            kind.is_in = Some(is_kubeconfig);
        }
        Some(Preset::Databricks) => {
            kind.variables.extend(names(["DATABRICKS_TOKEN", "DATABRICKS_CLIENT_SECRET"]))
        }
        Some(Preset::Alibaba) => kind.variables.push("ALIBABA_CLOUD_ACCESS_KEY_SECRET".into()),
        _ => {}
    }
    kind
}

/// What the presets would replace, so that it is found before anyone has declared them.
pub fn of_presets() -> Vec<CredentialKind> {
    let kinds =
        Preset::VARIANTS.iter().map(|preset| kind(preset.as_ref(), Some(*preset), &preset.shadowed_by()));
    kinds.map(|kind| CredentialKind { needs_config: true, ..kind }).collect()
}

fn is_vault_token(text: &str) -> bool {
    text.split_once('.').is_some_and(|(prefix, rest)| match prefix {
        "hvs" | "hvb" => rest.len() >= 24 && is_made_of(rest, "-_."),
        // Before Vault 1.10.
        "s" => rest.len() == 24 && is_made_of(rest, ""),
        _ => false,
    })
}

/// One that only names a token's file or a program holds no secret.
fn is_kubeconfig(text: &str) -> bool {
    if !text.contains("clusters") || !text.contains("users") {
        return false;
    }
    let file: Value = yaml::read(text).unwrap_or_default();
    let has_secret = |entry: &Value| {
        let fields =
            ["/token", "/password", "/client-key-data", "/client-key", "/auth-provider/config/refresh-token"];
        fields
            .iter()
            .any(|field| entry["user"].pointer(field).and_then(Value::as_str).is_some_and(is_filled_in))
    };
    file["users"].as_array().is_some_and(|users| users.iter().any(has_secret))
}
