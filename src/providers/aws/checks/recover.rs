//! An AWS identity, from a pod that has it.

use serde_json::json;

use crate::{
    decision::{
        container::UserContainer,
        finding::{Concern, Remedy},
        plan::Volumes,
    },
    providers::{
        aws::{
            Aws,
            arn::RoleArn,
            checks::concerns::ANY_URL,
            endpoint::STS_URL,
            inject::{
                identity::{
                    BY_WAY_OF, CHAIN_NOTE, DEAD_END, POD_IDENTITY, POD_IDENTITY_WHO, REGIONS, ROLE, STS_NOTE,
                    TOKEN_FILE,
                },
                keys::{self},
                rebuild,
            },
        },
        recovery::{Recovered, Recovery, Served, Wiring},
    },
};

/// The roles in a record, unchecked.
pub struct Roles<'a> {
    pub first: &'a str,
    pub second: Option<&'a str>,
    pub external_id: Option<&'a str>,
    pub profiles: Option<&'a str>,
}

impl<'a> Roles<'a> {
    pub fn of(served: &Served<'a>) -> Option<Self> {
        let who = served.who()?;
        let (second, first) =
            who.split_once(BY_WAY_OF).map_or((None, who), |(second, first)| (Some(second), first));
        let (external_id, profiles) = served.note(CHAIN_NOTE).and_then(|note| note.split_once(' ')).unzip();
        Some(Self { first, second, external_id, profiles })
    }
}

impl Recovery for Aws {
    fn recover(&self, served: &Served<'_>) -> Option<Recovered> {
        // Only the real config may name a store's address, and Amazon's would be the wrong one.
        if served.note(STS_NOTE).is_some() {
            return None;
        }
        let Roles { first, second, external_id, profiles } = Roles::of(served)?;
        let role = first.parse::<RoleArn>().ok();
        let has_sidecar = served.given(POD_IDENTITY[0]).is_some_and(|address| address != DEAD_END);
        let annotations = [
            (&keys::POD_IDENTITY, (first == POD_IDENTITY_WHO).then_some("true")),
            (&self.keys.role, role.as_deref()),
            (&self.keys.audience, role.as_ref().and(served.audience())),
            (&keys::MODE, role.as_ref().map(|_| if has_sidecar { "metadata" } else { "file" })),
            (&keys::ASSUME_ROLE, second),
            (&keys::EXTERNAL_ID, external_id),
            (&keys::PROFILES, profiles),
        ];
        let account = role.as_ref().filter(|role| role.is_aws()).map(RoleArn::account);
        let section = json!({"accountId": account, "region": served.given(REGIONS[0])});
        Some(Recovered::with(section, annotations.map(|(key, value)| (key, value.unwrap_or_default()))))
    }

    fn recover_wired(&self, container: &UserContainer<'_>, _: &Volumes<'_>) -> Option<Wiring> {
        container.literal(TOKEN_FILE)?;
        match container.literal(ROLE)?.parse::<RoleArn>() {
            Ok(role) => role.is_aws().then_some(Ok(Recovered::with(
                json!({}),
                [(&self.keys.role, &*role), (&keys::MODE, "file")],
            ))),
            // A store may take other names.
            Err(_) if container.sets_any(&[STS_URL, ANY_URL]) || container.has_env_from => None,
            Err(_) => {
                let text =
                    format!("sets {ROLE} to a text that is not a role's ARN, so STS refuses every SDK");
                Some(Err(Concern::fault("variable", text, Remedy::None)))
            }
        }
    }

    fn rebuild_files(&self, served: &Served<'_>) -> Vec<String> {
        let bundles =
            self.settings.endpoints.iter().filter_map(|endpoint| Some(endpoint.ca_bundle.as_ref()?.text()));
        bundles.chain(rebuild::config_files(&self.settings, served).unwrap_or_default()).collect()
    }
}
