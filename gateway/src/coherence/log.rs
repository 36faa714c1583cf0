//! The purge log as Redis holds it, and the one script that reads and writes it.

use std::sync::LazyLock;

use keygate_rules::tag::Purge;
use redis::{RedisResult, Script};

use super::mirror::Stamp;
use super::outbox::{Outbox, Page};
use super::record;
use crate::link::Link;
use crate::order;

static SYNC: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("sync.lua")));

/// At most about 30 MB. A node that falls further behind starts from the checkpoint.
const LOG_LENGTH: u64 = 100_000;
const CHECKPOINT_EVERY: u64 = LOG_LENGTH / 4;
const OUTBOX_PAGE_LENGTH: usize = 1_000;
const PAGE_LENGTH: usize = 2_000;
const LEASE_PREFIX: &str = "lease:";

#[derive(Clone)]
pub struct Log {
    state: String,
    records: String,
    outbox: String,
    pub checkpoint: String,
    /// Bells are tracked in place of the state, which every renewal changes.
    purge_bell: String,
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
    pub outbox: &'a Outbox,
}

pub struct Reply {
    pub head: Stamp,
    pub birth: u64,
    pub other_leases: Vec<Lease>,
    pub tail: Vec<(u64, Vec<Purge>)>,
    pub orders: Page,
    /// Whether this node's records were the ones that made a checkpoint due.
    pub owes_checkpoint: bool,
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
            outbox: key("outbox"),
            checkpoint: key("checkpoint"),
            purge_bell: key("purged"),
            ack_bell: key("acknowledged"),
            node: format!("{LEASE_PREFIX}{:016x}", super::random_id()),
        }
    }

    /// Whether a change to `key` means that there is something to read.
    pub fn brings_news(&self, key: &[u8]) -> bool {
        key == self.purge_bell.as_bytes() || key == self.outbox.as_bytes()
    }

    pub async fn exchange(&self, link: &mut Link, ask: Ask<'_>) -> RedisResult<Reply> {
        let mut call = SYNC.key((&self.state, &self.records, &self.outbox, &self.checkpoint));
        call.key((&self.purge_bell, &self.ack_bell));
        let beat = ask.beat.map_or_else(|| "leave".to_owned(), |beat| beat.to_string());
        call.arg((&self.node, beat, ask.applied.epoch, super::random_id()));
        call.arg((ask.birth, ask.applied.sequence));
        call.arg((LOG_LENGTH, PAGE_LENGTH, OUTBOX_PAGE_LENGTH, order::MAX_BYTES));
        let dead: Vec<_> =
            ask.dead.iter().flat_map(|lease| [&lease.node, &lease.renewal]).collect();
        let [own, ordered] = [ask.purges, &ask.outbox.purges]
            .map(|purges| record::encode(purges).collect::<Vec<_>>());
        call.arg((dead.len(), dead, own.len(), own));
        call.arg((ask.outbox.ids.len(), &ask.outbox.ids, ordered.len(), ordered));

        type Tail = Vec<(u64, Vec<u8>)>;
        type Orders = Vec<(String, Option<Vec<u8>>)>;
        type Raw = (u64, u64, u64, u64, Vec<(String, String)>, Tail, Orders, usize);
        let (epoch, birth, before, sequence, state, tail, orders, orders_waiting): Raw =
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
            orders: Page { is_last: orders.len() == orders_waiting, orders },
            owes_checkpoint: before / CHECKPOINT_EVERY < sequence / CHECKPOINT_EVERY,
        })
    }
}
