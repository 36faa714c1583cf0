//! What most scenarios start from.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

pub use keygate_harness::*;
pub use serde_json::json;

pub const BINARY: &str = env!("CARGO_BIN_EXE_keygate");
pub const STORED: &str = "fwd=uri-miss; stored";
pub const L1: &str = "hit; detail=l1";
pub const L2: &str = "hit; detail=l2";

pub const PER_USER: &str = r#"routes: [{ path: "/{*rest}", auth: users, cache: { ttl: 1h } }]"#;
pub const PUBLIC: &str = r#"routes: [{ path: "/{*rest}", cache: { ttl: 1h } }]"#;

/// `rest` with the upstream `api`, and the auth `users` that accepts [`token::user`].
pub fn config(upstream: &Upstream, rest: &str) -> String {
    config_with(upstream, "", rest)
}

pub fn config_with(upstream: &Upstream, upstream_keys: &str, rest: &str) -> String {
    let (url, secret) = (upstream.url(), token::SECRET);
    format!(
        "upstreams: {{ api: {{ url: '{url}', {upstream_keys} }} }}
auth: {{ users: {{ jwt: {{ secret: {secret} }}, tenant: tenant, permissions: roles }} }}
{rest}"
    )
}

pub async fn start(config: &str) -> Gateway {
    Gateway::start(BINARY, config).await
}

pub async fn gateway(upstream: &Upstream, rest: &str) -> Gateway {
    start(&config(upstream, rest)).await
}

/// A node of the fleet whose Redis is at `redis`.
pub async fn node(upstream: &Upstream, redis: std::net::SocketAddr, rest: &str) -> Gateway {
    node_with(upstream, &format!("url: 'redis://{redis}'"), rest).await
}

/// With these keys under `redis`, and a timeout that suits a busy test machine.
pub async fn node_with(upstream: &Upstream, redis_keys: &str, rest: &str) -> Gateway {
    let node = gateway(upstream, &format!("redis: {{ {redis_keys}, timeout: 5s }}\n{rest}")).await;
    assert_eq!(node.admin.get("/readyz").await.status, 200);
    node
}

/// Two nodes that reach `redis` directly.
pub async fn pair(upstream: &Upstream, redis: &Redis) -> (Gateway, Gateway) {
    tokio::join!(node(upstream, redis.address, PUBLIC), node(upstream, redis.address, PUBLIC))
}

/// A node that reaches `redis` directly, one that reaches it over a wire, and that wire.
pub async fn wired_pair(
    upstream: &Upstream,
    redis: &Redis,
    rest: &str,
) -> (Gateway, Gateway, Wire) {
    let wire = Wire::to(redis.address).await;
    let (direct, wired) =
        tokio::join!(node(upstream, redis.address, rest), node(upstream, wire.address, rest));
    (direct, wired, wire)
}

/// The name of one of the purge log's keys.
pub fn log_key(name: &str) -> String {
    format!("keygate:{{keygate}}:{name}")
}

pub async fn lease_ends(node: &Gateway) {
    eventually("the lease ends", async || node.metric("keygate_lease_held", &[]).await == 0).await;
}

pub fn keygate(arguments: &[&str]) -> Command {
    let mut command = Command::new(BINARY);
    command.args(arguments);
    command
}

/// A viewer in the tenant `acme`.
pub fn alice() -> String {
    token::user("acme", "alice", &["viewer"])
}

/// With the same tenant and roles as [`alice`].
pub fn bob() -> String {
    token::user("acme", "bob", &["viewer"])
}

/// With the same roles as [`alice`], in the tenant `globex`.
pub fn grace() -> String {
    token::user("globex", "grace", &["viewer"])
}

/// Answers each request with its number, so that a body tells which fetch it came from.
pub async fn numbering() -> Upstream {
    Upstream::start(|seen| Answer::ok(seen.number.to_string())).await
}

/// One value, which each write raises by one.
#[derive(Clone, Default)]
pub struct Versioned(Arc<AtomicUsize>);

impl Versioned {
    pub fn answer(&self, seen: &Seen) -> Answer {
        let step = usize::from(!seen.is_read());
        Answer::ok(format!("v{}", self.0.fetch_add(step, SeqCst) + step))
    }

    pub async fn upstream() -> Upstream {
        let value = Self::default();
        Upstream::start(move |seen| value.answer(seen)).await
    }

    /// Holds the answers to the requests with these numbers at `gate`.
    pub async fn holding(numbers: &'static [usize], gate: &Gate) -> Upstream {
        let (value, gate) = (Self::default(), gate.clone());
        Upstream::start(move |seen| {
            let answer = value.answer(seen);
            if numbers.contains(&seen.number) { answer.held_at(&gate) } else { answer }
        })
        .await
    }
}

/// Reads until the read is a hit, which it returns.
pub async fn warm(read: impl Fn() -> Call) -> Reply {
    let mut last = None;
    eventually("a read hits", async || last.insert(read().await).is_hit()).await;
    last.unwrap()
}

pub async fn all(calls: impl IntoIterator<Item = tokio::task::JoinHandle<Reply>>) -> Vec<Reply> {
    let mut replies = Vec::new();
    for call in calls.into_iter().collect::<Vec<_>>() {
        replies.push(call.await.unwrap());
    }
    replies
}

/// Waits until `count` requests have joined a fetch of another's.
pub async fn waiters(gateway: &Gateway, count: u64) {
    let waiting = async || gateway.metric("keygate_waits_total", &[]).await >= count;
    eventually(&format!("{count} requests wait"), waiting).await;
}

/// A write that the gateway does not see.
pub async fn write_behind_its_back(upstream: &Upstream) -> String {
    Client::new(upstream.address).put("/").await.text()
}
