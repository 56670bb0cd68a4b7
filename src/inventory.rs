//! The ServiceAccounts and workloads of a cluster or of manifests, as the commands read them.

pub mod credentials;
pub mod diff;
pub mod kinds;
pub mod objects;
mod owners;
pub mod pods;
pub mod read;

use std::collections::{BTreeMap, HashMap};

use crate::{
    config::installation::Installation,
    decision::{
        self, Refusal,
        finding::{Finding, Kind},
        identity::Identities,
        lint,
    },
    manifests::Survey,
    providers::Provider,
    trust::{Caller, ClusterFlags},
};

/// The ServiceAccounts of one cluster, or of some manifests.
pub struct Inventory {
    /// Given when there are several.
    pub context: Option<String>,
    pub flags: ClusterFlags,
    /// What the cluster says.
    pub own_issuer: Option<String>,
    /// What the user says, which wins.
    pub given_issuer: Option<String>,
    /// The one namespace that was read. `None` is all of them.
    pub namespace: Option<String>,
    /// Whether a cluster was read. Manifests do not show all that exists.
    pub is_live: bool,
    pub installation: Installation,
    pub survey: Survey,
    /// By namespace and name, each with its UID.
    pub accounts: BTreeMap<(String, String), Option<String>>,
    /// About the misspelt and misplaced keys of ServiceAccounts, by namespace and name.
    pub key_findings: HashMap<(String, String), Vec<Finding>>,
    pub namespace_findings: BTreeMap<String, Vec<Finding>>,
    /// `KIND/NAME` of the object that writes a ServiceAccount, where one does.
    pub writers: HashMap<(String, String), String>,
    /// `None` when they are not known.
    pub pods: Option<pods::Usage>,
    /// Empty unless the pods were compared.
    pub forecasts: Vec<diff::Forecast>,
    pub warnings: Vec<String>,
}

impl Inventory {
    pub fn caller<'a>(&'a self, namespace: &'a str, name: &'a str) -> Caller<'a> {
        let uid = self.accounts.get(&(namespace.into(), name.into())).and_then(Option::as_deref);
        let (given, own) = (self.given_issuer.as_deref(), self.own_issuer.as_deref());
        Caller { uid, cluster: &self.flags, ..Caller::new(namespace, name, given, own) }
    }

    pub fn issuer(&self) -> Option<&str> {
        self.given_issuer.as_deref().or(self.own_issuer.as_deref())
    }

    /// Whether the issuer shows the cluster to be on this provider's managed platform.
    pub fn has_issuer_of(&self, provider: &dyn Provider) -> bool {
        self.issuer().is_some_and(|issuer| provider.on_platform(issuer).is_some())
    }

    /// In the order of their namespaces and names.
    pub fn callers(&self) -> impl Iterator<Item = Caller<'_>> {
        self.accounts.keys().map(|(namespace, name)| self.caller(namespace, name))
    }

    pub fn requested(&self, caller: Caller<'_>) -> Result<Identities, Refusal> {
        decision::requested(self.survey.context(caller.namespace, caller.name)).0
    }

    /// What a ServiceAccount gives to a pod that tunes nothing.
    pub fn offered(&self, namespace: &str, name: &str) -> Identities {
        decision::offered(self.survey.context(namespace, name)).0.unwrap_or_default()
    }

    /// The ServiceAccount's requests that podvisa leaves to others, by provider. GKE or AKS may serve them.
    pub fn unserved(&self, caller: Caller<'_>) -> impl Iterator<Item = (String, String)> {
        let findings = Vec::from_iter(lint::unserved(self.survey.context(caller.namespace, caller.name)));
        findings.into_iter().filter_map(|Finding { kind, message, .. }| match kind {
            Kind::NotServed { provider, .. } => Some((provider, message)),
            _ => None,
        })
    }

    /// For commands that print a script, which could otherwise be for another service or audience than the pods'.
    pub fn ensure_config_is_read(&self) -> anyhow::Result<()> {
        let Some(why) = self.installation.unread() else { return Ok(()) };
        anyhow::bail!(self.about(format_args!(
            "{why}, and it decides which services and audiences the commands are for. \
             Pass --config with a copy of it, or ask an administrator to run this"
        )))
    }

    pub fn about(&self, message: impl std::fmt::Display) -> String {
        about(self.context.as_deref(), message)
    }
}

/// The clusters in which a ServiceAccount of this namespace and name is one principal of `pool`. It needs no
/// annotation for that, since anyone who can run a pod as it can project its token.
pub fn sharing<'a>(
    inventories: impl IntoIterator<Item = &'a Inventory>,
    (provider, pool): (&str, &str),
    (namespace, name): (&str, &str),
) -> Vec<&'a Inventory> {
    let shares = |Inventory { survey, .. }: &&Inventory| {
        let own_pool = || survey.config.provider(provider)?.shared_pool(namespace);
        survey.has(namespace, name) && own_pool().as_deref() == Some(pool)
    };
    inventories.into_iter().filter(shares).collect()
}

/// Warns of clusters that no rule can tell apart.
pub fn shared_issuers(inventories: &[Inventory]) -> Vec<String> {
    let mut contexts = BTreeMap::<_, Vec<_>>::new();
    for (issuer, context) in inventories.iter().filter_map(|each| each.issuer().zip(each.context.as_deref()))
    {
        contexts.entry(issuer).or_default().push(context);
    }
    let warning = |(issuer, contexts): (&str, Vec<&str>)| {
        format!(
            "the contexts {} have the same issuer, {issuer}, so a rule that names it cannot tell them apart",
            contexts.join(", ")
        )
    };
    contexts.into_iter().filter(|(_, contexts)| contexts.len() > 1).map(warning).collect()
}

/// Starts a message with the cluster that it is about, if there are several.
pub fn about(context: Option<&str>, message: impl std::fmt::Display) -> String {
    context.map_or_else(|| message.to_string(), |context| format!("context {context}: {message}"))
}
