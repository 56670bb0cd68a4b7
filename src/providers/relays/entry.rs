//! One entry of the `relays` section, and the relay that it makes.

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;
use serde_json::json;

use super::PREFIX;
use crate::{
    decision::{
        keys::{ACCOUNT, Key},
        record::digest,
        sidecar::LOOPBACK,
        values::{Seconds, builtin, checked_text, optional},
    },
    providers::{
        Provider,
        ca_bundle::CaBundle,
        declared::{Name, VariableName, template},
        definition::Conflict,
        relaying::{Basis, Protocol},
    },
    signin::relay::{Database, Upstream},
    text::hint,
};

checked_text!(Scope, "a service such as aps, or an OAuth scope", pattern = "[!-~]+( [!-~]+)*");

/// A variable with only this in it gets the word that an HTTP relay wants.
pub const PASSWORD: &str = "{password}";
const PLACEHOLDERS: [&str; 5] = ["value", "port", "url", "namespace", "serviceAccount"];
const POSTGRES_PORT: u16 = 5432;
/// The sidecar does not run as root.
const LOWEST_PORT: u16 = 1024;

#[derive(Debug, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Entry {
    protocol: Protocol,
    address: String,
    sign_in: Name,
    #[serde(default, deserialize_with = "optional")]
    scope: Option<Scope>,
    port: Option<u16>,
    #[serde(default, deserialize_with = "optional")]
    ca_bundle: Option<CaBundle>,
    env: Option<BTreeMap<VariableName, String>>,
    require_password: Option<bool>,
    timeout: Option<Seconds<1, 86_400>>,
}

#[derive(Debug)]
pub struct Relay {
    pub name: Name,
    pub key: Key,
    /// A database's user is blank here.
    pub upstream: Upstream,
    /// As it was before it read its inputs, so ask the rules for its identities.
    pub sign_in: Arc<dyn Provider>,
    pub basis: Basis,
    pub port: u16,
    pub ca_bundle: Option<CaBundle>,
    pub env: BTreeMap<VariableName, String>,
    pub timeout: u64,
    pub volume: String,
    pub mount_path: String,
    /// It changes with all in the entry that bears on who a pod is.
    pub digest: String,
}

impl Relay {
    /// The names of its notes in the record: for its digest, and for the identity that it signs in with.
    pub fn notes(&self) -> [String; 2] {
        ["", ".signIn"].map(|end| format!("relays.{}{end}", self.name))
    }
}

impl Entry {
    pub fn complete(self, name: Name, providers: &[Arc<dyn Provider>]) -> Result<Relay, Conflict> {
        let at = |key: &str, why: &str| Conflict::at(&[&name, key], why);
        let upstream = match (self.protocol, self.require_password) {
            (Protocol::Postgres, Some(_)) => return Err(at("requirePassword", "needs protocol: http")),
            (Protocol::Postgres, None) => database(&self.address),
            (Protocol::Http, required) => service(&self.address, required.unwrap_or(true)),
        };
        let upstream = upstream.map_err(|why| at("address", why))?;
        if self.ca_bundle.is_some() && upstream.address().starts_with("http://") {
            return Err(at("caBundle", "needs an https:// address, or the server is never verified"));
        }
        let port = self.port.or(upstream.database().map(|_| POSTGRES_PORT));
        let port =
            port.ok_or_else(|| Conflict::at(&[&name], "needs port, on which it listens in the pod"))?;
        if port < LOWEST_PORT {
            return Err(at("port", &format!("must be {LOWEST_PORT} or more, since the sidecar is not root")));
        }

        let basis_of =
            |provider: &Arc<dyn Provider>| provider.relay_basis(self.protocol, self.scope.as_deref());
        let able = Vec::from_iter(providers.iter().filter_map(|it| Some((it, basis_of(it)?))));
        let Some((sign_in, basis)) = able.iter().find(|(provider, _)| provider.name() == &*self.sign_in)
        else {
            let names = Vec::from_iter(able.iter().map(|(provider, _)| provider.name()));
            return Err(at("signIn", &format!("unknown provider; {}", hint(&self.sign_in, &names))));
        };
        let basis = basis.clone().map_err(|why| match self.scope {
            Some(_) => at("scope", why),
            None => Conflict::at(&[&name], format!("scope {why}")),
        })?;

        let mut env = self.env.unwrap_or_else(|| default_env(self.protocol));
        env.retain(|_, template| !template.is_empty());
        env.values().try_for_each(|template| check(template, &upstream)).map_err(|why| at("env", &why))?;
        let timeout = self.timeout.map_or(self.protocol.default_timeout(), |time| time.duration().as_secs());
        Ok(Relay {
            key: Key::under(PREFIX, &name, ACCOUNT).main(),
            digest: digest(&json!([upstream, self.sign_in, basis.scope, port, env, timeout]).to_string()),
            upstream,
            sign_in: Arc::clone(sign_in),
            basis,
            port,
            ca_bundle: self.ca_bundle,
            env,
            timeout,
            volume: format!("podvisa-{name}"),
            mount_path: format!("/var/run/secrets/podvisa.dev/{name}"),
            name,
        })
    }
}

fn database(address: &str) -> Result<Upstream, &'static str> {
    const FORM: &str = "expected a host and a port, such as db.example.com:5432";
    let url = reqwest::Url::parse(&format!("postgres://{}", address.trim())).map_err(|_| FORM)?;
    let host = url.host_str().ok_or(FORM)?.trim_matches(['[', ']']).to_ascii_lowercase();
    if !is_bare(&url) || !url.path().is_empty() || rustls::pki_types::ServerName::try_from(&*host).is_err() {
        return Err(FORM);
    }
    Ok(Upstream::Postgres(Database { host, port: url.port().unwrap_or(POSTGRES_PORT), user: String::new() }))
}

fn service(address: &str, require_password: bool) -> Result<Upstream, &'static str> {
    let url = reqwest::Url::parse(address).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let url =
        url.filter(is_bare).ok_or("expected an https:// or http:// address with no user and no query")?;
    Ok(Upstream::Http { url: url.as_str().trim_end_matches('/').into(), require_password })
}

fn is_bare(url: &reqwest::Url) -> bool {
    url.username().is_empty() && url.password().or(url.query()).or(url.fragment()).is_none()
}

fn default_env(protocol: Protocol) -> BTreeMap<VariableName, String> {
    let variables = match protocol {
        Protocol::Postgres => &[("PGHOST", LOOPBACK), ("PGPORT", "{port}"), ("PGUSER", "{value}")][..],
        Protocol::Http => &[],
    };
    variables.iter().map(|(name, template)| (builtin(name), template.to_string())).collect()
}

fn check(template: &str, upstream: &Upstream) -> Result<(), String> {
    template::refuse_foreign_placeholder(template)?;
    if template == PASSWORD {
        return Ok(());
    }
    match template::placeholders(template).find(|name| !PLACEHOLDERS.contains(name)) {
        Some("password") => {
            Err(format!("has {PASSWORD} beside other text. It must be a variable's whole value"))
        }
        Some(unknown) => Err(format!(
            "has the unknown placeholder {{{unknown}}}; expected {PASSWORD} or one of {}",
            PLACEHOLDERS.map(|name| format!("{{{name}}}")).join(", ")
        )),
        None if template.contains("{url}") && upstream.database().is_some() => {
            Err(format!("has {{url}}, which only an HTTP relay has. Write {LOOPBACK}:{{port}}"))
        }
        None => Ok(()),
    }
}
