//! What is known of a provider before any config is read.

use std::sync::Arc;

use axum::Router;
use clap::{ArgMatches, Command};
use futures::future::LocalBoxFuture;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;

use super::Provider;
use crate::{
    signin::{
        Context,
        container::{Answer, ContainerEnv},
        relay::{Relay, SharedSigner},
        sidecar::Shared,
    },
    text::yaml,
};

pub type Providers = Vec<Arc<dyn Provider>>;

/// A provider's section of the config.
pub trait Section: DeserializeOwned + JsonSchema {
    /// Its key.
    const NAME: &'static str;

    /// `section` is `None` when the config lacks it.
    fn build(section: Option<Self>, around: Surroundings<'_>) -> Result<Providers, Conflict>;
}

/// What a section may refer to.
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    /// Those of `podvisa serve`.
    pub flags: Option<&'a ArgMatches>,
    /// The providers of the sections before it.
    pub earlier: &'a [Arc<dyn Provider>],
}

/// Keys of a section that are each valid, and do not go together.
#[derive(Debug)]
pub struct Conflict {
    /// From the section down.
    pub path: Vec<String>,
    pub why: String,
}

impl Conflict {
    pub fn at(path: &[&str], why: impl Into<String>) -> Self {
        Self { path: path.iter().map(ToString::to_string).collect(), why: why.into() }
    }
}

/// A section of the config, and its providers' parts in the commands that read no config.
#[derive(Debug, Clone, Copy)]
pub struct Definition {
    pub section: &'static str,
    /// From the whole config's text.
    pub read: fn(&str, Surroundings<'_>) -> Result<Providers, yaml::Error>,
    pub schema: fn(&mut SchemaGenerator) -> Schema,
    /// The flags of `doctor` that stand in for its token services, each with its help. They start with its name.
    pub endpoint_flags: &'static [(&'static str, &'static str)],
    /// The flags that it adds to other commands, by the command's name.
    pub flags: &'static [(&'static str, AddFlags)],
    /// What the sidecar serves for it, if its flags are there.
    pub sidecar_routes: fn(&ArgMatches, &Shared) -> anyhow::Result<Option<Router>>,
    /// What signs a relay in, from the login that its identity [gave](super::relaying::Relaying::login).
    pub relay_signer: fn(&Relay, Context) -> anyhow::Result<SharedSigner>,
    /// Signs in with each identity of its own that a container holds.
    pub whoami: fn(&ContainerEnv) -> LocalBoxFuture<'_, Vec<Answer>>,
    /// The name under which `whoami` reports.
    pub signs_in_to: &'static str,
}

type AddFlags = fn(Command) -> Command;

impl Definition {
    /// One that has only its section.
    pub const fn of<S: Section>() -> Self {
        Self {
            section: S::NAME,
            read: |text, around| {
                let locate = |Conflict { path, why }| {
                    yaml::Error::at(text, &[vec![S::NAME.into()], path].concat(), why)
                };
                S::build(yaml::section(text, S::NAME)?, around).map_err(locate)
            },
            schema: S::json_schema,
            endpoint_flags: &[],
            flags: &[],
            sidecar_routes: |_, _| Ok(None),
            relay_signer: |_, _| anyhow::bail!("{} signs no relay in", S::NAME),
            whoami: |_| Box::pin(async { Vec::new() }),
            signs_in_to: S::NAME,
        }
    }
}
