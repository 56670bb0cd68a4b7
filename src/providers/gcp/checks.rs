//! Google's part in `doctor`'s checks.

pub mod concerns;
pub mod credentials;
pub mod gke;
pub mod recover;

use super::{Federation, inject::identity::GcpIdentity};
use crate::{
    decision::{container::UserContainer, finding::Concern, plan::Volumes},
    providers::checks::{Checks, ContainerOverride, KeySource, TokenService},
};

impl Checks for GcpIdentity {
    fn token_service(&self) -> TokenService<'_> {
        let services = ["sts"].into_iter().chain(self.choices.email.as_ref().map(|_| "iamcredentials"));
        TokenService {
            key_source: match self.federation {
                Federation::Plain(_) => KeySource::IssuerOrUpload,
                Federation::Fleet { .. } => KeySource::Platform,
            },
            algorithms: &["RS256", "ES256"],
            hosts: services.map(|service| format!("{service}.{}", self.settings.universe_domain)).collect(),
            ..TokenService::default()
        }
    }

    fn advice(&self, container: &UserContainer<'_>) -> Vec<Concern> {
        concerns::project(self, container).into_iter().chain(concerns::quota(self, container)).collect()
    }

    fn own_credentials(&self, container: &UserContainer<'_>, volumes: &Volumes<'_>) -> Option<Vec<Concern>> {
        concerns::own_file(self, container, volumes)
    }

    fn overrides(&self, container: &UserContainer<'_>) -> ContainerOverride {
        concerns::chosen(self, container)
    }
}
