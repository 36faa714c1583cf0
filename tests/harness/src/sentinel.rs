//! A primary and a replica, watched by three sentinels.

use std::collections::HashMap;

use crate::{Redis, eventually};

pub struct Sentinels {
    pub servers: Vec<Redis>,
    pub sentinels: Vec<Redis>,
}

impl Sentinels {
    pub const NAME: &str = "cache";

    pub async fn start() -> Self {
        let primary = Redis::start().await;
        let replica = Redis::start_with(&format!("replicaof 127.0.0.1 {}", primary.port())).await;
        eventually("the replica follows", async || replica.follows(&primary).await).await;
        let (name, port) = (Self::NAME, primary.port());
        let settings = format!(
            "sentinel monitor {name} 127.0.0.1 {port} 2
sentinel down-after-milliseconds {name} 1500
sentinel failover-timeout {name} 2000"
        );
        let mut sentinels = Vec::new();
        for _ in 0..3 {
            let sentinel = Redis::sentinel(&settings).await;
            // A replaced primary takes writes for four publish periods: still twice a lease.
            let hurry = "SENTINEL DEBUG publish-period 500 info-period 500 tilt-period 1000";
            sentinel.ask::<()>(&hurry.split(' ').collect::<Vec<_>>()).await;
            sentinels.push(sentinel);
        }
        let started = Self { servers: vec![primary, replica], sentinels };
        started.settle().await;
        started
    }

    /// The index of the primary in `servers`, as the first sentinel has it.
    pub async fn primary(&self) -> usize {
        usize::from(named_port(&self.sentinels[0]).await == self.servers[1].port())
    }

    /// Promotes the replica while the primary is alive, and goes on taking writes.
    pub async fn fail_over(&self) {
        let (before, order) = (self.primary().await, ["SENTINEL", "FAILOVER", Self::NAME]);
        let accepted = async || self.sentinels[0].try_ask::<()>(&order).await.is_ok();
        eventually("a failover begins", accepted).await;
        eventually("the replica is promoted", async || self.primary().await != before).await;
    }

    /// Waits until another failover is possible.
    pub async fn settle(&self) {
        eventually("the sentinels agree, and the replica follows", async || {
            let primary = self.primary().await;
            let (primary, replica) = (&self.servers[primary], &self.servers[1 - primary]);
            let mut settled = replica.follows(primary).await;
            for sentinel in &self.sentinels {
                let list = async |kind| -> Vec<HashMap<String, String>> {
                    sentinel.ask(&["SENTINEL", kind, Self::NAME]).await
                };
                let is_fit = |replica: &HashMap<_, _>| {
                    replica["flags"] == "slave" && replica["master-link-status"] == "ok"
                };
                settled &= named_port(sentinel).await == primary.port()
                    && list("SENTINELS").await.len() == 2
                    && list("REPLICAS").await.iter().any(is_fit);
            }
            settled
        })
        .await;
    }
}

async fn named_port(sentinel: &Redis) -> String {
    let ask = ["SENTINEL", "GET-MASTER-ADDR-BY-NAME", Sentinels::NAME];
    sentinel.ask::<(String, String)>(&ask).await.1
}
