//! Asks another API server who the pod's token is.

use std::{collections::BTreeSet, path::Path};

use futures::future::join_all;
use reqwest::StatusCode;
use serde_json::{Value, json};

use super::{KUBECONFIG, NAME};
use crate::{
    signin::{
        Context, SignedIn, TokenSource,
        container::{Answer, ContainerEnv},
        exchange::{Cause, Error, Explanation, Refusal, Service},
    },
    text::yaml,
};

const SERVICE: Service = Service { name: "the other cluster", explain };
/// In the preset's kubeconfig.
const USER: &str = "podvisa";

pub async fn who(url: &str, Context { client, token }: &Context) -> Result<SignedIn, Error> {
    let address = format!("{}/apis/authentication.k8s.io/v1/selfsubjectreviews", url.trim_end_matches('/'));
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
    let token = &token.read()?;
    let reply: Value = SERVICE.json(client.post(address).bearer_auth(token).json(&review), token).await?;
    let user = reply["status"]["userInfo"]["username"].as_str().ok_or(Error::Garbled(SERVICE.name))?;
    Ok(format!("{user} at {url}").into())
}

/// An API server tells its reasons only to its log.
fn explain(refusal: &Refusal) -> Option<Explanation> {
    (refusal.status == StatusCode::UNAUTHORIZED).then_some((Cause::Rule,
        "the other cluster's authentication config lacks this issuer, audience or subject, or it cannot fetch the \
         issuer's keys. Its API server's log says which"))
}

/// Any variable may name a kubeconfig, since a pod with several clusters needs one for each.
pub async fn whoami(env: &ContainerEnv) -> Vec<Answer> {
    let paths =
        env.env.values().map(Path::new).filter(|path| path.is_absolute() && path.ends_with(KUBECONFIG));
    let answers = join_all(BTreeSet::from_iter(paths).into_iter().map(|path| by_kubeconfig(env, path)));
    answers.await.into_iter().flatten().collect()
}

/// `None` for any other file than the preset's, since a container may have a kubeconfig of its own.
async fn by_kubeconfig(env: &ContainerEnv, path: &Path) -> Option<Answer> {
    let file: Value = yaml::read(&std::fs::read_to_string(path).ok()?).ok()?;
    let text = |pointer: &str| file.pointer(pointer)?.as_str().filter(|text| !text.is_empty());
    text("/users/0/name").filter(|name| *name == USER)?;
    let (server, token) = (text("/clusters/0/cluster/server")?, text("/users/0/user/tokenFile")?);
    let cas = text("/clusters/0/cluster/certificate-authority");
    let who = async { who(server, &env.context(cas, TokenSource::File(token.into()))?).await };
    Some(Answer::of(NAME, who.await))
}
