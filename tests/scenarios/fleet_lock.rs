//! One fetch for the whole fleet.

use crate::setup::*;

async fn lock(redis: &Redis) -> Option<String> {
    redis.ask::<Vec<String>>(&["KEYS", "keygate:lock:*"]).await.pop()
}

#[tokio::test]
async fn concurrent_misses_on_three_nodes_cost_one_fetch_however_long_it_takes() {
    let (gate, redis) = (Gate::default(), Redis::start().await);
    let upstream = Versioned::holding(&[1], &gate).await;
    let ((a, b), c) = tokio::join!(pair(&upstream, &redis), node(&upstream, redis.address, PUBLIC));
    let reads: Vec<_> = (0..60).map(|index| [&a, &b, &c][index % 3].get("/a").spawn()).collect();
    gate.reached_by(1).await;
    for node in [&a, &b, &c] {
        waiters(node, 19).await;
    }
    // Longer than the lock's term.
    tokio::time::sleep(std::time::Duration::from_millis(1500)).await;
    gate.open();
    assert!(all(reads).await.iter().all(|reply| reply.text() == "v0"));
    assert_eq!(upstream.calls(), 1);
}

#[tokio::test]
async fn a_waiter_fetches_in_place_of_a_holder_that_died() {
    let (never, redis) = (Gate::default(), Redis::start().await);
    let upstream = Versioned::holding(&[1], &never).await;
    let (mut holder, waiter) = pair(&upstream, &redis).await;
    let _doomed = tokio::spawn(holder.get("/a").try_send());
    never.reached_by(1).await;
    let waiting = waiter.get("/a").spawn();
    waiters(&waiter, 1).await;
    holder.process.kill();
    assert_eq!(waiting.await.unwrap().cache_status(), STORED);
}

#[tokio::test]
async fn nobody_waits_for_a_holder_that_a_purge_has_overtaken() {
    let (never, redis) = (Gate::default(), Redis::start().await);
    let upstream = Versioned::holding(&[1], &never).await;
    let (holder, other) = pair(&upstream, &redis).await;
    let _outdated = tokio::spawn(holder.get("/a").try_send());
    never.reached_by(1).await;
    other.put("/a").await;
    let read = other.get("/a").await;
    assert_eq!((read.text().as_str(), read.cache_status()), ("v1", STORED));
    assert_eq!(holder.get("/a").await.cache_status(), L2);
}

#[tokio::test]
async fn nodes_that_waited_for_an_uncacheable_response_go_side_by_side() {
    let (first, rest, redis) = (Gate::default(), Gate::default(), Redis::start().await);
    let gates = (first.clone(), rest.clone());
    let upstream = Upstream::start(move |seen| {
        let gate = if seen.number == 1 { &gates.0 } else { &gates.1 };
        Answer::ok("own").cache_control("no-store").held_at(gate)
    })
    .await;
    let ((a, b), c) = tokio::join!(pair(&upstream, &redis), node(&upstream, redis.address, PUBLIC));
    let mut reads = vec![a.get("/a").spawn()];
    first.reached_by(1).await;
    for node in [&b, &c] {
        reads.push(node.get("/a").spawn());
        waiters(node, 1).await;
    }
    first.open();
    rest.reached_by(2).await;
    rest.open();
    assert!(all(reads).await.iter().all(|reply| reply.text() == "own"));
}

#[tokio::test]
async fn a_holder_releases_its_own_lock_and_no_other() {
    let (gate, redis) = (Gate::default(), Redis::start().await);
    let upstream = Versioned::holding(&[1], &gate).await;
    let node = node(&upstream, redis.address, PUBLIC).await;
    let read = node.get("/taken").spawn();
    gate.reached_by(1).await;
    let taken = lock(&redis).await.unwrap();
    redis.ask::<()>(&["SET", &taken, "1 2 3"]).await;
    gate.open();
    read.await.unwrap();
    node.get("/own").await;
    // Redis counts a key that expires, so a lock that is gone uncounted was released.
    let locks = async || redis.ask::<Vec<String>>(&["KEYS", "keygate:lock:*"]).await;
    eventually("only the other's lock is left", async || locks().await == [taken.clone()]).await;
    assert_eq!(redis.info("expired_keys").await, "0");
}

#[tokio::test]
async fn an_error_does_not_keep_the_next_misses_from_sharing_a_fetch() {
    for (status, directives) in [(503, "no-store"), (404, "")] {
        let (gate, redis) = (Gate::default(), Redis::start().await);
        let held = gate.clone();
        let upstream = Upstream::start(move |seen| match seen.number {
            1 => Answer::ok("").status(status).cache_control(directives),
            _ => Answer::ok("back").cache_control("max-age=60").held_at(&held),
        })
        .await;
        let node = node(&upstream, redis.address, "").await;
        assert_eq!(node.get("/a").await.status, status);
        let reads: Vec<_> = (0..10).map(|_| node.get("/a").spawn()).collect();
        waiters(&node, 9).await;
        gate.open();
        all(reads).await;
        assert_eq!(upstream.calls(), 2);
    }
}
