//! Purges against fills in flight, across nodes, and while Redis is out of reach.

use http_body_util::{BodyExt, Channel};
use parking_lot::Mutex;

use crate::setup::*;

#[tokio::test]
async fn a_write_on_one_node_shows_in_the_next_read_on_another() {
    let (upstream, redis) = (Versioned::upstream().await, Redis::start().await);
    let (near, far, wire) = wired_pair(&upstream, &redis, PUBLIC).await;
    wire.set(Condition::Slow(std::time::Duration::from_millis(20)));
    for _ in 0..10 {
        warm(|| far.get("/a")).await;
        let written = near.put("/a").await;
        assert_eq!(written.header("keygate-purge"), None);
        assert_eq!(far.get("/a").await.text(), written.text());
    }
}

#[tokio::test]
async fn a_fill_in_flight_loses_to_a_purge() {
    for shared in [false, true] {
        let gate = Gate::default();
        let upstream = Versioned::holding(&[1], &gate).await;
        let redis = Redis::start().await;
        let node = if shared {
            node(&upstream, redis.address, PUBLIC).await
        } else {
            gateway(&upstream, PUBLIC).await
        };
        let slow = node.get("/a").spawn();
        gate.reached_by(1).await;
        node.put("/a").await;
        assert_eq!(node.get("/a").await.text(), "v1", "the old fetch is not joined");
        gate.open();
        let slow = slow.await.unwrap();
        assert_eq!(
            (slow.text().as_str(), slow.cache_status()),
            ("v0", "fwd=uri-miss; detail=purged")
        );
        assert_eq!(warm(|| node.get("/a")).await.text(), "v1");
    }
}

#[tokio::test]
async fn a_fill_loses_to_a_purge_of_a_tag_that_only_its_response_reveals() {
    let gate = Gate::default();
    let held = gate.clone();
    let upstream = Upstream::start(move |seen| {
        Answer::ok(seen.number.to_string()).header("cache-tag", "late").held_at(&held)
    })
    .await;
    let gateway = gateway(&upstream, PUBLIC).await;
    let before = gateway.get("/").spawn();
    gate.reached_by(1).await;
    gateway.purge(json!({ "tags": ["late"] })).await;
    let after = gateway.get("/").spawn();
    waiters(&gateway, 1).await;
    gate.open();
    assert_eq!(all([before, after]).await.iter().map(Reply::text).collect::<Vec<_>>(), ["1", "2"]);
    assert_eq!(gateway.get("/").await.text(), "2");
}

#[tokio::test]
async fn a_node_whose_link_is_silent_or_cut_trusts_nothing_until_it_has_caught_up() {
    for condition in [Condition::Silent, Condition::Cut] {
        let (upstream, redis) = (Versioned::upstream().await, Redis::start().await);
        let (near, far, wire) = wired_pair(&upstream, &redis, PUBLIC).await;
        warm(|| far.get("/written/a")).await;
        warm(|| far.get("/untouched/a")).await;
        wire.set(condition);
        near.put("/written/a").await;
        assert_eq!(far.get("/written/a").await.text(), "v1");
        assert_eq!(far.get("/untouched/a").await.cache_status(), "fwd=uri-miss; detail=no-lease");

        wire.set(Condition::Clear);
        assert_eq!(warm(|| far.get("/written/a")).await.text(), "v1");
        let kept = far.get("/untouched/a").await;
        assert_eq!((kept.text().as_str(), kept.cache_status()), ("v0", L1), "{condition:?}");
    }
}

#[tokio::test]
async fn a_key_deleted_while_the_tracking_link_was_down_is_not_served() {
    let (upstream, redis) = (numbering().await, Redis::start().await);
    let wire = Wire::to(redis.address).await;
    let node = node(&upstream, wire.address, PUBLIC).await;
    warm(|| node.get("/deleted")).await;
    wire.set(Condition::Cut);
    lease_ends(&node).await;
    redis.ask::<()>(&["DEL", &redis.entries().await[0]]).await;
    wire.set(Condition::Clear);
    warm(|| node.get("/other")).await;
    assert_eq!(node.get("/deleted").await.cache_status(), STORED);
}

#[tokio::test]
async fn a_purge_while_redis_is_down_is_reported_and_lands_later() {
    let (upstream, redis) = (Versioned::upstream().await, Redis::start().await);
    let (other, cut_off, wire) = wired_pair(&upstream, &redis, PUBLIC).await;
    for path in ["/written/a", "/purged/a"] {
        warm(|| other.get(path)).await;
    }
    wire.set(Condition::Cut);
    let written = cut_off.put("/written/a").await;
    assert_eq!((written.status, written.header("keygate-purge")), (200, Some("pending")));
    assert_eq!(cut_off.purge(json!({ "urls": ["/purged/a"] })).await.status, 503);
    assert_eq!(cut_off.get("/written/a").await.text(), "v1");
    assert_eq!(cut_off.admin.get("/readyz").await.status, 200);

    wire.set(Condition::Clear);
    for path in ["/written/a", "/purged/a"] {
        eventually("the purge lands", async || other.get(path).await.text() == "v1").await;
    }
}

#[tokio::test]
async fn a_restart_from_an_old_snapshot_revives_nothing() {
    let (upstream, mut redis) = (Versioned::upstream().await, Redis::start().await);
    let first = node(&upstream, redis.address, PUBLIC).await;
    warm(|| first.get("/a")).await;
    redis.ask::<()>(&["SAVE"]).await;
    first.put("/a").await;
    drop(first);
    redis.restart().await;
    assert_eq!(redis.entries().await.len(), 1);
    assert_eq!(node(&upstream, redis.address, PUBLIC).await.get("/a").await.text(), "v1");
}

#[tokio::test]
async fn a_node_starts_without_redis_and_joins_when_it_comes() {
    let (upstream, mut redis) = (numbering().await, Redis::start().await);
    redis.process.kill();
    let node = node(&upstream, redis.address, PUBLIC).await;
    assert_eq!((node.get("/").await.text(), node.get("/").await.text()), ("1".into(), "2".into()));
    redis.restart().await;
    warm(|| node.get("/")).await;
}

#[tokio::test]
async fn a_fill_that_starts_within_settle_of_a_purge_is_not_stored() {
    let upstream = numbering().await;
    let gateway = start(&config_with(&upstream, "settle: 2s", PUBLIC)).await;
    gateway.put("/a/1").await;
    assert_eq!(gateway.get("/a/1").await.cache_status(), "fwd=uri-miss; detail=purged");
    assert_eq!(gateway.get("/b/1").await.cache_status(), STORED);
    warm(|| gateway.get("/a/1")).await;
}

#[tokio::test]
async fn more_pending_purges_than_fit_widen_to_their_tenant() {
    let (upstream, redis) = (numbering().await, Redis::start().await);
    let (other, cut_off, wire) = wired_pair(&upstream, &redis, PER_USER).await;
    for token in [alice(), grace()] {
        warm(|| other.get("/a").bearer(&token)).await;
    }
    wire.set(Condition::Cut);
    cut_off.purge(json!({ "urls": ["/a"], "tenant": "acme" })).await;
    for batch in 0..5 {
        let tags: Vec<_> = (0..5000).map(|tag| format!("{batch}:{tag}")).collect();
        assert_eq!(cut_off.purge(json!({ "tags": tags, "tenant": "acme" })).await.status, 503);
        assert!(cut_off.metric("keygate_pending_purges", &[]).await <= 10_000);
    }
    wire.set(Condition::Clear);
    let purged = async || other.get("/a").bearer(&alice()).await.text() != "1";
    eventually("the first purge lands", purged).await;
    assert_eq!(warm(|| other.get("/a").bearer(&grace())).await.text(), "2");
}

#[tokio::test]
async fn a_streamed_write_does_not_end_before_its_closing_purge_is_recorded() {
    let (progress, body) = Channel::new(1);
    let (body, redis) = (Mutex::new(Some(body)), Redis::start().await);
    let upstream = Upstream::start(move |seen| match seen.is_read() {
        true => Answer::ok(seen.number.to_string()),
        false => Answer::streamed(body.lock().take().unwrap()),
    })
    .await;
    let (other, cut_off, wire) = wired_pair(&upstream, &redis, PUBLIC).await;
    let import = cut_off.post("/rows/import").open().await.unwrap();
    let during = warm(|| other.get("/rows")).await.text();
    wire.set(Condition::Cut);
    drop(progress);
    let pending = async || cut_off.metric("keygate_pending_purges", &[]).await > 0;
    eventually("the closing purge is pending", pending).await;
    wire.set(Condition::Slow(std::time::Duration::from_millis(50)));
    import.collect().await.unwrap();
    assert_ne!(other.get("/rows").await.text(), during);
}

#[tokio::test]
async fn a_node_that_shuts_down_waits_to_record_its_purges_or_says_that_it_failed() {
    for redis_returns in [true, false] {
        let (upstream, redis) = (Versioned::upstream().await, Redis::start().await);
        let (other, mut leaving, wire) = wired_pair(&upstream, &redis, PUBLIC).await;
        warm(|| other.get("/a")).await;
        wire.set(Condition::Cut);
        leaving.put("/a").await;
        leaving.process.signal(Signal::TERM);
        leaving.process.says("to record pending purges").await;
        if redis_returns {
            wire.set(Condition::Clear);
            eventually("the purge lands", async || other.get("/a").await.text() == "v1").await;
        } else {
            leaving.process.signal(Signal::TERM);
            leaving.process.says("purges were not recorded").await;
        }
        assert_eq!(leaving.process.exit().await.success(), redis_returns);
    }
}
