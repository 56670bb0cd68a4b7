//! Makes Google's Application Default Credentials (ADC) file.
//!
//! A file's key in the ConfigMap is the hash of its bytes, and running pods hold that key. So a
//! release that changes the bytes must still be able to make the old ones in [`rebuild`].

use serde::Deserialize;
use serde_json::json;

use super::identity::{CREDENTIALS, Choices, MOUNT_PATH, TOKEN};
use crate::{
    decision::identity::{Content, Dir, EnvVar, File, Grant, Purpose},
    providers::{
        gcp::{Federation, Gcp, NAME, settings::DEFAULT_UNIVERSE},
        recovery::Served,
    },
};

pub const CONFIG_MAP: &str = "podvisa-gcp-adc";
/// Holds gsutil's settings for a pod whose ConfigMap podvisa does not write.
pub const BOTO_ANNOTATION: &str = "podvisa.dev/boto";
/// In the record: the pod's [`Choices`].
pub const NOTE: &str = "adc";
pub const CLI_FILE: &str = "CLOUDSDK_AUTH_CREDENTIAL_FILE_OVERRIDE";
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
    let (adc_name, boto_name) =
        (dir.own_name("google-application-credentials", ".json"), dir.own_name("boto", ".cfg"));
    let adc = dir.file(&adc_name);
    Grant {
        variables: vec![
            EnvVar::new(Purpose::Pointer, CREDENTIALS, &adc),
            // gcloud and bq ignore the first variable. gsutil ignores both, and would go on anonymously.
            EnvVar::new(Purpose::Setting, CLI_FILE, &adc),
            EnvVar::new(Purpose::Setting, "BOTO_CONFIG", &dir.file(&boto_name)).unless(&["BOTO_PATH"]),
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

/// The text of every file that a pod with this record could have got.
pub fn rebuild(gcp: &Gcp, Served { pod, record, .. }: &Served<'_>) -> Vec<String> {
    let choices = record.notes.get(NOTE).and_then(|note| Choices::deserialize(note).ok()).unwrap_or_default();
    let Ok(federation) = Federation::find(gcp, &pod.metadata.namespace, choices.provider.as_ref()) else {
        return Vec::new();
    };
    let files = |dir: &Dir<'_>| kept(&federation, &choices, &gcp.settings.universe_domain, dir).files;
    let all = Dir::each(MOUNT_PATH, NAME, pod.spec.is_windows(), files).concat();
    all.into_iter()
        .filter_map(|file| if let Content::Kept(text) = file.content { Some(text) } else { None })
        .collect()
}
