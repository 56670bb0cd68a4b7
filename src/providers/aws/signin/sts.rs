//! The protocol of AWS's STS, which stores copy.

use std::time::SystemTime;

use aws_sigv4::http_request::SignableBody;
use http::Method;
use reqwest::RequestBuilder;
use serde::{Deserialize, Serialize};

use super::signature::Key;
use crate::{
    providers::aws::{
        arn::{PARTITIONS, RoleArn, is_region_in},
        inject::chain::Hop,
    },
    signin::{
        Context, Login,
        exchange::{Error, Service, Token, local_client},
    },
};

/// Amazon's or a store's.
pub const STS: Service = Service { name: "STS", explain: super::explain };
const SECOND_HOP: Service =
    Service { name: "STS, asked for the second role,", explain: super::explain_second };
const LOCAL: Service = Service { name: "the sidecar or the node's agent", ..STS };
const FORM: (&str, &str) = ("content-type", "application/x-www-form-urlencoded");
const VERSION: (&str, &str) = ("Version", "2011-06-15");
/// An hour is the most that a second role can have.
pub const SIDECAR_SECONDS: u32 = 3600;
pub const ANY_REGION: &str = "us-east-1";

/// Has no `Debug`, so that it cannot reach a log.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Credentials {
    pub access_key_id: String,
    pub secret_access_key: String,
    #[serde(alias = "Token")]
    pub session_token: String,
    pub expiration: jiff::Timestamp,
}

#[derive(Clone)]
pub struct Session {
    /// Its ARN, and those of the sessions that led to it.
    pub who: String,
    pub credentials: Credentials,
}

/// The way from the pod's token to a role.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sts {
    pub url: String,
    /// For signatures.
    pub region: String,
    pub session_name: String,
    pub seconds: u32,
    pub start: Start,
    pub hops: Vec<Hop>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Start {
    /// With the first role.
    WebIdentity(String),
    /// With the address of the sidecar or of the node's agent, which takes the token as a password.
    Container(String),
}

/// The address of a role's STS, and the region to sign for. `own` stands in place of Amazon's.
pub fn address(role: &RoleArn, own: Option<&str>, region: Option<&str>) -> Option<(String, String)> {
    let amazons = amazons_address(role, region);
    let Some(own) = own else { return amazons };
    let region = region.map(Into::into).or(amazons.map(|(_, region)| region));
    Some((own.into(), region.unwrap_or_else(|| ANY_REGION.into())))
}

/// Amazon's own address for a role and its region, if the role is Amazon's.
pub fn amazons_address(role: &RoleArn, region: Option<&str>) -> Option<(String, String)> {
    let partition =
        PARTITIONS.iter().find(|partition| role.is_aws() && partition.name == role.partition())?;
    let region = region.filter(|region| is_region_in(partition.name, region)).unwrap_or(partition.home);
    Some((format!("https://sts.{region}.{}/", partition.domain), region.into()))
}

impl Login for Sts {
    type Scope = ();
    type Secret = Session;

    /// STS gives these when it could not fetch the issuer's keys, and AWS's own SDKs try again.
    const RETRY_CODES: &'static [&'static str] = &["IDPCommunicationError", "InvalidIdentityToken"];

    async fn credential(
        &self,
        Context { client, token }: &Context,
        (): &(),
    ) -> Result<Token<Session>, Error> {
        let token = &token.read()?;
        let mut held = match &self.start {
            Start::WebIdentity(role) => {
                let form = self.form("AssumeRoleWithWebIdentity", role, Some(("WebIdentityToken", token)));
                let request = client.post(&self.url).header(FORM.0, FORM.1).body(form);
                session(STS, request, token, role).await?
            }
            Start::Container(url) => container_session(url, token).await?,
        };
        for Hop { role, external_id } in &self.hops {
            let form = self.form("AssumeRole", role, external_id.as_deref().map(|id| ("ExternalId", id)));
            let request = self.signed(client, &held.credentials, "sts", Method::POST, &self.url, form)?;
            let next = session(SECOND_HOP, request, &held.credentials.session_token, role).await?;
            held = Session { who: format!("{}, by way of {}", next.who, held.who), ..next };
        }
        Ok(Token { expires: held.credentials.expiration, secret: held })
    }
}

async fn container_session(url: &str, password: &str) -> Result<Session, Error> {
    let body = LOCAL.send(local_client()?.get(url).header("Authorization", password), password).await?;
    let reply: serde_json::Value = serde_json::from_str(&body).unwrap_or_default();
    let account = reply["AccountId"].as_str().map(|account| format!(" in account {account}"));
    let unnamed = || format!("the role that EKS associates{}", account.unwrap_or_default());
    Ok(Session {
        who: reply["RoleArn"].as_str().map_or_else(unnamed, Into::into),
        credentials: serde_json::from_str(&body).map_err(|_| Error::Garbled(LOCAL.name))?,
    })
}

impl Sts {
    fn form(&self, action: &str, role: &str, more: Option<(&str, &str)>) -> String {
        let seconds = self.seconds.to_string();
        let pairs = [
            ("Action", action),
            VERSION,
            ("RoleArn", role),
            ("RoleSessionName", &self.session_name),
            ("DurationSeconds", &seconds),
        ];
        form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs.into_iter().chain(more)).finish()
    }

    pub fn signed(
        &self,
        client: &reqwest::Client,
        by: &Credentials,
        service: &str,
        method: Method,
        url: &str,
        body: String,
    ) -> Result<RequestBuilder, Error> {
        let key = Key { credentials: by, region: &self.region, service, time: SystemTime::now() };
        let signature =
            key.sign(method.as_str(), url, [FORM].into_iter(), SignableBody::Bytes(body.as_bytes()))?;
        let headers = signature.headers().chain([FORM]);
        Ok(headers
            .fold(client.request(method, url), |request, (name, value)| request.header(name, value))
            .body(body))
    }
}

async fn session(
    service: Service,
    request: RequestBuilder,
    secret: &str,
    role: &str,
) -> Result<Session, Error> {
    #[derive(Deserialize)]
    struct Response {
        #[serde(rename = "AssumeRoleWithWebIdentityResult", alias = "AssumeRoleResult")]
        result: Assumed,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Assumed {
        assumed_role_user: Option<User>,
        credentials: Credentials,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct User {
        arn: Option<String>,
    }
    let body = service.send(request, secret).await?;
    let Response { result } = quick_xml::de::from_str(&body).map_err(|_| Error::Garbled(service.name))?;
    let arn = result.assumed_role_user.and_then(|user| user.arn).filter(|arn| !arn.is_empty());
    Ok(Session { who: arn.unwrap_or_else(|| role.into()), credentials: result.credentials })
}
