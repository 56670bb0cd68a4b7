//! Reads podvisa's installation back from a cluster, so that commands judge as the webhook does.

use k8s_openapi::api::{admissionregistration::v1::MutatingWebhookConfiguration, core::v1::ConfigMap};
use kube::{Api, Client, ResourceExt, api::ListParams};

use super::{
    Config, Reader,
    inputs::{self, Error},
};
use crate::{
    k8s::{NAME_LABEL, api},
    providers::Input,
};

/// On the webhook's configuration: the name of the guard, if there is one.
const GUARD_ANNOTATION: &str = "podvisa.dev/guard";

#[derive(Debug, Default)]
pub struct Installation {
    /// podvisa's own namespace.
    pub namespace: Option<String>,
    pub guard: Option<String>,
    /// Why the config may not be the webhook's.
    pub problem: Option<ConfigProblem>,
    /// Whether the default config stands in for one that could not be read. Before podvisa is installed, it has none.
    is_unread: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum ConfigProblem {
    #[error("cannot read podvisa's config from the cluster: {0}")]
    Unreadable(String),
    #[error("cannot read podvisa's config from the cluster: podvisa is not installed")]
    NotInstalled,
    #[error("you may not read podvisa's config")]
    Forbidden,
    /// The replicas cannot load it either.
    #[error("podvisa's config in the cluster cannot be used: {0}")]
    Unusable(String),
}

impl From<Error> for ConfigProblem {
    fn from(error: Error) -> Self {
        match error {
            Error::Api(_, error) if error.is(403) => Self::Forbidden,
            Error::Api(..) => Self::Unreadable(error.to_string()),
            Error::Unusable(why) => Self::Unusable(why),
        }
    }
}

/// The webhook configuration of each release, the oldest first.
async fn releases(client: &Client) -> Result<Vec<MutatingWebhookConfiguration>, api::Error> {
    let ours = ListParams::default().labels(&format!("{NAME_LABEL}=podvisa"));
    let mut all =
        api::call(Api::<MutatingWebhookConfiguration>::all(client.clone()).list(&ours)).await?.items;
    all.sort_by_key(ResourceExt::creation_timestamp);
    Ok(all)
}

/// Each release would take the other's identities for outdated ones, and remove them.
pub async fn ensure_first_release(client: &Client, own: &str) -> anyhow::Result<()> {
    let first = releases(client).await?.first().map_or(own.into(), ResourceExt::name_any);
    anyhow::ensure!(
        first == own,
        "this cluster already has podvisa, with the webhook configuration {first}. Uninstall one of the two"
    );
    Ok(())
}

/// Before podvisa is installed, a ConfigMap that it will read still stands beside the webhook that it replaces.
async fn home_of(client: &Client, config_map: &str) -> Result<String, ConfigProblem> {
    let named = ListParams::default().fields(&format!("metadata.name={config_map}"));
    let found = api::call(Api::<ConfigMap>::all(client.clone()).list_metadata(&named)).await;
    match &found.map_err(|error| ConfigProblem::Unreadable(error.to_string()))?.items[..] {
        [one] => Ok(one.namespace().unwrap_or_default()),
        all => Err(ConfigProblem::Unreadable(format!(
            "podvisa's namespace is not known, and {} others have a ConfigMap {config_map}",
            all.len()
        ))),
    }
}

impl Installation {
    /// Why the config could not be read at all. The default then stands in for it, and nothing may be judged by that.
    pub fn unread(&self) -> Option<&ConfigProblem> {
        self.problem.as_ref().filter(|_| self.is_unread)
    }

    /// `given` stands in for the config in the cluster, and has read its files.
    pub async fn read(
        client: &Client,
        reader: &Reader,
        given: Option<Config>,
    ) -> anyhow::Result<(Self, Config)> {
        let (mut installation, is_given) = (Self::default(), given.is_some());
        let mut config = given.map_or_else(|| reader.parse(""), Ok)?;
        let service = installation.find_service(client).await;
        installation.is_unread = !is_given && !matches!(service, Err(ConfigProblem::NotInstalled));
        let read = async {
            if !is_given {
                let (namespace, name) = service?;
                let text = inputs::config_text(client, &namespace, &name).await?.text;
                config = reader.parse(&text).map_err(|error| ConfigProblem::Unusable(error.to_string()))?;
                installation.is_unread = false;
            }
            installation.read_inputs(client, &mut config, is_given).await
        };
        installation.problem = read.await.err();
        Ok((installation, config))
    }

    /// The namespace and name of podvisa's Service, which its ConfigMap shares.
    async fn find_service(&mut self, client: &Client) -> Result<(String, String), ConfigProblem> {
        let unread = |error: api::Error| {
            if error.is(403) {
                ConfigProblem::Forbidden
            } else {
                ConfigProblem::Unreadable(error.to_string())
            }
        };
        let release = releases(client).await.map_err(unread)?.into_iter().next().unwrap_or_default();
        self.guard = release.annotations().get(GUARD_ANNOTATION).cloned();
        let service =
            release.webhooks.into_iter().flatten().find_map(|webhook| webhook.client_config.service);
        let service = service.ok_or(ConfigProblem::NotInstalled)?;
        self.namespace = Some(service.namespace.clone());
        Ok((service.namespace, service.name))
    }

    async fn read_inputs(
        &self,
        client: &Client,
        config: &mut Config,
        has_files: bool,
    ) -> Result<(), ConfigProblem> {
        let (files, objects): (Vec<_>, Vec<_>) =
            config.inputs().into_iter().partition(|input| matches!(input, Input::File(_)));
        for input in objects {
            let namespace = match (&self.namespace, &input) {
                (Some(namespace), _) => namespace.clone(),
                (None, Input::Object { namespaced: true, name, .. }) => home_of(client, name).await?,
                (None, _) => String::new(),
            };
            let content = inputs::read(client, &namespace, &input).await?.text;
            config.read_input(&input, &content).map_err(ConfigProblem::Unusable)?;
        }
        files.first().filter(|_| !has_files).map_or(Ok(()), |file| {
            Err(ConfigProblem::Unreadable(format!("it names {file} in podvisa's pods")))
        })
    }
}
