//! What `serve` knows of the cluster, and what it writes there.

pub mod api;
pub mod config_maps;
pub mod drift;
pub mod facts;
mod fresh;
pub mod index;
pub mod installation;
pub mod pods;
pub mod watch;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use api::Collection;
use arc_swap::ArcSwap;
use fresh::Reads;
use index::Index;
use kube::Client;
use watch::Health;

use crate::{
    config::{Config, Lookup},
    decision::{Context, clouds::Facts, keys::Annotations, sources::Account, values::DnsName},
    metrics::Metrics,
};

/// How long a review waits for the watch to show that it is alive, once a read has failed.
const CONFIRM_TIME: Duration = Duration::from_millis(500);

pub struct Cluster {
    pub client: Client,
    pub config: Arc<Config>,
    pub metrics: Arc<Metrics>,
    pub facts: ArcSwap<Facts>,
    pub accounts: Index,
    pub namespaces: Index,
    reads: Arc<Reads>,
}

/// The annotations of a ServiceAccount and of its Namespace.
#[derive(Debug, Default)]
pub struct Found {
    pub exists: bool,
    pub warning: Option<String>,
    account: Annotations,
    namespace: Annotations,
}

impl Found {
    pub fn account<'a>(&'a self, namespace: &'a str, name: &'a str) -> Account<'a> {
        Account { namespace, name, annotations: &self.account, namespace_annotations: &self.namespace }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum LookupError {
    #[error("the namespace or the ServiceAccount does not have a valid name")]
    BadName,
    #[error("cannot read {0} ({1}), and the watch cannot vouch for it")]
    Unknown(String, String),
}

impl Cluster {
    pub fn new(client: Client, config: Config, metrics: Arc<Metrics>) -> Arc<Self> {
        let config = Arc::new(config);
        Arc::new(Self {
            accounts: Index::new(Health::new("serviceaccounts", &metrics)),
            namespaces: Index::new(Health::new("namespaces", &metrics)),
            reads: Reads::new(client.clone(), config.clone()),
            facts: ArcSwap::default(),
            client,
            config,
            metrics,
        })
    }

    /// Starts the watches, and returns once all that a review needs is known.
    /// `changed` hears of each change that may alter the identity of running pods.
    pub async fn start(
        self: &Arc<Self>,
        own_namespace: &str,
        changed: drift::Suspects,
    ) -> anyhow::Result<()> {
        let (cluster, suspects) = (self.clone(), changed.clone());
        tokio::spawn(async move {
            let Self { client, config, accounts, namespaces, .. } = &*cluster;
            tokio::join!(
                accounts.follow(client, Collection::metadata("/api/v1/serviceaccounts"), config, |key| {
                    key.split_once('/').inspect(|(namespace, name)| suspects.add(namespace, Some(name)));
                }),
                namespaces
                    .follow(client, Collection::metadata("/api/v1/namespaces"), config, |name| suspects
                        .add(name, None)),
            );
        });
        facts::follow(self, own_namespace, changed).await?;
        tokio::join!(self.accounts.health.listed(), self.namespaces.health.listed());
        Ok(())
    }

    /// Judges with what the watches know, which is enough for anything but a review.
    pub fn with_cached<T>(
        &self,
        namespace: &str,
        name: &str,
        judge: impl FnOnce(Context<'_>) -> T,
    ) -> Option<T> {
        let account = self.accounts.get(&format!("{namespace}/{name}"))?;
        let found = Found {
            account,
            namespace: self.namespaces.get(namespace).unwrap_or_default(),
            ..Found::default()
        };
        Some(judge(Context {
            config: &self.config,
            facts: &self.facts.load(),
            account: found.account(namespace, name),
        }))
    }

    /// The annotations that a pod created now must follow.
    pub async fn look_up(&self, namespace: &str, name: &str) -> Result<Found, LookupError> {
        // Both go into a URL.
        if ![namespace, name].iter().all(|text| text.parse::<DnsName>().is_ok_and(|parsed| *parsed == **text))
        {
            return Err(LookupError::BadName);
        }
        let key = format!("{namespace}/{name}");
        let account = self
            .one(&self.accounts, &key, || format!("/api/v1/namespaces/{namespace}/serviceaccounts/{name}"));
        let outer = async {
            // Without Google, a Namespace can only cause a refusal, which is not worth a second read.
            if self.config.gcp.covers(namespace) {
                self.one(&self.namespaces, namespace, || format!("/api/v1/namespaces/{namespace}")).await
            } else {
                Ok((self.namespaces.get(namespace), None))
            }
        };
        let ((account, warning), (outer, outer_warning)) = tokio::try_join!(account, outer)?;
        let missing = account.is_none().then(|| format!("ServiceAccount {key} does not exist"));
        Ok(Found {
            exists: account.is_some(),
            warning: missing.or(warning).or(outer_warning),
            account: account.unwrap_or_default(),
            namespace: outer.unwrap_or_default(),
        })
    }

    async fn one(
        &self,
        index: &Index,
        key: &str,
        path: impl FnOnce() -> String,
    ) -> Result<(Option<Annotations>, Option<String>), LookupError> {
        if self.config.lookup == Lookup::Cached
            && index.health.is_live()
            && let Some(cached) = index.get(key)
        {
            return Ok((Some(cached), None));
        }
        let asked = Instant::now();
        let error = match self.reads.get(path()).await {
            Ok(read) => return Ok((read, None)),
            Err(error) => error,
        };
        // A quiet watch and a dead one look alike, so it must show life since this review began.
        let vouched = index.health.confirm(asked, CONFIRM_TIME).await.then(|| index.get(key)).flatten();
        self.metrics
            .lookup_failures
            .with_label_values(&[if vouched.is_some() { "watch" } else { "nothing" }])
            .inc();
        let object = format!("{} {key}", if key.contains('/') { "ServiceAccount" } else { "Namespace" });
        match vouched {
            Some(cached) => Ok((
                Some(cached),
                Some(format!("used the watch's copy of {object}, since reading it failed: {error}")),
            )),
            None => Err(LookupError::Unknown(object, error)),
        }
    }
}
