//! RESP3 connections to Redis with client tracking turned on.

mod backoff;

use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, ConnectionInfo, IntoConnectionInfo, ProtocolVersion, PushInfo, PushKind,
    RedisError, Value,
};
use tokio_util::sync::CancellationToken;

pub use backoff::Backoff;

/// A reply that takes longer could not extend a lease anyway.
const PATIENCE: Duration = Duration::from_secs(1);

/// Where Redis is, and how to log in.
#[derive(Clone)]
pub struct Server(ConnectionInfo);

/// One connection. Once it closes it stays closed, since its tracking is gone with it.
///
/// The client's reconnecting wrappers are no use here: they reorder pushes and forget tracking.
#[derive(Clone)]
pub struct Link {
    pub connection: MultiplexedConnection,
    pub closed: CancellationToken,
}

/// What Redis reports about the keys that a link has read, in wire order.
pub enum Push<'a> {
    Changed(&'a [u8]),
    Flushed,
    Closed,
}

#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    /// Trying again will not help.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Failed(#[from] RedisError),
}

impl std::str::FromStr for Server {
    type Err = String;

    fn from_str(url: &str) -> Result<Self, Self::Err> {
        // The URL may hold a password, so the message does not repeat it.
        let info = url.into_connection_info().map_err(|error| {
            format!("expected a URL such as `redis://127.0.0.1:6379` ({error})")
        })?;
        let resp3 = info.redis_settings().clone().set_protocol(ProtocolVersion::RESP3);
        let no_delay = info.tcp_settings().clone().set_nodelay(true);
        Ok(Self(info.set_redis_settings(resp3).set_tcp_settings(no_delay)))
    }
}

impl Server {
    pub async fn open(
        &self,
        on_push: impl Fn(Push<'_>) + Send + Sync + 'static,
    ) -> Result<Link, LinkError> {
        let closed = CancellationToken::new();
        let closing = closed.clone();
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(PATIENCE * 3))
            .set_response_timeout(Some(PATIENCE))
            .set_push_sender(move |push: PushInfo| {
                deliver(&push, &closing, &on_push);
                Ok::<(), ()>(())
            });
        let client = redis::Client::open(self.0.clone())?;
        let mut connection =
            client.get_multiplexed_async_connection_with_config(&config).await.map_err(classify)?;
        let hello: Value =
            redis::cmd("HELLO").query_async(&mut connection).await.map_err(classify)?;
        require_version(&hello)?;
        redis::cmd("CLIENT")
            .arg("TRACKING")
            .arg("ON")
            .exec_async(&mut connection)
            .await
            .map_err(classify)?;
        Ok(Link { connection, closed })
    }
}

fn deliver(push: &PushInfo, closed: &CancellationToken, on_push: &impl Fn(Push<'_>)) {
    match (&push.kind, push.data.first()) {
        (PushKind::Invalidate, Some(Value::Array(keys))) => {
            for key in keys {
                if let Value::BulkString(key) = key {
                    on_push(Push::Changed(key));
                }
            }
        }
        (PushKind::Invalidate, _) => on_push(Push::Flushed),
        (PushKind::Disconnection, _) => {
            closed.cancel();
            on_push(Push::Closed);
        }
        _ => {}
    }
}

fn classify(error: RedisError) -> LinkError {
    let denied = matches!(error.code(), Some("NOAUTH" | "WRONGPASS" | "NOPERM"));
    let unknown = error.code() == Some("NOPROTO")
        || error.detail().is_some_and(|detail| detail.to_lowercase().contains("unknown"));
    match error.kind() {
        kind if denied || kind == redis::ErrorKind::AuthenticationFailed => {
            LinkError::Refused(format!("it denied access: {error}"))
        }
        kind if unknown || kind == redis::ErrorKind::RESP3NotSupported => {
            LinkError::Refused(format!("it lacks RESP3 client tracking, which evicts L1: {error}"))
        }
        _ => LinkError::Failed(error),
    }
}

/// Before 7.0 a push can land inside a reply.
fn require_version(hello: &Value) -> Result<(), LinkError> {
    let text = |value| redis::from_redis_value_ref::<String>(value).unwrap_or_default();
    let mut fields = hello.as_map_iter().into_iter().flatten();
    let version =
        fields.find(|(name, _)| text(name) == "version").map(|(_, version)| text(version));
    let version = version.unwrap_or_default();
    match version.split('.').next().and_then(|major| major.parse::<u32>().ok()) {
        Some(7..) => Ok(()),
        _ => Err(LinkError::Refused(format!(
            "its version is {version}, and RESP3 client tracking is sound only from 7.0"
        ))),
    }
}
