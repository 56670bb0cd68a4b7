//! Everything that trusts the cluster's tokens. Each has a folder here, and no other module names it.
//!
//! Its traits go by job. [`Definition`] reads its config and makes a [`Provider`], which resolves an
//! [`Identity`] for each pod. `docs/architecture.md` has the table.

pub mod aws;
pub mod azure;
pub mod ca_bundle;
pub mod checks;
pub mod credentials;
pub mod declared;
pub mod definition;
pub mod gcp;
pub mod kubernetes;
pub mod recovery;
pub mod relaying;
pub mod relays;
pub mod unknown;
pub mod vault;

use std::{any::Any, path::PathBuf, sync::Arc};

use checks::{Checks, Platform};
use credentials::CredentialKind;
pub use definition::Definition;
use recovery::Recovery;
use relaying::{Basis, Protocol};

use crate::{
    decision::{
        globs::Globs,
        identity::Identity,
        injector::Injector,
        sources::{Origin, Sources},
    },
    signin::SignIn,
    trust::{RuleFormat, Trust},
};

/// A relay can sign in with the providers that stand before `relays`.
pub const BUILT_IN: &[Definition] =
    &[aws::DEFINITION, gcp::DEFINITION, azure::DEFINITION, declared::DEFINITION, relays::DEFINITION];

/// A provider under one config. It never changes, and is replaced when the config or an input does.
pub trait Provider: Injector + RuleFormat + Recovery {
    /// An identity that this provider resolved, as its token service sees it. Use [`downcast`].
    fn principal<'a>(&self, _identity: &'a dyn Identity) -> Option<&'a dyn Principal> {
        None
    }

    /// The stored credentials that its identities replace, for `podvisa secrets`.
    fn credentials(&self) -> Vec<CredentialKind> {
        Vec::new()
    }

    /// How a relay signs in with it, given the scope in the config. The error goes on from "scope".
    /// `None` when it signs no relay in.
    fn relay_basis(&self, _protocol: Protocol, _scope: Option<&str>) -> Option<Result<Basis, &'static str>> {
        None
    }

    /// The nearest place that asks for the identity.
    fn origin(&self, sources: &Sources<'_>) -> Option<Origin> {
        Some(sources.nearest(self.names().main_keys())?.origin)
    }

    /// What it must read, beside the config, before it can decide.
    fn inputs(&self) -> Vec<Input> {
        Vec::new()
    }

    /// Itself with the content of one of its inputs. That is empty when the file or the object does not exist.
    fn with_input(&self, input: &Input, _content: &str) -> Result<Informed, String> {
        Err(format!("{input} is not an input of {}", self.name()))
    }

    /// A copy that assumes that its inputs exist and that one of these namespaces is meant, used to validate bindings.
    fn for_validation(&self, _namespaces: &Globs) -> Option<Arc<dyn Provider>> {
        None
    }

    /// The managed platform whose nodes serve this provider without podvisa.
    fn platform(&self) -> Option<&'static Platform> {
        None
    }

    /// A copy with the settings that this issuer implies, if it is that platform's and the config has none.
    fn on_platform(&self, _issuer: &str) -> Option<Arc<dyn Provider>> {
        None
    }

    /// The pool in which a ServiceAccount of this namespace is one principal with its namesakes in other clusters.
    fn shared_pool(&self, _namespace: &str) -> Option<String> {
        None
    }
}

/// The parts of an identity that the commands use, and admission does not.
pub trait Principal: Trust + SignIn + Checks {}

impl<T: Trust + SignIn + Checks> Principal for T {}

/// A provider that has read an input, and the warnings about that.
pub type Informed = (Arc<dyn Provider>, Vec<String>);

pub fn downcast<T: Principal>(identity: &dyn Identity) -> Option<&dyn Principal> {
    (identity as &dyn Any).downcast_ref::<T>().map(|principal| principal as &dyn Principal)
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Input {
    File(PathBuf),
    /// One that is namespaced stands in podvisa's own namespace.
    Object {
        group: &'static str,
        version: &'static str,
        kind: &'static str,
        namespaced: bool,
        name: &'static str,
    },
}

impl std::fmt::Display for Input {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::File(path) => write!(f, "the file {}", path.display()),
            Self::Object { kind, name, .. } => write!(f, "{kind} {name}"),
        }
    }
}
