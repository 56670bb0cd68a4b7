//! Lists, then watches, and knows whether it is up to date.
//!
//! kube's own watcher hides bookmarks and reconnects, so it cannot tell a quiet watch from a dead one.

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::{AsyncBufReadExt, StreamExt};
use kube::Client;
use prometheus::IntGauge;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};

use super::api::{self, Collection, Error};
use crate::metrics::Metrics;

/// The API server ends each watch after this long, so silence beyond it means a dead connection.
const WATCH_TIME: Duration = Duration::from_secs(30);
const GRACE: Duration = Duration::from_secs(5);
/// A new watch first replays what was missed. This much quiet shows that it has caught up.
const CAUGHT_UP: Duration = Duration::from_millis(50);

pub enum Event<'a> {
    /// A list begins. An object that it does not bring is gone.
    Listing,
    Applied(&'a str),
    Deleted(&'a str),
    Listed,
}

#[derive(Debug, Clone, Copy)]
struct State {
    listed: bool,
    live: bool,
    /// When it last showed life, or when it went down.
    heard: Instant,
}

pub struct Health {
    resource: &'static str,
    state: watch::Sender<State>,
    doubted: Notify,
    gauge: IntGauge,
}

impl Health {
    pub fn new(resource: &'static str, metrics: &Metrics) -> Arc<Self> {
        let state = watch::Sender::new(State { listed: false, live: false, heard: Instant::now() });
        Arc::new(Self {
            resource,
            state,
            doubted: Notify::new(),
            gauge: metrics.watch_live.with_label_values(&[resource]),
        })
    }

    pub fn is_live(&self) -> bool {
        self.state.borrow().live
    }

    pub fn is_listed(&self) -> bool {
        self.state.borrow().listed
    }

    pub fn is_down_for(&self, time: Duration) -> bool {
        let state = *self.state.borrow();
        !state.live && state.heard.elapsed() > time
    }

    /// Waits for the first complete list.
    pub async fn listed(&self) {
        let _ = self.state.subscribe().wait_for(|state| state.listed).await;
    }

    /// Whether the watch shows, within `patience`, that it was up to date at `moment`.
    pub async fn confirm(&self, moment: Instant, patience: Duration) -> bool {
        let mut state = self.state.subscribe();
        let State { live, heard, .. } = *state.borrow();
        if live && heard < moment {
            self.doubted.notify_one();
        }
        let settled = timeout(patience, state.wait_for(|state| !state.live || state.heard >= moment)).await;
        matches!(settled, Ok(Ok(state)) if state.live)
    }

    fn set(&self, live: bool) {
        self.gauge.set(live.into());
        self.state.send_modify(|state| {
            let heard = if live || state.live { Instant::now() } else { state.heard };
            *state = State { listed: state.listed || live, live, heard };
        });
    }
}

/// Runs for ever.
pub async fn follow(
    client: &Client,
    collection: Collection,
    health: &Health,
    mut sink: impl FnMut(Event<'_>),
) {
    let delays = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(100))
        .with_max_delay(Duration::from_secs(2))
        .with_jitter()
        .without_max_times();
    let (mut backoff, mut version, mut reported) = (delays.build(), None, None::<Instant>);
    loop {
        let step = match &mut version {
            Some(version) => stream(client, &collection, version, health, &mut sink).await,
            None => {
                sink(Event::Listing);
                let listed = collection.list(client, |object| sink(Event::Applied(object))).await;
                // A kind that is not installed has no objects.
                match api::optional(listed) {
                    Ok(listed) => {
                        sink(Event::Listed);
                        health.set(true);
                        version = listed;
                        if version.is_none() {
                            sleep(GRACE).await;
                        }
                        continue;
                    }
                    Err(error) => Err(error),
                }
            }
        };
        let Err(error) = step else {
            (backoff, reported) = (delays.build(), None);
            continue;
        };
        health.set(false);
        // Our version is too old (410), from before a restore of etcd (504), or its kind is gone.
        if [404, 410, 504].iter().any(|code| error.is(*code)) {
            version = None;
        }
        if !error.is(410) && reported.is_none_or(|at| at.elapsed() > Duration::from_secs(60)) {
            tracing::warn!(resource = health.resource, %error, "a watch failed; retrying");
            reported = Some(Instant::now());
        }
        sleep(backoff.next().unwrap_or(GRACE)).await;
    }
}

/// One watch request, to its end or until a review doubts it.
async fn stream(
    client: &Client,
    collection: &Collection,
    version: &mut String,
    health: &Health,
    sink: &mut impl FnMut(Event<'_>),
) -> Result<(), Error> {
    let seconds = WATCH_TIME.as_secs().to_string();
    let query = [
        ("watch", "true"),
        ("allowWatchBookmarks", "true"),
        ("timeoutSeconds", &seconds),
        ("resourceVersion", version),
    ];
    let request = collection.request("PartialObjectMetadata", &query)?;
    let opened =
        timeout(Duration::from_secs(2), client.request_stream(request)).await.map_err(|_| Error::Late)??;
    let mut lines = pin!(opened.lines());
    let mut caught_up = false;
    let opened = Instant::now();
    loop {
        let line = tokio::select! {
            line = timeout(if caught_up { WATCH_TIME + GRACE } else { CAUGHT_UP }, lines.next()) => line,
            () = health.doubted.notified(), if caught_up => return Ok(()),
        };
        match line {
            Err(_) if caught_up => return Err(Error::Late),
            Err(_) => caught_up = true,
            Ok(None) if caught_up => return Ok(()),
            Ok(None) => return Err(Error::Unreachable("the watch ended at once".into())),
            Ok(Some(line)) => {
                *version = deliver(&line.map_err(|error| Error::Unreachable(error.to_string()))?, sink)?;
                // A busy kind may never be quiet.
                caught_up |= opened.elapsed() > 4 * CAUGHT_UP;
            }
        }
        if caught_up {
            health.set(true);
        }
    }
}

/// Returns the event's version.
fn deliver(line: &str, sink: &mut impl FnMut(Event<'_>)) -> Result<String, Error> {
    #[derive(Deserialize)]
    struct Line<'a> {
        r#type: &'a str,
        #[serde(borrow)]
        object: &'a RawValue,
    }
    #[derive(Deserialize)]
    struct Object {
        metadata: Metadata,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Metadata {
        resource_version: String,
    }
    let line: Line<'_> = serde_json::from_str(line)?;
    let object = line.object.get();
    match line.r#type {
        "ADDED" | "MODIFIED" => sink(Event::Applied(object)),
        "DELETED" => sink(Event::Deleted(object)),
        "BOOKMARK" => {}
        _ => return Err(kube::Error::Api(serde_json::from_str(object)?).into()),
    }
    Ok(serde_json::from_str::<Object>(object)?.metadata.resource_version)
}
