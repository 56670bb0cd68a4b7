//! Signs an identity in to Microsoft Entra ID, and explains its refusals.

pub mod entra;
pub mod metadata;
pub mod whoami;

use entra::Entra;
use futures::future::{BoxFuture, FutureExt};

use super::{inject::identity::AzureIdentity, trust::MATCH_AUDIENCES};
use crate::{
    decision::identity::Identity,
    signin::{
        Attempt, Login, SignIn, SignedIn,
        exchange::{Cause, Error, Explanation, Refusal, Service},
    },
    trust::command,
};

pub const ENTRA: Service = Service { name: "Entra ID", explain };
pub const AUTHORITY_FLAG: &str = "azure-authority-url";

impl AzureIdentity {
    /// `None` when the client or the tenant is not known.
    pub fn entra(&self) -> Option<Entra> {
        let (tenant, client_id) = (self.tenant.as_ref()?.to_string(), self.client.as_ref()?.to_string());
        Some(Entra { authority: self.settings.authority().into(), tenant, client_id })
    }
}

impl SignIn for AzureIdentity {
    fn sign_in<'a>(&'a self, attempt: Attempt<'a>) -> BoxFuture<'a, Result<SignedIn, Error>> {
        async move {
            let mut entra = self.entra().ok_or(Error::setup("the client ID or the tenant is not set"))?;
            if let Some(url) = attempt.endpoints.get(AUTHORITY_FLAG) {
                entra.authority.clone_from(url);
            } else if self.settings.authority_host.is_some() {
                return Err(Error::setup("the config names its own authority; pass --azure-authority-url"));
            }
            entra.credential(&attempt.context(None)?, &entra.any_resource().into()).await?;
            Ok(entra.who().into())
        }
        .boxed()
    }

    fn permissions(&self) -> String {
        command(["az", "role", "assignment", "list", "--all", &format!("--assignee={}", self.who())])
    }
}

/// The OAuth code is the same for many causes. Entra ID's own opens the description.
fn explain(refusal: &Refusal) -> Option<Explanation> {
    Some(match refusal.description.split(':').next()? {
        "AADSTS700211" => (Cause::Rule, "no federated credential names this issuer"),
        "AADSTS700212" => (Cause::Advice(MATCH_AUDIENCES), "no federated credential names this audience"),
        "AADSTS700213" => (Cause::Rule, "no federated credential names this subject"),
        "AADSTS7002138" => {
            (Cause::Rule, "a federated credential names this subject, but in another letter case")
        }
        "AADSTS70021" => {
            (Cause::Rule, "no federated credential matches the token's issuer, subject and audience")
        }
        "AADSTS70025" => (Cause::Rule, "the application has no federated credential"),
        "AADSTS700016" => (
            Cause::Advice(
                "Check the tenant, and that the annotation holds the client ID and not the object ID",
            ),
            "the tenant has no application with this client ID",
        ),
        "AADSTS90002" | "AADSTS900023" => (
            Cause::Advice(
                "Check azure.workload.identity/tenant-id, and azure.tenantId and azure.cloud in podvisa's config",
            ),
            "Entra ID has no such tenant",
        ),
        "AADSTS5002738" => (
            Cause::Advice("Give the API server an RSA key in --service-account-signing-key-file"),
            "Entra ID does not take the algorithm that signed the token",
        ),
        "AADSTS50166" | "AADSTS501661" | "AADSTS7000272" => {
            (Cause::Keys, "Entra ID cannot get the key that signed the token from the issuer")
        }
        _ => return None,
    })
}
