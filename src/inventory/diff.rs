//! What each workload's next pod would gain, lose or be refused for, if podvisa were the only injector.

mod parts;
mod submitted;

use std::collections::BTreeMap;

use kube::Client;
use parts::Parts;
pub use parts::{Change, PartKind};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Inventory,
    owners::{self, Found},
    read::Progress,
};
use crate::{
    decision::{self, Target, finding::Kind, keys::MIRROR_ANNOTATION, pod::Pod},
    manifests::Survey,
};

/// One workload.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Forecast {
    pub namespace: String,
    /// `KIND/NAME`
    pub workload: String,
    pub service_account: String,
    /// Every reason for which the next pod would be refused.
    pub refusals: Vec<String>,
    pub warnings: Vec<String>,
    /// Whether a pod of it was there to compare with.
    pub has_pod: bool,
    pub changes: Vec<Change>,
    /// Whether `warnOnly` lets the next pod start, which would otherwise be refused.
    pub is_spared: bool,
    #[serde(skip)]
    next: Parts,
    #[serde(skip)]
    rank: Option<Rank>,
    #[serde(skip)]
    has_template: bool,
}

/// Of a workload's pods, the highest stands for all: one that runs, then one that differs, then the newest.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    is_running: bool,
    differs: bool,
    created: String,
}

impl Forecast {
    pub fn differs(&self) -> bool {
        !self.refusals.is_empty() || !self.changes.is_empty()
    }

    /// The pods of one controller may all differ, and the worst news stands for them.
    fn gravity(&self) -> (bool, bool, bool, bool) {
        (!self.refusals.is_empty(), self.is_spared, !self.changes.is_empty(), !self.warnings.is_empty())
    }

    fn new(
        survey: &Survey,
        (namespace, workload): &(String, String),
        template: &Value,
    ) -> anyhow::Result<Self> {
        let pod = Pod::deserialize(template)?;
        let context = survey.context(namespace, pod.spec.account_name());
        let decision = decision::assess(context, &pod, Target::Cluster { seed: 0 });
        let mut next = template.clone();
        decision.patch.apply(&mut next).map_err(anyhow::Error::from_boxed)?;
        let findings = decision.findings.iter().filter(|finding| finding.kind != Kind::Patch);
        let (refusals, warnings): (Vec<_>, Vec<_>) =
            findings.partition(|finding| finding.refusal.is_some() && !context.warns_only());
        Ok(Self {
            namespace: namespace.into(),
            service_account: context.account.name.into(),
            is_spared: refusals.is_empty() && decision.refusal().is_some(),
            refusals: refusals.iter().map(ToString::to_string).collect(),
            warnings: warnings.iter().map(|finding| finding.text(context.if_refused())).collect(),
            next: Parts::of(context.rules, &Pod::deserialize(&next)?),
            has_pod: false,
            changes: Vec::new(),
            rank: None,
            has_template: true,
            workload: workload.clone(),
        })
    }

    fn compare(&mut self, survey: &Survey, pod: &Pod<'_>, is_running: bool) {
        self.has_pod = true;
        if !self.refusals.is_empty() {
            return;
        }
        let changes = Parts::of(&survey.config.rules, pod).changes_to(&self.next);
        let created = pod.metadata.creation_timestamp.to_string();
        let rank = Some(Rank { is_running, differs: is_running && !changes.is_empty(), created });
        if rank > self.rank {
            (self.rank, self.changes) = (rank, changes);
        }
    }
}

/// In the order of their namespaces and names. It keeps neither workloads nor pods.
pub async fn forecasts(
    client: &Client,
    Inventory { survey, namespace, .. }: &Inventory,
    progress: &Progress,
) -> anyhow::Result<Vec<Forecast>> {
    let mut all = BTreeMap::new();
    let add = |key: (String, String), found: Found<'_>| match found {
        _ if survey.selects(&key.0) == Some(false) => Ok(()),
        Found::Template(template) => {
            Forecast::new(survey, &key, template).map(|new| drop(all.insert(key, new)))
        }
        Found::Pod { whole, has_ended } => add_pod(&mut all, survey, key, whole, has_ended),
    };
    owners::walk(client, namespace.as_deref(), progress, add).await?;
    Ok(all.into_values().collect())
}

fn add_pod(
    forecasts: &mut BTreeMap<(String, String), Forecast>,
    survey: &Survey,
    key: (String, String),
    whole: &Value,
    has_ended: bool,
) -> anyhow::Result<()> {
    let pod = Pod::deserialize(whole)?;
    if pod.metadata.annotations.get(MIRROR_ANNOTATION).is_some() {
        return Ok(());
    }
    let is_running = !has_ended && pod.metadata.deletion_timestamp.is_empty();
    if let Some(forecast) = forecasts.get_mut(&key).filter(|it| it.has_template) {
        forecast.compare(survey, &pod, is_running);
    } else if is_running {
        // A bare pod, or one whose controller has no template that podvisa knows, stands for its own successor.
        let template = submitted::part_of(whole);
        let mut forecast = Forecast::new(survey, &key, template.as_ref().unwrap_or(whole))?;
        let unknown = "its pod has no managedFields, so what another injector added counts as its own";
        forecast.warnings.extend(template.is_none().then(|| unknown.into()));
        forecast.has_template = false;
        forecast.compare(survey, &pod, is_running);
        if forecasts.get(&key).is_none_or(|other| forecast.gravity() > other.gravity()) {
            forecasts.insert(key, forecast);
        }
    }
    Ok(())
}
