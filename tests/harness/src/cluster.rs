//! A cluster of three shards, each a primary and a replica.

use crate::{Redis, eventually, free_address};

const SLOTS: [[&str; 2]; 3] = [["0", "5460"], ["5461", "10922"], ["10923", "16383"]];

pub struct Cluster {
    /// The servers `n` and `n + 3` make up shard `n`.
    pub servers: Vec<Redis>,
}

impl Cluster {
    pub async fn start() -> Self {
        let mut servers = Vec::<Redis>::new();
        for index in 0..6 {
            let bus = free_address().port().to_string();
            let settings = format!(
                "cluster-enabled yes\ncluster-port {bus}\ncluster-node-timeout 2000
cluster-replica-validity-factor 0\ncluster-allow-replica-migration no"
            );
            let server = Redis::start_with(&settings).await;
            server.ask::<()>(&["CLUSTER", "SET-CONFIG-EPOCH", &(index + 1).to_string()]).await;
            if let Some([first, last]) = SLOTS.get(index) {
                server.ask::<()>(&["CLUSTER", "ADDSLOTSRANGE", first, last]).await;
            }
            for earlier in &servers {
                earlier.ask::<()>(&["CLUSTER", "MEET", "127.0.0.1", &server.port(), &bus]).await;
            }
            servers.push(server);
        }
        for (primary, replica) in servers.iter().zip(&servers[3..]) {
            let order = ["CLUSTER", "REPLICATE", &id(primary).await];
            let accepted = async || replica.try_ask::<()>(&order).await.is_ok();
            eventually("a replica knows its primary", accepted).await;
        }
        let cluster = Self { servers };
        cluster.settle().await;
        cluster
    }

    /// The indices in `servers` of the shard's primary and its replica.
    pub async fn pair(&self, shard: usize) -> (usize, usize) {
        let leads = self.servers[shard].info("role").await == "master";
        if leads { (shard, shard + 3) } else { (shard + 3, shard) }
    }

    pub async fn primary(&self, shard: usize) -> &Redis {
        &self.servers[self.pair(shard).await.0]
    }

    pub async fn shard_of(&self, key: &str) -> usize {
        for shard in 0..SLOTS.len() {
            if self.primary(shard).await.try_ask::<()>(&["EXISTS", key]).await.is_ok() {
                return shard;
            }
        }
        panic!("no shard holds {key}");
    }

    /// Promotes the shard's replica in agreement with its primary.
    pub async fn fail_over(&self, shard: usize) {
        let replica = &self.servers[self.pair(shard).await.1];
        replica.ask::<()>(&["CLUSTER", "FAILOVER"]).await;
        eventually("the replica is promoted", async || replica.info("role").await == "master")
            .await;
    }

    /// Moves the slot of `key` to the next shard, one key at a time.
    pub async fn move_slot_of(&self, key: &str) {
        let shard = self.shard_of(key).await;
        let (from, to) = (self.primary(shard).await, self.primary((shard + 1) % 3).await);
        let slot = &from.ask::<u16>(&["CLUSTER", "KEYSLOT", key]).await.to_string();
        to.ask::<()>(&["CLUSTER", "SETSLOT", slot, "IMPORTING", &id(from).await]).await;
        from.ask::<()>(&["CLUSTER", "SETSLOT", slot, "MIGRATING", &id(to).await]).await;
        let next =
            async || from.ask::<Vec<String>>(&["CLUSTER", "GETKEYSINSLOT", slot, "1"]).await.pop();
        while let Some(key) = next().await {
            from.ask::<()>(&["MIGRATE", "127.0.0.1", &to.port(), &key, "0", "5000", "REPLACE"])
                .await;
        }
        for server in [to, from] {
            server.ask::<()>(&["CLUSTER", "SETSLOT", slot, "NODE", &id(to).await]).await;
        }
    }

    /// Waits until every server knows every other's role and slots, and each replica follows.
    pub async fn settle(&self) {
        eventually("the cluster is whole", async || {
            let mut views = Vec::new();
            for server in &self.servers {
                views.push(view(server).await);
            }
            let mut settled = views.iter().all(|view| view.is_some() && *view == views[0]);
            for shard in 0..SLOTS.len() {
                let (primary, replica) = self.pair(shard).await;
                settled &= self.servers[replica].follows(&self.servers[primary]).await;
            }
            settled
        })
        .await;
    }
}

async fn id(server: &Redis) -> String {
    server.ask(&["CLUSTER", "MYID"]).await
}

/// Each server's id, primary and slots, as `server` has them. `None` while it sees a fault.
async fn view(server: &Redis) -> Option<Vec<String>> {
    let state: String = server.try_ask(&["CLUSTER", "INFO"]).await.ok()?;
    let nodes: String = server.try_ask(&["CLUSTER", "NODES"]).await.ok()?;
    let lasting = |line: &str| {
        let fields: Vec<_> = line.split(' ').collect();
        [&[fields[0], fields[3]], &fields[8..]].concat().join(" ")
    };
    let mut view: Vec<_> = nodes.lines().map(lasting).collect();
    view.sort_unstable();
    (state.contains("cluster_state:ok") && !nodes.contains("fail")).then_some(view)
}
