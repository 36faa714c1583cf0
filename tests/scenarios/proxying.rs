//! What passes between client and upstream, and what happens when the upstream does not answer.

use crate::setup::*;

#[tokio::test]
async fn a_request_passes_through_without_its_hop_by_hop_headers() {
    let upstream = Upstream::start(|seen| {
        let headers = [
            "host",
            "x-kept",
            "x-hop",
            "keep-alive",
            "proxy-authorization",
            "x-forwarded-for",
            "via",
        ];
        let echo = json!([
            seen.method,
            seen.target,
            headers.map(|name| seen.header(name)),
            seen.body.len()
        ]);
        Answer::ok(echo.to_string())
            .status(201)
            .header("connection", "x-own")
            .header("x-own", "1")
            .header("cache-status", "inner; hit")
    })
    .await;
    let gateway = gateway(&upstream, "").await;
    let call = gateway
        .call("PATCH", "/a%20b?c=d&c")
        .header("x-kept", "1")
        .header("x-forwarded-for", "192.0.2.1");
    let call = call
        .header("connection", "x-hop")
        .header("x-hop", "1")
        .header("keep-alive", "1")
        .header("proxy-authorization", "1");
    let reply = call.body(vec![0; 3 << 20]).await;
    let headers = [Client::HOST, "1", "", "", "", "127.0.0.1", "1.1 keygate"];
    assert_eq!(reply.json(), json!(["PATCH", "/a%20b?c=d&c", headers, 3 << 20]));
    assert_eq!((reply.status, reply.header("x-own")), (201, None));
    assert_eq!(
        reply.headers.get_all("cache-status").iter().collect::<Vec<_>>(),
        ["inner; hit", "keygate; fwd=method"]
    );
}

#[tokio::test]
async fn an_unread_body_is_never_taken_for_a_request() {
    let upstream = numbering().await;
    let gateway = gateway(&upstream, "routes: [{ path: /auth, auth: users }]").await;
    let inner = "GET /inner HTTP/1.1\r\nHost: a\r\n\r\n";
    let outer =
        format!("GET /auth HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n{inner}", inner.len());
    let received = gateway
        .raw(format!("{outer}GET /auth HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n"))
        .await;
    assert!(
        received.starts_with("HTTP/1.1 401") && !received.contains("HTTP/1.1 200"),
        "{received}"
    );
    assert_eq!(upstream.calls(), 0);
}

#[tokio::test]
async fn a_request_that_names_no_one_host_or_path_is_refused() {
    let upstream = numbering().await;
    let gateway = gateway(&upstream, "").await;
    for head in [
        "GET / HTTP/1.1",
        "GET / HTTP/1.1\r\nHost: a\r\nHost: b",
        "GET / HTTP/1.1\r\nHost: a@b",
        "GET / HTTP/1.1\r\nHost: a/b",
        "CONNECT a:1 HTTP/1.1\r\nHost: a",
    ] {
        let received = gateway.raw(format!("{head}\r\nConnection: close\r\n\r\n")).await;
        assert!(
            received.starts_with("HTTP/1.1 400") && received.contains("cache-status: keygate"),
            "{head}: {received}"
        );
    }
    assert_eq!(upstream.calls(), 0);
    assert!(gateway.raw("GET / HTTP/1.0\r\n\r\n").await.ends_with("\r\n\r\n1"));
}

#[tokio::test]
async fn an_upstream_that_is_down_is_a_502_problem() {
    let gateway =
        Gateway::run(&mut keygate(&["serve", "--upstream", &format!("http://{}", free_address())]))
            .await;
    for call in [gateway.get("/"), gateway.post("/")] {
        let reply = call.await;
        assert_eq!(
            (reply.status, reply.header("content-type")),
            (502, Some("application/problem+json"))
        );
        assert_eq!(reply.json()["detail"], "the upstream could not be reached");
    }
}

#[tokio::test]
async fn a_stalled_upstream_sheds_its_own_load_and_no_others() {
    let gate = Gate::default();
    let held = gate.clone();
    let (stalled, healthy) =
        (Upstream::start(move |_| Answer::ok("").held_at(&held)).await, numbering().await);
    let gateway = start(&format!(
        "upstreams: {{ stalled: {{ url: '{}', max_concurrency: 2, queue_timeout: 50ms }}, healthy: {{ url: '{}' }} }}
routes: [{{ path: '/stalled/{{id}}', upstream: stalled }}, {{ path: /healthy, upstream: healthy }}]",
        stalled.url(),
        healthy.url()
    ))
    .await;
    let calls = [gateway.get("/stalled/1").spawn(), gateway.get("/stalled/2").spawn()];
    gate.reached_by(2).await;
    let shed = gateway.get("/stalled/3").await;
    assert_eq!((shed.status, shed.header("retry-after")), (503, Some("1")));
    assert_eq!(gateway.get("/healthy").await.status, 200);
    gate.open();
    assert!(all(calls).await.iter().all(|reply| reply.status == 200));
    assert_eq!(stalled.calls(), 2);
}

#[tokio::test]
async fn a_shutdown_finishes_the_requests_in_progress() {
    let gate = Gate::default();
    let held = gate.clone();
    let upstream = Upstream::start(move |_| Answer::ok("done").held_at(&held)).await;
    let mut gateway = gateway(&upstream, "").await;
    let call = gateway.post("/").spawn();
    gate.reached_by(1).await;
    gateway.process.signal(Signal::TERM);
    eventually("the node is not ready", async || gateway.admin.get("/readyz").await.status == 503)
        .await;
    gate.open();
    assert_eq!(call.await.unwrap().text(), "done");
    assert!(gateway.process.exit().await.success());
}
