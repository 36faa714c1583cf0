//! The admin port.

use crate::setup::*;

#[tokio::test]
async fn a_purge_reaches_what_it_names_and_no_more() {
    let upstream = numbering().await;
    let routes = r#"routes:
  - { name: product, path: "/products/{id}", auth: users, cache: { ttl: 1h, tags: "product:{id}" } }
  - { path: /news, cache: { ttl: 1h } }"#;
    let gateway = gateway(&upstream, routes).await;
    let seven =
        token::signed(json!({ "tenant": 7, "sub": 8, "roles": [], "exp": token::now() + 600 }));
    let readers = [
        ("a", "/products/1", alice()),
        ("b", "/products/caf%C3%A9", bob()),
        ("g", "/products/1", grace()),
        ("7", "/products/3", seven),
    ];
    let read = |name: char| match readers.iter().find(|reader| reader.0.starts_with(name)) {
        Some((_, path, token)) => gateway.get(path).bearer(token),
        None => gateway.get("/news"),
    };
    let cases = [
        (json!({ "tags": ["product:1"] }), "ag"),
        (json!({ "tags": ["product:1"], "tenant": "acme" }), "a"),
        (json!({ "tags": ["product:1"], "soft": true }), "ag"),
        (json!({ "urls": ["https://api.test/products/café?x=1", "/news"] }), "bn"),
        (json!({ "subject": "bob", "tags": ["product:3"] }), "b7"),
        (json!({ "subject": 8 }), "7"),
        (json!({ "route": "product" }), "abg7"),
        (json!({ "route": "news" }), "n"),
        (json!({ "tenant": "acme" }), "abn"),
        (json!({ "tenant": 7, "all": true }), "7n"),
        (json!({ "all": true }), "abg7n"),
    ];
    for (order, expected) in cases {
        for name in "abg7n".chars() {
            warm(|| read(name)).await;
        }
        assert_eq!(gateway.purge(order.clone()).await.status, 200, "{order}");
        let mut purged = String::new();
        for name in "abg7n".chars() {
            purged.extend((!read(name).await.is_hit()).then_some(name));
        }
        assert_eq!(purged, expected, "{order}");
    }
}

#[tokio::test]
async fn a_purge_that_is_unclear_is_refused_with_the_cause() {
    let upstream = numbering().await;
    let gateway = gateway(&upstream, "routes: [{ path: /news, cache: { ttl: 1h } }]").await;
    warm(|| gateway.get("/news")).await;
    let cases = [
        (json!({}), "name what to purge"),
        (json!({ "all": false, "tenant": "acme" }), "name what to purge"),
        (json!({ "tags": [], "tenant": "acme" }), "name what to purge"),
        (json!({ "all": true, "tenant": null }), "not empty"),
        (json!({ "tags": null, "tenant": "acme" }), "invalid type: null"),
        (json!({ "tag": "a" }), "unknown field `tag`"),
        (json!({ "urls": ["api.test/news"] }), "neither a URL nor a path"),
        (json!({ "route": "new" }), "did you mean `news`?"),
    ];
    for (order, cause) in cases {
        let reply = gateway.purge(order.clone()).await;
        assert_eq!(
            (reply.status, reply.header("content-type")),
            (400, Some("application/problem+json")),
            "{order}"
        );
        assert!(
            reply.json()["detail"].as_str().unwrap().contains(cause),
            "{order}: {}",
            reply.text()
        );
    }
    assert_eq!(gateway.purge(json!({ "tags": ["x".repeat(1 << 20)] })).await.status, 413);
    assert_eq!(gateway.get("/news").await.cache_status(), L1);
}

#[tokio::test]
async fn purging_takes_the_token_and_is_off_without_one() {
    let upstream = numbering().await;
    let gateway = gateway(&upstream, PUBLIC).await;
    warm(|| gateway.get("/")).await;
    let purge = |admin: &Client| admin.post("/v1/purge").body(r#"{"all":true}"#);
    assert_eq!(purge(&gateway.admin).await.status, 401);
    assert_eq!(purge(&gateway.admin).bearer("a guess").await.status, 401);
    assert_eq!(gateway.get("/").await.cache_status(), L1);

    let tokenless = Gateway::run(
        keygate(&["serve", "--upstream", &upstream.url()]).env("KEYGATE_ADMIN_TOKEN", ""),
    )
    .await;
    assert_eq!(purge(&tokenless.admin).header("authorization", "Bearer ").await.status, 404);
    for path in ["/healthz", "/readyz", "/metrics"] {
        assert_eq!(tokenless.admin.get(path).await.status, 200);
    }
}

#[tokio::test]
async fn metrics_count_each_outcome_by_route() {
    let upstream = numbering().await;
    let gateway = gateway(
        &upstream,
        r#"routes: [{ path: "/products/{id}", auth: users, cache: { ttl: 1h } }]"#,
    )
    .await;
    for _ in 0..3 {
        gateway.get("/products/1").bearer(&alice()).await;
    }
    gateway.get("/products/1").await;
    for (outcome, count) in [
        (r#"outcome="hit",reason="l1""#, 2),
        (r#"reason="stored""#, 1),
        (r#"outcome="rejected""#, 1),
    ] {
        assert_eq!(
            gateway.metric("keygate_requests_total", &[r#"route="products-id""#, outcome]).await,
            count
        );
    }
    assert_eq!(gateway.metric("keygate_l1_entries", &[]).await, 1);
}

#[tokio::test]
async fn a_subject_purge_reaches_a_variant_that_is_one_users() {
    let upstream = Upstream::start(|_| Answer::ok("mine").header("vary", "Authorization")).await;
    let routes = "routes: [{ path: /, auth: users, cache: { ttl: 1h, share: tenant } }]";
    let (gateway, alice) = (gateway(&upstream, routes).await, alice());
    warm(|| gateway.get("/").bearer(&alice)).await;
    gateway.purge(json!({ "subject": "alice" })).await;
    assert_eq!(gateway.get("/").bearer(&alice).await.cache_status(), STORED);
}

#[tokio::test]
async fn the_command_line_purges_through_the_admin_port() {
    let upstream = numbering().await;
    let (gateway, alice, grace) = (gateway(&upstream, PER_USER).await, alice(), grace());
    let config = tempfile::NamedTempFile::new().unwrap();
    let (address, token) = (gateway.admin.address.to_string(), Gateway::ADMIN_TOKEN);
    let text = format!("admin: {{ listen: '{address}', token: {token} }}\nredis: ${{NOT_SET}}");
    std::fs::write(&config, text).unwrap();
    let purge = |arguments: &[&str]| {
        keygate(&["purge", "--config"]).arg(config.path()).args(arguments).output().unwrap()
    };
    let cases: [(&[&str], _); 5] = [
        (&["--url", "/other", "--url", "/a", "--tenant", "acme"], [false, true]),
        (&["--subject", "grace", "--tag", "x"], [true, false]),
        (&["--tenant", "globex", "--soft"], [true, false]),
        (&["--route", "rest"], [false, false]),
        (&["--all"], [false, false]),
    ];
    for (arguments, kept) in cases {
        for token in [&alice, &grace] {
            warm(|| gateway.get("/a").bearer(token)).await;
        }
        assert!(purge(arguments).status.success(), "{arguments:?}");
        let hits = async |token| gateway.get("/a").bearer(token).await.is_hit();
        assert_eq!([hits(&alice).await, hits(&grace).await], kept, "{arguments:?}");
    }

    let mut wrong_token = keygate(&["purge", "--all", "--admin", &address]);
    let nobody = free_address().to_string();
    for (output, cause) in [
        (purge(&["--route", "rst"]), "did you mean `rest`?"),
        (purge(&["--soft"]), "--tag"),
        (purge(&["--all", "--tenant", ""]), "not empty"),
        (purge(&["--all", "--admin", &nobody]), "cannot reach"),
        (wrong_token.env("KEYGATE_ADMIN_TOKEN", "x").output().unwrap(), "not the admin token"),
    ] {
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && said.contains(cause), "{said}");
    }
}
