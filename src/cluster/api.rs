//! Requests to the API server whose replies are read as text, so that callers can borrow from them.

use std::{path::Path, time::Duration};

use anyhow::Context;
use http::{
    Method, Request,
    header::{ACCEPT, CONTENT_TYPE},
};
use kube::{
    Client,
    config::{KubeConfigOptions, Kubeconfig},
};
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

const DEADLINE: Duration = Duration::from_secs(20);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{message}")]
    Refused { code: u16, message: String },
    #[error("the API server did not answer in time")]
    Late,
    #[error("cannot reach the API server: {0}")]
    Unreachable(String),
    /// serde's own message may quote a secret.
    #[error("the API server's reply has an unexpected shape")]
    Shape,
}

impl Error {
    pub fn is(&self, status: u16) -> bool {
        matches!(self, Self::Refused { code, .. } if *code == status)
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused { code: status.code, message: status.message },
            other => Self::Unreachable(anyhow::Error::new(other).root_cause().to_string()),
        }
    }
}

impl From<serde_json::Error> for Error {
    fn from(_: serde_json::Error) -> Self {
        Self::Shape
    }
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
    config.connect_timeout = Some(Duration::from_secs(5));
    Ok(config)
}

pub fn request(
    method: Method,
    path: &str,
    header: (http::HeaderName, &str),
    body: Vec<u8>,
) -> Result<Request<Vec<u8>>, Error> {
    let request = Request::builder().method(method).uri(path).header(header.0, header.1).body(body);
    request.map_err(|error| Error::Unreachable(error.to_string()))
}

async fn send(client: &Client, request: Request<Vec<u8>>) -> Result<String, Error> {
    Ok(tokio::time::timeout(DEADLINE, client.request_text(request)).await.map_err(|_| Error::Late)??)
}

pub async fn get(client: &Client, path: &str) -> Result<String, Error> {
    send(client, request(Method::GET, path, (ACCEPT, "application/json, */*"), Vec::new())?).await
}

pub async fn get_as<T: serde::de::DeserializeOwned>(client: &Client, path: &str) -> Result<T, Error> {
    Ok(serde_json::from_str(&get(client, path).await?)?)
}

async fn write(
    client: &Client,
    method: Method,
    path: &str,
    kind: &str,
    body: &Value,
) -> Result<String, Error> {
    let path = format!("{path}{}fieldManager=podvisa", if path.contains('?') { '&' } else { '?' });
    send(client, request(method, &path, (CONTENT_TYPE, kind), body.to_string().into())?).await
}

pub async fn post(client: &Client, path: &str, body: &Value) -> Result<String, Error> {
    write(client, Method::POST, path, "application/json", body).await
}

/// With `metadata.resourceVersion` in `body`, it fails with 409 if another write came first.
pub async fn patch(client: &Client, path: &str, body: &Value) -> Result<String, Error> {
    write(client, Method::PATCH, path, "application/strategic-merge-patch+json", body).await
}

pub async fn delete(client: &Client, path: &str) -> Result<String, Error> {
    send(client, request(Method::DELETE, path, (ACCEPT, "application/json"), Vec::new())?).await
}

/// Makes an empty object, or returns the one that is there.
///
/// RBAC can limit this to one name, which it cannot do for a POST. Content goes in by a later
/// patch, since one replica's apply would otherwise remove another's.
pub async fn create_empty(
    client: &Client,
    path: &str,
    api_version: &str,
    kind: &str,
) -> Result<String, Error> {
    let metadata =
        json!({"name": path.rsplit('/').next(), "labels": {"app.kubernetes.io/managed-by": "podvisa"}});
    let body = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata});
    match write(client, Method::PATCH, &format!("{path}?force=true"), "application/apply-patch+yaml", &body)
        .await
    {
        Err(error) if error.is(409) => get(client, path).await,
        other => other,
    }
}

/// Objects to list or watch.
#[derive(Debug, Clone)]
pub struct Collection {
    path: String,
    fields: String,
    labels: String,
    metadata_only: bool,
    /// Bounds the memory that a list needs.
    page: u32,
}

impl Collection {
    pub fn whole(path: impl Into<String>) -> Self {
        Self {
            path: path.into(),
            fields: String::new(),
            labels: String::new(),
            metadata_only: false,
            page: 100,
        }
    }

    pub fn metadata(path: impl Into<String>) -> Self {
        Self { metadata_only: true, page: 500, ..Self::whole(path) }
    }

    pub fn named(path: impl Into<String>, name: &str) -> Self {
        Self { fields: format!("metadata.name={name}"), ..Self::whole(path) }
    }

    /// Pods that have not finished.
    pub fn pods(namespace: Option<&str>, account: Option<&str>) -> Self {
        let path = namespace
            .map_or("/api/v1/pods".into(), |namespace| format!("/api/v1/namespaces/{namespace}/pods"));
        let account = account.map(|name| format!(",spec.serviceAccountName={name}")).unwrap_or_default();
        Self { fields: format!("status.phase!=Succeeded,status.phase!=Failed{account}"), ..Self::whole(path) }
    }

    pub fn labelled(self, labels: String) -> Self {
        Self { labels, ..self }
    }

    /// `wrapper` is the kind that the API server should convert to, when only metadata is wanted.
    pub(super) fn request(&self, wrapper: &str, query: &[(&str, &str)]) -> Result<Request<Vec<u8>>, Error> {
        let pairs = query
            .iter()
            .copied()
            .chain([("fieldSelector", &*self.fields), ("labelSelector", &*self.labels)])
            .filter(|(_, value)| !value.is_empty());
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        let accept = match self.metadata_only {
            true => format!("application/json;as={wrapper};g=meta.k8s.io;v=v1, application/json"),
            false => "application/json".into(),
        };
        request(Method::GET, &format!("{}?{query}", self.path), (ACCEPT, &accept), Vec::new())
    }

    /// Hands over each object as JSON, a page at a time. Returns the version to watch from.
    pub async fn list(&self, client: &Client, mut each: impl FnMut(&str)) -> Result<String, Error> {
        #[derive(Deserialize)]
        struct Page<'a> {
            metadata: k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta,
            #[serde(borrow)]
            items: Option<Vec<&'a RawValue>>,
        }
        let mut next = String::new();
        loop {
            let request = self.request(
                "PartialObjectMetadataList",
                &[("limit", &self.page.to_string()), ("continue", &next)],
            )?;
            let text = send(client, request).await?;
            let page: Page<'_> = serde_json::from_str(&text)?;
            page.items.iter().flatten().for_each(|item| each(item.get()));
            next = page.metadata.continue_.unwrap_or_default();
            if next.is_empty() {
                return Ok(page.metadata.resource_version.unwrap_or_default());
            }
        }
    }
}
