//! The processes under test.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use keygate_harness::{
    Client, Cluster, Condition, Gateway, Redis, Sentinels, Signal, Upstream, Wire, eventually,
    plugin, token, workspace,
};
use tokio::task::JoinSet;

use super::backend::Backend;
use super::history::History;
use super::traffic::{Target, Traffic};
use crate::command;

const NODES: usize = 3;

/// Between faults, so that the next finds the caches warm.
const CALM: Duration = Duration::from_millis(400);

#[derive(Clone, Copy, Debug)]
pub enum Deployment {
    Single,
    Sentinel,
    Cluster,
}

pub enum Store {
    Single(Box<Redis>),
    Sentinel(Sentinels),
    Cluster(Cluster),
}

pub struct Stage {
    pub nodes: Vec<Node>,
    pub store: Store,
    pub traffic: Arc<Traffic>,
    upstream: Upstream,
    keygate: PathBuf,
    eventual: bool,
    rng: Rng,
}

pub struct Node {
    pub gateway: Gateway,
    /// To each server in its config. Those that it discovers, it reaches directly.
    wires: Vec<Wire>,
    target: Arc<Target>,
    _clients: JoinSet<()>,
}

impl Stage {
    pub async fn start(
        keygate: &Path,
        deployment: Deployment,
        eventual: bool,
        history: &Arc<History>,
        rng: Rng,
    ) -> Result<Self> {
        let store = match deployment {
            Deployment::Single => Store::Single(Redis::start().await.into()),
            Deployment::Sentinel => Store::Sentinel(Sentinels::start().await),
            Deployment::Cluster => Store::Cluster(Cluster::start().await),
        };
        let backend = Backend::new(history.clone());
        let upstream = backend.serve().await;
        let traffic = Arc::new(Traffic {
            backend,
            nodes: Default::default(),
            outbox: matches!(deployment, Deployment::Single).then(|| store.listed()[0]),
            stampede: AtomicBool::new(false),
        });
        let keygate = keygate.to_owned();
        let mut stage =
            Self { nodes: Vec::new(), store, traffic, upstream, keygate, eventual, rng };
        for _ in 0..NODES {
            stage.add_node().await;
        }
        stage.recover().await;
        Ok(stage)
    }

    pub async fn add_node(&mut self) {
        let mut wires = Vec::new();
        for server in self.store.listed() {
            wires.push(Wire::to(server).await);
        }
        let urls: Vec<_> = wires.iter().map(|wire| format!("redis://{}", wire.address)).collect();
        let config = workspace().join("xtask/chaos/keygate.yaml");
        let mut command = command::serving(Command::new(&self.keygate), &config);
        match self.store {
            Store::Single(_) => command.env("KEYGATE_REDIS_URL", urls.join(",")),
            Store::Cluster(_) => command.env("KEYGATE_REDIS__CLUSTER__URLS", urls.join(",")),
            Store::Sentinel(_) => command
                .env("KEYGATE_REDIS__SENTINEL__URLS", urls.join(","))
                .env("KEYGATE_REDIS__SENTINEL__PRIMARY", Sentinels::NAME),
        };
        command
            .env("KEYGATE_ADMIN_TOKEN", Gateway::ADMIN_TOKEN)
            .env("UPSTREAM", self.upstream.url())
            .env("SECRET", token::SECRET)
            .env("PLUGIN", plugin("tenant-roles"))
            .env("CONSISTENCY", if self.eventual { "eventual" } else { "strong" });
        let gateway = Gateway::run(&mut command).await;
        let (proxy, admin) = (Client::clone(&gateway), gateway.admin.clone());
        let target = Arc::new(Target {
            proxy,
            admin,
            doomed: AtomicBool::new(false),
            pending: Default::default(),
        });
        self.traffic.nodes.lock().push(target.clone());
        let clients = self.traffic.start(&target, &mut self.rng);
        self.nodes.push(Node { gateway, wires, target, _clients: clients });
    }

    pub async fn stop_node(&mut self, index: usize, signal: Signal) -> Result<()> {
        let mut node = self.nodes.remove(index);
        self.traffic.nodes.lock().remove(index).doomed.store(true, SeqCst);
        node.gateway.process.signal(signal);
        let exit = node.gateway.process.exit().await;
        ensure!(signal == Signal::KILL || exit.success(), "a node ended with {exit}");
        Ok(())
    }

    /// Every node must get back to recording purges and serving hits by itself.
    pub async fn recover(&mut self) {
        self.nodes.iter().for_each(|node| node.set_links(Condition::Clear));
        match &self.store {
            Store::Single(_) => {}
            Store::Sentinel(sentinels) => sentinels.settle().await,
            Store::Cluster(cluster) => cluster.settle().await,
        }
        for Node { gateway, target, .. } in &self.nodes {
            let pending = std::mem::take(&mut *target.pending.lock());
            let records =
                async || gateway.put("/public/unread").await.header("keygate-purge").is_none();
            eventually("a node records purges", records).await;
            // Those that were pending before that write have landed with it.
            for (item, version) in pending {
                self.traffic.promise(item, version, &mut self.rng);
            }
            eventually("a node hits", async || gateway.get("/public/unwritten").await.is_hit())
                .await;
        }
        tokio::time::sleep(CALM).await;
    }
}

impl Store {
    fn listed(&self) -> Vec<SocketAddr> {
        let servers = match self {
            Self::Single(redis) => std::slice::from_ref(&**redis),
            Self::Sentinel(sentinels) => &sentinels.sentinels,
            Self::Cluster(cluster) => &cluster.servers,
        };
        servers.iter().map(|server| server.address).collect()
    }
}

impl Node {
    pub fn set_links(&self, condition: Condition) {
        self.wires.iter().for_each(|wire| wire.set(condition));
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.target.doomed.store(true, SeqCst);
    }
}
