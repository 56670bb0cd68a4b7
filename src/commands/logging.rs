//! Logs for the commands that run as servers.

use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

#[derive(Debug, clap::Args)]
pub struct Logging {
    /// debug adds a line for each request
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: Level,
    #[arg(long, value_name = "FORMAT", default_value = "json", value_parser = ["json", "text"])]
    log_format: String,
}

impl Logging {
    pub fn start(&self, verbose: bool) {
        let level = if verbose { self.log_level.max(Level::DEBUG) } else { self.log_level };
        // Only our own lines: libraries may log whole requests, with tokens or a pod's variables.
        let ours = Targets::new().with_target("podvisa", level);
        let layer = fmt::layer().with_writer(std::io::stderr).with_target(false);
        let layer =
            if self.log_format == "json" { layer.json().flatten_event(true).boxed() } else { layer.boxed() };
        tracing_subscriber::registry().with(layer).with(ours).init();
    }
}
