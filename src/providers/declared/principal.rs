//! The far side of a declared service. podvisa speaks only Vault's protocol.

use futures::future::{BoxFuture, FutureExt};
use serde_json::{Value, json};

use super::{declaration::VALUE, identity::DeclaredIdentity, vault::Login};
use crate::{
    decision::identity::Identity,
    exchange::Refusal,
    providers::principal::{Attempt, Failure, KeySource, Meaning, Principal, SignedIn},
    trust::{
        Caller, NoIssuer, Rule, Verdict,
        shell::{UnsafeWord, check_word},
    },
};

impl DeclaredIdentity {
    pub fn vault(&self) -> Option<Login<'_>> {
        let service = Some(&self.service).filter(|service| service.is_vault())?;
        Some(Login {
            url: service.url.as_deref()?,
            namespace: self.vault_namespace.as_deref(),
            path: service.auth_path.as_deref()?,
            role: self.value(VALUE),
            audience: &service.audience,
        })
    }
}

impl Principal for DeclaredIdentity {
    /// The config can widen a role's pattern. A slash would then reach another path, and a comma another policy.
    fn check_words(&self) -> Result<(), UnsafeWord> {
        let Some(login) = self.vault() else { return Ok(()) };
        login.namespace.map_or(Ok(()), |namespace| check_word("the namespace", namespace, "-_./"))?;
        check_word("the role", login.role, "-_.")
    }

    fn rule(&self, caller: Caller<'_>) -> Result<Rule, NoIssuer> {
        let mut fields = json!({
            "identity": self.who(),
            "issuer": caller.issuer()?,
            "subject": caller.subject(),
            "audience": self.service.audience,
        });
        if let Some(advice) = self.service.advice() {
            fields["note"] = advice.into();
        }
        let commands = self.vault().map(|login| login.commands(caller)).transpose()?;
        Ok(Rule { fields, commands: commands.unwrap_or_default() })
    }

    fn judge(&self, rule: &Value, caller: Caller<'_>) -> Result<Verdict, NoIssuer> {
        let unknown = || Verdict::CannotTell("podvisa does not know this service's rules".into());
        Ok(self.vault().map_or_else(unknown, |login| login.judge(rule, caller)))
    }

    fn key_source(&self) -> KeySource {
        if self.service.is_vault() { KeySource::NearIssuer } else { KeySource::IssuerOrUpload }
    }

    fn sign_in<'a>(&'a self, attempt: Attempt<'a>) -> BoxFuture<'a, Result<SignedIn, Failure>> {
        async move {
            let login =
                self.vault().ok_or(Failure::not_tried("podvisa does not know this service's protocol"))?;
            Ok(login
                .sign_in(&attempt.client_trusting(self.service.ca_bundle.as_ref())?, attempt.token)
                .await?)
        }
        .boxed()
    }

    fn explain(&self, refusal: &Refusal, caller: Caller<'_>) -> Option<Meaning> {
        self.vault()?.explain(refusal, caller)
    }
}
