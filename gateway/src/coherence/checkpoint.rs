//! A node's marks, kept in Redis for nodes that come too late for the records behind them.
//!
//! Without it, one busy tenant would push the log's start past every other tenant's entries.
//! The value is a format byte, an 8-byte checksum, and the postcard-encoded position and marks.

use std::sync::Arc;

use redis::AsyncCommands;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::mirror::Mirror;
use crate::clock::Moment;
use crate::link::{Address, LinkError, Topology};

const FORMAT: u8 = 1;
const PREAMBLE_BYTES: usize = 9;

/// Each use opens a link of its own, as megabytes would hold up the lease's.
#[derive(Clone)]
pub struct Checkpoint {
    pub topology: Arc<Topology>,
    pub primary: Address,
    pub key: String,
}

impl Checkpoint {
    pub fn save(self, mirror: &Mirror) {
        let Ok(marks) = mirror.export() else { return };
        let value = [&preamble(mirror, &marks)[..], &marks].concat();
        tokio::spawn(async move {
            let saving = async {
                let mut link = self.topology.open(&self.primary, |_| {}).await?;
                Ok::<(), LinkError>(link.connection.set(&self.key, value).await?)
            };
            if let Err(error) = saving.await {
                tracing::warn!(%error, "could not save the purge log's checkpoint");
            }
        });
    }

    /// If there is none to be had, the mirror takes what it missed to have purged everything.
    pub async fn restore(&self, mirror: &Mirror) {
        let loading = async {
            let mut link = self.topology.open(&self.primary, |_| {}).await.ok()?;
            let value: Vec<u8> = link.connection.get(&self.key).await.ok()?;
            let (found, marks) = value.split_first_chunk()?;
            (*found == preamble(mirror, marks)).then(|| mirror.import(marks, Moment::now()).ok())?
        };
        if loading.await.is_none() {
            tracing::warn!("the purge log has no usable checkpoint; older entries read as misses");
        }
    }
}

/// Seeded by the epoch, so that another epoch's checkpoint reads as corrupt.
fn preamble(mirror: &Mirror, marks: &[u8]) -> [u8; PREAMBLE_BYTES] {
    let mut preamble = [FORMAT; PREAMBLE_BYTES];
    preamble[1..].copy_from_slice(&xxh3_64_with_seed(marks, mirror.position().epoch).to_le_bytes());
    preamble
}
