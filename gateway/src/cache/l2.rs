//! The Redis tier. L1 holds only what it holds, so that `DEL` of a key evicts it everywhere.

use std::sync::Arc;
use std::time::Duration;

use redis::{FromRedisValue, Pipeline, Value};

use super::entry::{Entry, PREAMBLE_BYTES, Unreadable};
use super::name::Name;
use super::tracker::{Session, Tracker};
use crate::clock::Moment;
use crate::telemetry::Metrics;

pub struct L2 {
    pub tracker: Arc<Tracker>,
    pub timeout: Duration,
    pub metrics: Arc<Metrics>,
}

/// Redis gave no answer in time.
pub struct Unavailable;

impl L2 {
    /// Redis tracks the key from here on.
    pub async fn load(&self, name: &Name) -> Result<Option<Entry>, Unavailable> {
        let session = self.tracker.session().ok_or(Unavailable)?;
        let asked = Moment::now();
        let mut read = redis::pipe();
        read.get(&name.text).pttl(&name.text).ignore_errors();
        let decoded = match self.ask(&session, &read).await? {
            (Value::Nil, _) | (_, Value::Int(-2)) => return Ok(None),
            (Value::BulkString(value), Value::Int(millis @ 0..)) => {
                Entry::decode(&name.key, value.into(), asked, Duration::from_millis(millis as u64))
            }
            // A key without a time to live, or of another type.
            (_, Value::Int(_)) => Err(Unreadable::Corrupt),
            _ => return Err(self.failed(&"GET was refused")),
        };
        match decoded {
            Ok(entry) => {
                entry.tracking.store(Some(session.alive.clone()));
                Ok(Some(entry))
            }
            Err(Unreadable::OtherFormat) => Ok(None),
            Err(Unreadable::Corrupt) => {
                self.metrics.corrupt_values.inc();
                tracing::warn!(key = name.text, "deleting a corrupt value");
                self.ask::<()>(&session, redis::pipe().unlink(&name.text)).await.map(|()| None)
            }
        }
    }

    pub async fn store(&self, name: &Name, entry: &Entry) -> Result<(), Unavailable> {
        let session = self.tracker.session().ok_or(Unavailable)?;
        let millis = entry.expires.since(Moment::now()).as_millis().max(1) as u64;
        // The write pushes an eviction of its own key. `PONG` shows that this has been handled.
        self.ask(&session, redis::pipe().pset_ex(&name.text, entry.value(), millis).ping()).await
    }

    /// Whether Redis still holds this very entry; if so it tracks the key from here on.
    pub async fn confirm(&self, name: &Name, entry: &Entry) -> Result<bool, Unavailable> {
        let session = self.tracker.session().ok_or(Unavailable)?;
        let mut read = redis::pipe();
        read.getrange(&name.text, 0, PREAMBLE_BYTES as isize - 1).ignore_errors();
        let (found,): (Value,) = self.ask(&session, &read).await?;
        let same = matches!(found, Value::BulkString(preamble) if preamble == entry.value()[..PREAMBLE_BYTES]);
        if same {
            entry.tracking.store(Some(session.alive.clone()));
        }
        Ok(same)
    }

    async fn ask<T: FromRedisValue>(
        &self,
        session: &Session,
        commands: &Pipeline,
    ) -> Result<T, Unavailable> {
        let mut connection = session.link.connection.clone();
        match tokio::time::timeout(self.timeout, commands.query_async(&mut connection)).await {
            Ok(Ok(reply)) => Ok(reply),
            Ok(Err(error)) => Err(self.failed(&error)),
            Err(elapsed) => Err(self.failed(&elapsed)),
        }
    }

    fn failed(&self, error: &dyn std::fmt::Display) -> Unavailable {
        if crate::telemetry::is_worth_logging(&self.metrics.redis_errors) {
            tracing::warn!(%error, "a Redis command for an entry failed");
        }
        Unavailable
    }
}
