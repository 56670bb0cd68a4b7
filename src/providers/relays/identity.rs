//! What a ServiceAccount asks of a relay, and what its containers and the sidecar then get.

use std::sync::Arc;

use super::entry::{PASSWORD, Relay};
use crate::{
    decision::{
        Refusal,
        allow::Named,
        container::UserContainer,
        finding::Concern,
        identity::{Dir, EnvVar, Grant, Identity, Layout, Purpose},
        pod::Pod,
        record::Record,
        sidecar::{self, AskedBy, LOOPBACK, Part},
        sources::{Found, Origin, Sources},
        values::{Switch, checked_text},
    },
    providers::{
        declared::template,
        relaying::{self, Listener, Relaying},
    },
    signin::relay::{Database, Route, Upstream},
};

checked_text!(
    /// It stands in SQL, in an ARN and in a path of Vault.
    User,
    "the database's user, of at most 63 letters, digits and characters of -_.@",
    |text| text.len() <= 63
        && crate::decision::values::is_made_of(text, "-_.@")
        && !text.starts_with(['-', '.', '@'])
        && text.parse() != Ok(Switch(true))
);

/// Stands between a database's user and its address.
pub const AT: &str = " at ";
const TOKEN: &str = "token";
const HOST: &str = "PGHOST";

/// The annotation alone.
pub struct Request<'a> {
    relay: &'a Arc<Relay>,
    asked: Found<'a>,
    upstream: Upstream,
}

#[derive(Debug)]
pub struct RelayIdentity {
    pub relay: Arc<Relay>,
    pub route: Route,
    pub basis: Box<dyn Relaying>,
    variables: Vec<EnvVar>,
    part: Part,
}

fn layout<'a>(relay: &'a Relay, basis: &'a dyn Relaying) -> Layout<'a> {
    let (volume, mount_path) = (&relay.volume, &relay.mount_path);
    Layout { volume, mount_path, token_path: TOKEN, skip: None, label: None, ..basis.layout() }
}

impl<'a> Request<'a> {
    /// `guard.rs` asks the same in CEL.
    pub fn read(relay: &'a Arc<Relay>, sources: &'a Sources<'_>) -> Result<Option<Self>, Refusal> {
        let Some(asked) = sources.asking(&relay.key) else {
            return Ok(None);
        };
        let upstream = match relay.upstream.clone() {
            Upstream::Postgres(database) => {
                Upstream::Postgres(Database { user: sources.parse::<User>(asked)?.to_string(), ..database })
            }
            service => sources.parse::<Switch>(asked).map(|_| service)?,
        };
        Ok(Some(Self { relay, asked, upstream }))
    }

    pub fn resolve(self, sources: &Sources<'_>, pod: &Pod<'_>) -> Result<RelayIdentity, Refusal> {
        let (basis, variables) = (self.basis(sources, pod)?, self.variables(sources));
        let Self { relay, asked, upstream } = self;
        let route = Route { upstream, scope: relay.basis.scope.clone() };
        let login = basis.login(&route, sources).map_err(|why| sources.refuse(asked, why))?;
        let listener = Listener {
            name: &relay.name,
            port: relay.port,
            route: &route,
            timeout: relay.timeout,
            cas: relay.ca_bundle.as_ref(),
            layout: layout(relay, &*basis),
        };
        let part = listener.part(AskedBy::Relay(relay.key.name.to_string()), login);
        Ok(RelayIdentity { relay: relay.clone(), route, basis, variables, part })
    }

    fn basis(&self, sources: &Sources<'_>, pod: &Pod<'_>) -> Result<Box<dyn Relaying>, Refusal> {
        let provider = &self.relay.sign_in;
        let identity =
            sources.rules.injector(provider.name()).map_or(Ok(None), |it| it.resolve(sources, pod))?;
        identity.and_then(|identity| (self.relay.basis.downcast)(identity)).ok_or_else(|| {
            let (names, account) = (provider.names(), sources.object(Origin::ServiceAccount));
            let key = names.main_keys().next().map_or("", |key| &key.name);
            let way_out = match sources.rules.injector(provider.name()) {
                Some(it) if it.declines(key, sources.account.namespace).is_none() => {
                    format!("Give {account} {key}")
                }
                _ => format!("Set up {} in podvisa's config, and give {account} {key}", provider.name()),
            };
            let why =
                format!("the relay signs in with {} identity, which the pod lacks. {way_out}", names.title);
            sources.refuse(self.asked, why)
        })
    }

    fn variables(&self, sources: &Sources<'_>) -> Vec<EnvVar> {
        let (port, account) = (self.relay.port.to_string(), sources.account);
        let url = format!("http://{LOOPBACK}:{port}");
        let value_of = |placeholder: &str| match placeholder {
            "port" => &port,
            "url" => &url,
            "namespace" => account.namespace,
            "serviceAccount" => account.name,
            _ => self.upstream.database().map_or("true", |database| &database.user),
        };
        let configured = self.relay.env.iter().map(|(name, text)| match text == PASSWORD {
            true => sidecar::password(name.to_string()),
            false => EnvVar::new(Purpose::Identity, name.to_string(), &template::fill(text, value_of)),
        });
        let needs_password = matches!(self.upstream, Upstream::Http { require_password: true, .. })
            && self.relay.env.keys().all(|name| **name != *sidecar::PASSWORD);
        configured.chain(needs_password.then(|| sidecar::password(sidecar::PASSWORD))).collect()
    }
}

impl Identity for RelayIdentity {
    fn provider(&self) -> &str {
        &self.relay.name
    }

    fn who(&self) -> String {
        let (upstream, address) = (&self.route.upstream, self.route.upstream.address());
        upstream.database().map_or(address.clone(), |database| format!("{}{AT}{address}", database.user))
    }

    fn named<'a>(&'a self, sources: &'a Sources<'_>) -> Vec<Named<'a>> {
        let name = self.route.upstream.database().map_or("true", |database| &database.user);
        vec![Named { name: name.into(), by: sources.find(&self.relay.key) }]
    }

    /// To PostgreSQL, `Shop` and `shop` are two users.
    fn names_are_case_sensitive(&self) -> bool {
        true
    }

    fn basis(&self) -> Option<&dyn Identity> {
        Some(&*self.basis)
    }

    fn layout(&self) -> Layout<'_> {
        layout(&self.relay, &*self.basis)
    }

    fn grant(&self, dir: &Dir<'_>) -> Grant {
        let variables = self.variables.iter().cloned().chain([relaying::report_variable(dir)]);
        Grant { variables: variables.collect(), files: Vec::new() }
    }

    fn concerns(&self, container: &UserContainer<'_>) -> Vec<Concern> {
        let gives_host = self.variables.iter().any(|variable| variable.name == HOST);
        let comes_here = gives_host && (!container.sets(HOST) || container.literal(HOST) == Some(LOOPBACK));
        let is_usable = |mode: &str| !mode.starts_with("verify-");
        let effect = "so its clients reject the relay, which verifies the database for them";
        Vec::from_iter(container.unusable("PGSSLMODE", is_usable, effect).filter(|_| comes_here))
    }

    fn sidecar(&self) -> Option<&Part> {
        Some(&self.part)
    }

    fn can_be_verified(&self) -> bool {
        true
    }

    fn note(&self, record: &mut Record) {
        let values = [self.relay.digest.clone(), self.basis.who()].map(Into::into);
        record.notes.extend(self.relay.notes().into_iter().zip(values));
    }
}
