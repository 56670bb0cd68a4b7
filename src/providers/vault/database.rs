//! The static roles of Vault's database engine: their passwords, and the commands that let a role read one.

use jiff::{SignedDuration, Timestamp};
use reqwest::{Client, Method};
use serde::Deserialize;

use super::{Role, signin::TOKEN_HEADER};
use crate::{
    decision::config_map::sha256,
    providers::relaying::DatabaseAccount,
    signin::{
        exchange::{Cause, Error, Known, Service, Token},
        relay::Credential,
    },
    trust::{Step, command, shell::required},
};

pub const DEFAULT_MOUNT: &str = "database";
const SERVICE: Service =
    Service { name: "Vault, asked for the static role,", explain: |refusal| refusal.find(REFUSALS) };
const REFUSALS: &[Known] = &[
    ("", "permission denied", Cause::DatabaseGrant, "no policy of Vault's role lets it read the static role"),
    ("", "unknown role", Cause::DatabaseGrant, "Vault has no such static role"),
    ("", "no handler for route", Cause::DatabaseGrant, "Vault has no database engine at this path"),
];
/// For jq. Vault resets the two types unless they are sent.
const ADD_POLICY: &str =
    ".data | {role_type, bound_claims_type, token_policies: (.token_policies + [$policy] | unique)}";

#[derive(Clone)]
pub struct StaticRole {
    pub mount: String,
    pub name: String,
}

impl StaticRole {
    fn path(&self) -> String {
        format!("{}/static-creds/{}", self.mount, self.name)
    }

    /// The password expires at its next rotation.
    pub async fn read(&self, vault: &Role, client: &Client, token: &str) -> Result<Token<Credential>, Error> {
        #[derive(Deserialize)]
        struct Reply {
            data: Data,
        }
        #[derive(Deserialize)]
        struct Data {
            username: String,
            password: String,
            ttl: f64,
        }
        let (request, asked) = (vault.request(client, Method::GET, &self.path()), Timestamp::now());
        let Reply { data } = SERVICE.json(request.header(TOKEN_HEADER, token), token).await?;
        let who = format!("the static role {}", self.name);
        Ok(Token {
            secret: Credential { secret: data.password, user: Some(data.username), who },
            expires: asked + SignedDuration::from_secs((data.ttl as u32).into()),
        })
    }
}

impl Role {
    /// Replaces a static role's password, and sets `user` to its name in the database.
    pub fn rotate(&self, account: &DatabaseAccount<'_>) -> String {
        let path = |kind: &str| format!("{}/{kind}/{}", account.scope, account.database.user);
        let read = self.vault("read", &["-field=username", &path("static-roles")]);
        format!("user=$({read}) &&\n  {}", self.vault("write", &["-force", &path("rotate-role")]))
    }

    pub fn database_steps(&self, account: &DatabaseAccount<'_>) -> Vec<Step> {
        let role = StaticRole { mount: account.scope.into(), name: account.database.user.clone() };
        let (name, connection) = (&role.name, account.variable("CONNECTION"));
        let definition = format!("{}/static-roles/{name}", role.mount);
        let (connection_name, write) = (
            required(&connection, "the name under which Vault knows the database"),
            self.vault("write", &[&definition, &format!("username={name}"), "rotation_period=24h"]),
        );
        let create = format!(
            "connection={connection_name} &&\n  {} &&\n    {write} db_name=\"$connection\"",
            account.psql("", &account.create_user())
        );
        // Vault lowers the case of a policy's name, and not of a static role's.
        let policy = format!("podvisa-{}-{:.8}", name.to_lowercase(), sha256(&role.path()));
        let text = format!(r#"path "{}" {{ capabilities = ["read"] }}"#, role.path());
        let add = format!(
            "{} | {} &&\n  found=$({}) &&\n  changed=$(printf %s \"$found\" | {}) &&\n  printf %s \"$changed\" | {}",
            command(["echo", &text]),
            self.vault("policy write", &[&policy, "-"]),
            self.vault("read", &["-format=json", &self.role_path()]),
            command(["jq", "--arg", "policy", &policy, ADD_POLICY]),
            self.vault("write", &[&self.role_path(), "-"]),
        );
        vec![
            Step::new(
                format!(
                    "Unless the static role exists, set {connection} and make it, with its user. A password of {name} stops working"
                ),
                self.create_or(&definition, &create, "true"),
            ),
            Step::new(format!("Let the role {} read that password", self.name), add),
        ]
    }
}
