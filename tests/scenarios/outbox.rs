//! Purges from writers that bypass the gateway.

use crate::setup::*;

async fn order(redis: &Redis, fields: &[&str]) {
    redis.ask::<()>(&[&["XADD", &log_key("outbox"), "*"], fields].concat()).await;
}

#[tokio::test]
async fn an_order_reaches_every_node_and_leaves_the_outbox() {
    let (upstream, redis) = (Versioned::upstream().await, Redis::start().await);
    let (a, b) = pair(&upstream, &redis).await;
    for (node, path) in [(&a, "/named"), (&b, "/named"), (&b, "/other")] {
        warm(|| node.get(path)).await;
    }
    write_behind_its_back(&upstream).await;
    order(&redis, &["purge", r#"{"tags": [], "tenant": "acme"}"#]).await;
    let taken = async || redis.ask::<u32>(&["XLEN", &log_key("outbox")]).await == 0;
    eventually("an order with nothing in it is taken", taken).await;
    order(&redis, &["purge", r#"{"urls": ["/named"]}"#]).await;
    for node in [&b, &a] {
        eventually("the order is carried out", async || node.get("/named").await.text() == "v1")
            .await;
    }
    assert_eq!(b.get("/other").await.text(), "v0");
    assert_eq!(redis.ask::<u32>(&["XLEN", &log_key("outbox")]).await, 0);
}

#[tokio::test]
async fn orders_given_while_no_node_ran_hold_from_the_first_request() {
    let (upstream, redis) = (Versioned::upstream().await, Redis::start().await);
    let earlier = node(&upstream, redis.address, PUBLIC).await;
    for path in ["/1", "/2500", "/other"] {
        warm(|| earlier.get(path)).await;
    }
    drop(earlier);
    write_behind_its_back(&upstream).await;
    let several_pages = r#"for id = 1, 2500 do
        redis.call('XADD', KEYS[1], '*', 'purge', '{"urls": ["/' .. id .. '"]}')
    end"#;
    redis.ask::<()>(&["EVAL", several_pages, "1", &log_key("outbox")]).await;
    let later = node(&upstream, redis.address, PUBLIC).await;
    for (path, body) in [("/2500", "v1"), ("/1", "v1"), ("/other", "v0")] {
        assert_eq!(later.get(path).await.text(), body, "{path}");
    }
}

#[tokio::test]
async fn an_order_that_was_trimmed_or_evicted_unread_purges_everything() {
    let outbox = log_key("outbox");
    for loss in [&["XTRIM", &outbox, "MAXLEN", "0"][..], &["DEL", &outbox]] {
        let (upstream, redis) = (Versioned::upstream().await, Redis::start().await);
        let earlier = node(&upstream, redis.address, PUBLIC).await;
        warm(|| earlier.get("/a")).await;
        drop(earlier);
        write_behind_its_back(&upstream).await;
        order(&redis, &["purge", r#"{"urls": ["/a"]}"#]).await;
        redis.ask::<()>(loss).await;
        order(&redis, &["purge", r#"{"urls": ["/b"]}"#]).await;
        let later = node(&upstream, redis.address, PUBLIC).await;
        assert_eq!(later.get("/a").await.text(), "v1", "{loss:?}");
    }
}

#[tokio::test]
async fn an_unreadable_order_purges_everything_and_is_logged_without_its_values() {
    let (upstream, redis) = (numbering().await, Redis::start().await);
    let node = node(&upstream, redis.address, PUBLIC).await;
    let huge = json!({ "tags": ["x".repeat(1 << 20)] }).to_string();
    let cases: [(&[&str], &str); 4] = [
        (&["tag", "a"], "expected the one field `purge`"),
        (&["purge", &huge], "up to 1 MiB"),
        (&["purge", r#"{"tag": "a"}"#], "unknown field `tag`"),
        (&["purge", r#"{"urls": ["me?email=alice"]}"#], "is neither a URL nor a path"),
    ];
    for (earlier, (fields, cause)) in cases.into_iter().enumerate() {
        let old = warm(|| node.get("/a")).await.text();
        order(&redis, fields).await;
        eventually("everything is purged", async || node.get("/a").await.text() != old).await;
        eventually("the cause is logged", async || node.process.output().contains(cause)).await;
        assert!(node.metric("keygate_unreadable_orders_total", &[]).await > earlier as u64);
    }
    assert!(!node.process.output().contains("alice"));
}
