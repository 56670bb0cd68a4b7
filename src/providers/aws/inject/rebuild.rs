//! Makes a running pod's files again, from its record.
//!
//! A file's key in the ConfigMap is the hash of its bytes, and running pods hold that key. So a
//! release that changes the bytes must still be able to make the old ones here.

use super::{
    chain::{self, Chain, Hop, MOST_PROFILES},
    identity::{REGIONS, TOKEN},
};
use crate::{
    decision::identity::Dir,
    providers::{
        aws::{NAME, Settings, arn::RoleArn, checks::recover::Roles},
        recovery::Served,
    },
};

/// One for each folder that the token can be in, and one for credentials from the sidecar or the node's agent.
pub fn config_files(settings: &Settings, served: &Served<'_>) -> Option<Vec<String>> {
    let (roles, pod) = (Roles::of(served)?, served.pod);
    let first = roles.first.parse::<RoleArn>().ok();
    // A profile can hold a bare name. The region gave its partition, and may have come through `envFrom`.
    let region = served.given(REGIONS[0]).or(settings.region.as_deref());
    let hop = |role: &str, external_id: Option<&str>| {
        let role = RoleArn::complete(role, settings.account_id.as_deref(), region).ok()?;
        Some(Hop { role, external_id: external_id.and_then(|id| id.parse().ok()) })
    };
    let profiles = roles.profiles?.split(',').take(MOST_PROFILES).filter_map(chain::split_profile);
    let chain = Chain {
        default: roles.second.and_then(|role| hop(role, roles.external_id)),
        profiles: profiles.filter_map(|(name, role)| Some((name, hop(role, None)?))).collect(),
        session_name: chain::session_name_of(&pod.metadata.namespace, pod.spec.account_name()),
        note: String::new(),
    };
    let with_token = |dir: &Dir<'_>| Some(chain.config_file(Some((first.as_ref()?, &dir.file(TOKEN)))));
    let with_tokens = Dir::each(&settings.mount_path, NAME, pod.spec.is_windows(), with_token);
    Some(with_tokens.into_iter().flatten().chain([chain.config_file(None)]).collect())
}
