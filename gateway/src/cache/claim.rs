//! Finding an entry in L2, or else earning the right to fetch it for the whole fleet.

use std::sync::Arc;
use std::time::Duration;

use super::l2::Unavailable;
use super::lock::{Lock, Turn};
use super::{Cache, Entry, Name};
use crate::clock::Moment;
use crate::coherence::{Provenance, Verdict};

/// If this many holders in a row leave no entry, the next is not likely to either.
const MAX_HOLDERS: usize = 3;

pub enum Claim {
    Found(Arc<Entry>),
    /// With no lock if there is none to be had.
    Fetch(Option<Lock>),
}

impl Cache {
    /// `own` describes the asker's request. `patience` bounds the wait for other nodes.
    pub async fn claim(&self, name: &Name, own: &Provenance, patience: Duration) -> Claim {
        let claimed = match self.in_l2(name).await {
            Ok(Some(entry)) => Ok(Claim::Found(entry)),
            Ok(None) => self.contend(name, own, Moment::now() + patience).await,
            Err(unavailable) => Err(unavailable),
        };
        claimed.unwrap_or(Claim::Fetch(None))
    }

    async fn contend(
        &self,
        name: &Name,
        own: &Provenance,
        give_up: Moment,
    ) -> Result<Claim, Unavailable> {
        let (mut holders, mut outdated) = (Vec::new(), None);
        while holders.len() <= MAX_HOLDERS && Moment::now() < give_up {
            let l2 = self.leased_l2().ok_or(Unavailable)?;
            let (bell, fence) = (l2.bells.listen(&name.key), self.l1.fence(&name.key));
            let stamp = self.coherence.stamp(Duration::ZERO, Moment::now());
            let (turn, loaded) = l2.bid(name, stamp, outdated.take()).await?;
            if let Some(entry) = self.promote(name, loaded, fence) {
                return Ok(Claim::Found(entry));
            }
            let holder = match turn {
                Turn::Won(lock) => return Ok(Claim::Fetch(Some(lock))),
                Turn::Unlocked => break,
                Turn::Lost(holder) => holder,
            };
            if holders.is_empty() {
                l2.metrics.waits.inc();
            }
            // A fetch that a purge has overtaken will store nothing.
            if self.coherence.judge(&own.with_stamp(holder.stamp), Moment::now()) != Verdict::Valid
            {
                holders.push(holder.token.clone());
                outdated = Some(holder.token);
                continue;
            }
            if holders.last() != Some(&holder.token) {
                holders.push(holder.token);
            }
            let _ = tokio::time::timeout(holder.expires_in, bell).await;
        }
        Ok(Claim::Fetch(None))
    }
}
