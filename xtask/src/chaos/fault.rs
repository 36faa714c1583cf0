//! What is done to the fleet. Each fault ends before the next begins.

use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use fastrand::Rng;
use keygate_harness::{Cluster, Condition, Redis, Sentinels, Signal, eventually};

use super::stage::{Deployment, Stage, Store};
use Fault::*;

const LOG: &str = "keygate:{keygate}:log";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// It comes back empty or, with a replica, after a failover.
    RedisKilled,
    RedisFrozen,
    OldSnapshot,
    FlushAll,
    Eviction,
    Failover,
    EntriesResharded,
    LogResharded,
    SlowLink,
    SilentLink,
    CutLink,
    NodeKilled,
    NodeFrozen,
    NodeAdded,
    SlowUpstream,
    HotKeyExpiry,
}

#[rustfmt::skip]
pub const DECKS: [(Deployment, &[Fault]); 3] = [
    (Deployment::Single, &[
        RedisKilled, RedisFrozen, OldSnapshot, FlushAll, Eviction, SlowLink, SilentLink, CutLink,
        NodeKilled, NodeFrozen, NodeAdded, SlowUpstream, HotKeyExpiry,
    ]),
    (Deployment::Sentinel, &[Failover, RedisKilled, RedisFrozen]),
    (Deployment::Cluster, &[Failover, RedisKilled, RedisFrozen, EntriesResharded, LogResharded]),
];

impl Fault {
    pub async fn inject(self, stage: &mut Stage, rng: &mut Rng) -> Result<()> {
        let victim = rng.usize(..stage.nodes.len());
        let (node, backend) = (&stage.nodes[victim], &stage.traffic.backend);
        let slow = Condition::Slow(Duration::from_millis(rng.u64(10..300)));
        match self {
            SlowLink | SilentLink | CutLink => {
                node.set_links(match self {
                    SlowLink => slow,
                    SilentLink => Condition::Silent,
                    _ => Condition::Cut,
                });
                pause(rng, 500..2500).await;
            }
            NodeKilled => {
                stage.stop_node(victim, Signal::KILL).await?;
                stage.add_node().await;
            }
            NodeFrozen => {
                node.gateway.process.signal(Signal::STOP);
                pause(rng, 500..2500).await;
                node.gateway.process.signal(Signal::CONT);
            }
            NodeAdded => {
                stage.add_node().await;
                pause(rng, 500..1000).await;
                stage.stop_node(victim, Signal::TERM).await?;
            }
            SlowUpstream | HotKeyExpiry => {
                stage.traffic.stampede.store(self == HotKeyExpiry, SeqCst);
                backend.slowness_millis.store(if self == HotKeyExpiry { 50 } else { 1500 }, SeqCst);
                pause(rng, 1500..2500).await;
                backend.slowness_millis.store(0, SeqCst);
                stage.traffic.stampede.store(false, SeqCst);
            }
            _ => {
                // A node that hears late of what befell Redis is the likeliest to serve old data.
                node.set_links([Condition::Clear, Condition::Silent, slow][rng.usize(..3)]);
                match &mut stage.store {
                    Store::Single(redis) => self.on_one_server(redis, rng).await?,
                    Store::Sentinel(sentinels) => self.on_sentinel(sentinels).await,
                    Store::Cluster(cluster) => self.on_cluster(cluster, rng).await,
                }
                pause(rng, 200..2500).await;
            }
        }
        Ok(())
    }

    async fn on_one_server(self, redis: &mut Redis, rng: &mut Rng) -> Result<()> {
        match self {
            RedisKilled => {
                redis.process.kill();
                pause(rng, 0..1500).await;
                redis.restart_empty().await;
            }
            RedisFrozen => {
                redis.process.signal(Signal::STOP);
                pause(rng, 500..2500).await;
                redis.process.signal(Signal::CONT);
            }
            OldSnapshot => {
                redis.ask::<()>(&["SAVE"]).await;
                pause(rng, 50..500).await;
                redis.restart().await;
            }
            FlushAll => redis.ask(&["FLUSHALL"]).await,
            Eviction => {
                let used: u64 = redis.info("used_memory").await.parse()?;
                let (limit, before) =
                    (used - rng.u64(20_000..100_000), redis.info("evicted_keys").await);
                let policy = ["allkeys-random", "allkeys-lru"][rng.usize(..2)];
                let small = ["maxmemory", &limit.to_string(), "maxmemory-policy", policy];
                redis.ask::<()>(&[&["CONFIG", "SET"], &small[..]].concat()).await;
                pause(rng, 500..1500).await;
                redis.ask::<()>(&["CONFIG", "SET", "maxmemory", "0"]).await;
                ensure!(redis.info("evicted_keys").await != before, "nothing was evicted");
            }
            _ => bail!("{self:?} needs more than one server"),
        }
        Ok(())
    }

    async fn on_sentinel(self, sentinels: &mut Sentinels) {
        if self == Failover {
            return sentinels.fail_over().await;
        }
        let primary = sentinels.primary().await;
        self.depose(&mut sentinels.servers, primary, 1 - primary).await;
    }

    async fn on_cluster(self, cluster: &mut Cluster, rng: &mut Rng) {
        // Mostly the shard that holds the log.
        let shard = (cluster.shard_of(LOG).await + rng.usize(..3) / 2) % 3;
        match self {
            Failover => cluster.fail_over(shard).await,
            LogResharded => cluster.move_slot_of(LOG).await,
            EntriesResharded => {
                for name in cluster.primary(shard).await.entries().await.iter().take(10) {
                    cluster.move_slot_of(name).await;
                }
            }
            _ => {
                let (primary, replica) = cluster.pair(shard).await;
                self.depose(&mut cluster.servers, primary, replica).await;
            }
        }
    }

    /// Keeps the primary away until its replica has taken over.
    async fn depose(self, servers: &mut [Redis], primary: usize, replica: usize) {
        let frozen = self == RedisFrozen;
        servers[primary].process.signal(if frozen { Signal::STOP } else { Signal::KILL });
        let promoted = async || servers[replica].info("role").await == "master";
        eventually("the replica is promoted", promoted).await;
        if frozen {
            servers[primary].process.signal(Signal::CONT);
        } else {
            servers[primary].restart().await;
        }
    }
}

async fn pause(rng: &mut Rng, millis: Range<u64>) {
    tokio::time::sleep(Duration::from_millis(rng.u64(millis))).await;
}
