//! kubectl's flags for choosing a cluster.

use std::path::PathBuf;

use kube::Client;

use crate::k8s::api;

#[derive(Debug, clap::Args)]
pub struct Connection {
    /// Default: KUBECONFIG, then ~/.kube/config
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl Connection {
    pub async fn client(&self) -> anyhow::Result<Client> {
        Ok(api::config(self.kubeconfig.as_deref(), self.context.as_deref()).await?.try_into()?)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}
