//! Microsoft Entra ID.

use futures::future::{BoxFuture, FutureExt};
use serde_json::Value;

use super::{
    CLIENT, TENANT, concerns,
    entra::Entra,
    identity::{AzureIdentity, CLIENT_ID, TENANT_ID},
    trust,
};
use crate::{
    decision::{container::UserContainer, finding::Concern},
    exchange::Refusal,
    providers::principal::{
        Attempt, Departure, Failure, KeySource, Meaning, Principal, SignedIn, UNPUBLISHED_KEYS, host_of,
    },
    trust::{
        Caller, NoIssuer, Rule, Verdict, command,
        shell::{UnsafeWord, check_word},
    },
};

pub const AUTHORITY_FLAG: &str = "azure-authority-url";
const MATCH_AUDIENCES: &str =
    "Make the credential's audience and azure.audience in podvisa's config the same";

impl Principal for AzureIdentity {
    fn check_words(&self) -> Result<(), UnsafeWord> {
        self.client.iter().try_for_each(|client| check_word("the client ID", client, "-"))
    }

    fn rule(&self, caller: Caller<'_>) -> Result<Rule, NoIssuer> {
        trust::rule(self, caller)
    }

    fn own_variables(&self) -> &'static [&'static str] {
        &["IDENTITY", "GROUP"]
    }

    fn judge(&self, rule: &Value, caller: Caller<'_>) -> Result<Verdict, NoIssuer> {
        trust::judge(&trust::credentials(rule).unwrap_or_default(), self, caller)
    }

    fn key_source(&self) -> KeySource {
        KeySource::Issuer
    }

    fn mend(&self, rule: &Value, caller: Caller<'_>) -> Result<Vec<(String, String)>, NoIssuer> {
        let (issuer, subject) = (caller.issuer()?, caller.subject());
        let is_ours =
            |credential: &&Value| credential["issuer"] == issuer && credential["subject"] == subject;
        Ok(match trust::credentials(rule).unwrap_or_default().iter().any(is_ours) {
            true => vec![(
                "Entra ID takes one credential for each issuer and subject".into(),
                format!("# {MATCH_AUDIENCES}"),
            )],
            false => self.rule(caller)?.commands,
        })
    }

    fn advice(&self, container: &UserContainer<'_>) -> Vec<Concern> {
        concerns::cli(self, container).into_iter().collect()
    }

    fn algorithms(&self) -> &'static [&'static str] {
        &["RS256"]
    }

    fn hosts(&self) -> Vec<String> {
        host_of(self.settings.authority()).into_iter().collect()
    }

    fn departure(&self, container: &UserContainer<'_>) -> Departure {
        let address = concerns::own_authority(self, container).map(|variable| (variable, AUTHORITY_FLAG));
        let mut departure = Departure { address, ..Departure::default() };
        departure.note(container, CLIENT_ID, self.client.as_deref(), &CLIENT.name);
        departure.note(container, TENANT_ID, self.tenant.as_deref(), &TENANT.name);
        departure
    }

    fn sign_in<'a>(&'a self, attempt: Attempt<'a>) -> BoxFuture<'a, Result<SignedIn, Failure>> {
        async move {
            let (client, tenant) = self
                .client
                .as_ref()
                .zip(self.tenant.as_ref())
                .ok_or(Failure::not_tried("the client ID or the tenant is not set"))?;
            let own = self.settings.authority_host.is_none().then(|| self.settings.authority());
            let url = attempt.endpoints.get(AUTHORITY_FLAG).map(String::as_str).or(own);
            let url = url.ok_or(Failure::not_tried(
                "the config names its own authority; pass --azure-authority-url",
            ))?;
            let entra = Entra {
                client: attempt.client.clone(),
                authority: url.into(),
                tenant: tenant.to_string(),
                client_id: client.to_string(),
            };
            entra.token(Entra::any_resource(url), attempt.token).await?;
            Ok(SignedIn::new(
                format!("client {client} in tenant {tenant}"),
                command(["az", "role", "assignment", "list", "--all", &format!("--assignee={client}")]),
            ))
        }
        .boxed()
    }

    fn explain(&self, refusal: &Refusal, caller: Caller<'_>) -> Option<Meaning> {
        let meaning = explain(refusal)?;
        Some(match code(refusal) {
            "AADSTS50166" | "AADSTS501661" | "AADSTS7000272" => {
                Meaning { text: meaning.text, ..Meaning::of_service(UNPUBLISHED_KEYS, caller) }
            }
            _ => meaning,
        })
    }
}

/// The OAuth code is the same for many causes. Entra ID's own opens the description.
fn code(refusal: &Refusal) -> &str {
    refusal.description.split(':').next().unwrap_or_default()
}

pub fn explain(refusal: &Refusal) -> Option<Meaning> {
    Some(match code(refusal) {
        "AADSTS700211" => Meaning::of_rule("no federated credential names this issuer"),
        "AADSTS700212" => {
            Meaning::with_advice("no federated credential names this audience", MATCH_AUDIENCES)
        }
        "AADSTS700213" => Meaning::of_rule("no federated credential names this subject"),
        "AADSTS7002138" => {
            Meaning::of_rule("a federated credential names this subject, but in another letter case")
        }
        "AADSTS70021" => {
            Meaning::of_rule("no federated credential matches the token's issuer, subject and audience")
        }
        "AADSTS70025" => Meaning::of_rule("the application has no federated credential"),
        "AADSTS700016" => Meaning::with_advice(
            "the tenant has no application with this client ID",
            "Check the tenant, and that the annotation holds the client ID and not the object ID",
        ),
        "AADSTS90002" | "AADSTS900023" => Meaning::with_advice(
            "Entra ID has no such tenant",
            "Check azure.workload.identity/tenant-id, and azure.tenantId and azure.cloud in podvisa's config",
        ),
        "AADSTS5002738" => Meaning::with_advice(
            "Entra ID does not take the algorithm that signed the token",
            "Give the API server an RSA key in --service-account-signing-key-file",
        ),
        "AADSTS50166" | "AADSTS501661" | "AADSTS7000272" => {
            Meaning::of_rule("Entra ID cannot get the key that signed the token from the issuer")
        }
        _ => return None,
    })
}
