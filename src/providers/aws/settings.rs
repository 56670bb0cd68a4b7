//! The `aws` section of the config.

use std::{path::PathBuf, sync::Arc};

use serde::Deserialize;

use super::{endpoint::Endpoint, inject::mode::DefaultMode};
use crate::decision::values::{
    Audience, DnsLabel, DnsName, FilePath, MountPath, Region, Seconds, TokenLifetime, Url, builtin,
    checked_text, optional, or_default,
};

checked_text!(
    AccountId,
    "an account's 12 digits in quotes, such as \"111122223333\". Without them, Helm drops a leading zero",
    pattern = "[0-9]{12}"
);

#[derive(Debug, Clone, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Settings {
    pub enabled: bool,
    pub mode: DefaultMode,
    #[serde(deserialize_with = "optional")]
    pub region: Option<Region>,
    #[serde(deserialize_with = "optional")]
    pub account_id: Option<AccountId>,
    pub annotation_prefix: DnsName,
    pub audience: Audience,
    pub mount_path: MountPath,
    pub token_expiration: TokenLifetime,
    pub sts_regional_endpoints: bool,
    pub pod_session_name: bool,
    pub watch_config_map: bool,
    pub block_node_identity: bool,
    #[serde(deserialize_with = "or_default")]
    pub endpoints: Vec<Arc<Endpoint>>,
    #[serde(deserialize_with = "or_default")]
    pub pod_identity: PodIdentity,
}

#[derive(Debug, Clone, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct PodIdentity {
    #[serde(deserialize_with = "optional")]
    pub identities_file: Option<PathBuf>,
    pub audience: Audience,
    pub mount_path: MountPath,
    pub volume_name: DnsLabel,
    pub token_path: FilePath,
    pub full_uri: Url,
}

impl Settings {
    pub fn endpoint(&self, role: &str) -> Option<&Arc<Endpoint>> {
        self.endpoints.iter().find(|endpoint| endpoint.matches(role))
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            enabled: true,
            mode: DefaultMode::Auto,
            region: None,
            account_id: None,
            annotation_prefix: builtin("eks.amazonaws.com"),
            audience: builtin("sts.amazonaws.com"),
            mount_path: builtin("/var/run/secrets/eks.amazonaws.com/serviceaccount"),
            token_expiration: Seconds(86_400),
            sts_regional_endpoints: false,
            pod_session_name: false,
            watch_config_map: false,
            block_node_identity: false,
            endpoints: Vec::new(),
            pod_identity: PodIdentity::default(),
        }
    }
}

impl Default for PodIdentity {
    fn default() -> Self {
        Self {
            identities_file: None,
            audience: builtin("pods.eks.amazonaws.com"),
            mount_path: builtin("/var/run/secrets/pods.eks.amazonaws.com/serviceaccount"),
            volume_name: builtin("eks-pod-identity-token"),
            token_path: builtin("eks-pod-identity-token"),
            full_uri: builtin("http://169.254.170.23/v1/credentials"),
        }
    }
}
