//! What is stored, and for how long.

use crate::setup::*;

/// Answers with the status and the headers that the query names, as `?status=200&age=9`.
pub async fn obedient() -> Upstream {
    Upstream::start(|seen| {
        let query = seen.target.split_once('?').map_or("", |(_, query)| query);
        form_urlencoded::parse(query.as_bytes()).fold(
            Answer::ok(seen.number.to_string()),
            |answer, (name, value)| match &*name {
                "status" => answer.status(value.parse().unwrap()),
                _ => answer.header(&name, &*value),
            },
        )
    })
    .await
}

async fn assert_second_reads(gateway: &Gateway, cases: &[(&str, &str)]) {
    for (query, expected) in cases {
        gateway.get(&format!("/?{query}")).await;
        let second = gateway.get(&format!("/?{query}")).await;
        assert_eq!(second.cache_status().rsplit('=').next(), Some(*expected), "{query}");
    }
}

#[tokio::test]
async fn with_no_file_the_upstreams_headers_decide() {
    let upstream = obedient().await;
    let gateway = Gateway::run(&mut keygate(&["serve", "--upstream", &upstream.url()])).await;
    let cases = [
        ("cache-control=max-age=60", "l1"),
        ("cache-control=S-MaxAge=60,max-age=0", "l1"),
        ("expires=Fri,+01+Jan+2100+00:00:00+GMT", "l1"),
        ("status=404&cache-control=max-age=60", "l1"),
        ("last-modified=Sat,+01+Jan+2000+00:00:00+GMT", "no-lifetime"),
        ("cache-control=max-age=60&age=90", "expired"),
        ("cache-control=max-age=60,no-store", "no-store"),
        ("cache-control=max-age=60,private", "private"),
        ("cache-control=max-age=60&vary=*", "vary"),
        ("status=401&cache-control=max-age=60", "status"),
        ("status=403&cache-control=max-age=60", "status"),
    ];
    assert_second_reads(&gateway, &cases).await;
}

#[tokio::test]
async fn a_ttl_fills_in_only_where_the_upstream_says_nothing() {
    let upstream = obedient().await;
    let cases = [
        ("", "l1"),
        ("cache-control=no-store", "no-store"),
        ("cache-control=max-age=0", "expired"),
        ("status=500", "status"),
    ];
    assert_second_reads(&gateway(&upstream, PUBLIC).await, &cases).await;
    let ignoring = PUBLIC.replace("ttl: 1h", "ttl: 1h, ignore_upstream: cache-control");
    assert_second_reads(&gateway(&upstream, &ignoring).await, &[("cache-control=no-store", "l1")])
        .await;
}

#[tokio::test]
async fn max_ttl_ends_an_entry_that_the_upstream_would_keep() {
    let upstream = obedient().await;
    let gateway = gateway(&upstream, &PUBLIC.replace("ttl: 1h", "max_ttl: 300ms")).await;
    let read = || gateway.get("/?cache-control=max-age=3600");
    assert_eq!(read().await.cache_status(), STORED);
    eventually("the entry expires", async || read().await.text() != "1").await;
}

#[tokio::test]
async fn a_hit_carries_the_age_that_the_response_came_with() {
    let upstream = obedient().await;
    let gateway = gateway(&upstream, "").await;
    let hit = warm(|| gateway.get("/?cache-control=max-age=3600&age=600")).await;
    assert!((600..660).contains(&hit.header("age").unwrap().parse::<u32>().unwrap()));
}

#[tokio::test]
async fn a_client_can_neither_force_a_fetch_nor_have_no_store_ignored() {
    let upstream = numbering().await;
    let gateway = gateway(&upstream, PUBLIC).await;
    let unstored = gateway.get("/").header("cache-control", "no-store").await;
    assert_eq!(unstored.cache_status(), "fwd=bypass; detail=no-fill");
    assert_eq!(gateway.get("/").await.cache_status(), STORED);
    assert_eq!(gateway.get("/").header("cache-control", "no-cache").await.cache_status(), L1);
}
