//! The Redis tier. L1 holds only what it holds, so that `DEL` of a key evicts it everywhere.

use std::sync::Arc;
use std::time::Duration;

use redis::{FromRedisValue, Pipeline, Value};

use super::entry::{Entry, PREAMBLE_BYTES, Unreadable};
use super::lock::{Bells, Lock, Turn};
use super::name::Name;
use super::tracker::{Session, Tracker};
use crate::clock::Moment;
use crate::coherence::Stamp;
use crate::telemetry::Metrics;

pub struct L2 {
    pub tracker: Arc<Tracker>,
    pub bells: Arc<Bells>,
    pub timeout: Duration,
    pub metrics: Arc<Metrics>,
}

/// Redis gave no answer in time.
pub struct Unavailable;

impl L2 {
    /// Redis tracks the key from here on.
    pub async fn load(&self, name: &Name) -> Result<Option<Entry>, Unavailable> {
        let (session, asked) = (self.session_for(name)?, Moment::now());
        let replies = self.ask(&session, and_load(&mut redis::pipe(), name)).await?;
        self.decode(&session, name, asked, replies).await
    }

    /// Bids for the key's lock, and then loads the key, which the last holder may have stored.
    pub async fn bid(
        &self,
        name: &Name,
        stamp: Stamp,
        ousting: Option<String>,
    ) -> Result<(Turn, Option<Entry>), Unavailable> {
        let (session, asked) = (self.session_for(name)?, Moment::now());
        let (lock, mut commands) = (Lock::new(session.clone(), name, stamp), redis::pipe());
        lock.bid(&mut commands, ousting.as_deref());
        let (holder, term_left, value, life_left) =
            self.ask(&session, and_load(&mut commands, name)).await?;
        let turn = lock.settle(&holder, &term_left);
        Ok((turn, self.decode(&session, name, asked, (value, life_left)).await?))
    }

    pub async fn store(&self, name: &Name, entry: &Entry) -> Result<(), Unavailable> {
        let session = self.session_for(name)?;
        let millis = entry.dropped.since(Moment::now()).as_millis().max(1) as u64;
        // The write pushes an eviction of its own key. `PONG` shows that this has been handled.
        self.ask(&session, redis::pipe().pset_ex(&name.text, entry.value(), millis).ping()).await
    }

    /// Whether Redis still holds this very entry; if so it tracks the key from here on.
    pub async fn confirm(&self, name: &Name, entry: &Entry) -> Result<bool, Unavailable> {
        let session = self.session_for(name)?;
        let mut read = redis::pipe();
        read.getrange(&name.text, 0, PREAMBLE_BYTES as isize - 1).ignore_errors();
        let (found,): (Value,) = self.ask(&session, &read).await?;
        let same = matches!(found, Value::BulkString(preamble) if preamble == entry.value()[..PREAMBLE_BYTES]);
        if same {
            entry.tracking.store(Some(session.alive.clone()));
        }
        Ok(same)
    }

    async fn decode(
        &self,
        session: &Session,
        name: &Name,
        asked: Moment,
        replies: (Value, Value),
    ) -> Result<Option<Entry>, Unavailable> {
        let decoded = match replies {
            (Value::Nil, _) | (_, Value::Int(-2)) => return Ok(None),
            (Value::BulkString(value), Value::Int(millis @ 0..)) => {
                Entry::decode(&name.key, value.into(), asked, Duration::from_millis(millis as u64))
            }
            // Such as a slot that has moved, or a denial.
            (Value::ServerError(error), _) | (_, Value::ServerError(error))
                if error.code() != "WRONGTYPE" =>
            {
                return Err(self.failed(&error));
            }
            // A key without a time to live, or of another type.
            _ => Err(Unreadable::Corrupt),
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
                self.ask::<()>(session, redis::pipe().unlink(&name.text)).await.map(|()| None)
            }
        }
    }

    fn session_for(&self, name: &Name) -> Result<Arc<Session>, Unavailable> {
        self.tracker.session_for(name).ok_or(Unavailable)
    }

    async fn ask<T: FromRedisValue>(
        &self,
        session: &Session,
        commands: &Pipeline,
    ) -> Result<T, Unavailable> {
        let mut connection = session.link.connection.clone();
        connection.set_response_timeout(self.timeout);
        commands.query_async(&mut connection).await.map_err(|error| self.failed(&error))
    }

    fn failed(&self, error: &dyn std::fmt::Display) -> Unavailable {
        if crate::telemetry::is_worth_logging(&self.metrics.redis_errors) {
            tracing::warn!(%error, "a Redis command for an entry failed");
        }
        Unavailable
    }
}

fn and_load<'a>(commands: &'a mut Pipeline, name: &Name) -> &'a Pipeline {
    commands.get(&name.text).pttl(&name.text).ignore_errors()
}
