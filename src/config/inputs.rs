//! Reads the config's text, and the files and objects that providers need beside it.

use std::{collections::HashMap, io::ErrorKind, path::Path, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client, Resource,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use serde::Deserialize;

use crate::{
    decision::pod::Metadata,
    k8s::api::{self, Address},
    providers::Input,
};

/// Short, since a changed config waits for this.
const READ_TIME: Duration = Duration::from_secs(5);
const CONFIG_KEY: &str = "config.yaml";

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// It may pass by itself.
    #[error("cannot read {0}: {1}")]
    Api(String, api::Error),
    #[error("{0}")]
    Unusable(String),
}

impl Error {
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Api(_, error) if error.is_transient())
    }
}

#[derive(Default)]
pub struct Content {
    pub text: String,
    /// A file has none, nor has an object that does not exist.
    pub version: Option<Version>,
}

/// Where an object stands, and its `resourceVersion`.
#[derive(Clone)]
pub struct Version(Address, String);

impl Version {
    /// Whether the API server confirms that the object is still at this version.
    pub async fn is_present(self, client: Client) -> bool {
        let text = api::within(READ_TIME, api::get_metadata_text(&client, &self.0)).await.unwrap_or_default();
        Metadata::of(&text).is_ok_and(|metadata| *metadata.resource_version == *self.1)
    }
}

pub async fn config_text(client: &Client, namespace: &str, name: &str) -> Result<Content, Error> {
    /// Reviews read this, so it passes over all else.
    #[derive(Deserialize)]
    struct Object<'a> {
        #[serde(borrow)]
        metadata: Metadata<'a>,
        #[serde(default)]
        data: HashMap<String, String>,
    }
    let object = || format!("ConfigMap {namespace}/{name}");
    let unreadable = |error| Error::Api(object(), error);
    let reply = api::get_text::<ConfigMap>(client, Some(namespace), name).await.map_err(unreadable)?;
    let Object { metadata, mut data } =
        serde_json::from_str(&reply).map_err(|error| unreadable(error.into()))?;
    let missing = || Error::Unusable(format!("{} has no key {CONFIG_KEY}", object()));
    let address = (ConfigMap::url_path(&(), Some(namespace)), name.into());
    let version = Some(Version(address, metadata.resource_version.to_string()));
    Ok(Content { text: data.remove(CONFIG_KEY).ok_or_else(missing)?, version })
}

pub fn read_file(path: &Path) -> Result<String, Error> {
    match std::fs::read_to_string(path) {
        // An optional ConfigMap gives a folder without the file. A missing folder is a typo.
        Err(error) if error.kind() == ErrorKind::NotFound && path.parent().is_some_and(Path::is_dir) => {
            Ok(String::new())
        }
        other => other.map_err(|error| Error::Unusable(format!("cannot read {}: {error}", path.display()))),
    }
}

/// The content, which is empty for what does not exist.
pub async fn read(client: &Client, own_namespace: &str, input: &Input) -> Result<Content, Error> {
    let (resource, namespace, name) = match input {
        Input::File(path) => return Ok(Content { text: read_file(path)?, version: None }),
        Input::Object { group, version, kind, namespaced, name } => (
            ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind)),
            namespaced.then_some(own_namespace),
            *name,
        ),
    };
    let objects: Api<DynamicObject> = match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, &resource),
        None => Api::all_with(client.clone(), &resource),
    };
    let object = api::optional(api::within(READ_TIME, objects.get(name)).await)
        .map_err(|error| Error::Api(input.to_string(), error))?;
    let Some(DynamicObject { metadata, data, .. }) = object else { return Ok(Content::default()) };
    let address = (DynamicObject::url_path(&resource, namespace), name.into());
    // Without its metadata, so that a new label is no change.
    Ok(Content { text: data.to_string(), version: metadata.resource_version.map(|at| Version(address, at)) })
}
