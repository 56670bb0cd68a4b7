//! A set of objects, and how to list it with one object in memory at a time.

mod items;

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use http::Request;
use http_body_util::BodyExt;
use items::Items;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Client, Resource,
    api::{ListParams, WatchParams},
    core::ListMeta,
};
use serde::Deserialize;

use super::api::{self, Error};

const PAGE_SIZE: u32 = 500;
/// The API server gives up on a page after a minute, so a longer silence means a dead connection.
const SILENCE: Duration = Duration::from_secs(65);
const PAGE_RETRIES: usize = 8;

#[derive(Debug, Clone)]
pub struct Collection {
    path: String,
    fields: Option<String>,
    labels: Option<String>,
    metadata_only: bool,
}

/// Delays that double up to `longest`.
pub fn delays(longest: Duration) -> impl Iterator<Item = Duration> {
    let first = Duration::from_millis(100);
    ExponentialBuilder::new()
        .with_min_delay(first)
        .with_max_delay(longest)
        .with_jitter()
        .without_max_times()
        .build()
}

impl Collection {
    pub fn of<K: Resource<DynamicType = ()>>(namespace: Option<&str>) -> Self {
        Self::at(K::url_path(&(), namespace))
    }

    pub fn at(path: String) -> Self {
        Self { path, fields: None, labels: None, metadata_only: false }
    }

    /// Pods that have not finished.
    pub fn pods(namespace: Option<&str>, account: Option<&str>) -> Self {
        let account = account.map(|name| format!(",spec.serviceAccountName={name}")).unwrap_or_default();
        let fields = Some(format!("status.phase!=Succeeded,status.phase!=Failed{account}"));
        Self { fields, ..Self::of::<Pod>(namespace) }
    }

    pub fn metadata_only(self) -> Self {
        Self { metadata_only: true, ..self }
    }

    pub fn named(self, name: &str) -> Self {
        Self { fields: Some(format!("metadata.name={name}")), ..self }
    }

    pub fn labelled(self, selector: String) -> Self {
        Self { labels: Some(selector), ..self }
    }

    pub(super) fn watch_request(
        &self,
        params: WatchParams,
        version: &str,
    ) -> Result<Request<Vec<u8>>, Error> {
        let params = WatchParams {
            field_selector: self.fields.clone(),
            label_selector: self.labels.clone(),
            ..params
        };
        let base = kube::core::Request::new(&self.path);
        Ok(if self.metadata_only {
            base.watch_metadata(&params, version)
        } else {
            base.watch(&params, version)
        }?)
    }

    /// Hands over each object as JSON. One may come twice, when its page is tried again.
    pub async fn list(&self, client: &Client, mut each: impl FnMut(&str)) -> Result<(), Error> {
        let first = self.page(client, None, &mut each).await?;
        self.pages_after(client, first, each).await
    }

    /// The same where an object may be unreadable, since a list with a silent hole would pass for a whole one.
    pub async fn try_list<E: From<Error>>(
        &self,
        client: &Client,
        mut each: impl FnMut(&str) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut whole = Ok(());
        self.list(client, |object| each(object).unwrap_or_else(|error| whole = Err(error))).await?;
        whole
    }

    pub(super) async fn pages_after(
        &self,
        client: &Client,
        mut page: ListMeta,
        mut each: impl FnMut(&str),
    ) -> Result<(), Error> {
        while let Some(token) = page.continue_.filter(|token| !token.is_empty()) {
            page = self.page(client, Some(token), &mut each).await?;
        }
        Ok(())
    }

    /// A failed page is tried again, so that it does not cost the pages before it.
    pub(super) async fn page(
        &self,
        client: &Client,
        mut token: Option<String>,
        each: &mut impl FnMut(&str),
    ) -> Result<ListMeta, Error> {
        let mut delays = delays(Duration::from_secs(10)).take(PAGE_RETRIES);
        loop {
            let error = match self.page_once(client, token.clone(), each).await {
                Ok(page) => return Ok(page),
                Err(error) => error,
            };
            // When the list's snapshot has expired, the API server offers to go on in the present.
            let offer = error.status().and_then(|status| status.metadata.as_ref()?.continue_.clone());
            let is_worth_it =
                offer.is_some() || error.retry_after().is_some() || (token.is_some() && error.is_transient());
            let Some(delay) = delays.next().filter(|_| is_worth_it) else { return Err(error) };
            tracing::warn!(path = self.path, %error, "a page of a list failed; going on from there");
            token = offer.or(token);
            tokio::time::sleep(delay.max(error.retry_after().unwrap_or_default())).await;
        }
    }

    async fn page_once(
        &self,
        client: &Client,
        token: Option<String>,
        each: &mut impl FnMut(&str),
    ) -> Result<ListMeta, Error> {
        #[derive(Deserialize)]
        struct Envelope {
            metadata: ListMeta,
        }
        let params = ListParams {
            field_selector: self.fields.clone(),
            label_selector: self.labels.clone(),
            limit: Some(PAGE_SIZE),
            continue_token: token,
            ..ListParams::default()
        };
        let base = kube::core::Request::new(&self.path);
        let request = if self.metadata_only { base.list_metadata(&params) } else { base.list(&params) }?;
        let (mut body, mut items) =
            (api::within(SILENCE, api::open(client, request)).await?, Items::default());
        while let Some(frame) = api::within(SILENCE, async { body.frame().await.transpose() }).await? {
            let Some(chunk) = frame.data_ref() else { continue };
            items.push(chunk, |item| each(&String::from_utf8_lossy(item)));
        }
        Ok(serde_json::from_slice::<Envelope>(items.envelope())?.metadata)
    }
}
