//! Vault's JWT auth method. Pods ask for it as a [declared](super::declared) service with the preset `vault`.

pub mod database;
pub mod policy;
pub mod relay;
mod revoke;
pub mod signin;
pub mod trust;

use crate::{
    decision::keys::{ACCOUNT_OR_POD, Key},
    trust::command,
};

pub const NAME: &str = "vault";
pub static MODE: Key = Key::fixed("podvisa.dev/vault-mode", ACCOUNT_OR_POD);
/// Of its relay in the mode `metadata`. It is fixed, since sops stores the address in each file.
pub const RELAY_PORT: u16 = 16320;
pub const TOKEN: &str = "VAULT_TOKEN";
pub const NAMESPACE: &str = "VAULT_NAMESPACE";
/// The preset's variables that `podvisa whoami` reads.
pub const VARIABLES: [&str; 4] = ["VAULT_ADDR", "VAULT_AUTH_PATH", "VAULT_ROLE", "VAULT_JWT_FILE"];

/// A role of an auth method.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub struct Role {
    pub url: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// Of the auth method, below `auth/`.
    pub path: String,
    #[serde(rename = "role")]
    pub name: String,
}

impl Role {
    /// A command of Vault's CLI that goes to this role's server and namespace.
    fn vault(&self, verb: &str, words: &[&str]) -> String {
        let flags = [("address", Some(&self.url)), ("namespace", self.namespace.as_ref())];
        let flags = flags.map(|(flag, value)| Some(format!("-{flag}={}", value?)));
        let start =
            ["vault"].into_iter().chain(verb.split(' ')).chain(flags.iter().flatten().map(String::as_str));
        command(start.chain(words.iter().copied()))
    }

    /// The server, and the namespace in it.
    pub fn place(&self) -> String {
        self.namespace.as_ref().map_or(self.url.clone(), |namespace| format!("{} in {namespace}", self.url))
    }

    fn role_path(&self) -> String {
        format!("auth/{}/role/{}", self.path, self.name)
    }

    /// Vault ignores the letter case of a role's name.
    pub fn target(&self) -> String {
        format!("auth/{}/role/{} at {}", self.path, self.name.to_lowercase(), self.place())
    }
}
