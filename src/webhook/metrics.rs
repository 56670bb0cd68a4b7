//! Every metric. Label values come from fixed lists, never from a request.

use prometheus::{
    Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry,
    core::Collector,
};
use strum::VariantArray;

use super::review::Outcome;

const BUCKETS: [f64; 16] = [
    0.00005, 0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.0, 3.0,
];

pub struct Metrics {
    registry: Registry,
    pub review_seconds: Histogram,
    pub reviews: IntCounterVec,
    pub lookup_failures: IntCounter,
    pub rejected_requests: IntCounterVec,
    pub watch_live: IntGaugeVec,
    pub certificate_expiry: IntGauge,
    pub certificate_failures: IntCounter,
    pub config_map_writes: IntCounterVec,
    pub config_loaded: IntGauge,
    pub guard_fault: IntGaugeVec,
    pub drifted_pods: IntGaugeVec,
    pub flagged_workloads: IntGaugeVec,
    pub would_refuse: IntCounter,
    pub evictions: IntCounter,
    pub repair_paused: IntGaugeVec,
}

fn add<C: Collector + Clone + 'static>(
    registry: &Registry,
    collector: prometheus::Result<C>,
) -> prometheus::Result<C> {
    let collector = collector?;
    registry.register(Box::new(collector.clone()))?;
    Ok(collector)
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new();
        let counter = |name: &str, help: &str| add(&registry, IntCounter::new(name, help));
        let gauge = |name: &str, help: &str| add(&registry, IntGauge::new(name, help));
        // A series that starts at zero lets `increase()` see its first step.
        let counters = |name, help, label, values: &[&str]| {
            let counters = add(&registry, IntCounterVec::new(Opts::new(name, help), &[label]))?;
            values.iter().for_each(|value| drop(counters.with_label_values(&[value])));
            prometheus::Result::Ok(counters)
        };
        let gauges = |name, help, label| add(&registry, IntGaugeVec::new(Opts::new(name, help), &[label]));

        #[cfg(target_os = "linux")]
        registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
        gauges("podvisa_build_info", "Always 1.", "version")?
            .with_label_values(&[env!("CARGO_PKG_VERSION")])
            .set(1);

        let latency = HistogramOpts::new(
            "podvisa_review_duration_seconds",
            "Time from a pod review's arrival to its answer.",
        );
        let reviews =
            Opts::new("podvisa_reviews_total", "Pod reviews. A pod counts once for each of its clouds.");
        let reviews = add(&registry, IntCounterVec::new(reviews, &["cloud", "outcome"]))?;
        for outcome in Outcome::VARIANTS.iter().filter(|outcome| **outcome != Outcome::Injected) {
            reviews.with_label_values(&["none", outcome.as_ref()]);
        }
        Ok(Self {
            review_seconds: add(&registry, Histogram::with_opts(latency.buckets(BUCKETS.into())))?,
            reviews,
            lookup_failures: counter(
                "podvisa_lookup_failures_total",
                "Reads from the API server that failed, and so gave no verdict.",
            )?,
            rejected_requests: counters(
                "podvisa_rejected_requests_total",
                "Requests and connections turned away before a review.",
                "reason",
                &["too_large", "too_slow", "busy", "malformed", "connections", "handshake"],
            )?,
            watch_live: gauges(
                "podvisa_watch_live",
                "1 while a watch is known to be up to date.",
                "resource",
            )?,
            certificate_expiry: gauge(
                "podvisa_certificate_expiry_timestamp_seconds",
                "When the serving certificate expires.",
            )?,
            certificate_failures: counter(
                "podvisa_certificate_failures_total",
                "Failed attempts to load, renew or publish a certificate.",
            )?,
            config_map_writes: counters(
                "podvisa_config_map_writes_total",
                "Writes of podvisa's ConfigMaps.",
                "result",
                &["ok", "failed"],
            )?,
            config_loaded: gauge("podvisa_config_loaded", "1 while the replica runs the present config.")?,
            guard_fault: gauges(
                "podvisa_guard_fault",
                "1 while the guard is missing, unbound or outdated.",
                "fault",
            )?,
            drifted_pods: gauges(
                "podvisa_drifted_pods",
                "Running pods whose identity is not the one asked for.",
                "kind",
            )?,
            flagged_workloads: gauges(
                "podvisa_flagged_workloads",
                "Running workloads whose next pod would get a warning or a refusal.",
                "severity",
            )?,
            would_refuse: counter(
                "podvisa_would_refuse_total",
                "Pods that were admitted only because of warnOnly.",
            )?,
            evictions: counter("podvisa_evictions_total", "Pods evicted to repair drift.")?,
            repair_paused: gauges(
                "podvisa_repair_paused",
                "1 while repair waits for a workload to recover.",
                "reason",
            )?,
            registry,
        })
    }

    pub fn reject(&self, reason: &str) {
        self.rejected_requests.with_label_values(&[reason]).inc();
    }

    pub fn render(&self) -> prometheus::Result<String> {
        prometheus::TextEncoder::new().encode_to_string(&self.registry.gather())
    }
}
