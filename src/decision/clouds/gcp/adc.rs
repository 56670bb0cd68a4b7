//! Makes Google's Application Default Credentials (ADC) file.
//!
//! A file's key in the ConfigMap is the hash of its bytes, and running pods hold that key. So a
//! release that changes the bytes must still be able to make the old ones in [`rebuild`].

use serde_json::json;

use super::{CREDENTIALS, Choices, Federation, MOUNT_PATH, TOKEN, settings::DEFAULT_UNIVERSE};
use crate::{
    config::Config,
    decision::{
        clouds::Facts,
        config_map::{Data, sha256},
        grant::{Content, Dir, File, Grant, Role, Wanted},
        keys::BOTO_ANNOTATION,
    },
};

pub const JWT: &str = "urn:ietf:params:oauth:token-type:jwt";

/// For a file that podvisa writes.
pub fn kept(federation: &Federation, choices: &Choices, universe: &str, dir: &Dir<'_>) -> Grant {
    let mut file = json!({
        "type": "external_account",
        "audience": federation.sts_audience(),
        "subject_token_type": JWT,
        "token_url": format!("https://sts.{universe}/v1/token"),
        "credential_source": {"file": dir.file(TOKEN)},
    });
    if let Some(email) = &choices.email {
        file["service_account_impersonation_url"] = json!(format!(
            "https://iamcredentials.{universe}/v1/projects/-/serviceAccounts/{email}:generateAccessToken"
        ));
    }
    if let Some(lifetime) = choices.lifetime {
        file["service_account_impersonation"] = json!({"token_lifetime_seconds": lifetime});
    }
    if universe != DEFAULT_UNIVERSE {
        file["universe_domain"] = json!(universe);
    }
    grant(dir, Content::Kept(file.to_string()), Content::Kept)
}

/// For a file that the user writes. podvisa then needs no ConfigMap in that namespace.
pub fn own(config_map: &str, dir: &Dir<'_>) -> Grant {
    let file = Content::Theirs { config_map: config_map.into(), key: "config" };
    grant(dir, file, |text| Content::Annotation { name: BOTO_ANNOTATION, text })
}

fn grant(dir: &Dir<'_>, credentials: Content, boto: impl FnOnce(String) -> Content) -> Grant {
    // Both files name paths, so each mount path needs its own pair.
    let suffix = if dir.choice == 0 { String::new() } else { format!("-{}", dir.choice) };
    let (adc_name, boto_name) =
        (format!("google-application-credentials{suffix}.json"), format!("boto{suffix}.cfg"));
    let adc = dir.file(&adc_name);
    Grant {
        variables: vec![
            Wanted::new(Role::Pointer, CREDENTIALS, &adc),
            // gcloud and bq ignore the first variable. gsutil ignores both, and would go on anonymously.
            Wanted::new(Role::Setting, "CLOUDSDK_AUTH_CREDENTIAL_FILE_OVERRIDE", &adc),
            Wanted::new(Role::Setting, "BOTO_CONFIG", &dir.file(&boto_name)).unless(&["BOTO_PATH"]),
        ],
        files: vec![
            File { path: adc_name, content: credentials },
            File {
                path: boto_name,
                content: boto(format!("[Credentials]\ngs_external_account_file = {adc}\n")),
            },
        ],
    }
}

/// Every file, by key, that a pod with these choices could have got in this namespace.
pub fn rebuild(config: &Config, facts: &Facts, namespace: &str, choices: &Choices, windows: bool) -> Data {
    let Ok(federation) = Federation::find(&config.gcp, facts, namespace, choices.provider.as_ref()) else {
        return Data::new();
    };
    let paths = Dir::paths(MOUNT_PATH, "gcp");
    let dirs = paths.iter().enumerate().map(|(choice, path)| Dir { path, choice, windows });
    dirs.flat_map(|dir| kept(&federation, choices, &config.gcp.universe_domain, &dir).files)
        .filter_map(|file| match file.content {
            Content::Kept(text) => Some((sha256(&text), text)),
            _ => None,
        })
        .collect()
}
