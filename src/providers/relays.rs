//! Relays: ports in a pod on which the sidecar signs in for whoever connects. Each is a provider, and rests on another.

mod entry;
mod guard;
mod identity;
mod principal;
mod whoami;

use std::{collections::BTreeMap, sync::Arc};

use entry::{Entry, Relay};

use super::{
    Definition, Principal, Provider,
    credentials::postgres,
    declared::Name,
    definition::Conflict,
    downcast,
    unknown::{self, Unknown},
};
use crate::{
    decision::{
        config_map::FILES,
        globs::Globs,
        guard::Rule,
        identity::Identity,
        injector::{Injector, Names, Resolved},
        pod::Pod,
        sources::Sources,
    },
    providers::{
        ca_bundle::CaBundle,
        definition::{Providers, Section, Surroundings},
        recovery::{Recovery, Served},
    },
};

pub const PREFIX: &str = "relays.podvisa.dev";

/// The `relays` section of the config.
#[derive(Debug, Default, serde::Deserialize, schemars::JsonSchema)]
pub struct Settings(BTreeMap<Name, Entry>);

pub const DEFINITION: Definition = Definition {
    whoami: |env| Box::pin(whoami::run(env)),
    signs_in_to: "relay",
    ..Definition::of::<Settings>()
};

impl Section for Settings {
    const NAME: &'static str = "relays";

    fn build(section: Option<Self>, around: Surroundings<'_>) -> Result<Providers, Conflict> {
        let entries = section.unwrap_or_default().0;
        unknown::check_count(entries.len())?;
        let relays = entries.into_iter().map(|(name, entry)| entry.complete(name, around.earlier));
        let relays = relays.collect::<Result<Vec<_>, _>>()?;
        let databases = Vec::from_iter(relays.iter().filter(|relay| relay.upstream.database().is_some()));
        let mut providers: Providers = vec![Arc::new(Unknown {
            prefix: PREFIX,
            noun: "relay",
            declared: relays.iter().map(|relay| relay.name.to_string()).collect(),
            names: Names {
                provider: Self::NAME.into(),
                title: "an unknown relay's".into(),
                open_prefix: Some(PREFIX),
                identifying_flags: &["--relay="],
                ..Names::default()
            },
            // A password does not tell which of several databases it is for.
            credentials: match databases[..] {
                [only] => postgres::kinds(&only.key.name, false),
                _ => postgres::kinds(&format!("{PREFIX}/NAME"), databases.is_empty()),
            },
        })];
        for relay in relays {
            let names = Names {
                provider: relay.name.to_string(),
                title: format!("the relay {}'s", relay.name),
                keys: vec![relay.key.clone()],
                identifying: relay.env.keys().map(ToString::to_string).collect(),
                routing: &[whoami::DATABASE],
                files: Some(FILES),
                ..Names::default()
            };
            providers.push(Arc::new(RelayProvider { relay: relay.into(), names, is_for_validation: false }));
        }
        Ok(providers)
    }
}

#[derive(Debug, Clone)]
struct RelayProvider {
    relay: Arc<Relay>,
    names: Names,
    is_for_validation: bool,
}

impl Injector for RelayProvider {
    fn names(&self) -> &Names {
        &self.names
    }

    fn resolve(&self, sources: &Sources<'_>, pod: &Pod<'_>) -> Resolved {
        let Some(request) = identity::Request::read(&self.relay, sources)? else { return Ok(None) };
        // A binding may name the user, and leave the identity to each ServiceAccount.
        if self.is_for_validation {
            return Ok(None);
        }
        Ok(Some(Box::new(request.resolve(sources, pod)?)))
    }

    fn guard(&self) -> Option<Rule> {
        Some(guard::rule(&self.relay))
    }
}

impl Provider for RelayProvider {
    fn principal<'a>(&self, identity: &'a dyn Identity) -> Option<&'a dyn Principal> {
        downcast::<identity::RelayIdentity>(identity)
    }

    fn for_validation(&self, _: &Globs) -> Option<Arc<dyn Provider>> {
        Some(Arc::new(Self { is_for_validation: true, ..self.clone() }))
    }
}

impl Recovery for RelayProvider {
    /// The token service's CAs are among its own provider's files.
    fn rebuild_files(&self, _: &Served<'_>) -> Vec<String> {
        self.relay.ca_bundle.iter().map(CaBundle::text).collect()
    }
}
