//! `Vary`, validators, `HEAD` and ranges.

use crate::setup::*;

#[tokio::test]
async fn every_vary_line_counts_and_a_purge_takes_every_variant() {
    let upstream = Upstream::start(|seen| {
        let body = format!("{}/{}", seen.header("accept-language"), seen.header("x-theme"));
        Answer::ok(body)
            .cache_control("max-age=60")
            .header("vary", "Accept-Language")
            .header("vary", "x-theme")
    })
    .await;
    let gateway = gateway(&upstream, "").await;
    let read_all = async || {
        for (language, theme) in [("en", "dark"), ("de", "dark"), ("en", "light")] {
            let reply = gateway
                .get("/page")
                .header("accept-language", language)
                .header("x-theme", theme)
                .await;
            assert_eq!(reply.text(), format!("{language}/{theme}"));
        }
        upstream.calls()
    };
    assert_eq!((read_all().await, read_all().await), (3, 3));
    assert_eq!(gateway.purge(json!({ "urls": ["/page"] })).await.status, 200);
    assert_eq!((read_all().await, read_all().await), (6, 6));
}

#[tokio::test]
async fn a_cold_conditional_head_or_range_leaves_a_plain_get_the_whole_body() {
    let upstream = Upstream::start(|seen| {
        let answer = match (seen.header("if-none-match"), seen.header("range")) {
            ("", "") => Answer::ok("whole"),
            ("", _) => Answer::ok("wh").status(206).header("content-range", "bytes 0-1/5"),
            _ => Answer::ok("").status(304),
        };
        answer.header("etag", "\"1\"").cache_control("max-age=60")
    })
    .await;
    let gateway = gateway(&upstream, "").await;
    let conditional = gateway.get("/conditional").header("if-none-match", "W/\"1\"").await;
    assert_eq!((conditional.status, conditional.cache_status()), (304, STORED));
    assert_eq!(gateway.call("HEAD", "/head").await.header("content-length"), Some("5"));
    assert_eq!(gateway.get("/range").header("range", "bytes=0-1").await.text(), "wh");
    for path in ["/conditional", "/head", "/range"] {
        let plain = gateway.get(path).await;
        assert_eq!((plain.status, plain.text().as_str()), (200, "whole"), "{path}");
    }

    let head = gateway.call("HEAD", "/head").await;
    assert_eq!(
        (head.cache_status(), head.header("content-length"), head.body.len()),
        (L1, Some("5"), 0)
    );
    for (etag, status) in [("\"1\"", 304), ("\"2\"", 200)] {
        let hit = gateway.get("/head").header("if-none-match", etag).await;
        assert_eq!((hit.status, hit.cache_status()), (status, L1));
    }
}

#[tokio::test]
async fn a_validator_that_may_be_from_another_login_or_an_earlier_write_gets_the_body() {
    const NOON: &str = "Mon, 04 Jan 2027 12:00:00 GMT";
    const DIGEST: &str = "\"9e107d9d372bb6826bd81d3542a419d6\"";
    let upstream = Upstream::start(|seen| {
        let etag = if seen.path() == "/row" { "\"1\"" } else { DIGEST };
        Answer::ok("body").header("etag", etag).header("last-modified", NOON)
    })
    .await;
    let gateway = gateway(&upstream, PER_USER).await;
    for (path, validator, value, status) in [
        ("/row", "if-none-match", "\"1\"", 200),
        ("/row", "if-modified-since", NOON, 200),
        ("/hashed", "if-none-match", DIGEST, 304),
    ] {
        for _miss_then_hit in 0..2 {
            let reply = gateway.get(path).bearer(&grace()).header(validator, value).await;
            assert_eq!(reply.status, status, "{path} {validator}");
        }
    }
}

#[tokio::test]
async fn a_range_is_cut_from_a_stored_body() {
    let upstream = Upstream::start(|_| Answer::ok("0123456789").header("etag", "\"a\"")).await;
    let gateway = gateway(&upstream, PUBLIC).await;
    warm(|| gateway.get("/")).await;
    for (range, held, status, described, body) in [
        ("bytes=2-4", "\"a\"", 206, Some("bytes 2-4/10"), "234"),
        ("bytes=-2", "\"a\"", 206, Some("bytes 8-9/10"), "89"),
        ("bytes=10-", "\"a\"", 416, Some("bytes */10"), ""),
        ("bytes=2-4", "\"older\"", 200, None, "0123456789"),
    ] {
        let reply = gateway.get("/").header("range", range).header("if-range", held).await;
        assert_eq!(
            (reply.status, reply.header("content-range"), &*reply.text()),
            (status, described, body)
        );
    }
    assert_eq!(upstream.calls(), 1);
}

#[tokio::test]
async fn a_response_without_an_etag_gets_one_that_follows_its_body() {
    let upstream = Versioned::upstream().await;
    let gateway = gateway(&upstream, PER_USER).await;
    let first = gateway.get("/a").bearer(&alice()).await;
    let again = || {
        gateway.get("/a").bearer(&alice()).header("if-none-match", first.header("etag").unwrap())
    };
    assert_eq!(again().await.status, 304);
    gateway.put("/a").bearer(&alice()).await;
    assert_eq!(again().await.text(), "v1");
}

#[tokio::test]
async fn cdn_cache_control_overrules_cache_control_unless_it_is_malformed() {
    let upstream = Upstream::start(|seen| {
        let answer = Answer::ok("body").cache_control(seen.header("x-general"));
        answer.header("cdn-cache-control", seen.header("x-targeted"))
    })
    .await;
    let gateway = gateway(&upstream, "").await;
    let cases = [
        ("no-store", "max-age=60", STORED),
        ("max-age=60", "no-store", "fwd=uri-miss; detail=no-store"),
        ("max-age=60", "max-age=\"60\"", "fwd=uri-miss; detail=expired"),
        ("no-store", "max-age=60, &", "fwd=uri-miss; detail=no-store"),
    ];
    for (path, (general, targeted, status)) in cases.into_iter().enumerate() {
        let read = gateway.get(&format!("/{path}")).header("x-general", general);
        assert_eq!(read.header("x-targeted", targeted).await.cache_status(), status, "{targeted}");
    }
}
