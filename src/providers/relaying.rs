//! What a relay asks of the identity that it signs in with, and what it then adds to the sidecar.

use std::any::Any;

use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Principal, ca_bundle::CaBundle};
use crate::{
    decision::{
        guard::cel,
        identity::{Dir, EnvVar, File, Layout, Purpose},
        sidecar::{AskedBy, Part, RelayPart},
        sources::Sources,
    },
    signin::{
        Attempt, SignedIn,
        exchange::Error,
        relay::{Database, FLAG, REPORT_PATH, REPORT_VARIABLE, Relay, Route, Upstream},
    },
    trust::{Caller, Step, command, rule::Member},
};

const UPSTREAM_CAS: &str = "ca/upstream.crt";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Postgres,
    Http,
}

impl Protocol {
    /// In seconds: for a sign-in to a database, or for the head of an answer.
    pub fn default_timeout(self) -> u64 {
        match self {
            Self::Postgres => 15,
            Self::Http => 60,
        }
    }
}

pub trait Relaying: Principal {
    /// What its provider's [signer](super::Definition::relay_signer) gets. The error says why it cannot sign in there.
    fn login(&self, route: &Route, sources: &Sources<'_>) -> Result<SidecarLogin, String>;

    /// The commands that let it be the database's user, once its own rule admits the member.
    fn database_steps(&self, account: &DatabaseAccount<'_>, member: &Member<'_>) -> Vec<Step>;

    /// What those commands cannot do.
    fn database_advice(&self, _account: &DatabaseAccount<'_>, _caller: Caller<'_>) -> Option<String> {
        None
    }

    /// The command that ends a credential which was given out, where one can be ended, and sets `user` to the
    /// database's name for the account.
    fn end_credential(&self, account: &DatabaseAccount<'_>) -> String {
        account.set_user()
    }

    /// For `doctor --exchange`: gets as near to the relay's credential as a token service alone allows.
    fn sign_in_for<'a>(
        &'a self,
        _route: &'a Route,
        attempt: Attempt<'a>,
    ) -> BoxFuture<'a, Result<SignedIn, Error>> {
        self.sign_in(attempt)
    }
}

/// What a relay needs of the provider that it signs in with.
#[derive(Debug, Clone)]
pub struct Basis {
    pub scope: String,
    pub downcast: Downcast,
}

type Downcast = fn(Box<dyn Any>) -> Option<Box<dyn Relaying>>;

impl Basis {
    /// `T` is the provider's identity.
    pub fn of<T: Relaying>(scope: String) -> Self {
        Self { scope, downcast: |identity| Some(identity.downcast::<T>().ok()?) }
    }
}

/// A [`Login`](crate::signin::Login), on its way to the sidecar.
pub struct SidecarLogin {
    section: &'static str,
    login: serde_json::Value,
    cas: Option<CaBundle>,
}

impl SidecarLogin {
    /// `cas` are those of a private token service.
    pub fn new(section: &'static str, login: impl Serialize, cas: Option<&CaBundle>) -> Self {
        Self { section, login: json!(login), cas: cas.cloned() }
    }
}

/// One relay of one pod.
pub struct Listener<'a> {
    pub name: &'a str,
    pub port: u16,
    pub route: &'a Route,
    pub timeout: u64,
    pub cas: Option<&'a CaBundle>,
    pub layout: Layout<'a>,
}

impl Listener<'_> {
    pub fn part(self, asked_by: AskedBy, login: SidecarLogin) -> Part {
        let Self { name, port, route, timeout, cas, layout } = self;
        let path = |file: &str| Dir::usual(layout.mount_path).file(file).into();
        let own_cas = cas.map(|cas| File { path: UPSTREAM_CAS.into(), ..cas.file() });
        let relay = Relay {
            name: name.into(),
            port,
            route: route.clone(),
            timeout,
            ca_file: cas.map(|_| path(UPSTREAM_CAS)),
            token_file: path(layout.token_path),
            sign_in: login.section.into(),
            login: login.login,
            login_ca_file: login.cas.as_ref().map(|_| path(CaBundle::PATH)),
        };
        Part {
            asked_by,
            flags: vec![(FLAG, json!(relay).to_string())],
            hostname: None,
            has_password: matches!(route.upstream, Upstream::Http { require_password: true, .. }),
            relay: Some(RelayPart {
                port,
                is_http: route.upstream.database().is_none(),
                files: own_cas.into_iter().chain(login.cas.as_ref().map(CaBundle::file)).collect(),
            }),
        }
    }
}

/// In CEL: whether the pod's sidecar has the relay of this name.
pub fn runs_in_sidecar(name: &str) -> String {
    cel::sidecar_has(&format!("arg.startsWith({})", cel::literal(&Relay::start_of_flag(name))))
}

/// Leads `podvisa whoami` to the sidecar, which alone can try a relay.
pub fn report_variable(dir: &Dir<'_>) -> EnvVar {
    EnvVar::new(Purpose::Setting, REPORT_VARIABLE, &dir.sidecar_url(REPORT_PATH))
}

/// One user of one relay's database. Its name has only letters, digits and `-_.@`.
pub struct DatabaseAccount<'a> {
    pub relay: &'a str,
    pub database: &'a Database,
    pub scope: &'a str,
}

impl DatabaseAccount<'_> {
    /// The name of a shell variable for a fact about this relay's database.
    pub fn variable(&self, fact: &str) -> String {
        let name = self.relay.to_ascii_uppercase().replace('-', "_");
        // A shell's names cannot start with a digit.
        format!("DB_{name}_{fact}")
    }

    /// Runs SQL in the database, as the administrator that psql's own variables name. `flags` are words of the shell.
    pub fn psql(&self, flags: &str, sql: &str) -> String {
        let Database { host, port, .. } = self.database;
        let place = command([&*format!("--host={host}"), &format!("--port={port}")]);
        format!(
            "printf '%s\\n' {} |\n  psql {place} --dbname=\"${{PGDATABASE:-postgres}}\" --no-psqlrc --quiet --set=ON_ERROR_STOP=1{flags}",
            command([sql])
        )
    }

    pub fn set_user(&self) -> String {
        format!("user={}", command([&*self.database.user]))
    }

    /// The SQL that makes the user, unless it exists.
    pub fn create_user(&self) -> String {
        let user = &self.database.user;
        format!(
            r#"DO $$ BEGIN CREATE ROLE "{user}" LOGIN; EXCEPTION WHEN duplicate_object THEN NULL; END $$;"#
        )
    }
}
