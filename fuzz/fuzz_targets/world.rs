use std::sync::LazyLock;

use podvisa::{
    config::Config,
    decision::{self, Context, Target, clouds::Facts, drift, keys::Annotations, pod::Pod, sources::Account},
};

pub static CONFIG: LazyLock<Config> =
    LazyLock::new(|| Config::parse(include_str!("../../examples/podvisa.conf"), |_| ()).unwrap());

/// Runs all of the core on a pod.
pub fn decide(annotations: &Annotations, pod: &Pod<'_>) -> Option<decision::Decision> {
    let account = Account { namespace: "shop", name: "app", annotations, namespace_annotations: annotations };
    let context = Context { config: &CONFIG, facts: &Facts::default(), account };
    drift::judge(context, pod);
    decision::lint::service_account(context, &pod.metadata);
    decision::decide(context, pod, Target::Cluster { seed: 1 }).ok()
}
