//! Reads the annotations of one object from the API server, for many waiting reviews.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use kube::Client;
use parking_lot::Mutex;

use super::index;
use crate::{
    decision::rules::Rules,
    k8s::{
        api::{self, Address},
        batches::Batches,
    },
};

/// `None` is an object that does not exist.
type Outcome = Result<Option<index::Object>, api::Error>;

pub struct Reads {
    client: Client,
    /// Any will do, since they all select the same annotations.
    rules: Rules,
    batches: Arc<Batches<Address, Option<index::Object>>>,
    last_answered: Mutex<Instant>,
}

impl Reads {
    pub fn new(client: Client, rules: Rules) -> Arc<Self> {
        let (batches, last_answered) = (Batches::of_reads(), Mutex::new(Instant::now()));
        Arc::new(Self { client, rules, batches, last_answered })
    }

    /// How long ago a read last came back in time for a review.
    pub fn silent_for(&self) -> Duration {
        self.last_answered.lock().elapsed()
    }

    pub async fn get(self: &Arc<Self>, address: Address) -> Outcome {
        let object = self.batches.join(address, |address| self.clone().read(address.clone())).await?;
        *self.last_answered.lock() = Instant::now();
        Ok(object)
    }

    async fn read(self: Arc<Self>, address: Address) -> Outcome {
        let object = api::optional(api::get_metadata_text(&self.client, &address).await)?;
        Ok(object.map(|object| index::read(&self.rules, &object)).transpose()?)
    }
}
