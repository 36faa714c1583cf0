//! Reads with a body.

use crate::setup::*;

const ROUTES: &str = r#"routes:
  - { path: /search, cache: { ttl: 1h, methods: [POST, QUERY] } }
  - { path: /, cache: { ttl: 1h } }"#;

async fn echoing() -> Upstream {
    Upstream::start(|seen| Answer::ok([seen.method.as_bytes(), &seen.body].concat())).await
}

#[tokio::test]
async fn the_method_and_the_body_are_keyed_and_nothing_is_purged() {
    let upstream = echoing().await;
    let gateway = gateway(&upstream, ROUTES).await;
    warm(|| gateway.get("/")).await;
    for (method, body, status) in [
        ("POST", "1", STORED),
        ("POST", "2", STORED),
        ("POST", "1", L1),
        ("QUERY", "1", STORED),
        ("POST", "", STORED),
        ("GET", "", STORED),
        ("QUERY", "1", L1),
    ] {
        let reply = gateway.call(method, "/search").body(body).await;
        assert_eq!((reply.text(), reply.cache_status()), (format!("{method}{body}"), status));
    }
    assert!(gateway.get("/").await.is_hit());
}

#[tokio::test]
async fn a_body_too_large_to_key_reaches_the_upstream_whole() {
    let upstream = echoing().await;
    let (gateway, body) = (gateway(&upstream, ROUTES).await, "0123456789".repeat(100_000));
    let sized = gateway.post("/search").body(body.clone()).await;
    assert!(sized.text() == format!("POST{body}"));
    assert_eq!(sized.cache_status(), "fwd=bypass; detail=request-body");

    let chunked = |body: &str| {
        let head =
            "POST /search HTTP/1.1\r\nhost: a\r\nconnection: close\r\ntransfer-encoding: chunked";
        let chunks = body
            .as_bytes()
            .chunks(1000)
            .map(|chunk| format!("{:x}\r\n{}\r\n", chunk.len(), String::from_utf8_lossy(chunk)));
        format!("{head}\r\n\r\n{}0\r\n\r\n", chunks.collect::<String>())
    };
    for (body, status) in [(&*body, "request-body"), ("small", STORED), ("small", L1)] {
        let reply = gateway.raw(chunked(body)).await;
        assert!(reply.ends_with(&format!("POST{body}")) && reply.contains(status), "{reply:.300}");
    }
}

#[tokio::test]
async fn a_post_that_may_be_something_else_to_the_upstream_is_not_cached() {
    let upstream = echoing().await;
    let gateway = gateway(&upstream, ROUTES).await;
    let conditional = gateway.post("/search").header("if-none-match", "*").await;
    assert_eq!(conditional.cache_status(), "fwd=bypass; detail=precondition");
    for write in [
        gateway.post("/search").header("x-http-method-override", "DELETE"),
        gateway.post("/a/../search"),
    ] {
        warm(|| gateway.post("/search")).await;
        assert_eq!(write.await.cache_status(), "fwd=method");
        assert_eq!(gateway.post("/search").await.cache_status(), STORED);
    }
}
