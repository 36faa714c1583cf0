//! Real gateways, Redis servers and upstreams on loopback, for the scenarios and the tasks.
//!
//! Whatever cannot be set up panics with the cause, and whatever was started ends when dropped.

mod client;
mod cluster;
mod gateway;
mod process;
mod redis;
mod sentinel;
pub mod token;
mod upstream;
mod wire;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use self::redis::{Redis, ask};
pub use client::{Call, Client, Reply};
pub use cluster::Cluster;
pub use gateway::Gateway;
pub use process::{Process, Signal, free_address};
pub use sentinel::Sentinels;
pub use upstream::{Answer, Gate, Seen, Upstream};
pub use wire::{Condition, Wire};

/// How long anything is waited for. It is only ever used up by a failure.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Asks until the answer is yes.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let started = Instant::now();
    while !holds().await {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

pub fn workspace() -> &'static Path {
    let harness = Path::new(env!("CARGO_MANIFEST_DIR"));
    harness.ancestors().nth(2).expect("the harness is two folders deep")
}

/// Where `cargo xtask plugins` leaves a plugin.
pub fn plugin(name: &str) -> PathBuf {
    workspace().join(format!("target/plugins/{name}.wasm"))
}
