//! The flags that choose many ServiceAccounts, and reading what they choose.

use std::{collections::BTreeSet, io::IsTerminal, path::PathBuf, time::Duration};

use anyhow::Context;
use futures::{StreamExt, TryStreamExt};
use kube::Client;

use super::input;
use crate::{
    config::{Reader, installation::Installation},
    decision::values::{DnsName, Url},
    inventory::{
        self, Inventory,
        read::{Pods, Progress},
    },
    k8s::api,
    manifests::Survey,
    text::terminal::printable,
    trust::ClusterFlags,
};

const CLUSTERS_AT_ONCE: usize = 8;

#[derive(Debug, clap::Args)]
pub struct Scope {
    #[command(flatten)]
    pub clusters: Clusters,
    /// Read ServiceAccounts from manifests, and use no cluster. Without -n, those of every namespace
    #[arg(short, long = "filename", value_name = "FILE", conflicts_with = "contexts")]
    pub files: Vec<PathBuf>,
    /// The cluster's token issuer. Default: what the cluster says
    #[arg(long, value_name = "URL")]
    pub issuer: Option<Url>,
}

#[derive(Debug, clap::Args)]
pub struct Clusters {
    /// Default: the context's namespace
    #[arg(short, long)]
    pub namespace: Option<DnsName>,
    /// Read every namespace
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    pub all_namespaces: bool,
    /// podvisa's config. Default: each cluster's own
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Default: KUBECONFIG, then ~/.kube/config
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context. May be repeated
    #[arg(long = "context", value_name = "NAME")]
    pub contexts: Vec<String>,
}

pub fn warn(warning: &str) {
    eprintln!("warning: {}", printable(warning));
}

pub fn print_warnings(inventories: &[Inventory]) {
    for inventory in inventories {
        inventory.warnings.iter().for_each(|warning| warn(&inventory.about(warning)));
    }
}

impl Scope {
    /// It prints the warnings.
    pub async fn read(
        &self,
        reader: &Reader,
        account: Option<(&str, &str)>,
        pods: Pods,
    ) -> anyhow::Result<Vec<Inventory>> {
        let clusters = &self.clusters;
        anyhow::ensure!(
            BTreeSet::from_iter(&clusters.contexts).len() < 2 || self.issuer.is_none(),
            "--issuer is for one cluster, and cannot go with several contexts"
        );
        let mut inventories = if self.files.is_empty() {
            clusters.read(reader, account, pods).await?
        } else {
            let config = input::config(clusters.config.as_deref(), reader)?;
            let selection =
                (account.map(|it| it.0).or(clusters.namespace.as_deref()), account.map(|it| it.1));
            vec![Inventory::of_manifests(&input::manifests(&self.files)?, config, selection)?]
        };
        for inventory in &mut inventories {
            inventory.given_issuer = self.issuer.as_deref().map(Into::into);
        }
        print_warnings(&inventories);
        inventory::shared_issuers(&inventories).iter().for_each(|warning| warn(warning));
        Ok(inventories)
    }
}

impl Clusters {
    pub async fn read(
        &self,
        reader: &Reader,
        account: Option<(&str, &str)>,
        pods: Pods,
    ) -> anyhow::Result<Vec<Inventory>> {
        let ((namespace, name), progress) = (account.unzip(), Progress::default());
        let one =
            async |client, _, inventory: Inventory| inventory.read(&client, name, pods, &progress).await;
        self.each(reader, namespace, &progress, one).await
    }

    /// Reads every cluster or fails, since part of a fleet would pass for the whole. `read` gets an inventory
    /// that has only the config.
    pub async fn each<T>(
        &self,
        reader: &Reader,
        namespace: Option<&str>,
        progress: &Progress,
        read: impl AsyncFn(Client, kube::Config, Inventory) -> anyhow::Result<T>,
    ) -> anyhow::Result<Vec<T>> {
        // Their order on the command line must not change the output.
        let contexts: BTreeSet<_> = self.contexts.iter().map(|context| Some(&**context)).collect();
        let several = contexts.len() > 1;
        let config = self.config.as_deref().map(|path| input::config(Some(path), reader)).transpose()?;
        let cluster = async |context: Option<&str>| {
            let access = api::config(self.kubeconfig.as_deref(), context).await?;
            let namespace = namespace.or(self.namespace.as_deref()).unwrap_or(&access.default_namespace);
            let client = access.clone().try_into()?;
            let (installation, config) = Installation::read(&client, reader, config.clone()).await?;
            let namespace = (!self.all_namespaces).then_some(namespace);
            let mut inventory = Inventory::empty(Survey::new(config), namespace, Some(installation));
            inventory.context = context.filter(|_| several).map(Into::into);
            inventory.flags = ClusterFlags::new(self.kubeconfig.as_deref(), context);
            read(client, access, inventory).await
        };
        let one = async |context: Option<&str>| match context {
            Some(name) if several => cluster(context).await.with_context(|| format!("context {name}")),
            _ => cluster(context).await,
        };
        let contexts = if contexts.is_empty() { BTreeSet::from([None]) } else { contexts };
        let all = futures::stream::iter(contexts).map(one).buffered(CLUSTERS_AT_ONCE);
        showing(progress, all.try_collect()).await
    }
}

/// Reports on stderr while `work` lasts: in place on a terminal, and seldom in a log.
async fn showing<T>(progress: &impl std::fmt::Display, work: impl Future<Output = T>) -> T {
    let on_terminal = std::io::stderr().is_terminal();
    let (pause, start, end) = if on_terminal { (500, "\r", "") } else { (5000, "", "\n") };
    let (mut work, mut width) = (std::pin::pin!(work), 0);
    loop {
        if let Ok(result) = tokio::time::timeout(Duration::from_millis(pause), &mut work).await {
            if on_terminal && width > 0 {
                eprint!("\r{:width$}\r", "");
            }
            return result;
        }
        let line = progress.to_string();
        width = line.len().max(width);
        eprint!("{start}{line:width$}{end}");
    }
}
