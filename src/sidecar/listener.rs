//! Accepts a relay's connections, up to a limit.
//!
//! The webhook's listener closes idle connections to make room. Here an idle one may hold a transaction or a
//! stream, so it is the newcomer that is turned away.

use std::{sync::Arc, time::Duration};

use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
};
use tokio_util::task::TaskTracker;

use crate::net;

/// For the connections that are being told that there is no room. Further ones wait in the kernel.
const SPARE_PLACES: usize = 64;
/// How a dead upstream is noticed on an idle connection: the silence before the first probe, and between the others.
pub const KEEPALIVE: (Duration, Duration) = (Duration::from_secs(30), Duration::from_secs(10));

pub trait Protocol: Send + Sync + 'static {
    const MOST_CONNECTIONS: usize;

    /// Without room, it must say so and end within seconds.
    fn serve(self: Arc<Self>, client: TcpStream, has_room: bool) -> impl Future<Output = ()> + Send;
}

pub async fn run<P: Protocol>(listener: TcpListener, relay: Arc<P>, connections: TaskTracker) {
    let [places, all] = [0, SPARE_PLACES].map(|more| Arc::new(Semaphore::new(P::MOST_CONNECTIONS + more)));
    while let Ok(any_place) = all.clone().acquire_owned().await {
        let (client, _) = net::accept(&listener).await;
        let (place, relay) = (places.clone().try_acquire_owned().ok(), relay.clone());
        connections.spawn(async move {
            relay.serve(client, place.is_some()).await;
            drop((place, any_place));
        });
    }
}
