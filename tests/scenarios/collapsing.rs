//! Concurrent misses share one fetch, where they may.

use crate::setup::*;

async fn held(gate: &Gate, answer: impl Fn(&Seen) -> Answer + Send + Sync + 'static) -> Upstream {
    let gate = gate.clone();
    Upstream::start(move |seen| answer(seen).held_at(&gate)).await
}

#[tokio::test]
async fn concurrent_misses_cost_one_fetch_for_each_scope() {
    let gate = Gate::default();
    let upstream = held(&gate, |seen| Answer::ok(seen.header("keygate-tenant").to_owned())).await;
    let gateway = gateway(&upstream, &PER_USER.replace("ttl: 1h", "ttl: 1h, share: tenant")).await;
    let tenants: Vec<_> = ["acme", "globex"].repeat(25);
    let read = |(user, tenant): (usize, &&str)| {
        gateway.get("/").bearer(&token::user(tenant, &user.to_string(), &[])).spawn()
    };
    let calls: Vec<_> = tenants.iter().enumerate().map(read).collect();
    waiters(&gateway, 48).await;
    gate.open();
    let replies = all(calls).await;
    assert_eq!(replies.iter().map(Reply::text).collect::<Vec<_>>(), tenants);
    assert_eq!(
        replies.iter().filter(|reply| reply.cache_status() == "fwd=uri-miss; collapsed").count(),
        48
    );
    assert_eq!(upstream.calls(), 2);
}

#[tokio::test]
async fn waiters_for_an_uncacheable_response_then_go_side_by_side() {
    let gates = [Gate::default(), Gate::default(), Gate::default()];
    let held = gates.clone();
    let upstream = Upstream::start(move |seen| {
        let gate = &held[usize::from(seen.number > 1) + usize::from(seen.number > 20)];
        Answer::ok(seen.number.to_string()).cache_control("no-store").held_at(gate)
    })
    .await;
    let gateway = gateway(&upstream, "").await;
    let twenty = || (0..20).map(|_| gateway.get("/").spawn()).collect::<Vec<_>>();
    let calls = twenty();
    waiters(&gateway, 19).await;
    gates[0].open();
    gates[1].reached_by(19).await;
    gates[1].open();
    let bodies: std::collections::BTreeSet<_> = all(calls).await.iter().map(Reply::text).collect();
    assert_eq!(bodies.len(), 20);

    // The key is now known to be uncacheable, so nobody waits at all.
    let _calls = twenty();
    gates[2].reached_by(20).await;
}

#[tokio::test]
async fn a_waiter_takes_only_its_own_variant() {
    let gate = Gate::default();
    let upstream = held(&gate, |seen| {
        Answer::ok(seen.header("accept").to_owned())
            .cache_control("max-age=60")
            .header("vary", "accept")
    })
    .await;
    let gateway = gateway(&upstream, "").await;
    let kinds = ["a", "b", "c"].repeat(4);
    let calls: Vec<_> =
        kinds.iter().map(|kind| gateway.get("/").header("accept", kind).spawn()).collect();
    waiters(&gateway, 11).await;
    gate.open();
    assert_eq!(all(calls).await.iter().map(Reply::text).collect::<Vec<_>>(), kinds);
    assert_eq!(upstream.calls(), 3);
}

#[tokio::test]
async fn the_first_client_leaving_fails_nobody() {
    let gate = Gate::default();
    let upstream = held(&gate, |_| Answer::ok("body")).await;
    let gateway = gateway(&upstream, PUBLIC).await;
    let first = gateway.get("/").spawn();
    gate.reached_by(1).await;
    let calls: Vec<_> = (0..5).map(|_| gateway.get("/").spawn()).collect();
    waiters(&gateway, 5).await;
    first.abort();
    assert!(first.await.is_err());
    gate.open();
    assert!(all(calls).await.iter().all(|reply| reply.text() == "body"));
    assert_eq!(upstream.calls(), 1);
}
