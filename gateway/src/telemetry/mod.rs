//! Logs and metrics. Neither may hold a token, a cookie, a subject, a path or a query value.

mod metrics;

use std::io::IsTerminal;

use prometheus_client::metrics::counter::Counter;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

pub use metrics::{Metrics, Outcomes};

/// Logs to standard error, at the level that `KEYGATE_LOG` names.
pub fn init_logging() {
    let filter = EnvFilter::builder()
        .with_default_directive(LevelFilter::INFO.into())
        .with_env_var("KEYGATE_LOG");
    tracing_subscriber::fmt()
        .with_env_filter(filter.from_env_lossy())
        .with_target(false)
        .with_ansi(std::io::stderr().is_terminal())
        .with_writer(std::io::stderr)
        .init();
}

/// Counts a failure that requests can repeat at will. The first 100 are logged, then every 1,000th.
pub fn is_worth_logging(failures: &Counter) -> bool {
    let earlier = failures.inc();
    earlier < 100 || earlier.is_multiple_of(1000)
}

/// An error with its causes, on one line.
pub fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    anyhow::Chain::new(error).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
