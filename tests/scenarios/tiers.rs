//! L1 and L2, and Redis's tracking between them.

use crate::setup::*;

async fn only_entry(redis: &Redis) -> String {
    let [name] = redis.entries().await.try_into().unwrap();
    name
}

#[tokio::test]
async fn a_second_node_finds_an_entry_in_l2_and_promotes_it() {
    let upstream =
        Upstream::start(|_| Answer::ok("body").header("content-type", "text/x-own")).await;
    let redis = Redis::start().await;
    let (a, b) = tokio::join!(
        node(&upstream, redis.address, PER_USER),
        node(&upstream, redis.address, PER_USER)
    );
    for (node, status) in [(&a, STORED), (&a, L1), (&b, L2), (&b, L1)] {
        let reply = node.get("/").bearer(&alice()).await;
        assert_eq!(
            (reply.text().as_str(), reply.header("content-type"), reply.cache_status()),
            ("body", Some("text/x-own"), status)
        );
    }
    assert_eq!(b.get("/").bearer(&grace()).await.cache_status(), STORED);
}

#[tokio::test]
async fn key_names_are_readable_and_hold_nothing_personal() {
    let (upstream, redis) = (numbering().await, Redis::start().await);
    let rest = r#"namespace: shop:prod
routes: [{ name: product, path: "/p/{id}", auth: users, cache: { ttl: 1h, version: 2 } }]"#;
    let node = node(&upstream, redis.address, rest).await;
    node.get("/p/1?email=alice").bearer(&token::user("a:{b}*", "alice", &[])).await;
    let name = only_entry(&redis).await;
    let digest = name.strip_prefix("shop:prod:product:v2:a%3A%7Bb%7D%2A:").unwrap();
    assert!(digest.len() == 64 && digest.bytes().all(|byte| byte.is_ascii_hexdigit()), "{name}");
}

#[tokio::test]
async fn lifetimes_are_jittered_and_only_shortened() {
    let (upstream, redis) = (numbering().await, Redis::start().await);
    let node = node(&upstream, redis.address, PUBLIC).await;
    for id in 0..40 {
        node.get(&format!("/{id}")).await;
    }
    let mut lifetimes = Vec::new();
    for name in redis.entries().await {
        lifetimes.push(redis.ask::<u32>(&["TTL", &name]).await);
    }
    lifetimes.sort_unstable();
    let (shortest, longest) = (lifetimes[0], lifetimes[39]);
    assert!(shortest >= 3200 && longest <= 3600 && longest - shortest > 100, "{lifetimes:?}");
}

#[tokio::test]
async fn a_promoted_entry_keeps_its_age() {
    let (upstream, redis) = (numbering().await, Redis::start().await);
    let (a, b) = pair(&upstream, &redis).await;
    a.get("/").await;
    // As if ten minutes had passed.
    let name = only_entry(&redis).await;
    let remaining: u64 = redis.ask(&["PTTL", &name]).await;
    redis.ask::<()>(&["PEXPIRE", &name, &(remaining - 600_500).to_string()]).await;
    for status in [L2, L1] {
        let hit = b.get("/").await;
        assert_eq!(hit.cache_status(), status);
        assert!(
            (600..630).contains(&hit.header("age").unwrap().parse::<u32>().unwrap()),
            "{hit:?}"
        );
    }
}

#[tokio::test]
async fn deleting_a_key_or_flushing_evicts_every_nodes_l1() {
    let (upstream, redis) = (numbering().await, Redis::start().await);
    let (a, b) = pair(&upstream, &redis).await;
    for command in ["DEL", "FLUSHALL"] {
        let old = warm(|| a.get("/")).await.text();
        eventually("both hold it", async || b.get("/").await.cache_status() == L1).await;
        let name = only_entry(&redis).await;
        redis.ask::<()>(&[command, if command == "DEL" { &name } else { "SYNC" }]).await;
        for node in [&a, &b] {
            eventually("L1 is emptied", async || node.metric("keygate_l1_entries", &[]).await == 0)
                .await;
        }
        for node in [&a, &b] {
            assert_ne!(node.get("/").await.text(), old, "{command}");
        }
    }
}

#[tokio::test]
async fn a_corrupt_value_is_deleted_and_fetched_again() {
    let (upstream, redis) = (numbering().await, Redis::start().await);
    let node = node(&upstream, redis.address, PUBLIC).await;
    node.get("/").await;
    let name = only_entry(&redis).await;
    let retype = "redis.call('DEL', KEYS[1]) redis.call('LPUSH', KEYS[1], 'x')";
    let damages: [&[&str]; 4] = [
        &["SETRANGE", &name, "20", "x"],
        &["APPEND", &name, "x"],
        &["SET", &name, "", "EX", "60"],
        &["EVAL", retype, "1", &name],
    ];
    for (earlier, damage) in damages.into_iter().enumerate() {
        redis.ask::<()>(damage).await;
        let fresh = (earlier + 2).to_string();
        eventually("it is fetched again", async || node.get("/").await.text() == fresh).await;
        assert_eq!(
            node.metric("keygate_corrupt_values_total", &[]).await,
            earlier as u64 + 1,
            "{damage:?}"
        );
        assert_eq!(node.get("/").await.cache_status(), L1);
    }
}

#[tokio::test]
async fn a_value_in_another_format_reads_as_a_miss() {
    let (upstream, redis) = (numbering().await, Redis::start().await);
    let node = node(&upstream, redis.address, PUBLIC).await;
    node.get("/").await;
    redis.ask::<()>(&["SETRANGE", &only_entry(&redis).await, "2", "~"]).await;
    eventually("it is fetched again", async || node.get("/").await.text() == "2").await;
    assert_eq!(node.metric("keygate_corrupt_values_total", &[]).await, 0);
}

#[tokio::test]
async fn a_changed_route_reuses_no_entry() {
    let (upstream, redis) = (numbering().await, Redis::start().await);
    let changed = PUBLIC.replace("1h", "2h");
    let (old, new) = tokio::join!(
        node(&upstream, redis.address, PUBLIC),
        node(&upstream, redis.address, &changed)
    );
    assert_eq!((old.get("/").await.text(), new.get("/").await.text()), ("1".into(), "2".into()));
    old.put("/").await;
    assert_eq!(new.get("/").await.text(), "4", "a write on one version purges the other's");
}

#[tokio::test]
async fn l1_stays_within_its_size_and_l2_holds_the_rest() {
    let upstream = Upstream::start(|_| Answer::ok(vec![7; 20_000])).await;
    let redis = Redis::start().await;
    let node = node(&upstream, redis.address, &format!("l1: {{ size: 200kB }}\n{PUBLIC}")).await;
    for id in (0..50).chain(0..50) {
        assert_eq!(node.get(&format!("/{id}")).await.body.len(), 20_000);
    }
    assert!((20_000..=200_000).contains(&node.metric("keygate_l1_bytes", &[]).await));
    assert_eq!(upstream.calls(), 50);
}
