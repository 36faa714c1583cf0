//! The purge log as Redis holds it, and the one script that reads and writes it.

use std::sync::LazyLock;

use keygate_rules::tag::Purge;
use redis::{RedisResult, Script};

use super::mirror::Stamp;
use super::record;
use crate::link::Link;

static SYNC: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("sync.lua")));

/// A node that falls further behind starts cold. At most about 30 MB.
const LOG_LENGTH: usize = 100_000;
const PAGE_LENGTH: usize = 2_000;
const LEASE_PREFIX: &str = "lease:";

#[derive(Clone)]
pub struct Log {
    state: String,
    records: String,
    /// Bells are tracked in place of the state, which every renewal changes.
    pub purge_bell: String,
    pub ack_bell: String,
    node: String,
}

pub struct Ask<'a> {
    pub applied: Stamp,
    /// When the epoch of `applied` began; an older one is never returned to.
    pub birth: u64,
    /// Tells this renewal from all others by this node. `None` gives the lease back.
    pub beat: Option<u64>,
    pub dead: &'a [Lease],
    pub purges: &'a [Purge],
}

pub struct Reply {
    pub head: Stamp,
    pub birth: u64,
    pub other_leases: Vec<Lease>,
    pub tail: Vec<(u64, Vec<Purge>)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Lease {
    pub node: String,
    /// The acknowledged sequence number, a space and the beat.
    pub renewal: String,
}

impl Lease {
    pub fn acknowledged(&self) -> u64 {
        self.renewal.split(' ').next().and_then(|sequence| sequence.parse().ok()).unwrap_or(0)
    }
}

impl Log {
    pub fn new(namespace: &str) -> Self {
        // The braces keep one namespace's log on one cluster shard.
        let key = |name| format!("{namespace}:{{{namespace}}}:{name}");
        Self {
            state: key("state"),
            records: key("log"),
            purge_bell: key("purged"),
            ack_bell: key("acknowledged"),
            node: format!("{LEASE_PREFIX}{:016x}", super::random_id()),
        }
    }

    pub async fn exchange(&self, link: &mut Link, ask: Ask<'_>) -> RedisResult<Reply> {
        let mut call = SYNC.key(&self.state);
        call.key(&self.records).key(&self.purge_bell).key(&self.ack_bell);
        call.arg(&self.node)
            .arg(ask.beat.map_or_else(|| "leave".to_owned(), |beat| beat.to_string()));
        call.arg(ask.applied.epoch)
            .arg(super::random_id())
            .arg(ask.birth)
            .arg(ask.applied.sequence);
        call.arg(LOG_LENGTH).arg(PAGE_LENGTH).arg(ask.dead.len());
        for lease in ask.dead {
            call.arg(&lease.node).arg(&lease.renewal);
        }
        for record in record::encode(ask.purges) {
            call.arg(record);
        }

        type Raw = (u64, u64, u64, Vec<(String, String)>, Vec<(u64, Vec<u8>)>);
        let (epoch, birth, sequence, state, tail): Raw =
            call.invoke_async(&mut link.connection).await?;
        let leases = state
            .into_iter()
            .filter(|(field, _)| field.starts_with(LEASE_PREFIX) && *field != self.node);
        Ok(Reply {
            head: Stamp { epoch, sequence },
            birth,
            other_leases: leases.map(|(node, renewal)| Lease { node, renewal }).collect(),
            tail: tail
                .into_iter()
                .map(|(sequence, record)| (sequence, record::decode(&record)))
                .collect(),
        })
    }
}
