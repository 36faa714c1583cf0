//! Real components, well behaved and not.

use crate::setup::*;

async fn with_plugin(upstream: &Upstream, name: &str, keys: &str) -> Gateway {
    let rest = format!(
        r#"plugins: {{ it: {{ file: {:?}, {keys} }} }}
routes:
  - {{ name: item, path: "/items/{{id}}", auth: users, plugin: it, cache: {{ ttl: 1h }} }}
  - {{ path: "/stock/{{id}}", auth: users, plugin: it }}
  - {{ path: /plain, auth: users, cache: {{ ttl: 1h }} }}"#,
        plugin(name)
    );
    gateway(upstream, &rest).await
}

/// The number of the fetch that each of `readers` is answered from.
async fn fetches(gateway: &Gateway, readers: &[(&str, &str, &[&str])]) -> String {
    let mut bodies = String::new();
    for (tenant, subject, roles) in readers {
        bodies +=
            &gateway.get("/items/1").bearer(&token::user(tenant, subject, roles)).await.text();
    }
    bodies
}

#[tokio::test]
async fn tenant_roles_shares_among_one_tenants_users_with_one_set_of_roles() {
    let upstream = numbering().await;
    let gateway = with_plugin(&upstream, "tenant-roles", "").await;
    let readers: [(_, _, &[&str]); 6] = [
        ("acme", "alice", &["a", "b"]),
        ("acme", "bob", &["b", "a"]),
        ("globex", "alice", &["a", "b"]),
        ("acme", "alice", &["a"]),
        ("acme", "alice", &["ab"]),
        ("globex", "grace", &["a", "b"]),
    ];
    assert_eq!(fetches(&gateway, &readers).await, "112342");
}

#[tokio::test]
async fn tenant_roles_takes_settings() {
    let upstream = numbering().await;
    let settings =
        "settings: { significant: [admin], per_user: [owner], uncached: [auditor], tags: [items] }";
    let gateway = with_plugin(&upstream, "tenant-roles", settings).await;
    let readers: [(_, _, &[&str]); 8] = [
        ("acme", "a", &["x"]),
        ("acme", "b", &["y"]),
        ("acme", "c", &["y", "admin"]),
        ("acme", "d", &["owner"]),
        ("acme", "e", &["owner"]),
        ("acme", "d", &["owner"]),
        ("acme", "f", &["auditor"]),
        ("acme", "f", &["auditor"]),
    ];
    assert_eq!(fetches(&gateway, &readers).await, "11234356");
    gateway.put("/stock/9").bearer(&alice()).await;
    assert_eq!(fetches(&gateway, &readers[..1]).await, "8");
}

#[tokio::test]
async fn a_plugins_key_parts_narrow_the_scope_and_never_cross_tenants() {
    let upstream = numbering().await;
    let gateway = with_plugin(&upstream, "probe", "").await;
    let mut bodies = String::new();
    for (tenant, subject, team) in
        [("acme", "a", "red"), ("acme", "b", "red"), ("acme", "a", "blue"), ("globex", "a", "red")]
    {
        let claims = json!({ "tenant": tenant, "sub": subject, "roles": [], "team": { "name": team }, "exp": token::now() + 600 });
        bodies += &gateway.get("/items/1").bearer(&token::signed(claims)).await.text();
    }
    assert_eq!(bodies, "1123");
}

#[tokio::test]
async fn a_plugin_tags_reads_and_names_the_purges_of_writes() {
    let upstream = numbering().await;
    let (gateway, alice, grace) = (with_plugin(&upstream, "probe", "").await, alice(), grace());
    let reads = [("/items/1", &alice), ("/items/2?shelf=top", &alice), ("/items/1", &grace)];
    let cases = [
        ("/stock/1", "", [false, true, true]),
        ("/stock/9?shelf=top", "", [true, false, true]),
        ("/stock/1", "all-tenants", [false, true, false]),
    ];
    for (target, probe, kept) in cases {
        for (path, token) in reads {
            warm(|| gateway.get(path).bearer(token)).await;
        }
        gateway.put(target).bearer(&alice).header("x-probe", probe).await;
        for ((path, token), kept) in reads.into_iter().zip(kept) {
            assert_eq!(
                gateway.get(path).bearer(token).await.is_hit(),
                kept,
                "{path} after {target} {probe}"
            );
        }
    }
}

#[tokio::test]
async fn a_plugins_ttl_replaces_the_routes() {
    let upstream = numbering().await;
    let gateway = with_plugin(&upstream, "probe", "settings: { ttl_ms: 300 }").await;
    assert_eq!(gateway.get("/items/1").bearer(&alice()).await.cache_status(), STORED);
    eventually("the entry expires", async || {
        gateway.get("/items/1").bearer(&alice()).await.text() != "1"
    })
    .await;
}

#[tokio::test]
async fn a_plugin_sees_only_what_it_declared_and_may_use_its_standard_library() {
    let upstream = numbering().await;
    let gateway = with_plugin(&upstream, "probe", "").await;
    for (probe, status) in
        [("undeclared", STORED), ("ordinary-std", STORED), ("forward", "fwd=bypass; detail=plugin")]
    {
        let read = gateway.get("/items/1?other=1").bearer(&alice()).header("x-other", "1");
        assert_eq!(read.header("x-probe", probe).await.cache_status(), status, "{probe}");
    }
}

#[tokio::test]
async fn a_read_whose_plugin_fails_is_forwarded_logged_and_counted() {
    let upstream = numbering().await;
    let gateway = with_plugin(&upstream, "probe", "").await;
    let faults = [
        ("trap", "trap"),
        ("loop", "timeout"),
        ("memory", "memory"),
        ("many-parts", "oversized"),
        ("long-part", "oversized"),
        ("file", "trap"),
        ("network", "trap"),
    ];
    for (index, (probe, cause)) in faults.into_iter().enumerate() {
        let counted = async || {
            gateway
                .metric(
                    "keygate_plugin_failures_total",
                    &[r#"route="item""#, &format!("cause={cause:?}")],
                )
                .await
        };
        let before = counted().await;
        let reply = gateway.get("/items/1").bearer(&alice()).header("x-probe", probe).await;
        assert_eq!(
            (reply.status, reply.cache_status()),
            (200, "fwd=bypass; detail=plugin-failed"),
            "{probe}"
        );
        assert_eq!(counted().await, before + 1, "{probe}: {}", gateway.process.output());
        assert_eq!(
            gateway.get(&format!("/items/new-{index}")).bearer(&alice()).await.cache_status(),
            STORED
        );
    }
    eventually("each is logged", async || {
        gateway.process.output().matches("a plugin failed").count() == faults.len()
    })
    .await;
}

#[tokio::test]
async fn a_write_whose_plugin_fails_purges_its_tenant() {
    let upstream = numbering().await;
    let gateway = with_plugin(&upstream, "probe", "").await;
    for probe in ["trap", "loop", "many-parts", "long-part"] {
        for reader in [alice(), grace()] {
            warm(|| gateway.get("/plain").bearer(&reader)).await;
        }
        assert_eq!(
            gateway.put("/stock/1").bearer(&bob()).header("x-probe", probe).await.status,
            200
        );
        assert_eq!(gateway.get("/plain").bearer(&alice()).await.cache_status(), STORED, "{probe}");
        assert_eq!(gateway.get("/plain").bearer(&grace()).await.cache_status(), L1, "{probe}");
    }
}

#[tokio::test]
async fn a_plugins_limits_can_be_raised() {
    let upstream = numbering().await;
    let gateway = with_plugin(&upstream, "probe", "limits: { memory: 1GiB, timeout: 5s }").await;
    assert_eq!(
        gateway.get("/items/1").bearer(&alice()).header("x-probe", "memory").await.cache_status(),
        STORED
    );
}

#[tokio::test]
async fn a_plugins_soft_purge_leaves_the_entry_stale() {
    let upstream = numbering().await;
    let gateway = with_plugin(&upstream, "probe", "").await;
    warm(|| gateway.get("/items/1").bearer(&alice())).await;
    gateway.put("/stock/1").bearer(&alice()).header("x-probe", "softly").await;
    assert_eq!(gateway.get("/items/1").bearer(&alice()).await.cache_status(), "fwd=stale; stored");
}

#[tokio::test]
async fn a_plugin_cannot_share_an_entry_that_is_tagged_with_one_subject() {
    let upstream = numbering().await;
    let rest = format!(
        r#"plugins: {{ it: {{ file: {:?} }} }}
routes: [{{ path: /items/1, auth: users, plugin: it, cache: {{ ttl: 1h, tags: "of:{{auth.subject}}" }} }}]"#,
        plugin("tenant-roles")
    );
    let readers: [(_, _, &[&str]); 3] = ["a", "b", "a"].map(|user| ("acme", user, &["x"][..]));
    assert_eq!(fetches(&gateway(&upstream, &rest).await, &readers).await, "121");
}
