//! The upstream of the benchmark: an nginx that answers from memory, and counts.

use std::cell::Cell;
use std::net::SocketAddr;
use std::process::Command;

use anyhow::{Context, Result};
use keygate_harness::{Client, Process, free_address};
use tempfile::TempDir;

use super::{server, template};
use crate::install;

pub const BODY_BYTES: usize = 1024;

/// Stands for the tenant in a public body. All tenants' names have its length.
pub const NO_TENANT: &str = "no-tenant";

pub struct Upstream {
    pub address: SocketAddr,
    client: Client,
    /// nginx counts the requests for its count too.
    times_asked: Cell<u64>,
    _process: Process,
    _folder: TempDir,
}

impl Upstream {
    pub async fn start() -> Result<Self> {
        let (folder, address) = (tempfile::tempdir()?, free_address());
        let config = template::fill(
            "upstream.conf",
            folder.path(),
            &[("LISTEN", &address), ("NO_TENANT", &NO_TENANT), ("BODY", &body("${tenant}"))],
        )?;
        let mut nginx = Command::new(install::daemon("nginx"));
        let process = server::spawn_listening(nginx.arg("-c").arg(config), address).await;
        let client = Client::new(address);
        Ok(Self { address, client, times_asked: Cell::new(0), _process: process, _folder: folder })
    }

    /// How many requests the servers have sent it.
    pub async fn requests(&self) -> Result<u64> {
        let status = self.client.get("/status").await.text();
        self.times_asked.update(|times| times + 1);
        let count = status.lines().nth(2).and_then(|line| line.split_whitespace().nth(2));
        let count: u64 = count.with_context(|| format!("no count in {status:?}"))?.parse()?;
        Ok(count - self.times_asked.get())
    }
}

pub fn body(tenant: &str) -> String {
    let padded = |tenant, filler: &str| format!(r#"{{"tenant":"{tenant}","filler":"{filler}"}}"#);
    padded(tenant, &"x".repeat(BODY_BYTES - padded(NO_TENANT, "").len()))
}
