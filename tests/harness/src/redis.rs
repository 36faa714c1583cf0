//! A Redis server of one's own.

use std::net::SocketAddr;
use std::process::Command;

use redis::{FromRedisValue, RedisResult};
use tempfile::TempDir;

use crate::process::{Process, free_address};

pub struct Redis {
    pub address: SocketAddr,
    pub process: Process,
    command: Command,
    ready: &'static str,
    folder: TempDir,
}

impl Redis {
    pub async fn start() -> Self {
        Self::start_with("").await
    }

    /// `settings` are lines of a redis.conf.
    pub async fn start_with(settings: &str) -> Self {
        let usual = "save \"\"\nrepl-diskless-sync-delay 0";
        Self::launch(&format!("{usual}\n{settings}"), &[], "Ready to accept").await
    }

    pub(crate) async fn sentinel(settings: &str) -> Self {
        Self::launch(settings, &["--sentinel"], "+monitor").await
    }

    async fn launch(settings: &str, flags: &[&str], ready: &'static str) -> Self {
        let (folder, address) = (tempfile::tempdir().expect("a temporary folder"), free_address());
        let file = folder.path().join("redis.conf");
        let text = format!("bind 127.0.0.1\nport {}\n{settings}\n", address.port());
        std::fs::write(&file, text).expect("a temporary file can be written");
        let mut command = Command::new("redis-server");
        command.arg(file).args(flags).current_dir(folder.path());
        let mut process = Process::spawn(&mut command);
        process.says(ready).await;
        Self { address, process, command, ready, folder }
    }

    /// Comes back on the same port, with what `SAVE` last wrote.
    pub async fn restart(&mut self) {
        self.process.kill();
        self.process = Process::spawn(&mut self.command);
        self.process.says(self.ready).await;
    }

    pub async fn restart_empty(&mut self) {
        self.process.kill();
        let _ = std::fs::remove_file(self.folder.path().join("dump.rdb"));
        self.restart().await;
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.address)
    }

    pub fn port(&self) -> String {
        self.address.port().to_string()
    }

    pub async fn ask<T: FromRedisValue>(&self, words: &[&str]) -> T {
        self.try_ask(words).await.unwrap_or_else(|error| panic!("{words:?} failed: {error}"))
    }

    pub async fn try_ask<T: FromRedisValue>(&self, words: &[&str]) -> RedisResult<T> {
        ask(self.address, words).await
    }

    /// One field of `INFO`. Empty if the server is down.
    pub async fn info(&self, field: &str) -> String {
        let info: String = self.try_ask(&["INFO"]).await.unwrap_or_default();
        let value = info.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        value.unwrap_or_default().to_owned()
    }

    /// Whether it is a replica that has caught up with `primary`.
    pub async fn follows(&self, primary: &Self) -> bool {
        self.info("master_port").await == primary.port()
            && self.info("master_link_status").await == "up"
    }

    /// The names of the cached entries, without locks and the purge log's keys.
    pub async fn entries(&self) -> Vec<String> {
        let keys: Vec<String> = self.ask(&["KEYS", "*"]).await;
        keys.into_iter().filter(|key| !key.contains('{')).collect()
    }
}

/// One command, over a connection of its own.
pub async fn ask<T: FromRedisValue>(server: SocketAddr, words: &[&str]) -> RedisResult<T> {
    let client = redis::Client::open(format!("redis://{server}"))?;
    let patient = redis::AsyncConnectionConfig::new().set_response_timeout(Some(crate::PATIENCE));
    let mut connection = client.get_multiplexed_async_connection_with_config(&patient).await?;
    redis::Cmd::new().arg(words).query_async(&mut connection).await
}
