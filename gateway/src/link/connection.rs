//! One connection, to a server that has shown itself fit.

use std::collections::HashMap;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, ErrorKind, PushInfo, PushKind, RedisError, Value};
use tokio_util::sync::CancellationToken;

use super::Server;

/// A reply that takes longer could not extend a lease anyway.
const PATIENCE: Duration = Duration::from_secs(1);

/// Once it closes it stays closed, since its tracking is gone with it.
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
    #[error("it is a replica")]
    Replica,
    #[error("no majority of the sentinels, or of the cluster's primaries, names one primary")]
    NoMajority,
    #[error(transparent)]
    Failed(RedisError),
}

/// The reply to `HELLO`.
struct Greeting(HashMap<String, Value>);

impl Link {
    /// `mode` is the one that the config takes the server to be in.
    pub(super) async fn open(
        server: &Server,
        mode: &str,
        on_push: impl Fn(Push<'_>) + Send + Sync + 'static,
    ) -> Result<Self, LinkError> {
        let closed = CancellationToken::new();
        let closing = closed.clone();
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(PATIENCE * 3))
            .set_response_timeout(Some(PATIENCE))
            .set_push_sender(move |push: PushInfo| {
                deliver(&push, &closing, &on_push);
                Ok::<(), ()>(())
            });
        let client = redis::Client::open(server.0.clone())?;
        let connection = client.get_multiplexed_async_connection_with_config(&config).await?;
        let link = Self { connection, closed };
        link.greet().await?.require(mode)?;
        Ok(link)
    }

    pub(super) async fn track(&mut self) -> Result<(), LinkError> {
        self.require_primary().await?;
        let mut track = redis::cmd("CLIENT");
        Ok(track.arg("TRACKING").arg("ON").exec_async(&mut self.connection).await?)
    }

    /// A primary that was demoted still answers `PING`, but its tracking hears nothing.
    pub async fn require_primary(&self) -> Result<(), LinkError> {
        if self.greet().await?.field("role") == "master" { Ok(()) } else { Err(LinkError::Replica) }
    }

    async fn greet(&self) -> Result<Greeting, LinkError> {
        Ok(Greeting(redis::cmd("HELLO").query_async(&mut self.connection.clone()).await?))
    }
}

impl Greeting {
    fn field(&self, name: &str) -> String {
        let value = self.0.get(name).map(redis::from_redis_value_ref);
        value.and_then(Result::ok).unwrap_or_default()
    }

    fn require(&self, mode: &str) -> Result<(), LinkError> {
        let version = self.field("version");
        let major = version.split('.').next().and_then(|major| major.parse::<u32>().ok());
        Err(LinkError::Refused(match self.field("mode").as_str() {
            // Before 7.0 a push can land inside a reply.
            _ if major < Some(7) => {
                format!(
                    "its version is {version}, and RESP3 client tracking is sound only from 7.0"
                )
            }
            found if found == mode => return Ok(()),
            "cluster" => "it is part of a cluster; name it under `redis.cluster`".into(),
            "sentinel" => "it is a sentinel; name it under `redis.sentinel`".into(),
            _ => "it is neither a sentinel nor part of a cluster; name it as `redis.url`".into(),
        }))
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

impl From<RedisError> for LinkError {
    fn from(error: RedisError) -> Self {
        let text = error.to_string().to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
        // Within a script, each release words a denial its own way, and none gives it a code.
        let denied = matches!(error.code(), Some("NOAUTH" | "WRONGPASS" | "NOPERM"))
            || error.kind() == ErrorKind::AuthenticationFailed
            || says(&["acl failure", "user executing the script"]);
        let unsupported = error.code() == Some("NOPROTO")
            || error.kind() == ErrorKind::RESP3NotSupported
            || says(&["unknown command", "unknown subcommand"]);
        if denied {
            Self::Refused(format!("it denied access: {error}"))
        } else if unsupported {
            Self::Refused(format!("it lacks RESP3, client tracking or scripts: {error}"))
        } else if says(&["invalid peer certificate", "certificaterequired", "unknownca"]) {
            Self::Refused(format!("TLS failed; see `redis.tls`: {error}"))
        } else {
            Self::Failed(error)
        }
    }
}
