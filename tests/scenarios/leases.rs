//! What a write waits for, and what a node without a lease may serve.

use std::collections::HashMap;

use crate::setup::*;

#[tokio::test]
async fn a_frozen_node_serves_nothing_older_than_a_write_when_it_wakes() {
    let (upstream, redis) = (Versioned::upstream().await, Redis::start().await);
    let (writer, frozen, wire) = wired_pair(&upstream, &redis, PUBLIC).await;
    warm(|| frozen.get("/a")).await;
    frozen.process.signal(Signal::STOP);
    wire.set(Condition::Silent);
    assert_eq!(writer.put("/a").await.header("keygate-purge"), None);
    frozen.process.signal(Signal::CONT);
    assert_eq!(frozen.get("/a").await.text(), "v1");
}

#[tokio::test]
async fn a_write_outwaits_the_leases_that_redis_has_forgotten() {
    let (upstream, redis) = (Versioned::upstream().await, Redis::start().await);
    let (writer, deaf, wire) = wired_pair(&upstream, &redis, PUBLIC).await;
    writer.put("/a").await;
    warm(|| deaf.get("/a")).await;
    wire.set(Condition::Silent);
    redis.ask::<()>(&["FLUSHALL"]).await;
    assert_eq!(writer.put("/a").await.header("keygate-purge"), None);
    assert_eq!(deaf.get("/a").await.text(), "v2");
}

#[tokio::test]
async fn a_node_that_shuts_down_gives_its_lease_back() {
    let (upstream, redis) = (numbering().await, Redis::start().await);
    let mut node = node(&upstream, redis.address, PUBLIC).await;
    node.put("/a").await;
    let leases = async || {
        let state: HashMap<String, String> = redis.ask(&["HGETALL", &log_key("state")]).await;
        state.keys().filter(|field| field.starts_with("lease:")).count()
    };
    eventually("only the node holds a lease", async || leases().await == 1).await;
    node.process.signal(Signal::TERM);
    assert!(node.process.exit().await.success());
    assert_eq!(leases().await, 0);
}

#[tokio::test]
async fn an_eventual_write_is_read_on_its_own_node_before_the_others() {
    let (upstream, redis) = (Versioned::upstream().await, Redis::start().await);
    let routes = &PUBLIC.replace("cache:", "consistency: eventual, cache:");
    let (near, far, wire) = wired_pair(&upstream, &redis, routes).await;
    eventually("a write returns while another node has the old body", async || {
        warm(|| near.get("/a")).await;
        let old = warm(|| far.get("/a")).await.text();
        wire.set(Condition::Silent);
        let new = near.put("/a").await.text();
        let lagged = far.get("/a").await.text() == old;
        assert_eq!(near.get("/a").await.text(), new);
        wire.set(Condition::Clear);
        eventually("the purge arrives", async || far.get("/a").await.text() == new).await;
        lagged
    })
    .await;
}

#[tokio::test]
async fn without_a_lease_requests_share_only_a_fetch_that_left_after_they_came() {
    let gate = Gate::default();
    let upstream = Versioned::holding(&[1], &gate).await;
    let node = node(&upstream, free_address(), PUBLIC).await;
    let early = node.get("/a").spawn();
    gate.reached_by(1).await;
    write_behind_its_back(&upstream).await;
    let late: Vec<_> = (0..10).map(|_| node.get("/a").spawn()).collect();
    waiters(&node, 10).await;
    gate.open();
    assert_eq!(early.await.unwrap().text(), "v0");
    assert!(all(late).await.iter().all(|reply| reply.text() == "v1"));
    assert!(upstream.calls() < 8, "{} calls", upstream.calls());
}

#[tokio::test]
async fn outage_ttl_caches_on_one_node_until_a_write_there_or_the_return_of_redis() {
    let (upstream, redis) = (Versioned::upstream().await, Redis::start().await);
    let wire = Wire::to(redis.address).await;
    let keys = format!("url: 'redis://{}', outage_ttl: 1h", wire.address);
    let node = node_with(&upstream, &keys, PUBLIC).await;
    wire.set(Condition::Cut);
    lease_ends(&node).await;
    assert_eq!(warm(|| node.get("/own/a")).await.text(), "v0");
    assert_eq!(node.put("/own/a").await.header("keygate-purge"), Some("pending"));
    assert_eq!(node.get("/own/a").await.text(), "v1");

    for path in ["/after/a", "/next-outage/a"] {
        warm(|| node.get(path)).await;
    }
    write_behind_its_back(&upstream).await;
    wire.set(Condition::Clear);
    eventually("it rejoins", async || node.metric("keygate_lease_held", &[]).await == 1).await;
    assert_eq!(node.get("/after/a").await.text(), "v2");
    wire.set(Condition::Cut);
    lease_ends(&node).await;
    assert_eq!(node.get("/next-outage/a").await.text(), "v2");
}

#[tokio::test]
async fn outage_ttl_caps_the_lifetime() {
    let upstream = numbering().await;
    let keys = format!("url: 'redis://{}', outage_ttl: 500ms", free_address());
    let node = node_with(&upstream, &keys, PUBLIC).await;
    let first = warm(|| node.get("/a")).await.text();
    eventually("the entry expires", async || node.get("/a").await.text() != first).await;
}
