//! The lock in Redis that makes one node fetch a key for the whole fleet.
//!
//! It only saves fetches. Nothing that is served depends on it, so any doubt means fetching.

use std::sync::Arc;
use std::time::Duration;

use keygate_rules::key::Key;
use redis::{Cmd, Pipeline, Value};
use tokio::sync::Notify;
use tokio::sync::futures::Notified;
use tokio_util::task::AbortOnDropHandle;

use super::name::Name;
use super::tracker::Session;
use crate::coherence::{LEASE, Stamp, random_id};

const RENEW_EVERY: Duration = Duration::from_millis(300);
const BELLS: usize = 1 << 12;

/// In place of a token: the response could not be shared, so nobody need wait for the next.
const PASS: &str = "pass";

/// Wakes the requests that wait for locks. Keys share bells, which at worst costs another bid.
pub struct Bells(Box<[Notify]>);

impl Bells {
    pub fn new() -> Arc<Self> {
        Arc::new(Self(std::iter::repeat_with(Notify::new).take(BELLS).collect()))
    }

    /// Hears every ring from this call on, even before it is awaited.
    pub fn listen(&self, key: &Key) -> Notified<'_> {
        self.of(key).notified()
    }

    pub fn ring(&self, key: &Key) {
        self.of(key).notify_waiters();
    }

    fn of(&self, key: &Key) -> &Notify {
        &self.0[key.short() as usize % BELLS]
    }
}

/// A bid for a lock, and then the lock itself. Dropping it releases whatever it may have won.
pub struct Lock {
    session: Arc<Session>,
    key: String,
    /// The bidder's place in the purge log, and a random number.
    token: String,
    /// What the token is to be replaced by. `None` once the bid is known to be lost.
    successor: Option<&'static str>,
    renewal: Option<AbortOnDropHandle<()>>,
}

/// How a bid ended.
pub enum Turn {
    Won(Lock),
    Lost(Holder),
    /// The lock's key holds no token.
    Unlocked,
}

pub struct Holder {
    pub token: String,
    /// Its fetch left no earlier than this.
    pub stamp: Stamp,
    /// Redis may be many seconds late to push an expiry.
    pub expires_in: Duration,
}

impl Lock {
    pub fn new(session: Arc<Session>, name: &Name, stamp: Stamp) -> Self {
        let token = format!("{} {} {}", stamp.epoch, stamp.sequence, random_id());
        Self { session, key: name.lock(), token, successor: Some(""), renewal: None }
    }

    /// Adds commands with two replies, for [`Lock::settle`]. Redis then tracks the lock's key.
    pub fn bid(&self, commands: &mut Pipeline, ousting: Option<&str>) {
        if let Some(token) = ousting {
            commands.add_command(swap(&self.key, token, "")).ignore();
        }
        commands.cmd("SET").arg(&self.key).arg(&self.token).arg(&["NX", "GET", "PX"]).arg(term());
        commands.pttl(&self.key);
    }

    pub fn settle(mut self, found: &Value, millis_left: &Value) -> Turn {
        if *found == Value::Nil {
            self.renewal = Some(AbortOnDropHandle::new(tokio::spawn(self.renewing())));
            return Turn::Won(self);
        }
        self.successor = None;
        holder(found, millis_left).map_or(Turn::Unlocked, Turn::Lost)
    }

    /// Lets those who wait fetch side by side, rather than one after another.
    pub fn pass(mut self) {
        self.successor = Some(PASS);
    }

    fn renewing(&self) -> impl Future<Output = ()> + use<> {
        let (session, key, token) = (self.session.clone(), self.key.clone(), self.token.clone());
        async move {
            loop {
                tokio::time::sleep(RENEW_EVERY).await;
                let mut connection = session.link.connection.clone();
                if swap(&key, &token, &token).query_async(&mut connection).await != Ok(true) {
                    return;
                }
            }
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if let Some(successor) = self.successor {
            let release = swap(&self.key, &self.token, successor);
            let mut connection = self.session.link.connection.clone();
            // If this fails, the lock expires within its term.
            tokio::spawn(async move { release.exec_async(&mut connection).await });
        }
    }
}

fn holder(token: &Value, millis_left: &Value) -> Option<Holder> {
    let token: String = redis::from_redis_value_ref(token).ok()?;
    let mut numbers = token.split(' ').map(|number| number.parse().ok());
    let stamp = Stamp { epoch: numbers.next()??, sequence: numbers.next()?? };
    let expires_in = match millis_left {
        // It was released since.
        Value::Int(-2) => Duration::ZERO,
        Value::Int(millis @ 0..) => Duration::from_millis(*millis as u64 + 1).min(LEASE),
        _ => return None,
    };
    Some(Holder { token, stamp, expires_in })
}

/// Sent whole, as it is short and a pipeline could not recover from `NOSCRIPT`.
fn swap(key: &str, expected: &str, replacement: &str) -> Cmd {
    let mut swap = redis::cmd("EVAL");
    swap.arg(include_str!("swap.lua")).arg(1).arg(key).arg(expected).arg(replacement).arg(term());
    swap
}

fn term() -> u64 {
    LEASE.as_millis() as u64
}
