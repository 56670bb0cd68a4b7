//! What `doctor` asks of a provider, beside its rules and its sign-in.

use std::collections::BTreeMap;

use crate::decision::{
    container::UserContainer, finding::Concern, keys::Key, plan::Volumes, pod::Pod, values::Expected,
};

/// An identity's part in the checks of the issuer and of each container.
pub trait Checks {
    fn token_service(&self) -> TokenService<'_>;

    /// What a container seems to lack, where its image often supplies it, so that admission stays quiet.
    fn advice(&self, _container: &UserContainer<'_>) -> Vec<Concern> {
        Vec::new()
    }

    /// What is wrong with the credentials of a container that someone else wired, by the files that it mounts.
    /// `None` where they do not tell.
    fn own_credentials(
        &self,
        _container: &UserContainer<'_>,
        _volumes: &Volumes<'_>,
    ) -> Option<Vec<Concern>> {
        None
    }

    /// What a container's own variables change about this identity.
    fn overrides(&self, _container: &UserContainer<'_>) -> ContainerOverride {
        ContainerOverride::default()
    }
}

/// What the service that takes the token demands of the cluster.
#[derive(Default)]
pub struct TokenService<'a> {
    pub key_source: KeySource,
    /// Why it cannot be set up for an issuer of this name.
    pub issuer_problem: Option<fn(&str) -> Option<String>>,
    /// The algorithms of the tokens that it takes. None are listed where it takes all that Kubernetes uses.
    pub algorithms: &'static [&'static str],
    /// The hosts that a container calls in order to sign in.
    pub hosts: Vec<String>,
    /// The annotation that chooses the token's audience.
    pub audience_key: Option<&'a str>,
}

/// How a token service gets the cluster's public keys, from the least demanding to the most.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum KeySource {
    /// The platform hands them over.
    Platform,
    /// From the issuer, which may be on a private network, as the service itself is.
    NearIssuer,
    IssuerOrUpload,
    #[default]
    Issuer,
}

/// The identity that a container chooses with its own variables, in place of its ServiceAccount's.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct ContainerOverride {
    /// The annotations that would give it the identity that it has chosen. `None` is a value that is not known.
    pub annotations: Vec<(String, Option<String>)>,
    /// The variable in which it names a token service of its own, and the flag that lets `doctor` try one.
    pub address: Option<(&'static str, &'static str)>,
    /// Whether it brings a token or credentials that no annotation could ask for.
    pub has_own_credentials: bool,
}

impl ContainerOverride {
    /// Notes the container's own value for `variable`, if it has another than `usual`.
    pub fn note(&mut self, container: &UserContainer<'_>, variable: &str, usual: Option<&str>, key: &str) {
        let own = container.literal(variable);
        if container.sets(variable) && (own.is_none() || own != usual) {
            self.annotations.push((key.into(), own.map(Into::into)));
        }
    }
}

pub fn host_of(url: &str) -> Option<String> {
    url.parse::<http::Uri>().ok()?.host().map(Into::into)
}

/// A managed platform whose nodes serve a provider without podvisa.
pub struct Platform {
    /// A node belongs to the platform if it has the first of these.
    pub node_labels: &'static [&'static str],
    /// The annotation with which a ServiceAccount asks the platform for an identity.
    pub key: &'static Key,
    /// Whether the platform can use this value of that annotation.
    pub check: fn(&str) -> Result<(), Expected>,
    /// The variable whose credentials SDKs prefer to the node's server.
    pub rival: &'static str,
    /// The one that asks podvisa for what the platform gives to every pod.
    pub switch: &'static Key,
    /// Whether the node serves the pod as itself, in words.
    pub judge: fn(&NodeLabels, &Pod<'_>) -> Result<String, PlatformFault>,
}

/// A node's labels, as far as a [`Platform`] names them.
pub type NodeLabels = BTreeMap<&'static str, String>;

pub enum PlatformFault {
    /// With the command that mends the node.
    Node { message: String, command: String },
    /// With what to change in the pod.
    Pod { message: String, change: &'static str },
}
