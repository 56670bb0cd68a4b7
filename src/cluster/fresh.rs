//! Reads one object from the API server for many waiting reviews.
//!
//! A review joins the next read that is not yet sent. One in flight may predate the write that
//! the review must see.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Arc,
    time::Duration,
};

use kube::Client;
use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, oneshot},
    time::timeout,
};

use super::{api, index};
use crate::{config::Config, decision::keys::Annotations};

const READ_TIME: Duration = Duration::from_secs(1);
/// A review may first have to wait out the read in flight.
const WAIT_TIME: Duration = Duration::from_millis(1500);
const MOST_IN_FLIGHT: usize = 32;

/// `None` is an object that does not exist.
type Read = Result<Option<Annotations>, String>;

pub struct Reads {
    client: Client,
    config: Arc<Config>,
    /// By path. An entry exists exactly while a task serves it.
    waiting: Mutex<HashMap<String, Vec<oneshot::Sender<Read>>>>,
    in_flight: Semaphore,
}

impl Reads {
    pub fn new(client: Client, config: Arc<Config>) -> Arc<Self> {
        Arc::new(Self {
            client,
            config,
            waiting: Mutex::default(),
            in_flight: Semaphore::new(MOST_IN_FLIGHT),
        })
    }

    pub async fn get(self: &Arc<Self>, path: String) -> Read {
        let (sender, receiver) = oneshot::channel();
        match self.waiting.lock().entry(path) {
            Entry::Occupied(mut entry) => entry.get_mut().push(sender),
            Entry::Vacant(entry) => {
                tokio::spawn(self.clone().serve(entry.key().clone()));
                entry.insert(vec![sender]);
            }
        }
        timeout(WAIT_TIME, receiver)
            .await
            .ok()
            .and_then(Result::ok)
            .unwrap_or_else(|| Err(api::Error::Late.to_string()))
    }

    async fn serve(self: Arc<Self>, path: String) {
        loop {
            let _turn = self.in_flight.acquire().await;
            let Some(waiters) = self.take_waiters(&path) else { return };
            let read = timeout(READ_TIME, self.read(&path)).await.unwrap_or(Err(api::Error::Late));
            let read = read.map_err(|error| error.to_string());
            waiters.into_iter().for_each(|waiter| drop(waiter.send(read.clone())));
        }
    }

    fn take_waiters(&self, path: &str) -> Option<Vec<oneshot::Sender<Read>>> {
        let mut waiting = self.waiting.lock();
        let mut waiters = std::mem::take(waiting.get_mut(path)?);
        waiters.retain(|waiter| !waiter.is_closed());
        if waiters.is_empty() {
            waiting.remove(path);
            return None;
        }
        Some(waiters)
    }

    async fn read(&self, path: &str) -> Result<Option<Annotations>, api::Error> {
        let Some(object) = api::optional(api::get(&self.client, path).await)? else { return Ok(None) };
        Ok(Some(index::read(&self.config, &object)?.1))
    }
}
