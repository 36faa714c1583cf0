//! What a write purges.

use http_body_util::{BodyExt, Channel};
use parking_lot::Mutex;

use crate::freshness::obedient;
use crate::setup::*;

/// Which of `reads` hit no more once `write` has returned.
async fn purged_by<'a>(gateway: &Gateway, reads: &[(&'a str, &str)], write: Call) -> Vec<&'a str> {
    for (path, token) in reads {
        warm(|| gateway.get(path).bearer(token)).await;
    }
    write.await;
    let mut purged = Vec::new();
    for (path, token) in reads {
        purged.extend((!gateway.get(path).bearer(token).await.is_hit()).then_some(*path));
    }
    purged
}

#[tokio::test]
async fn an_update_and_a_delete_show_in_the_next_read() {
    let product = Mutex::new(Some(bytes::Bytes::from("old")));
    let upstream = Upstream::start(move |seen| {
        let mut product = product.lock();
        if !seen.is_read() {
            *product = (seen.method == "PUT").then(|| seen.body.clone());
            return Answer::ok("").status(204);
        }
        product.clone().map_or_else(|| Answer::ok("").status(404), Answer::ok)
    })
    .await;
    let gateway = gateway(&upstream, PER_USER).await;
    let read = || gateway.get("/products/1").bearer(&bob());
    assert_eq!(warm(read).await.text(), "old");
    assert_eq!(
        gateway.put("/products/1").bearer(&alice()).body("new").await.cache_status(),
        "fwd=method"
    );
    assert_eq!(read().await.text(), "new");
    assert_eq!(read().await.cache_status(), L1);
    gateway.call("DELETE", "/products/1").bearer(&alice()).await;
    assert_eq!(read().await.status, 404);
    assert_eq!(upstream.calls(), 5);
}

#[tokio::test]
async fn a_write_purges_its_path_its_parent_and_its_locations_in_its_tenant() {
    let upstream = obedient().await;
    let (gateway, alice, bob, grace) =
        (gateway(&upstream, PER_USER).await, alice(), bob(), grace());
    let reads = [
        ("/p/1", &*bob),
        ("/p/1?x=y", &alice),
        ("/p?page=2", &bob),
        ("/p/2", &alice),
        ("/q/9", &alice),
        ("/p/1?of=globex", &grace),
    ];
    let cases: [(&str, &[&str]); 7] = [
        ("/p/1", &["/p/1", "/p/1?x=y", "/p?page=2"]),
        ("/P/%31/", &["/p/1", "/p/1?x=y", "/p?page=2"]),
        ("/q?status=303&location=http://api.test/q/9", &["/q/9"]),
        ("/q?content-location=../p/2", &["/p/2"]),
        ("/q?location=http://other.test/q/9", &[]),
        ("/p/1?status=403", &[]),
        ("/p/1?status=504", &["/p/1", "/p/1?x=y", "/p?page=2"]),
    ];
    for (target, expected) in cases {
        assert_eq!(
            purged_by(&gateway, &reads, gateway.post(target).bearer(&alice)).await,
            expected,
            "{target}"
        );
    }
}

#[tokio::test]
async fn a_route_names_tags_for_its_own_tenant_or_for_all() {
    let upstream = numbering().await;
    let routes = r#"routes:
  - { path: "/products/{id}", auth: users, cache: { ttl: 1h, tags: "product:{id}" } }
  - { path: /search, auth: users, cache: { ttl: 1h, tags: ["shelf:{query.shelf}", "of:{auth.subject}"] } }
  - { path: "/stock/{sku}", auth: users, cache: { mode: off }, purge: ["product:{sku}", "of:{auth.subject}"] }
  - { path: /shelves, auth: users, purge: [{ tag: "shelf:{query.name}", tenant: "*" }] }"#;
    let (gateway, alice, bob, grace) = (gateway(&upstream, routes).await, alice(), bob(), grace());
    let reads = [
        ("/products/%C3%89", &*bob),
        ("/products/%C3%89?globex", &grace),
        ("/search?shelf=a", &alice),
        ("/search?shelf=b+c", &grace),
    ];
    let cases: [(&str, &[&str]); 4] = [
        ("/stock/%c3%89", &["/products/%C3%89", "/search?shelf=a"]),
        ("/Stock/%C3%89/", &["/products/%C3%89", "/search?shelf=a"]),
        ("/stock/other", &["/search?shelf=a"]),
        ("/shelves?name=x&name=b%20c", &["/search?shelf=b+c"]),
    ];
    for (target, expected) in cases {
        assert_eq!(
            purged_by(&gateway, &reads, gateway.put(target).bearer(&alice)).await,
            expected,
            "{target}"
        );
    }
}

#[tokio::test]
async fn the_upstream_names_tags_and_purges_in_headers() {
    let upstream = obedient().await;
    let (gateway, alice) = (gateway(&upstream, PER_USER).await, alice());
    let paths = ["/a?surrogate-key=x+y", "/b?cache-tag=x,z", "/c?cache-groups=%22z%22", "/d"];
    let reads = paths.map(|path| (path, &*alice));
    let write = |groups| {
        gateway.post(&format!("/w/w?status=409&cache-group-invalidation={groups}")).bearer(&alice)
    };
    assert_eq!(purged_by(&gateway, &reads, write("%22x%22")).await, paths[..2]);
    assert_eq!(purged_by(&gateway, &reads, write("%22z%22,%22w%22")).await, paths[1..3]);
    assert_eq!(purged_by(&gateway, &reads, write("%22unclosed")).await, paths);
}

#[tokio::test]
async fn a_write_whose_client_leaves_still_purges() {
    let (value, gate) = (Versioned::default(), Gate::default());
    let held = gate.clone();
    let upstream = Upstream::start(move |seen| {
        if seen.is_read() { value.answer(seen) } else { value.answer(seen).held_at(&held) }
    })
    .await;
    let gateway = gateway(&upstream, PUBLIC).await;
    warm(|| gateway.get("/a")).await;
    let write = gateway.put("/a").spawn();
    gate.reached_by(1).await;
    write.abort();
    assert!(write.await.is_err());
    gate.open();
    eventually("the write shows", async || gateway.get("/a").await.text() == "v1").await;
}

#[tokio::test]
async fn a_write_that_timed_out_purges_now_and_again_later() {
    let never = Gate::default();
    let upstream = Upstream::start(move |seen| {
        let answer = Answer::ok(seen.number.to_string());
        if seen.is_read() { answer } else { answer.held_at(&never) }
    })
    .await;
    let gateway = start(&config_with(&upstream, "timeout: 1s", PUBLIC)).await;
    assert_eq!(warm(|| gateway.get("/a")).await.text(), "1");
    assert_eq!(gateway.put("/a").await.status, 504);
    assert_eq!(gateway.get("/a").await.text(), "3");
    eventually("the purge is repeated", async || gateway.get("/a").await.text() != "3").await;
}

#[tokio::test]
async fn a_write_that_streams_its_response_purges_again_at_the_end() {
    for framing in [("transfer-encoding", "chunked"), ("content-length", "8")] {
        let (mut progress, body) = Channel::new(1);
        let body = Mutex::new(Some(body));
        let upstream = Upstream::start(move |seen| {
            if seen.is_read() {
                Answer::ok(seen.number.to_string())
            } else {
                Answer::streamed(body.lock().take().unwrap()).header(framing.0, framing.1)
            }
        })
        .await;
        let gateway = gateway(&upstream, PUBLIC).await;
        progress.send_data("all ".into()).await.unwrap();
        let import = gateway.post("/rows/import").open().await.unwrap();
        assert_eq!(warm(|| gateway.get("/rows")).await.text(), "2");
        progress.send_data("done".into()).await.unwrap();
        drop(progress);
        assert_eq!(import.collect().await.unwrap().to_bytes(), "all done");
        assert_eq!(gateway.get("/rows").await.text(), "3", "{framing:?}");
    }
}

#[tokio::test]
async fn a_write_to_an_id_with_an_encoded_slash_purges_its_list() {
    let upstream = numbering().await;
    let gateway = gateway(&upstream, PUBLIC).await;
    for path in ["/files/a%2Fb", "/files/CORP%5Cbob/"] {
        warm(|| gateway.get("/files")).await;
        gateway.call("DELETE", path).await;
        assert_eq!(gateway.get("/files").await.cache_status(), STORED, "{path}");
    }
}

#[tokio::test]
async fn a_route_or_a_plugin_purges_by_url_subject_route_or_all() {
    let upstream = numbering().await;
    let rest = format!(
        r#"plugins: {{ probe: {{ file: {:?} }} }}
routes:
  - {{ name: item, path: "/items/{{id}}", auth: users, cache: {{ ttl: 1h, share: tenant }} }}
  - {{ path: /me, auth: users, cache: {{ ttl: 1h }} }}
  - {{ path: "/by/url/{{id}}", auth: users, purge: {{ url: "/items/{{id}}" }} }}
  - {{ path: "/by/subject/{{id}}", auth: users, purge: {{ subject: "{{id}}" }} }}
  - {{ path: /by/route, auth: users, purge: {{ route: item, soft: true }} }}
  - {{ path: /by/all, auth: users, purge: {{ all: true }} }}
  - {{ path: /by/plugin, auth: users, plugin: probe }}"#,
        plugin("probe")
    );
    let (gateway, alice, bob, grace) = (gateway(&upstream, &rest).await, alice(), bob(), grace());
    let reads = [("/items/1", &*alice), ("/items/a%3Fb", &alice), ("/me", &bob), ("/me?g", &grace)];
    let cases: [(&str, &str, &[&str]); 4] = [
        ("/by/url/a%3Fb", "url=/items/a%3Fb?x=1", &["/items/a%3Fb"]),
        ("/by/subject/bob", "subject=bob", &["/me"]),
        ("/by/route", "route=item", &["/items/1", "/items/a%3Fb"]),
        ("/by/all", "all", &["/items/1", "/items/a%3Fb", "/me"]),
    ];
    for (target, order, expected) in cases {
        for write in [gateway.put(target), gateway.put("/by/plugin").header("x-probe", order)] {
            assert_eq!(
                purged_by(&gateway, &reads, write.bearer(&alice)).await,
                expected,
                "{order}"
            );
        }
    }
    let unclear = gateway.put("/by/plugin").header("x-probe", "url=items").bearer(&alice);
    assert_eq!(purged_by(&gateway, &reads, unclear).await, cases[3].2);
}
