//! Signs in to Google as an SDK in the container would.

use serde_json::Value;

use super::{
    STS,
    metadata::HOST,
    sts::{DEFAULT_LIFETIME, Google, Impersonation, Sts},
};
use crate::{
    k8s::issuer,
    providers::gcp::{NAME, inject::identity::CREDENTIALS},
    signin::{
        TokenSource,
        container::{Answer, ContainerEnv},
        exchange::{Error, local_client},
    },
};

pub async fn run(env: &ContainerEnv) -> Option<Answer> {
    let who = match env.var(CREDENTIALS) {
        Some(file) => by_file(env, file).await,
        None => by_sidecar(env.var(HOST)?).await,
    };
    Some(Answer::of(NAME, who.map(Into::into)))
}

async fn by_sidecar(host: &str) -> Result<String, Error> {
    let client = local_client()?;
    let get = |entry: &str| {
        let url = format!("http://{host}/computeMetadata/v1/instance/service-accounts/default/{entry}");
        STS.behind_sidecar().send(client.get(url).header("Metadata-Flavor", "Google"), "")
    };
    get("token").await?;
    get("email").await
}

async fn by_file(env: &ContainerEnv, path: &str) -> Result<String, Error> {
    let file: Value = serde_json::from_str(&TokenSource::File(path.into()).read()?).unwrap_or_default();
    let text = |pointer: &str| file.pointer(pointer).and_then(Value::as_str);
    let (Some(audience), Some(sts), Some(token_file)) =
        (text("/audience"), text("/token_url"), text("/credential_source/file"))
    else {
        return Err(Error::Setup(format!("{path} is not a credential file that leads to the pod's token")));
    };
    let account = text("/service_account_impersonation_url")
        .and_then(|url| url.split_once("/v1/projects/-/serviceAccounts/"));
    let impersonation = account.map(|(url, rest)| Impersonation {
        url: url.into(),
        email: rest.trim_end_matches(":generateAccessToken").into(),
        lifetime: file["service_account_impersonation"]["token_lifetime_seconds"]
            .as_i64()
            .unwrap_or(DEFAULT_LIFETIME),
        quota_project: text("/quota_project_id").map(Into::into),
    });
    let google = Google {
        sts: Sts { url: sts.trim_end_matches("/v1/token").into(), audience: audience.into() },
        impersonation,
    };
    let context = env.context(env.var("REQUESTS_CA_BUNDLE"), TokenSource::File(token_file.into()))?;
    google.sign_in(&context).await?;
    let claims = issuer::claims(&context.token.read()?).unwrap_or_default();
    let direct = || format!("{} in {audience}", claims["sub"].as_str().unwrap_or_default());
    Ok(google.impersonation.map_or_else(direct, |account| account.email))
}
