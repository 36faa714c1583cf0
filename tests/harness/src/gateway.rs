//! A running `keygate` process.

use std::io::Write;
use std::net::SocketAddr;
use std::ops::Deref;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::client::{Client, Reply};
use crate::process::Process;

/// Dereferences to a client of its proxy port.
pub struct Gateway {
    pub process: Process,
    pub admin: Client,
    proxy: Client,
}

impl Gateway {
    pub const ADMIN_TOKEN: &str = "an-admin-token";

    /// Serves `config` on free ports, whichever it names, with [`Self::ADMIN_TOKEN`].
    pub async fn start(binary: impl AsRef<Path>, config: &str) -> Self {
        let mut file = tempfile::NamedTempFile::new().expect("a temporary file");
        file.write_all(config.as_bytes()).expect("a temporary file can be written");
        let mut command = Command::new(binary.as_ref());
        command.arg("serve").arg("--config").arg(file.path());
        Self::run(command.env("KEYGATE_ADMIN_TOKEN", Self::ADMIN_TOKEN)).await
    }

    /// Runs a `keygate serve` command on free ports, and waits until it is ready.
    pub async fn run(command: &mut Command) -> Self {
        command.args(["--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"]);
        let mut process = Process::spawn(command);
        let mut client = async |marker| {
            let address: SocketAddr = process.says(marker).await.parse().expect("an address");
            Client::new(address)
        };
        let (admin, proxy) = (client("admin on http://").await, client("serving on http://").await);
        Self { process, admin, proxy }
    }

    pub async fn purge(&self, request: Value) -> Reply {
        self.admin.post("/v1/purge").bearer(Self::ADMIN_TOKEN).body(request.to_string()).await
    }

    /// The sum of the series of `name` whose lines hold all of `labels`.
    pub async fn metric(&self, name: &str, labels: &[&str]) -> u64 {
        let text = self.admin.get("/metrics").await.text();
        let series = text.lines().filter(|line| {
            line.split(['{', ' ']).next() == Some(name)
                && labels.iter().all(|label| line.contains(label))
        });
        series.filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok()).sum()
    }
}

impl Deref for Gateway {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.proxy
    }
}
