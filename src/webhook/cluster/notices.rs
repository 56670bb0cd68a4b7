//! Tells a workload's owner what podvisa found in its pods. Only a controller sees the warnings of a review.

use std::{
    collections::{HashMap, VecDeque},
    hash::{BuildHasher, RandomState},
    time::{Duration, Instant},
};

use k8s_openapi::api::{apps::v1::ReplicaSet, batch::v1::Job};
use kube::{Api, Client, Resource};
use parking_lot::Mutex;

use super::{drift::Controller, events};
use crate::{
    decision::{Context, finding::Finding},
    k8s::api,
};

const MOST_WAITING: usize = 1000;
/// The API server deletes an Event after an hour, and what still holds is then recorded again.
const REPEAT_AFTER: Duration = Duration::from_secs(900);

/// One finding, as an Event words it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Notice {
    pub is_refusal: bool,
    message: String,
}

impl Notice {
    pub fn new(context: Context<'_>, finding: &Finding) -> Self {
        Self { is_refusal: finding.refusal.is_some(), message: finding.text(context.if_refused()) }
    }
}

#[derive(Default)]
pub struct Notices {
    state: Mutex<State>,
    hasher: RandomState,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<(Controller, Notice)>,
    /// By the hash of each notice and its object.
    taken_at: HashMap<u64, Instant>,
}

impl Notices {
    /// It drops a notice that it has had lately, and any while too many wait.
    pub fn offer(&self, about: &Controller, notice: &Notice) {
        let (state, key) = (&mut *self.state.lock(), self.hasher.hash_one((about, notice)));
        if state.waiting.len() < MOST_WAITING && !state.taken_at.contains_key(&key) {
            state.taken_at.insert(key, Instant::now());
            state.waiting.push_back((about.clone(), notice.clone()));
        }
    }

    /// Runs for ever.
    pub async fn record(&self, client: &Client) {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let batch: Vec<_> = {
                let state = &mut *self.state.lock();
                state.taken_at.retain(|_, at| at.elapsed() < REPEAT_AFTER);
                state.waiting.drain(..state.waiting.len().min(events::PER_SECOND)).collect()
            };
            for (about, Notice { is_refusal, message }) in batch {
                let reason = if is_refusal { "IdentityRefusal" } else { "IdentityWarning" };
                events::warn(client, workload(client, about).await.reference(), reason, &message).await;
            }
        }
    }
}

/// The Deployment or the CronJob, which is what people describe.
async fn workload(client: &Client, controller: Controller) -> Controller {
    let above = match (&*controller.api_version, &*controller.kind) {
        ("apps/v1", "ReplicaSet") => owner::<ReplicaSet>(client, &controller).await,
        ("batch/v1", "Job") => owner::<Job>(client, &controller).await,
        _ => None,
    };
    above.unwrap_or(controller)
}

async fn owner<K>(client: &Client, of: &Controller) -> Option<Controller>
where
    K: api::Object + Resource<Scope = kube::core::NamespaceResourceScope>,
{
    // A tenant writes the reference, and the name goes into a URL.
    if !crate::decision::values::is_object_name(&of.name) {
        return None;
    }
    let object =
        api::call(Api::<K>::namespaced(client.clone(), &of.namespace).get_metadata(&of.name)).await.ok()?;
    Controller::of_object(&object.metadata)
}
