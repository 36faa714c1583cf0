//! Revalidating stale entries.

use crate::setup::*;

const RENEWED: &str = "fwd=stale; fwd-status=304";

/// Its one validator never changes, so it confirms any copy. The first response is stale at once,
/// and a 304 makes it fresh. Only whole responses name their tag.
async fn credulous(gate: &Gate) -> Upstream {
    let (value, gate) = (Versioned::default(), gate.clone());
    Upstream::start(move |seen| match seen.header("if-none-match") {
        "" => value
            .answer(seen)
            .header("etag", "\"1\"")
            .cache_control("max-age=0")
            .header("cache-tag", "own"),
        _ => Answer::ok("").status(304).cache_control("max-age=600").held_at(&gate),
    })
    .await
}

#[tokio::test]
async fn a_304_renews_the_body_for_every_node_and_keeps_its_tags() {
    let (gate, redis) = (Gate::default(), Redis::start().await);
    let upstream = credulous(&gate).await;
    gate.open();
    let node = || node(&upstream, redis.address, PER_USER);
    let (a, b, c) = tokio::join!(node(), node(), node());
    for (node, status) in [(&a, STORED), (&b, RENEWED), (&b, L1), (&c, L2)] {
        let reply = node.get("/a").bearer(&alice()).await;
        assert_eq!((reply.status, &*reply.text(), reply.cache_status()), (200, "v0", status));
        assert_eq!(reply.header("cache-control"), Some("private, no-cache"));
    }
    write_behind_its_back(&upstream).await;
    a.purge(json!({ "tags": ["own"] })).await;
    assert_eq!(b.get("/a").bearer(&alice()).await.text(), "v1");
}

#[tokio::test]
async fn a_purge_before_or_during_a_renewal_keeps_the_old_body_gone() {
    let (gate, redis) = (Gate::default(), Redis::start().await);
    let upstream = credulous(&gate).await;
    let (a, b) = pair(&upstream, &redis).await;
    a.get("/a").await;
    b.put("/a").await;
    assert_eq!(a.get("/a").await.text(), "v1");

    let renewal = a.get("/a").spawn();
    gate.reached_by(1).await;
    b.put("/a").await;
    gate.open();
    assert_eq!(renewal.await.unwrap().cache_status(), "fwd=stale; detail=purged");
    for node in [&a, &b, &a] {
        assert_eq!(node.get("/a").await.text(), "v2");
    }
}

#[tokio::test]
async fn no_cache_is_renewed_on_every_request_and_a_refusal_is_passed_on() {
    let upstream = Upstream::start(|seen| match seen.number {
        1 => Answer::ok("body").header("etag", "\"1\"").cache_control("no-cache"),
        2 | 3 => Answer::ok("").status(304),
        _ => Answer::ok("no").status(403),
    })
    .await;
    let gateway = gateway(&upstream, PER_USER).await;
    for (body, status) in
        [("body", STORED), ("body", RENEWED), ("body", RENEWED), ("no", "fwd=stale; detail=status")]
    {
        let reply = gateway.get("/").bearer(&alice()).await;
        assert_eq!((&*reply.text(), reply.cache_status()), (body, status));
    }
}

#[tokio::test]
async fn a_304_for_another_body_is_followed_by_a_whole_fetch() {
    let upstream = Upstream::start(|seen| {
        let status = if seen.header("if-none-match").is_empty() { 200 } else { 304 };
        let answer = Answer::ok(seen.number.to_string()).status(status).cache_control("max-age=0");
        answer.header("etag", format!("\"{}\"", seen.number))
    })
    .await;
    let gateway = gateway(&upstream, "").await;
    assert_eq!(
        (gateway.get("/").await.text(), gateway.get("/").await.text()),
        ("1".into(), "3".into())
    );
}
