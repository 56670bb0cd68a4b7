//! The one watch of pods, shared by the ConfigMaps' keeper and drift detection. It stores no pod.

use std::sync::Arc;

use super::{
    Cluster,
    api::Collection,
    config_maps::Keeper,
    drift::Tracker,
    watch::{self, Event, Health},
};
use crate::decision::pod::Pod;

/// Runs for ever, and starts the keeper's repairs once it knows which pods use what.
pub async fn follow(cluster: Arc<Cluster>, keeper: Arc<Keeper>, tracker: Option<Arc<Tracker>>) {
    let health = Health::new("pods", &cluster.metrics);
    let sink = |event: Event<'_>| {
        let (object, gone) = match event {
            Event::Applied(object) => (object, false),
            Event::Deleted(object) => (object, true),
            Event::Listing => return,
            Event::Listed => return tracker.iter().for_each(|tracker| tracker.doubt_all()),
        };
        let Ok(pod) = serde_json::from_str::<Pod<'_>>(object) else { return };
        keeper.saw(&pod);
        tracker.iter().for_each(|tracker| tracker.saw(&pod, gone));
    };
    let repairs = async {
        health.listed().await;
        keeper.repair().await;
    };
    tokio::join!(watch::follow(&cluster.client, Collection::pods(None, None), &health, sink), repairs);
}
