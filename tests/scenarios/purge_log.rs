//! The purge log in Redis: losing parts of it, and keeping it bounded.

use crate::setup::*;

/// Repeats the last record until the log's head is at `head`, as a busy tenant would in time.
async fn pad_log(redis: &Redis, head: u32) {
    const PAD: &str = "
        local record = redis.call('XREVRANGE', KEYS[2], '+', '-', 'COUNT', 1)[1][2]
        for sequence = redis.call('HGET', KEYS[1], 'head') + 1, tonumber(ARGV[1]) do
            redis.call('XADD', KEYS[2], sequence .. '-0', unpack(record))
        end
        redis.call('HSET', KEYS[1], 'head', ARGV[1])";
    let (state, log) = (log_key("state"), log_key("log"));
    redis.ask::<()>(&["EVAL", PAD, "2", &state, &log, &head.to_string()]).await;
}

#[tokio::test]
async fn losing_any_part_of_the_log_revives_nothing() {
    let (upstream, redis) = (Versioned::upstream().await, Redis::start().await);
    let (state, log, outbox) = (log_key("state"), log_key("log"), log_key("outbox"));
    let losses: [&[&str]; 6] = [
        &["DEL", &state],
        &["DEL", &log],
        &["DEL", &outbox],
        &["SET", &log, "another type"],
        &["XTRIM", &log, "MAXLEN", "1"],
        &["HSET", &state, "head", "1"],
    ];
    for loss in losses {
        let earlier = node(&upstream, redis.address, PUBLIC).await;
        warm(|| earlier.get("/x/a")).await;
        let written = earlier.put("/x/a").await.text();
        earlier.purge(json!({ "tags": ["unrelated"] })).await;
        drop(earlier);
        redis.ask::<()>(loss).await;
        let later = node(&upstream, redis.address, PUBLIC).await;
        assert_eq!(warm(|| later.get("/x/a")).await.text(), written, "{loss:?}");
    }
}

#[tokio::test]
async fn a_busy_tenant_that_outruns_the_log_costs_a_quiet_one_nothing() {
    let (upstream, redis) = (numbering().await, Redis::start().await);
    let old = node(&upstream, redis.address, PER_USER).await;
    for path in ["/kept/a", "/purged/a"] {
        warm(|| old.get(path).bearer(&grace())).await;
    }
    old.put("/purged/a").bearer(&grace()).await;
    old.put("/busy/a").bearer(&alice()).await;
    let busy = async |head| {
        pad_log(&redis, head).await;
        let state = log_key("state");
        eventually("the node catches up", async || {
            let fields: Vec<String> = redis.ask(&["HVALS", &state]).await;
            fields.iter().any(|lease| lease.starts_with(&format!("{head} ")))
        })
        .await;
        old.put("/busy/a").bearer(&alice()).await;
    };
    busy(124_999).await;
    let saved = async || redis.ask(&["EXISTS", &log_key("checkpoint")]).await;
    eventually("a checkpoint is saved", saved).await;
    // Each append trims up to 10,000 records.
    for head in [125_001, 125_003] {
        busy(head).await;
    }
    assert!(redis.ask::<u32>(&["XLEN", &log_key("log")]).await < 101_000);

    let new = node(&upstream, redis.address, PER_USER).await;
    assert_eq!(warm(|| new.get("/kept/a").bearer(&grace())).await.text(), "1");
    assert_eq!(new.get("/purged/a").bearer(&grace()).await.cache_status(), STORED);
}

#[tokio::test]
async fn endless_urls_under_one_busy_tag_leave_nothing_behind() {
    let (upstream, redis) = (numbering().await, Redis::start().await);
    let rest = "l1: { size: 50kB }\nroutes: [{ path: '/{*rest}', cache: { ttl: 2s, tags: busy } }]";
    let node = node(&upstream, redis.address, rest).await;
    for id in 0..600 {
        node.get(&format!("/{id}")).await;
        if id % 100 == 0 {
            node.purge(json!({ "tags": ["busy"] })).await;
        }
    }
    assert!(node.metric("keygate_l1_bytes", &[]).await <= 50_000);
    eventually("the entries expire", async || redis.entries().await.is_empty()).await;
    let mut bytes = 0;
    for key in redis.ask::<Vec<String>>(&["KEYS", "*"]).await {
        bytes += redis.ask::<Option<u32>>(&["MEMORY", "USAGE", &key]).await.unwrap_or(0);
    }
    // A digest for each URL would alone be more.
    assert!(bytes < 600 * 32, "{bytes} bytes are left");
}

#[tokio::test]
async fn a_full_redis_still_records_purges() {
    let (upstream, redis) = (Versioned::upstream().await, Redis::start().await);
    let (a, b) = pair(&upstream, &redis).await;
    warm(|| b.get("/a")).await;
    redis.ask::<()>(&["CONFIG", "SET", "maxmemory", "1"]).await;
    assert_eq!(a.put("/a").await.header("keygate-purge"), None);
    let read = b.get("/a").await;
    assert_eq!((read.text().as_str(), read.is_hit()), ("v1", false));
}
