//! Signs in to Azure as an SDK in the container would.

use super::{
    ENTRA,
    entra::Entra,
    metadata::{ENDPOINT, HEADER, PASSWORD},
};
use crate::{
    decision::finding::{Concern, Severity},
    providers::azure::{
        NAME,
        checks::concerns,
        inject::identity::{AUTHORITY, CLIENT_ID, TENANT_ID, TOKEN_FILE},
        settings::PUBLIC_AUTHORITY,
    },
    signin::{
        Login, SignedIn, TokenSource,
        container::{Answer, ContainerEnv},
        exchange::{Error, local_client},
    },
};

pub async fn run(env: &ContainerEnv) -> Option<Answer> {
    env.var(TOKEN_FILE).or(env.var(ENDPOINT))?;
    Some(Answer::of(NAME, who(env).await))
}

async fn who(env: &ContainerEnv) -> Result<SignedIn, Error> {
    let has_sidecar = env.var(TOKEN_FILE).is_none();
    let concern = env.inspect(&[], |container| concerns::of_chain(container, has_sidecar))?;
    // What stops only DefaultAzureCredential must not keep another container from starting.
    let counts = |it: &Concern| it.severity == Severity::Fault && (!env.is_on_behalf || it.danger.is_some());
    if let Some(fault) = concern.filter(counts) {
        return Err(Error::Setup(format!("the container {}", fault.text)));
    }
    let (client_id, tenant) = (env.require(CLIENT_ID)?, env.require(TENANT_ID)?);
    let authority = env.var(AUTHORITY).unwrap_or(PUBLIC_AUTHORITY);
    let entra = Entra { authority: authority.into(), tenant: tenant.into(), client_id: client_id.into() };
    let resource = entra.any_resource();
    if let Some(file) = env.var(TOKEN_FILE) {
        let context = env.context(env.var("REQUESTS_CA_BUNDLE"), TokenSource::File(file.into()))?;
        entra.credential(&context, &resource.into()).await?;
    } else {
        let pairs = [("api-version", "2019-08-01"), ("resource", resource), ("client_id", client_id)];
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        let request = local_client()?.get(format!("{}?{query}", env.require(ENDPOINT)?));
        ENTRA.behind_sidecar().send(request.header(HEADER, env.require(PASSWORD)?), "").await?;
    }
    Ok(entra.who().into())
}
