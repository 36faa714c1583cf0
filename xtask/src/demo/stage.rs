//! The processes of the demo.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use keygate_harness::{Gateway, Process, Redis, token, workspace};

use crate::{command, install};

/// No write returns until a new purge log is one lease old, which would spoil the timings.
const FIRST_LEASE: Duration = Duration::from_millis(1200);

pub struct Stage {
    pub first: Gateway,
    pub fleet: Option<Fleet>,
    pub upstream: SocketAddr,
    _catalogue: Process,
}

/// What runs only where Redis is installed.
pub struct Fleet {
    pub second: Gateway,
    pub redis: Redis,
}

impl Stage {
    pub async fn start(keygate: &Path, catalogue: &Path) -> Result<Self> {
        let mut command = Command::new(catalogue);
        command.args(["serve", "--listen", "127.0.0.1:0"]).env("JWT_SECRET", token::SECRET);
        let mut catalogue = Process::spawn(&mut command);
        let upstream = catalogue.says("catalogue on http://").await.parse()?;

        let node = |redis| start_node(keygate, upstream, redis);
        let (first, fleet) = if install::REDIS.is_installed() {
            let redis = Redis::start().await;
            let (first, second) = tokio::join!(node(Some(redis.url())), node(Some(redis.url())));
            tokio::time::sleep(FIRST_LEASE).await;
            (first, Some(Fleet { second, redis }))
        } else {
            (node(None).await, None)
        };
        Ok(Self { first, fleet, upstream, _catalogue: catalogue })
    }

    /// The second node, or the only one.
    pub fn last(&self) -> &Gateway {
        self.fleet.as_ref().map_or(&self.first, |fleet| &fleet.second)
    }
}

async fn start_node(keygate: &Path, upstream: SocketAddr, redis_url: Option<String>) -> Gateway {
    let config = workspace().join("examples/catalogue/keygate.yaml");
    let mut command = command::serving(Command::new(keygate), &config);
    command
        .env("CATALOGUE_URL", format!("http://{upstream}"))
        .env("JWT_SECRET", token::SECRET)
        .env("KEYGATE_ADMIN_TOKEN", Gateway::ADMIN_TOKEN)
        .envs(redis_url.map(|url| ("KEYGATE_REDIS_URL", url)));
    Gateway::run(&mut command).await
}
