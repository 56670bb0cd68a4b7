//! Google's STS and IAM Credentials.

use jiff::Timestamp;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::STS;
use crate::{
    k8s::issuer,
    providers::gcp::inject::adc::JWT,
    signin::{
        Context, Login,
        exchange::{Error, Service, Token},
    },
};

pub const CLOUD_PLATFORM: &str = "https://www.googleapis.com/auth/cloud-platform";
pub const DEFAULT_LIFETIME: i64 = 3600;
const IAM: Service = Service { name: "Google IAM Credentials", ..STS };

/// The address of one of Google's APIs, unless another is given.
pub fn address(given: Option<&str>, service: &str, universe: &str) -> String {
    given.map_or(format!("https://{service}.{universe}"), |url| url.trim_end_matches('/').into())
}

/// Trades the pod's token for one of its direct principal.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sts {
    pub url: String,
    pub audience: String,
}

/// Trades the direct principal's token for one of a Google service account.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Impersonation {
    pub url: String,
    pub email: String,
    pub lifetime: i64,
    pub quota_project: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Google {
    pub sts: Sts,
    pub impersonation: Option<Impersonation>,
}

impl Login for Sts {
    type Scope = Vec<String>;
    type Secret = String;

    async fn credential(&self, context: &Context, scopes: &Vec<String>) -> Result<Token, Error> {
        let token = context.token.read()?;
        let form = [
            ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
            ("audience", &self.audience),
            ("scope", &scopes.join(" ")),
            ("requested_token_type", "urn:ietf:params:oauth:token-type:access_token"),
            ("subject_token_type", JWT),
            ("subject_token", &token),
        ];
        STS.oauth(context.client.post(format!("{}/v1/token", self.url)).form(&form), &token).await
    }
}

impl Google {
    /// Takes both steps with no cache between them, and drops what it gets.
    pub async fn sign_in(&self, context: &Context) -> Result<(), Error> {
        let scopes = vec![CLOUD_PLATFORM.into()];
        let federated = self.sts.credential(context, &scopes).await?;
        if let Some(account) = &self.impersonation {
            account.access_token(&context.client, &federated, &scopes).await?;
        }
        Ok(())
    }
}

impl Impersonation {
    pub async fn access_token(
        &self,
        client: &reqwest::Client,
        federated: &Token,
        scopes: &[String],
    ) -> Result<Token, Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Reply {
            access_token: String,
            expire_time: Timestamp,
        }
        let body = json!({"scope": scopes, "lifetime": format!("{}s", self.lifetime)});
        let reply: Reply = self.generate(client, federated, "generateAccessToken", body).await?;
        Ok(Token { secret: reply.access_token, expires: reply.expire_time })
    }

    pub async fn id_token(
        &self,
        client: &reqwest::Client,
        federated: &Token,
        audience: &str,
    ) -> Result<Token, Error> {
        #[derive(Deserialize)]
        struct Reply {
            token: String,
        }
        let body = json!({"audience": audience, "includeEmail": true});
        let Reply { token } = self.generate(client, federated, "generateIdToken", body).await?;
        let expires =
            issuer::claims(&token).and_then(|claims| Timestamp::from_second(claims["exp"].as_i64()?).ok());
        Ok(Token { secret: token, expires: expires.ok_or(Error::Garbled(IAM.name))? })
    }

    async fn generate<T: DeserializeOwned>(
        &self,
        client: &reqwest::Client,
        federated: &Token,
        method: &str,
        body: Value,
    ) -> Result<T, Error> {
        let url = format!("{}/v1/projects/-/serviceAccounts/{}:{method}", self.url, self.email);
        let mut request = client.post(url).bearer_auth(&federated.secret).json(&body);
        if let Some(project) = &self.quota_project {
            request = request.header("x-goog-user-project", project);
        }
        IAM.json(request, &federated.secret).await
    }
}
