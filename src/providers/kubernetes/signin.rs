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

/// What the preset's kubeconfig says.
struct Kubeconfig {
    server: String,
    ca_file: Option<String>,
    token_file: String,
}

impl Kubeconfig {
    /// `None` for any other file, since a container may have a kubeconfig of its own.
    fn read(path: &Path) -> Option<Self> {
        let file: Value = yaml::read(&std::fs::read_to_string(path).ok()?).ok()?;
        let (cluster, user) = (&file["clusters"][0]["cluster"], &file["users"][0]);
        if user["name"] != USER {
            return None;
        }
        let text = |value: &Value| value.as_str().filter(|text| !text.is_empty()).map(String::from);
        Some(Self {
            server: text(&cluster["server"])?,
            ca_file: text(&cluster["certificate-authority"]),
            token_file: text(&user["user"]["tokenFile"])?,
        })
    }

    async fn who(self, env: &ContainerEnv) -> Result<SignedIn, Error> {
        who(&self.server, &env.context(self.ca_file.as_deref(), TokenSource::File(self.token_file.into()))?)
            .await
    }
}

/// Any variable may name a kubeconfig, since a pod with several clusters needs one for each.
pub async fn whoami(env: &ContainerEnv) -> Vec<Answer> {
    let paths =
        env.env.values().map(Path::new).filter(|path| path.is_absolute() && path.ends_with(KUBECONFIG));
    let found = BTreeSet::from_iter(paths).into_iter().filter_map(Kubeconfig::read);
    join_all(found.map(async |config| Answer::of(NAME, config.who(env).await))).await
}
