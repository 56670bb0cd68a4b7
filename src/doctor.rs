//! Walks the chain of trust. Each module is one of its steps, in this order.

mod account;
mod exchange;
pub mod federation;
mod identity;
pub mod report;
pub mod sameness;
pub mod target;

use std::collections::HashSet;

pub use exchange::Endpoints;
use kube::Client;
use report::{Report, Step};
use serde_json::Value;
use target::{Patient, Target};

use crate::{
    cluster::{
        api::{self, Collection},
        index,
        installation::Installation,
    },
    decision::{self, Context, clouds::Identities, pod::Pod},
    manifests::Survey,
    trust::{self, Caller},
};

/// One cluster, and what the command line gave.
pub struct Doctor<'a> {
    pub client: Client,
    /// For the issuer and the clouds.
    pub web: reqwest::Client,
    pub installation: Installation,
    /// The clouds' rules, each with its file's name.
    pub rules: &'a [(String, Value)],
    pub exchange: Option<&'a Endpoints>,
}

/// What was read once and serves every check.
#[derive(Default)]
pub struct Chart {
    pub survey: Survey,
    /// Warnings about misspelt or misplaced keys, by `NAMESPACE/NAME`.
    slips: std::collections::HashMap<String, Vec<String>>,
}

impl Doctor<'_> {
    fn context<'c>(&'c self, chart: &'c Chart, namespace: &'c str, name: &'c str) -> Context<'c> {
        chart.survey.context(&self.installation.config, namespace, name)
    }

    /// Reads as many ServiceAccounts and Namespaces as the caller's rights allow.
    pub async fn chart(
        &self,
        namespace: Option<&str>,
        account: Option<&str>,
        report: &mut Report,
    ) -> anyhow::Result<Chart> {
        let (client, config) = (&self.client, &self.installation.config);
        let mut chart = Chart::default();
        chart.survey.facts = self.installation.facts.clone();

        let mut add = |object: &str| {
            drop(index::read(config, object).map(|(name, found)| chart.survey.namespaces.insert(name, found)))
        };
        let read = match namespace {
            Some(namespace) => {
                api::get(client, &format!("/api/v1/namespaces/{namespace}")).await.map(|object| add(&object))
            }
            None => Collection::metadata("/api/v1/namespaces").list(client, add).await.map(drop),
        };
        match read {
            Err(error) if error.is(403) => report
                .about(Step::Account, "namespace", "")
                .not_run(format!("cannot read Namespace annotations: {error}")),
            other => other?,
        }

        let mut add = |object: &str| {
            let (Ok((key, annotations)), Ok(parsed)) =
                (index::read(config, object), serde_json::from_str::<Pod<'_>>(object))
            else {
                return;
            };
            let metadata = &parsed.metadata;
            chart
                .survey
                .accounts
                .entry(metadata.name.to_string())
                .or_default()
                .insert(metadata.namespace.to_string(), annotations);
            let slips = decision::lint::service_account_keys(config, metadata);
            chart.slips.extend((!slips.is_empty()).then_some((key, slips)));
        };
        let everywhere = Collection::metadata("/api/v1/serviceaccounts").list(client, &mut add).await;
        if let (Err(error), Some(namespace)) = (&everywhere, namespace) {
            report
                .about(Step::Account, "other-namespaces", "")
                .not_run(format!("cannot look for the ServiceAccount elsewhere: {error}"));
            let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts");
            match (Collection::metadata(&path).list(client, &mut add).await, account) {
                (Err(_), Some(name)) => api::optional(api::get(client, &format!("{path}/{name}")).await)?
                    .iter()
                    .for_each(|object| add(object)),
                (listed, _) => drop(listed?),
            }
        } else {
            everywhere?;
        }
        Ok(chart)
    }

    /// `progress` hears how many pods have been checked.
    pub async fn examine(
        &self,
        target: &Target,
        report: &mut Report,
        progress: impl FnMut(usize),
    ) -> anyhow::Result<Chart> {
        if let Some(doubt) = &self.installation.doubt {
            report
                .about(Step::Federation, "config", "")
                .not_run(format!("{doubt}. Judging by the default config; pass --config"));
        }
        match target.patient(&self.client).await? {
            Some(patient) => self.examine_one(&patient, report, progress).await,
            None => self.examine_all(target.namespace.as_deref(), report, progress).await,
        }
    }

    async fn examine_one(
        &self,
        patient: &Patient,
        report: &mut Report,
        progress: impl FnMut(usize),
    ) -> anyhow::Result<Chart> {
        let pod = patient.pod()?;
        let (namespace, name) = (&*patient.namespace, pod.spec.account_name());
        let chart = self.chart(Some(namespace), Some(name), report).await?;
        let context = self.context(&chart, namespace, name);
        let exists = chart.survey.has(namespace, name);
        let identities = match patient.is_account() {
            true => decision::offered(context).0,
            false => decision::decide(context, &pod, decision::Target::Manifest)
                .map(|decision| decision.identities),
        };
        let identities = identities.unwrap_or_default();

        let probe = if exists { name } else { "default" };
        let issuer = federation::issuer(self, namespace, probe, &identities, report).await;
        federation::webhook(self, namespace, probe, report).await;
        let nodes = federation::Nodes::read(&self.client).await;
        let on_gke = nodes.is_gke();
        account::check(self, &chart, patient, on_gke, report)?;

        let mut needs = identity::Needs::default();
        needs.add_template(context, patient, &pod);
        let mut each = |object: &str| self.examine_pod(&chart, &nodes, object, true, &mut needs, report);
        match patient.pods() {
            None => each(&patient.object.value.to_string()),
            Some(collection) => match count(collection, &self.client, each, progress).await {
                Err(error) => report
                    .about(Step::Identity, "pod", &patient.label)
                    .not_run(format!("cannot list its pods: {error}")),
                Ok(0) => report
                    .about(Step::Identity, "pod", &patient.label)
                    .not_run("it has no running pod to check"),
                Ok(_) => {}
            },
        }
        needs.check(self, report).await;

        if exists && !identities.is_empty() {
            let object: Value =
                api::get_as(&self.client, &format!("/api/v1/namespaces/{namespace}/serviceaccounts/{name}"))
                    .await
                    .unwrap_or_default();
            let caller = Caller {
                namespace,
                name,
                uid: object["metadata"]["uid"].as_str(),
                issuer: issuer.as_deref(),
            };
            identity::rules(self, &identities, caller, report)?;
            exchange::check(self, &identities, caller, report).await;
        }
        Ok(chart)
    }

    async fn examine_all(
        &self,
        namespace: Option<&str>,
        report: &mut Report,
        progress: impl FnMut(usize),
    ) -> anyhow::Result<Chart> {
        anyhow::ensure!(
            self.rules.is_empty() && self.exchange.is_none(),
            "--rule and --exchange need one pod, workload or ServiceAccount"
        );
        let chart = self.chart(namespace, None, report).await?;
        let accounts = chart
            .survey
            .accounts
            .iter()
            .flat_map(|(name, homes)| homes.keys().map(move |home| (&**home, &**name)));
        let mut accounts: Vec<_> =
            accounts.filter(|(home, _)| namespace.is_none_or(|namespace| namespace == *home)).collect();
        accounts.sort_unstable();

        let offers = accounts.iter().map(|(home, name)| {
            (*home, *name, decision::offered(self.context(&chart, home, name)).0.unwrap_or_default())
        });
        let sample = offers.rev().max_by_key(|(.., identities)| {
            (federation::needs_public_issuer(identities) && !identities.is_empty(), !identities.is_empty())
        });
        let (home, name, identities) =
            sample.unwrap_or((namespace.unwrap_or("default"), "default", Identities::default()));
        federation::issuer(self, home, name, &identities, report).await;
        federation::webhook(self, home, name, report).await;
        let nodes = federation::Nodes::read(&self.client).await;
        for (home, name) in &accounts {
            account::annotations(self, &chart, home, name, nodes.is_gke(), report);
        }

        let (mut needs, mut seen) = (identity::Needs::default(), HashSet::new());
        let each = |object: &str| {
            self.examine_pod(&chart, &nodes, object, false, &mut needs, report);
            if let Ok(pod) = serde_json::from_str::<Pod<'_>>(object)
                && seen.insert(target::label(&pod))
            {
                account::check_in_passing(self, &chart, &pod, report);
            }
        };
        let pods = count(Collection::pods(namespace, None), &self.client, each, progress).await?;
        needs.check(self, report).await;
        for (step, what) in [
            (Step::Account, format!("{} ServiceAccounts", accounts.len())),
            (Step::Identity, format!("{pods} pods")),
        ] {
            if !report.has_fault_in(step) {
                report.about(step, "all", "").pass(format!("no fault in {what}"));
            }
        }
        Ok(chart)
    }

    /// `asked` is whether the user named it, and so wants to hear of what is right too.
    fn examine_pod(
        &self,
        chart: &Chart,
        nodes: &federation::Nodes,
        object: &str,
        asked: bool,
        needs: &mut identity::Needs,
        report: &mut Report,
    ) {
        let (Ok(pod), Ok(state)) =
            (serde_json::from_str::<Pod<'_>>(object), serde_json::from_str::<target::State>(object))
        else {
            return report.about(Step::Identity, "pod", "").not_run("a pod is past podvisa's limits");
        };
        let (namespace, name) = (&*pod.metadata.namespace, pod.spec.account_name());
        let context = self.context(chart, namespace, name);
        if !pod.metadata.deletion_timestamp.is_empty() || !chart.survey.has(namespace, name) {
            return;
        }
        let identities = decision::decide(context, &pod, decision::Target::Cluster { seed: 0 })
            .map(|decision| decision.identities);
        let Ok(identities) = identities else { return };
        nodes.check(context, &pod, &state, &identities, asked, report);
        identity::check(self, context, &pod, &state, &identities, asked, report);
        needs.add_pod(&pod, &identities, asked);
        if asked || !identities.is_empty() {
            exchange::image_pull(&pod, &state, report);
        }
    }

    /// The commands of `podvisa trust` for one cloud.
    fn trust_commands(&self, identities: &Identities, caller: Caller<'_>, cloud: &str) -> String {
        let rules = trust::rules(identities, caller, &self.installation.config).unwrap_or_default();
        let commands = rules.into_iter().filter(|rule| rule.cloud == cloud).flat_map(|rule| rule.commands);
        let lines: Vec<_> = commands.map(|(what, command)| format!("# {what}\n{command}")).collect();
        if lines.is_empty() {
            format!("podvisa trust {}/{}", caller.namespace, caller.name)
        } else {
            lines.join("\n")
        }
    }

    /// A token that is good for ten minutes, the least that the API server allows.
    async fn token(&self, namespace: &str, name: &str, audience: &str) -> Result<String, api::Error> {
        let request = serde_json::json!({"spec": {"audiences": [audience], "expirationSeconds": 600}});
        let reply = api::post(
            &self.client,
            &format!("/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token"),
            &request,
        )
        .await?;
        serde_json::from_str::<Value>(&reply)?["status"]["token"]
            .as_str()
            .map(Into::into)
            .ok_or(api::Error::Shape)
    }
}

async fn count(
    pods: Collection,
    client: &Client,
    mut each: impl FnMut(&str),
    mut progress: impl FnMut(usize),
) -> Result<usize, api::Error> {
    let mut count = 0;
    let each = |object: &str| {
        each(object);
        count += 1;
        progress(count);
    };
    pods.list(client, each).await?;
    Ok(count)
}
