//! Nobody is served a response that was fetched for another scope.

use crate::setup::*;

/// Answers with who asked, and lets it be cached for a minute.
async fn personal() -> Upstream {
    Upstream::start(|seen| {
        let who = ["authorization", "cookie", "x-api-key"].map(|name| seen.header(name)).concat();
        Answer::ok(who).cache_control("max-age=60")
    })
    .await
}

#[tokio::test]
async fn two_users_and_a_stranger_each_get_their_own_body_without_auth_configured() {
    for routes in ["", PUBLIC] {
        let upstream = personal().await;
        let gateway = gateway(&upstream, routes).await;
        for header in ["authorization", "cookie", "x-api-key"] {
            for credential in ["alice", "bob", "alice"] {
                assert_eq!(gateway.get("/me").header(header, credential).await.text(), credential);
                assert_eq!(gateway.get("/me").await.text(), "");
            }
        }
        assert_eq!(upstream.calls(), 9 + 1, "only the anonymous response is stored");
    }
}

#[tokio::test]
async fn two_users_and_a_stranger_each_get_their_own_body_with_auth() {
    let upstream = personal().await;
    let gateway = gateway(&upstream, PER_USER).await;
    let (alice, bob) = (alice(), bob());
    for (user, status) in [(&alice, STORED), (&bob, STORED), (&alice, L1), (&bob, L1)] {
        let reply = gateway.get("/me").bearer(user).await;
        assert_eq!((reply.text(), reply.cache_status()), (format!("Bearer {user}"), status));
    }
    assert_eq!(gateway.get("/me").await.status, 401);
    assert_eq!(upstream.calls(), 2);
}

#[tokio::test]
async fn a_token_that_expires_loses_its_warm_entry() {
    let upstream = numbering().await;
    let gateway = gateway(&upstream, PER_USER).await;
    // With the five seconds of leeway, it has about three left.
    let claims = |exp| json!({ "tenant": "acme", "sub": "alice", "roles": ["viewer"], "exp": exp });
    let expiry = token::now() - 2;
    let expiring = token::signed(claims(expiry));
    gateway.get("/me").bearer(&alice()).await;
    assert_eq!(gateway.get("/me").bearer(&expiring).await.cache_status(), L1);

    eventually("the token expires", async || {
        let too_late = token::now() >= expiry + 5;
        let status = gateway.get("/me").bearer(&expiring).await.status;
        assert!(status == 401 || !too_late);
        status == 401
    })
    .await;
    assert_eq!(gateway.get("/me").bearer(&expiring).await.status, 401);
    assert_eq!(upstream.calls(), 1);
}

#[tokio::test]
async fn a_path_that_upstreams_read_differently_is_never_cached() {
    let upstream = Upstream::start(|seen| {
        let body = format!("{} {}", seen.target, seen.header("authorization"));
        Answer::ok(body).cache_control("public, max-age=60")
    })
    .await;
    let routes = r#"routes:
  - { path: "/public/{*rest}", cache: { ttl: 1h } }
  - { path: /me, auth: users, cache: { ttl: 1h } }
  - { path: "/{*rest}", auth: users, cache: { ttl: 1h, share: tenant } }"#;
    let gateway = gateway(&upstream, routes).await;
    let odd = [
        "/public/%2F..%2Fme",
        "/public/../me",
        "/public/%2e%2e/me",
        "/public/..\\me",
        "/me;x.css",
        "//me",
        "/%6De",
        "/ME",
        "/me/",
    ];
    for path in odd {
        for user in [alice(), bob()] {
            let reply = gateway.get(path).bearer(&user).await;
            assert_eq!(reply.cache_status(), "fwd=bypass; detail=odd-path", "{path}");
            assert_eq!(reply.text(), format!("{path} Bearer {user}"));
        }
    }
    assert_eq!(gateway.get("/public/../me").await.status, 401);
}

#[tokio::test]
async fn a_cookie_or_a_rate_limit_reaches_only_the_client_it_was_sent_to() {
    let upstream = Upstream::start(|seen| {
        let answer = Answer::ok("page").cache_control("public, max-age=60");
        answer
            .header("set-cookie", format!("session={}", seen.number))
            .header("x-ratelimit-remaining", "7")
    })
    .await;
    let routes =
        "routes: [{ path: /heeded }, { path: /ignored, cache: { ignore_upstream: set-cookie } }]";
    let gateway = gateway(&upstream, routes).await;
    for cookie in ["session=1", "session=2"] {
        let reply = gateway.get("/heeded").await;
        assert_eq!(
            (reply.header("set-cookie"), reply.cache_status()),
            (Some(cookie), "fwd=uri-miss; detail=set-cookie")
        );
    }
    let first = gateway.get("/ignored").await;
    assert_eq!(
        (first.header("set-cookie"), first.header("x-ratelimit-remaining")),
        (Some("session=3"), Some("7"))
    );
    let hit = gateway.get("/ignored").await;
    assert_eq!(
        (hit.cache_status(), hit.header("set-cookie"), hit.header("x-ratelimit-remaining")),
        (L1, None, None)
    );
}

#[tokio::test]
async fn a_header_that_changes_the_response_without_vary_splits_the_entry() {
    let upstream = numbering().await;
    let (gateway, alice) = (gateway(&upstream, PER_USER).await, alice());
    for _ in 0..2 {
        let read = || gateway.get("/rows").bearer(&alice);
        assert_eq!(read().header("x-hasura-role", "admin").await.text(), "1");
        assert_eq!(read().await.text(), "2");
        assert_eq!(read().header("accept-profile", "other").await.text(), "3");
        assert_eq!(
            read().header("user-agent", "other").header("x-request-id", "9").await.text(),
            "2"
        );
    }
}

#[tokio::test]
async fn a_narrower_token_of_one_user_has_entries_of_its_own() {
    let upstream = numbering().await;
    // Without a permissions claim configured, any claim might be one.
    let unconfigured = config(&upstream, PER_USER).replace(", permissions: roles", "");
    for gateway in [gateway(&upstream, PER_USER).await, start(&unconfigured).await] {
        let full = token::user("acme", "alice", &["read", "write"]);
        let read_only = token::user("acme", "alice", &["read"]);
        for (token, status) in
            [(&full, STORED), (&read_only, STORED), (&full, L1), (&read_only, L1)]
        {
            assert_eq!(gateway.get("/me").bearer(token).await.cache_status(), status);
        }
    }
}

#[tokio::test]
async fn each_share_level_reaches_just_its_own_users() {
    let readers = [
        alice(),
        bob(),
        token::user("acme", "carol", &["admin"]),
        // One user who has switched tenant, and one whose permissions have changed.
        token::user("globex", "alice", &["viewer"]),
        token::user("acme", "alice", &["viewer", "admin"]),
        token::user("acme", "dave", &["admin", "viewer", "admin"]),
    ];
    for (share, fetches) in [("user", "123456"), ("permissions", "112344"), ("tenant", "111211")] {
        let upstream = numbering().await;
        let gateway =
            gateway(&upstream, &PER_USER.replace("ttl: 1h", &format!("ttl: 1h, share: {share}")))
                .await;
        let mut bodies = String::new();
        for reader in &readers {
            bodies += &gateway.get("/products").bearer(reader).await.text();
        }
        assert_eq!(bodies, fetches, "share: {share}");
    }
}

#[tokio::test]
async fn a_token_that_lacks_a_claim_shares_nothing() {
    let upstream = numbering().await;
    let gateway = gateway(&upstream, &PER_USER.replace("ttl: 1h", "ttl: 1h, share: tenant")).await;
    let exp = token::now() + 600;
    let read = async |claims| {
        gateway.get("/").bearer(&token::signed(claims)).await.cache_status().to_owned()
    };
    assert_eq!(
        read(json!({ "tenant": "acme", "sub": "a", "roles": [], "exp": exp })).await,
        STORED
    );
    for (subject, status) in [("b", STORED), ("c", STORED), ("b", L1)] {
        assert_eq!(read(json!({ "tenant": "acme", "sub": subject, "exp": exp })).await, status);
    }
    for claims in [
        json!({ "sub": "a", "roles": [], "exp": exp }),
        json!({ "tenant": "acme", "roles": [], "exp": exp }),
    ] {
        assert_eq!(read(claims).await, "fwd=bypass; detail=missing-claim");
    }
}

#[tokio::test]
async fn a_private_response_stays_with_its_user_on_a_shared_route() {
    let upstream = Upstream::start(|seen| {
        Answer::ok(seen.header("keygate-subject").to_owned()).cache_control("private, max-age=60")
    })
    .await;
    let gateway = gateway(&upstream, &PER_USER.replace("ttl: 1h", "share: tenant")).await;
    for (token, name) in [(alice(), "alice"), (bob(), "bob"), (alice(), "alice"), (bob(), "bob")] {
        assert_eq!(gateway.get("/me").bearer(&token).await.text(), name);
    }
    assert_eq!(upstream.calls(), 2);
}

#[tokio::test]
async fn no_cache_downstream_may_reuse_an_authenticated_response() {
    let upstream = Upstream::start(|_| {
        Answer::ok("")
            .cache_control("public, s-maxage=60")
            .header("cdn-cache-control", "max-age=60")
    })
    .await;
    let gateway = gateway(&upstream, PER_USER).await;
    let calls = [
        gateway.get("/"),
        gateway.get("/"),
        gateway.get("/").header("if-match", "*"),
        gateway.post("/"),
    ];
    for call in calls {
        let reply = call.bearer(&alice()).await;
        assert_eq!(
            (reply.header("cache-control"), reply.header("cdn-cache-control")),
            (Some("private, no-cache"), None)
        );
    }
    assert_eq!(upstream.calls(), 3);
}

#[tokio::test]
async fn only_the_gateway_says_who_is_asking() {
    let upstream = Upstream::start(|seen| {
        let said = seen.headers.iter().filter(|(name, _)| name.as_str().starts_with("keygate"));
        Answer::ok(
            said.map(|(name, value)| format!("{name}={};", value.to_str().unwrap()))
                .collect::<String>(),
        )
    })
    .await;
    let gateway =
        gateway(&upstream, "routes: [{ path: /auth, auth: users }, { path: /public }]").await;
    let forged =
        |path| gateway.get(path).header("keygate-tenant", "x").header("keygate_subject", "x");
    assert_eq!(forged("/public").await.text(), "");
    let awkward = token::user("a\r\nb: c", "zoë, 100%", &[]);
    let vouched = forged("/auth").header("connection", "keygate-tenant").bearer(&awkward).await;
    assert_eq!(
        vouched.text(),
        "keygate-tenant=a%0D%0Ab:%20c;keygate-subject=zo%C3%AB%2C%20100%25;"
    );
}

#[tokio::test]
async fn an_unverified_identity_is_not_shared_on_the_strength_of_must_revalidate() {
    let upstream = Upstream::start(|seen| {
        Answer::ok(seen.number.to_string()).cache_control("max-age=60, must-revalidate")
    })
    .await;
    let gateway = gateway(&upstream, "").await;
    for header in ["cookie", "x-tenant-id", "x-ms-client-principal", "x-org"] {
        let reply = gateway.get("/me").header(header, "alice").await;
        assert_eq!(reply.cache_status(), "fwd=uri-miss; detail=credentials", "{header}");
    }
}
