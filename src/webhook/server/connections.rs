//! Knows what each open connection is doing, so that slow ones are closed and idle ones make room.

use std::{
    collections::HashMap,
    net::IpAddr,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

/// For a request's head, and again for its body.
pub const READ_TIME: Duration = Duration::from_secs(10);
/// Longer than the API server's 90 s. It does not retry a review sent as we close.
const IDLE_TIME: Duration = Duration::from_secs(120);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    Idle,
    SendingHead,
    Waiting,
}

/// In a request's extensions: the address of its client.
#[derive(Debug, Clone, Copy)]
pub struct Peer(pub IpAddr);

pub struct Connection {
    pub peer: IpAddr,
    activity: Mutex<(Activity, Instant)>,
    pub closed: CancellationToken,
}

impl Connection {
    pub fn set(&self, activity: Activity) {
        *self.activity.lock() = (activity, Instant::now());
    }

    /// Notes when a request starts to arrive. hyper has one timeout for that and for idling.
    pub fn note_read(&self) {
        if self.activity.lock().0 == Activity::Idle {
            self.set(Activity::SendingHead);
        }
    }
}

#[derive(Default)]
pub struct Connections(Vec<Weak<Connection>>);

impl Connections {
    fn open(&mut self) -> impl Iterator<Item = Arc<Connection>> {
        self.0.retain(|weak| weak.upgrade().is_some_and(|connection| !connection.closed.is_cancelled()));
        self.0.iter().filter_map(Weak::upgrade)
    }

    /// Takes a connection in. At the limit, it closes the longest-idle connection of the client that holds
    /// the most, so that one pod cannot lock the API server out. The flag says whether one was closed.
    pub fn admit(&mut self, peer: IpAddr, most: usize) -> (Arc<Connection>, bool) {
        let full = self.0.len() >= most && self.open().count() >= most;
        if full {
            let mut held = HashMap::<_, usize>::new();
            self.open().for_each(|connection| *held.entry(connection.peer).or_default() += 1);
            let victim = self.open().max_by_key(|connection| {
                let (activity, since) = *connection.activity.lock();
                (held.get(&connection.peer).copied(), activity != Activity::Waiting, std::cmp::Reverse(since))
            });
            victim.inspect(|connection| connection.closed.cancel());
        }
        let activity = Mutex::new((Activity::Idle, Instant::now()));
        let connection = Arc::new(Connection { peer, activity, closed: CancellationToken::new() });
        self.0.push(Arc::downgrade(&connection));
        (connection, full)
    }

    /// Spares those that were idle for only a moment, which may be new or may still be sending an answer.
    pub fn close_idle(&mut self) {
        for connection in self.open() {
            let (activity, since) = *connection.activity.lock();
            if activity == Activity::Idle && since.elapsed() > Duration::from_millis(500) {
                connection.closed.cancel();
            }
        }
    }

    /// Closes what has outstayed its time. Returns how many were in the middle of a request.
    pub fn sweep(&mut self) -> usize {
        let overdue = self.open().filter_map(|connection| {
            let (activity, since) = *connection.activity.lock();
            let allowed = if activity == Activity::SendingHead { READ_TIME } else { IDLE_TIME };
            (since.elapsed() > allowed).then(|| connection.closed.cancel()).map(|()| activity)
        });
        overdue.filter(|activity| *activity != Activity::Idle).count()
    }
}
