//! Services that the config declares: any that take a cluster's token, with no code of their own.

mod credentials;
mod declaration;
mod files;
mod guard;
mod identity;
mod principal;
mod relay;
pub mod template;

use std::{collections::BTreeMap, sync::Arc};

use declaration::{Declaration, Service};
pub use declaration::{Name, VariableName};

use super::{
    Definition, Principal, Provider,
    credentials::CredentialKind,
    definition::Conflict,
    downcast, kubernetes,
    relaying::{Basis, Protocol},
    unknown::{self, Unknown},
    vault,
};
use crate::{
    decision::{
        self,
        config_map::FILES,
        identity::Identity,
        injector::{Injector, Names, Resolved},
        pod::Pod,
        shape::{Shape, is_address, is_path},
        sources::Sources,
        values::Audience,
    },
    providers::definition::{Providers, Section, Surroundings},
};

const PREFIX: &str = "providers.podvisa.dev";

/// The `providers` section of the config.
#[derive(Debug, Default, serde::Deserialize, schemars::JsonSchema)]
pub struct Settings(BTreeMap<Name, Declaration>);

#[derive(Debug)]
struct Declared {
    service: Arc<Service>,
    names: Names,
    /// Of all the clusters in the config, whose rules have one format.
    cluster_audiences: Vec<Audience>,
}

/// Nothing is known of a value that an annotation fills.
fn shape(template: &str) -> Option<Shape> {
    match template {
        "{tokenFile}" | "{caFile}" => Some(is_path),
        "{url}" => Some(is_address),
        _ if template.strip_prefix("{file:").is_some_and(|rest| rest.ends_with('}')) => Some(is_path),
        _ => None,
    }
}

pub const DEFINITION: Definition = Definition {
    relay_signer: relay::signer,
    whoami: |env| {
        Box::pin(async {
            let (vault, clusters) =
                futures::join!(vault::signin::whoami(env), kubernetes::signin::whoami(env));
            vault.into_iter().chain(clusters).collect()
        })
    },
    signs_in_to: vault::NAME,
    ..Definition::of::<Settings>()
};

impl Section for Settings {
    const NAME: &'static str = "providers";

    fn build(section: Option<Self>, _: Surroundings<'_>) -> Result<Providers, Conflict> {
        let declarations = section.unwrap_or_default().0;
        unknown::check_count(declarations.len())?;
        let mut providers: Providers = vec![Arc::new(Unknown {
            prefix: PREFIX,
            noun: "provider",
            declared: declarations.keys().map(ToString::to_string).collect(),
            names: Names {
                provider: Self::NAME.into(),
                title: "an undeclared provider's".into(),
                open_prefix: Some(PREFIX),
                keys: vec![vault::MODE.clone()],
                files: Some(FILES),
                ..Names::default()
            },
            credentials: credentials::of_presets(),
        })];
        let services = declarations.into_iter().map(|(name, declaration)| declaration.complete(name));
        let services = services.collect::<Result<Vec<_>, _>>()?;
        let clusters = services.iter().filter(|service| service.is_cluster());
        let cluster_audiences = Vec::from_iter(clusters.map(|service| service.audience.clone()));
        for service in services {
            let names = Names {
                provider: service.name.to_string(),
                title: format!("the {}", service.name),
                keys: service.keys().cloned().collect(),
                identifying: service.env.keys().map(ToString::to_string).collect(),
                shapes: service
                    .env
                    .iter()
                    .filter_map(|(name, text)| Some((name.to_string(), shape(text)?)))
                    .collect(),
                shadowing: service.shadowed_by.iter().map(ToString::to_string).collect(),
                files: Some(FILES),
                ..Names::default()
            };
            providers.push(Arc::new(Declared {
                service: service.into(),
                names,
                cluster_audiences: cluster_audiences.clone(),
            }));
        }
        Ok(providers)
    }
}

impl Injector for Declared {
    fn names(&self) -> &Names {
        &self.names
    }

    fn resolve(&self, sources: &Sources<'_>, _: &Pod<'_>) -> Resolved {
        Ok(identity::resolve(&self.service, sources)?.map(|identity| Box::new(identity) as _))
    }

    fn guard(&self) -> Option<decision::guard::Rule> {
        Some(guard::rule(&self.service))
    }
}

impl Provider for Declared {
    fn relay_basis(&self, protocol: Protocol, scope: Option<&str>) -> Option<Result<Basis, &'static str>> {
        Some(relay::scope(&self.service, protocol, scope).map(Basis::of::<identity::DeclaredIdentity>))
    }

    fn credentials(&self) -> Vec<CredentialKind> {
        vec![credentials::kind(&self.service.name, self.service.preset, &self.service.shadowed_by)]
    }

    fn principal<'a>(&self, identity: &'a dyn Identity) -> Option<&'a dyn Principal> {
        downcast::<identity::DeclaredIdentity>(identity)
    }
}
