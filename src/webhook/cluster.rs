//! What `serve` knows of the cluster, and what it writes there.

mod changes;
pub mod config_maps;
pub mod drift;
mod events;
mod findings;
mod fresh;
pub mod guard;
pub mod index;
pub mod live;
pub mod notices;
pub mod pods;
pub mod repair;

use std::{sync::Arc, time::Duration};

use anyhow::Context as _;
use changes::Changes;
use fresh::Reads;
use index::Index;
use k8s_openapi::{
    api::{
        core::v1::{Namespace, ServiceAccount},
        rbac::v1::ClusterRole,
    },
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::{Api, Client, Resource};
use live::{Live, Loaded};
use tokio::time::{Instant, timeout_at};

use super::metrics::Metrics;
use crate::{
    config::Lookup,
    decision::{
        Context,
        keys::{Annotations, KeptMetadata},
        sources::Account,
    },
    k8s::{api, batches, collection::Collection, watch::Health},
    net::tasks::Tasks,
};

/// A replica whose reads have failed for this long leaves the Service to the others.
const CUT_OFF: Duration = Duration::from_secs(10);
/// With no reviews, a read this often shows whether the API server still answers.
const HEARTBEAT: Duration = Duration::from_secs(3);

pub struct Cluster {
    pub client: Client,
    /// podvisa's own.
    pub namespace: String,
    pub live: Live,
    pub metrics: Arc<Metrics>,
    pub guard: tokio::sync::watch::Sender<guard::State>,
    pub accounts: Index,
    pub namespaces: Index,
    pub notices: notices::Notices,
    /// Is told when a ServiceAccount comes, goes or gets other annotations.
    account_changed: tokio::sync::Notify,
    changes: Changes,
    reads: Arc<Reads>,
}

/// All that a decision about one ServiceAccount's pods rests on.
pub struct Found {
    pub exists: bool,
    loaded: Arc<Loaded>,
    account: Annotations,
    namespace: Option<KeptMetadata>,
}

impl Found {
    fn new(loaded: Arc<Loaded>, account: Option<KeptMetadata>, namespace: Option<KeptMetadata>) -> Self {
        Self {
            exists: account.is_some(),
            loaded,
            account: account.unwrap_or_default().annotations,
            namespace,
        }
    }

    pub fn context<'a>(&'a self, namespace: &'a str, name: &'a str) -> Context<'a> {
        let rules = &self.loaded.config.rules;
        Context {
            rules,
            account: Account::new(rules, (namespace, name), &self.account, self.namespace.as_ref()),
        }
    }
}

/// What a replica tells `doctor` of itself.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub config_loaded: bool,
    pub guard: guard::State,
}

#[derive(Debug, thiserror::Error)]
pub enum LookupError {
    #[error("the namespace or the ServiceAccount does not have a valid name")]
    BadName,
    #[error("cannot read {0}: {1}")]
    Unknown(String, api::Error),
    /// The guard does not know the change either, so it cannot be left to decide.
    #[error("podvisa is still loading a change to its config; try again")]
    Behind,
}

impl Cluster {
    pub fn new(client: Client, namespace: String, live: Live, metrics: Arc<Metrics>) -> Arc<Self> {
        Arc::new(Self {
            accounts: Index::new(Health::new("serviceaccounts", &metrics.watch_live)),
            namespaces: Index::new(Health::new("namespaces", &metrics.watch_live)),
            reads: Reads::new(client.clone(), live.get().config.rules.clone()),
            account_changed: Default::default(),
            changes: Changes::default(),
            notices: Default::default(),
            guard: tokio::sync::watch::Sender::new(guard::State::Off),
            client,
            namespace,
            live,
            metrics,
        })
    }

    pub fn start(self: &Arc<Self>, tasks: &mut Tasks) {
        let cluster = self.clone();
        tasks.spawn("follow the config", async move {
            let mut changed = cluster.live.changed.subscribe();
            let rejudge = async {
                while changed.changed().await.is_ok() {
                    cluster.changes.add_everything();
                }
            };
            tokio::join!(cluster.live.follow(&cluster.metrics), rejudge);
        });
        let cluster = self.clone();
        tasks.spawn("watch ServiceAccounts", async move {
            let changed = |key: &str| {
                let Some((namespace, name)) = key.split_once('/') else { return };
                cluster.changes.add((Some(namespace.into()), Some(name.into())));
                cluster.account_changed.notify_one();
            };
            cluster.accounts.follow(&cluster, Collection::of::<ServiceAccount>(None), changed).await;
        });
        let cluster = self.clone();
        tasks.spawn("watch Namespaces", async move {
            let changed = |name: &str| cluster.changes.add((Some(name.into()), None));
            cluster.namespaces.follow(&cluster, Collection::of::<Namespace>(None), changed).await;
        });
        let cluster = self.clone();
        tasks.spawn("record Events", async move { cluster.notices.record(&cluster.client).await });
        let (reads, accounts) = (self.reads.clone(), ServiceAccount::url_path(&(), Some(&self.namespace)));
        tasks.spawn("heartbeat", async move {
            loop {
                if reads.silent_for() >= HEARTBEAT {
                    let _ = reads.get((accounts.clone(), "default".into())).await;
                }
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        });
    }

    /// Waits until every ServiceAccount and Namespace is known.
    pub async fn listed(&self) {
        tokio::join!(self.accounts.health.listed(), self.namespaces.health.listed());
    }

    /// A reference to the ClusterRole of that name. The garbage collector removes what names it, after an uninstall.
    pub async fn owner(&self, name: Option<&str>) -> anyhow::Result<Option<OwnerReference>> {
        let Some(name) = name else { return Ok(None) };
        let roles = Api::<ClusterRole>::all(self.client.clone());
        let role = api::call(roles.get_metadata(name))
            .await
            .with_context(|| format!("cannot read ClusterRole {name}"))?;
        Ok(role.owner_ref(&()))
    }

    pub fn status(&self) -> Status {
        Status { config_loaded: self.live.is_loaded(), guard: *self.guard.borrow() }
    }

    pub fn is_cut_off(&self) -> bool {
        self.reads.silent_for() > CUT_OFF
    }

    /// Judges with what the watches know, which may be behind.
    pub fn with_cached<T>(
        &self,
        namespace: &str,
        name: &str,
        judge: impl FnOnce(Context<'_>) -> T,
    ) -> Option<T> {
        let account = self.accounts.get(&format!("{namespace}/{name}"))?;
        let found = Found::new(self.live.get(), Some(account), self.namespaces.get(namespace));
        Some(judge(found.context(namespace, name)))
    }

    /// The annotations that a pod created now must follow.
    pub async fn look_up(&self, namespace: &str, name: &str, lookup: Lookup) -> Result<Found, LookupError> {
        // Both go into a URL.
        if ![namespace, name].into_iter().all(crate::decision::values::is_object_name) {
            return Err(LookupError::BadName);
        }
        let reads_namespace = |loaded: &Loaded| loaded.config.rules.reads_namespace(namespace);
        let outer = async |is_read| match is_read {
            true => self.one::<Namespace>(&self.namespaces, None, namespace, lookup).await,
            false => Ok(self.namespaces.get(namespace)),
        };
        let account = self.one::<ServiceAccount>(&self.accounts, Some(namespace), name, lookup);
        let (was_read, began) = (reads_namespace(&self.live.get()), Instant::now());
        // The config and the providers' inputs decide identities as annotations do, so they must be as fresh.
        let config = async {
            match lookup {
                Lookup::Fresh => self.live.present().await,
                Lookup::Cached => Ok(self.live.get()),
            }
        };
        let (account, mut found_outer, config) = tokio::join!(account, outer(was_read), config);
        let (account, loaded) = match config {
            Err(LookupError::Behind) => return Err(LookupError::Behind),
            // Of two failed reads, the ServiceAccount's says more.
            _ => (account?, config?),
        };
        // The config that was just loaded may be the first to read it.
        if !was_read && reads_namespace(&loaded) {
            let read = Box::pin(timeout_at(began + batches::WAIT_TIME, outer(true))).await;
            found_outer = read.ok().filter(Result::is_ok).ok_or(LookupError::Behind)?;
        }
        Ok(Found::new(loaded, account, found_outer?))
    }

    async fn one<K: Resource<DynamicType = ()>>(
        &self,
        index: &Index,
        namespace: Option<&str>,
        name: &str,
        lookup: Lookup,
    ) -> Result<Option<KeptMetadata>, LookupError> {
        let key = || namespace.map_or_else(|| name.into(), |namespace| format!("{namespace}/{name}"));
        if lookup == Lookup::Cached
            && index.health.is_live()
            && let Some(cached) = index.get(&key())
        {
            return Ok(Some(cached));
        }
        self.reads
            .get((K::url_path(&(), namespace), name.into()))
            .await
            .map(|found| found.map(|object| object.metadata))
            .map_err(|error| LookupError::Unknown(format!("{} {}", K::kind(&()), key()), error))
    }
}
