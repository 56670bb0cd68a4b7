//! A Google identity, from a pod that has it.

use serde_json::json;

use super::concerns::{file_of, fleet_of, impersonated, is_for_google, unusable};
use crate::{
    decision::{
        container::UserContainer,
        finding::{Concern, Remedy},
        plan::Volumes,
        values::quoted,
    },
    providers::{
        gcp::{
            Gcp,
            inject::{
                adc,
                identity::{CREDENTIALS, FEDERATION_NOTE, PROJECT},
                keys::{self, Keys},
            },
            settings::Email,
            signin::metadata,
        },
        recovery::{Recovered, Recovery, Served, Wiring},
    },
};

struct Seen<'a> {
    /// As STS takes it in its `audience`, or the resource name of a provider.
    federation: &'a str,
    token_audience: &'a str,
    email: &'a str,
    project: Option<&'a str>,
    mode: &'a str,
}

impl Seen<'_> {
    fn recovered(&self, keys: &Keys) -> Recovered {
        let mut annotations =
            vec![(&keys::SWITCH, "true"), (&keys.account, self.email), (&keys::MODE, self.mode)];
        let mut section = match fleet_of(self.federation) {
            Some((pool, provider)) if pool.ends_with(".svc.id.goog") => {
                json!({"pool": pool, "identityProvider": provider})
            }
            Some((pool, provider)) => {
                json!({"pools": [{"namespaces": ["*"], "pool": pool, "identityProvider": provider}]})
            }
            None => {
                let provider = self.federation.trim_start_matches("//iam.googleapis.com/");
                annotations.extend([(&keys.provider, provider), (&keys.audience, self.token_audience)]);
                json!({})
            }
        };
        section["projectId"] = self.project.into();
        Recovered::with(section, annotations)
    }
}

impl Recovery for Gcp {
    fn recover(&self, served: &Served<'_>) -> Option<Recovered> {
        // In another universe, Google's usual addresses would be the wrong ones.
        if served.given("GOOGLE_CLOUD_UNIVERSE_DOMAIN").is_some() {
            return None;
        }
        let seen = Seen {
            federation: served.note(FEDERATION_NOTE)?,
            token_audience: served.audience().unwrap_or_default(),
            email: Some(served.who()?).filter(|who| who.parse::<Email>().is_ok()).unwrap_or_default(),
            project: served.given(PROJECT),
            mode: served.given(metadata::HOST).map_or("", |_| "metadata"),
        };
        Some(seen.recovered(&self.keys))
    }

    fn recover_wired(&self, container: &UserContainer<'_>, volumes: &Volumes<'_>) -> Option<Wiring> {
        if let Some(why) = unusable(container).filter(|_| volumes.gives_a_token_to(container)) {
            let text = format!("sets {CREDENTIALS} to {}, {why}", quoted(container.literal(CREDENTIALS)?));
            return Some(Err(Concern::fault("own-file", text, Remedy::None)));
        }
        let file = file_of(container).filter(is_for_google)?;
        let token = file["credential_source"]["file"].as_str()?;
        let seen = Seen {
            federation: file["audience"].as_str()?,
            token_audience: volumes.audience_at(container, token).unwrap_or_default(),
            email: impersonated(&file).unwrap_or_default(),
            project: None,
            mode: "file",
        };
        Some(Ok(seen.recovered(&self.keys)))
    }

    fn rebuild_files(&self, served: &Served<'_>) -> Vec<String> {
        adc::rebuild(self, served)
    }
}
