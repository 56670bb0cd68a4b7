//! Calls to the API server, with deadlines and one kind of error.

use std::{fmt::Debug, path::Path, time::Duration};

use anyhow::Context;
use http::{Request, Response, header::RETRY_AFTER};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{GetParams, Patch, PatchParams},
    client::Body,
    config::{KubeConfigOptions, Kubeconfig},
    core::Status,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub const FIELD_MANAGER: &str = "podvisa";
const DEADLINE: Duration = Duration::from_secs(20);

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("{}", .0.message)]
    Refused(Box<Status>),
    #[error("the API server did not answer in time")]
    Late,
    #[error("cannot reach the API server: {0}")]
    Unreachable(String),
    /// serde's own message may quote a secret.
    #[error("the API server's reply has an unexpected shape")]
    Shape,
}

impl Error {
    pub fn status(&self) -> Option<&Status> {
        if let Self::Refused(status) = self { Some(status) } else { None }
    }

    pub fn is(&self, code: u16) -> bool {
        self.status().is_some_and(|status| status.code == code)
    }

    /// Whether the same call may work later.
    pub fn is_transient(&self) -> bool {
        self.status().is_none_or(|status| status.code == 429 || status.code >= 500)
    }

    pub fn is_namespace_terminating(&self) -> bool {
        let details = self.status().and_then(|status| status.details.as_ref());
        details
            .is_some_and(|details| details.causes.iter().any(|cause| cause.reason == "NamespaceTerminating"))
    }

    /// How long the API server asked us to wait.
    pub fn retry_after(&self) -> Option<Duration> {
        let seconds = self.status()?.details.as_ref()?.retry_after_seconds;
        (seconds > 0).then(|| Duration::from_secs(seconds.into()))
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused(status),
            kube::Error::SerdeError(_) => Self::Shape,
            other => Self::Unreachable(anyhow::Error::new(other).root_cause().to_string()),
        }
    }
}

impl From<kube::core::request::Error> for Error {
    fn from(error: kube::core::request::Error) -> Self {
        kube::Error::BuildRequest(error).into()
    }
}

impl From<serde_json::Error> for Error {
    fn from(_: serde_json::Error) -> Self {
        Self::Shape
    }
}

/// Whether a write failed because another replica wrote first.
pub fn is_race(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|error: &Error| error.is(409))
}

/// Turns "not found" into `None`.
pub fn optional<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    result.map(Some).or_else(|error| if error.is(404) { Ok(None) } else { Err(error) })
}

/// Finds the cluster as kubectl does, or from inside a pod.
pub async fn config(kubeconfig: Option<&Path>, context: Option<&str>) -> anyhow::Result<kube::Config> {
    let options = KubeConfigOptions { context: context.map(Into::into), ..KubeConfigOptions::default() };
    let mut config = match kubeconfig {
        Some(path) => {
            let file =
                Kubeconfig::read_from(path).with_context(|| format!("cannot read {}", path.display()))?;
            kube::Config::from_custom_kubeconfig(file, &options).await?
        }
        None if context.is_some() => kube::Config::from_kubeconfig(&options).await?,
        None => {
            kube::Config::infer().await.context("found no cluster: pass --kubeconfig or set KUBECONFIG")?
        }
    };
    // Every caller has a deadline of its own, which retries would only use up.
    config.default_retry = false;
    config.connect_timeout = Some(Duration::from_secs(10));
    Ok(config)
}

pub async fn within<T, E: Into<Error>>(
    deadline: Duration,
    call: impl Future<Output = Result<T, E>>,
) -> Result<T, Error> {
    tokio::time::timeout(deadline, call).await.map_err(|_| Error::Late)?.map_err(Into::into)
}

/// Gives a call of kube's the deadline that it lacks.
pub async fn call<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    within(DEADLINE, call).await
}

/// Starts a request whose reply is read as it arrives. kube's own way drops `Retry-After`.
pub async fn open(client: &Client, request: Request<Vec<u8>>) -> Result<Body, Error> {
    let (head, body) = client.send(request.map(Body::from)).await.map(Response::into_parts)?;
    if head.status.is_success() {
        return Ok(body);
    }
    let text = body.collect_bytes().await?;
    let mut status = serde_json::from_slice(&text)
        .unwrap_or_else(|_| Status::failure(String::from_utf8_lossy(&text).trim(), ""))
        .with_code(head.status.as_u16());
    if let Some(seconds) =
        head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse::<u32>().ok())
    {
        status.details = Some(serde_json::from_value(json!({"retryAfterSeconds": seconds}))?);
    }
    Err(Error::Refused(status.boxed()))
}

/// One object as text, for callers that borrow from it.
pub async fn get_text<K: Resource<DynamicType = ()>>(
    client: &Client,
    namespace: Option<&str>,
    name: &str,
) -> Result<String, Error> {
    let request = kube::core::Request::new(K::url_path(&(), namespace)).get(name, &GetParams::default())?;
    call(client.request_text(request)).await
}

/// The same for its metadata alone, with no deadline.
pub async fn get_metadata_text(client: &Client, (collection, name): &Address) -> Result<String, Error> {
    let request = kube::core::Request::new(collection).get_metadata(name, &GetParams::default())?;
    Ok(client.request_text(request).await?)
}

/// A document of the API server's that is not an object, such as the issuer's keys.
pub async fn get_document<T: DeserializeOwned>(client: &Client, path: &str) -> Result<T, Error> {
    let request = Request::get(path).body(Vec::new()).map_err(kube::Error::HttpError)?;
    call(client.request(request)).await
}

pub trait Object: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug {}
impl<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug> Object for K {}

pub async fn patch<K: Object>(api: &Api<K>, name: &str, patch: &Patch<Value>) -> Result<K, Error> {
    let params = PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() };
    call(api.patch(name, &params, patch)).await
}

/// Gives up the fields that podvisa has written into one of the chart's objects. While podvisa owns a field,
/// Helm's server-side apply can neither set it nor remove the entry that holds it.
pub async fn disown<K: Object>(api: &Api<K>, object: &K) -> Result<(), Error> {
    let all = object.managed_fields();
    let others: Vec<_> = all.iter().filter(|entry| entry.manager.as_deref() != Some(FIELD_MANAGER)).collect();
    if !others.is_empty() && others.len() < all.len() {
        let metadata = json!({"resourceVersion": object.resource_version(), "managedFields": others});
        patch(api, &object.name_any(), &Patch::Merge(json!({"metadata": metadata}))).await?;
    }
    Ok(())
}

/// Makes an object by server-side apply. RBAC can limit that to one name, which it cannot do for a POST.
pub async fn apply<K: Object>(api: &Api<K>, name: &str, fields: Value) -> Result<K, Error> {
    let metadata = json!({"name": name, "labels": {"app.kubernetes.io/managed-by": "podvisa"}});
    let mut object = json!({"apiVersion": K::api_version(&()), "kind": K::kind(&()), "metadata": metadata});
    json_patch::merge(&mut object, &fields);
    match call(api.patch(name, &PatchParams::apply(FIELD_MANAGER).force(), &Patch::Apply(object))).await {
        // Another replica made it in the same moment.
        Err(error) if error.is(409) => call(api.get(name)).await,
        other => other,
    }
}

/// Content goes in by a later patch, since one replica's apply would remove another's.
pub async fn get_or_create_empty<K: Object>(api: &Api<K>, name: &str) -> Result<K, Error> {
    match call(api.get_opt(name)).await? {
        Some(object) => Ok(object),
        None => apply(api, name, json!({})).await,
    }
}

/// The path of a collection, and a name in it.
pub type Address = (String, String);
