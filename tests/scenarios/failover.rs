//! Sentinel and Cluster.

use crate::deployments::{read_each_others_writes, refusal, working_pair};
use crate::setup::*;

fn sentinel_keys(name: &str, addresses: impl Iterator<Item = std::net::SocketAddr>) -> String {
    let urls: Vec<_> = addresses.map(|address| format!("redis://{address}")).collect();
    format!("sentinel: {{ primary: {name}, urls: {urls:?} }}")
}

#[tokio::test]
async fn nodes_follow_sentinel_to_a_new_primary() {
    let (upstream, mut redis) = (Versioned::upstream().await, Sentinels::start().await);
    let addresses = || redis.sentinels.iter().map(|sentinel| sentinel.address);
    assert!(refusal(&sentinel_keys("other", addresses())).await.ends_with("named \"other\""));
    let (a, b) = working_pair(&upstream, &sentinel_keys(Sentinels::NAME, addresses())).await;

    redis.sentinels[2].process.kill();
    read_each_others_writes(&a, &b).await;
    redis.servers[0].process.kill();
    for node in [&a, &b] {
        lease_ends(node).await;
    }
    read_each_others_writes(&a, &b).await;
    assert_eq!(redis.primary().await, 1);
}

#[tokio::test]
async fn a_node_that_cannot_hear_of_a_failover_stops_trusting_the_old_primary() {
    let (upstream, redis) = (Versioned::upstream().await, Sentinels::start().await);
    let mut wires = Vec::new();
    for sentinel in &redis.sentinels {
        wires.push(Wire::to(sentinel.address).await);
    }
    let direct = sentinel_keys(Sentinels::NAME, redis.sentinels.iter().map(|each| each.address));
    let wired = sentinel_keys(Sentinels::NAME, wires.iter().map(|wire| wire.address));
    let (told, deaf) =
        tokio::join!(node_with(&upstream, &direct, PUBLIC), node_with(&upstream, &wired, PUBLIC));
    warm(|| deaf.get("/x/a")).await;
    // The old primary never learns that it was replaced.
    redis.servers[0].ask::<()>(&["ACL", "SETUSER", "default", "-replicaof", "-slaveof"]).await;
    wires.iter().for_each(|wire| wire.set(Condition::Silent));
    redis.fail_over().await;
    eventually("one node moves", async || told.metric("keygate_epochs_total", &[]).await > 0).await;

    assert_eq!(told.put("/x/a").await.header("keygate-purge"), None);
    assert_eq!(deaf.get("/x/a").await.text(), "v1");
    warm(|| told.get("/x/a")).await;
    assert_eq!(deaf.put("/x/a").await.header("keygate-purge"), Some("pending"));
    assert_eq!(redis.servers[0].info("role").await, "master");
    wires.iter().for_each(|wire| wire.set(Condition::Clear));
    eventually("the purge lands", async || told.get("/x/a").await.text() == "v2").await;
}

/// Deletes an entry on each shard, and waits for `node` to notice each time.
async fn every_shard_evicts(cluster: &Cluster, node: &Gateway) {
    let fetched_anew = async || {
        let mut count = 0;
        for id in 0..40 {
            count += usize::from(!node.get(&format!("/{id}")).await.is_hit());
        }
        count
    };
    for shard in 0..3 {
        eventually("all are hits", async || fetched_anew().await == 0).await;
        let primary = cluster.primary(shard).await;
        let entries = primary.entries().await;
        assert!(entries.len() >= 2, "shard {shard} has {entries:?}");
        for name in entries {
            primary.ask::<()>(&["DEL", &name]).await;
        }
        eventually("they are evicted", async || fetched_anew().await > 0).await;
    }
}

#[tokio::test]
async fn a_cluster_spreads_entries_and_tracks_them_through_failover_and_resharding() {
    let (upstream, mut cluster) = (Versioned::upstream().await, Cluster::start().await);
    let seeds = [format!("redis://{}", free_address()), cluster.servers[4].url()];
    let (a, b) = working_pair(&upstream, &format!("cluster: {{ urls: {seeds:?} }}")).await;
    every_shard_evicts(&cluster, &a).await;

    let log = log_key("log");
    let log_shard = cluster.shard_of(&log).await;
    cluster.fail_over((log_shard + 1) % 3).await;
    cluster.settle().await;
    for name in cluster.primary((log_shard + 2) % 3).await.entries().await.iter().take(3) {
        cluster.move_slot_of(name).await;
    }
    every_shard_evicts(&cluster, &a).await;
    assert_eq!(a.metric("keygate_epochs_total", &[]).await, 0, "the log's shard was untouched");

    cluster.move_slot_of(&log).await;
    for node in [&a, &b] {
        eventually("a new epoch", async || node.metric("keygate_epochs_total", &[]).await > 0)
            .await;
    }
    read_each_others_writes(&a, &b).await;

    cluster.settle().await;
    let (primary, _) = cluster.pair(cluster.shard_of(&log).await).await;
    cluster.servers[primary].process.kill();
    for node in [&a, &b] {
        lease_ends(node).await;
    }
    read_each_others_writes(&a, &b).await;
}
