//! The servers that are compared. Each has one configuration, with a route for each workload.

use std::fmt;
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use anyhow::{Context, Result};
use keygate_harness::{Client, Gateway, Process, Redis, eventually, free_address, plugin, token};
use tempfile::TempDir;

use super::{Bench, template};
use crate::{command, install};

#[derive(Clone, Copy, PartialEq)]
pub enum Server {
    Keygate,
    Haproxy,
    Nginx,
}

pub struct Running {
    pub client: Client,
    pub process: Process,
    _redis: Option<Redis>,
    _folder: TempDir,
}

impl Server {
    /// Starts it with an empty cache, on the server's core.
    pub async fn start(self, bench: &Bench) -> Result<Running> {
        let folder = tempfile::tempdir()?;
        match self {
            Self::Keygate => start_keygate(bench, folder).await,
            Self::Haproxy => {
                std::fs::write(folder.path().join("verified.map"), "")?;
                start_peer(bench, folder, "haproxy", "-f", "haproxy.cfg").await
            }
            Self::Nginx => start_peer(bench, folder, "nginx", "-c", "nginx.conf").await,
        }
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Keygate => "keygate",
            Self::Haproxy => "HAProxy",
            Self::Nginx => "nginx",
        })
    }
}

async fn start_keygate(bench: &Bench, folder: TempDir) -> Result<Running> {
    let redis = Redis::start().await;
    let config = template::fill(
        "keygate.yaml",
        folder.path(),
        &[
            ("UPSTREAM", &bench.upstream.address),
            ("SECRET", &token::SECRET),
            ("REDIS_URL", &redis.url()),
            ("PLUGIN", &plugin("tenant-roles").display()),
        ],
    )?;
    let mut command = command::serving(bench.machine.on_server_core(&bench.keygate), &config);
    let gateway = Gateway::run(&mut command).await;
    let client = Client::clone(&gateway);
    Ok(Running { client, process: gateway.process, _redis: Some(redis), _folder: folder })
}

async fn start_peer(
    bench: &Bench,
    folder: TempDir,
    program: &str,
    config_flag: &str,
    config_name: &str,
) -> Result<Running> {
    let address = free_address();
    let config = template::fill(
        config_name,
        folder.path(),
        &[
            ("UPSTREAM", &bench.upstream.address),
            ("SECRET", &token::SECRET),
            ("LISTEN", &address),
            ("SOURCES", &template::sources().display()),
        ],
    )?;
    let mut command = bench.machine.on_server_core(install::daemon(program));
    let process = spawn_listening(command.arg(config_flag).arg(config), address).await;
    Ok(Running { client: Client::new(address), process, _redis: None, _folder: folder })
}

/// For programs that do not say when they are ready.
pub async fn spawn_listening(command: &mut Command, address: SocketAddr) -> Process {
    let process = Process::spawn(command);
    eventually(&format!("{command:?} listens"), async || TcpStream::connect(address).is_ok()).await;
    process
}

pub fn peer_versions() -> Result<String> {
    let version = |program| -> Result<String> {
        let output = Command::new(install::daemon(program)).arg("-v").output()?;
        let text = String::from_utf8([output.stdout, output.stderr].concat())?;
        let number = text.split([' ', '/', '-', '\n']).find(|word| word.contains('.'));
        number.map(str::to_owned).with_context(|| format!("no version in {text:?}"))
    };
    Ok(format!("HAProxy {}, nginx {}", version("haproxy")?, version("nginx")?))
}
