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
    _folder: TempDir,
}

impl Redis {
    pub async fn start() -> Self {
        Self::start_with(&[]).await
    }

    pub async fn start_with(options: &[&str]) -> Self {
        let folder = tempfile::tempdir().expect("a temporary folder");
        let address = free_address();
        let mut command = Command::new("redis-server");
        command.args(["--bind", "127.0.0.1", "--port", &address.port().to_string()]);
        command.args(["--save", ""]).args(options).current_dir(folder.path());
        let process = Self::launch(&mut command).await;
        Self { address, process, command, _folder: folder }
    }

    /// Comes back on the same port, with what `SAVE` last wrote.
    pub async fn restart(&mut self) {
        self.process.kill();
        self.process = Self::launch(&mut self.command).await;
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.address)
    }

    pub async fn ask<T: FromRedisValue>(&self, words: &[&str]) -> T {
        self.try_ask(words).await.unwrap_or_else(|error| panic!("{words:?} failed: {error}"))
    }

    pub async fn try_ask<T: FromRedisValue>(&self, words: &[&str]) -> RedisResult<T> {
        let client = redis::Client::open(self.url())?;
        let mut connection = client.get_multiplexed_async_connection().await?;
        redis::Cmd::new().arg(words).query_async(&mut connection).await
    }

    /// The names of the cached entries, without the purge log's keys.
    pub async fn entries(&self) -> Vec<String> {
        let keys: Vec<String> = self.ask(&["KEYS", "*"]).await;
        keys.into_iter().filter(|key| !key.contains('{')).collect()
    }

    async fn launch(command: &mut Command) -> Process {
        let mut process = Process::spawn(command);
        process.says("Ready to accept").await;
        process
    }
}
