//! Whether a pod's containers get the token file or the sidecar.

use serde::Deserialize;

use super::{
    identity::{AwsIdentity, POD_IDENTITY, ROLE, TOKEN_FILE},
    keys,
};
use crate::{
    decision::{
        Refusal,
        container::UserContainer,
        pod::Pod,
        record::Owned,
        sidecar::{self, Part},
        sources::Sources,
    },
    providers::aws::signin::metadata,
};

/// `aws.mode`, for the pods whose annotations choose none.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DefaultMode {
    #[default]
    Auto,
    File,
    Metadata,
}

/// Gives an identity with a role its sidecar, if it should have one. `guard.rs` asks the same in CEL.
pub fn choose(aws: &mut AwsIdentity, sources: &Sources<'_>, pod: &Pod<'_>) -> Result<(), Refusal> {
    let wants_sidecar = match sources.find(&keys::MODE) {
        Some(found) if sources.parse::<sidecar::Mode>(found)? == sidecar::Mode::File => false,
        Some(found) => {
            aws.sidecar = Some(part(aws, sources).map_err(|why| sources.refuse(found, why))?);
            true
        }
        None if is_default_for(aws) => {
            if sidecar::can_run_in(pod) && !has_own_role(aws, sources, pod) {
                aws.sidecar = part(aws, sources).ok();
            }
            true
        }
        None => false,
    };
    // Where the file stands in for the sidecar, the clients that cannot read it must fail.
    aws.blocks_node |= wants_sidecar;
    Ok(())
}

/// Many clients ignore the variables for another address, or the file that holds a second role.
fn is_default_for(aws: &AwsIdentity) -> bool {
    match aws.settings.mode {
        DefaultMode::Auto => aws.endpoint.is_some() || aws.second_role().is_some(),
        DefaultMode::File => false,
        DefaultMode::Metadata => true,
    }
}

fn part(aws: &AwsIdentity, sources: &Sources<'_>) -> Result<Part, &'static str> {
    if aws.chain.as_ref().is_some_and(|chain| chain.default.is_some() && !chain.profiles.is_empty()) {
        return Err(
            "the sidecar serves one role, and profiles start from the first. Keep either the second role or the profiles",
        );
    }
    let sts = aws.sts(aws.second_role(), super::chain::session_name(sources), None)?;
    Ok(metadata::part(aws, sts))
}

/// The sidecar serves only the ServiceAccount's role, and the file lets a container keep its own.
fn has_own_role(aws: &AwsIdentity, sources: &Sources<'_>, pod: &Pod<'_>) -> bool {
    let is_own = |container: UserContainer<'_>| {
        let has_own_token = container.sets(TOKEN_FILE) && !container.sets(ROLE);
        has_own_token
            || container.sets(POD_IDENTITY[0])
            || container.value(ROLE).is_some_and(|own| Some(own) != aws.role().map(|role| &**role))
    };
    let owned = Owned::find(sources.rules, pod);
    let containers = pod.spec.all_containers().filter(|container| !sidecar::is_helper(container));
    containers.map(|container| owned.strip(container)).any(is_own)
}
