//! The load generator.

use std::io::Write;
use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use keygate_harness::{Client, Process};
use serde::Deserialize;
use tempfile::NamedTempFile;

use super::template;
use super::workload::Request;

pub const CONNECTIONS: u64 = 64;

pub struct Wrk {
    server: SocketAddr,
    requests: NamedTempFile,
}

/// As `wrk.lua` prints them.
#[derive(Debug, Deserialize)]
pub struct Totals {
    pub responses: u64,
    pub bytes: u64,
    pub micros: u64,
    pub median_micros: u64,
    pub p99_micros: u64,
    /// Responses with a status of 400 or more.
    refusals: u64,
    socket_errors: u64,
}

impl Totals {
    pub fn per_second(&self) -> f64 {
        self.responses as f64 * 1e6 / self.micros as f64
    }
}

impl Wrk {
    pub fn new<'a>(
        server: SocketAddr,
        method: &str,
        all: impl Iterator<Item = &'a Request>,
    ) -> Result<Self> {
        let mut requests = NamedTempFile::new()?;
        for Request { path, token } in all {
            write!(requests, "{method} {path} HTTP/1.1\r\nHost: {}\r\n", Client::HOST)?;
            if let Some(token) = token {
                write!(requests, "Authorization: Bearer {token}\r\n")?;
            }
            write!(requests, "\r\n")?;
        }
        Ok(Self { server, requests })
    }

    /// Fails if any request did.
    pub async fn run(&self, seconds: u64) -> Result<Totals> {
        self.run_with(CONNECTIONS, seconds).await
    }

    pub async fn run_with(&self, connections: u64, seconds: u64) -> Result<Totals> {
        let mut wrk = Command::new("wrk");
        wrk.args(["--threads", "1", "--connections", &connections.to_string()]);
        wrk.args(["--duration", &seconds.to_string()]);
        wrk.arg("--script").arg(template::sources().join("wrk.lua"));
        wrk.arg(format!("http://{}", self.server)).arg("--").arg(self.requests.path());
        let mut process = Process::spawn(&mut wrk);
        // Asleep rather than polling, as this process shares wrk's core.
        tokio::time::sleep(Duration::from_secs(seconds)).await;
        let totals: Totals = serde_json::from_str(&process.says("totals: ").await)?;
        let failures = totals.refusals + totals.socket_errors;
        ensure!(totals.responses > 0 && failures == 0, "requests failed under load: {totals:?}");
        Ok(totals)
    }
}
