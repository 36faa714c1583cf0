//! Which route and which upstream a request gets.

use crate::setup::*;

#[tokio::test]
async fn routes_choose_by_host_path_and_method() {
    let (a, b) =
        (Upstream::start(|_| Answer::ok("a")).await, Upstream::start(|_| Answer::ok("b")).await);
    let gateway = start(&format!(
        r#"upstreams: {{ a: {{ url: '{}' }}, b: {{ url: '{}' }} }}
routes:
  - {{ path: "/p/{{id}}", upstream: a }}
  - {{ path: "/p/{{id}}", methods: put, upstream: b }}
  - {{ path: /only-get, methods: [GET], upstream: a }}
  - {{ path: "/{{*rest}}", host: "{{org}}.shop.test", upstream: b }}"#,
        a.url(),
        b.url()
    ))
    .await;
    assert_eq!(gateway.get("/p/1").await.text(), "a");
    assert_eq!(gateway.put("/p/1").await.text(), "b");
    assert_eq!(gateway.get("/").header("host", "acme.shop.test:8080").await.text(), "b");
    assert_eq!(gateway.call("HEAD", "/only-get").await.status, 200);
    for unmatched in [gateway.post("/only-get"), gateway.get("/other")] {
        let reply = unmatched.await;
        assert_eq!((reply.status, reply.cache_status()), (404, "detail=rejected"));
    }
}

#[tokio::test]
async fn what_no_route_matches_is_forwarded_uncached_and_still_purges() {
    let upstream =
        Upstream::start(|seen| Answer::ok(seen.number.to_string()).cache_control("max-age=60"))
            .await;
    let gateway = gateway(
        &upstream,
        "routes: [{ path: /list, auth: users }, { path: /off, cache: { mode: off } }]",
    )
    .await;
    for _ in 0..2 {
        assert_eq!(gateway.get("/other").await.cache_status(), "fwd=bypass; detail=no-route");
        assert_eq!(gateway.get("/off").await.cache_status(), "fwd=bypass; detail=cache-off");
    }
    warm(|| gateway.get("/list").bearer(&alice())).await;
    gateway.post("/list/new").await;
    assert_eq!(gateway.get("/list").bearer(&alice()).await.cache_status(), STORED);
}

#[tokio::test]
async fn a_cors_preflight_needs_no_token() {
    let upstream = numbering().await;
    let gateway = gateway(&upstream, PER_USER).await;
    let options = || gateway.call("OPTIONS", "/").header("origin", "https://app.test");
    assert_eq!(options().header("access-control-request-method", "GET").await.status, 200);
    assert_eq!(options().await.status, 401);
}
