//! What the upstream sees is in the key.

use crate::setup::*;

#[tokio::test]
async fn one_path_on_two_hosts_is_two_entries() {
    let upstream = Upstream::start(|seen| Answer::ok(seen.header("host").to_owned())).await;
    let gateway = gateway(&upstream, PUBLIC).await;
    for host in ["a.test", "b.test", "a.test", "b.test"] {
        assert_eq!(gateway.get("/").header("host", host).await.text(), host);
    }
    assert_eq!(upstream.calls(), 2);

    let absolute = "GET http://c.test/ HTTP/1.1\r\nHost: a.test\r\nConnection: close\r\n\r\n";
    assert!(gateway.raw(absolute).await.ends_with("\r\n\r\nc.test"));
    assert_eq!(gateway.get("/").header("host", "a.test").await.text(), "a.test");
}

#[tokio::test]
async fn a_tenant_and_a_subject_cannot_run_into_each_other() {
    let upstream = numbering().await;
    let gateway = gateway(&upstream, PER_USER).await;
    assert_eq!(gateway.get("/").bearer(&token::user("ab", "c", &[])).await.text(), "1");
    assert_eq!(gateway.get("/").bearer(&token::user("a", "bc", &[])).await.text(), "2");
}

#[tokio::test]
async fn a_strangers_forwarding_and_override_headers_poison_nothing() {
    const POISONS: [&str; 5] = [
        "x-forwarded-host",
        "x_forwarded_host",
        "forwarded",
        "x-original-url",
        "x-http-method-override",
    ];
    let upstream = Upstream::start(|seen| {
        Answer::ok(POISONS.map(|name| seen.header(name)).concat()).cache_control("max-age=60")
    })
    .await;
    let gateway = gateway(&upstream, "").await;
    for name in POISONS {
        let path = format!("/{name}");
        assert_eq!(gateway.get(&path).header(name, "other.test").await.text(), "");
        let plain = gateway.get(&path).await;
        assert_eq!((plain.text().as_str(), plain.cache_status()), ("", L1));
    }
}

#[tokio::test]
async fn a_trusted_proxys_forwarding_headers_are_passed_on_and_keyed() {
    let upstream = Upstream::start(|seen| {
        Answer::ok(format!(
            "{} {}",
            seen.header("x-forwarded-host"),
            seen.header("x-forwarded-for")
        ))
        .cache_control("max-age=60")
    })
    .await;
    let gateway = gateway(&upstream, "trusted_proxies: 127.0.0.0/8").await;
    let read = |host, client| {
        gateway.get("/").header("x-forwarded-host", host).header("x-forwarded-for", client)
    };
    assert_eq!(read("a.test", "192.0.2.1").await.text(), "a.test 192.0.2.1, 127.0.0.1");
    assert_eq!(read("b.test", "192.0.2.1").await.cache_status(), STORED);
    assert_eq!(read("a.test", "192.0.2.2").await.cache_status(), L1);
}

#[tokio::test]
async fn an_ignored_parameter_never_reaches_the_upstream() {
    let upstream = Upstream::start(|seen| Answer::ok(seen.target.clone())).await;
    let gateway =
        gateway(&upstream, &PUBLIC.replace("ttl: 1h", "ttl: 1h, key: { ignore_query: 'utm*' }"))
            .await;
    for target in ["/p?utm=1;id=2", "/p", "/p?utm_source=x"] {
        assert_eq!(gateway.get(target).await.text(), "/p");
    }
    for target in ["/p?b=2&utm=1&a=1", "/p?a=1&b=2"] {
        assert_eq!(gateway.get(target).await.text(), "/p?b=2&a=1");
    }
    assert_eq!(upstream.calls(), 2);
}

#[tokio::test]
async fn an_ignored_header_is_sent_but_not_keyed() {
    let upstream = Upstream::start(|seen| Answer::ok(seen.header("x-app-build").to_owned())).await;
    let gateway = gateway(
        &upstream,
        &PUBLIC.replace("ttl: 1h", "ttl: 1h, key: { ignore_headers: X-App-Build }"),
    )
    .await;
    for build in ["1", "2"] {
        assert_eq!(gateway.get("/").header("x-app-build", build).await.text(), "1");
    }
}

#[tokio::test]
async fn a_get_with_a_body_is_forwarded_whole_and_not_cached() {
    let upstream = Upstream::start(|seen| Answer::ok(seen.body.clone())).await;
    let gateway = gateway(&upstream, PUBLIC).await;
    warm(|| gateway.get("/search")).await;
    let reply = gateway.get("/search").body("a").await;
    assert_eq!(
        (reply.text().as_str(), reply.cache_status()),
        ("a", "fwd=bypass; detail=request-body")
    );
    assert_eq!(gateway.get("/search").await.text(), "");
}
