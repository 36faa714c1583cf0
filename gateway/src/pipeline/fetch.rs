//! Asking the upstream for a whole response, or to confirm a stale one.

use std::sync::Arc;

use http::StatusCode;
use http::response::Parts;
use keygate_rules::fields::{self, Role};
use keygate_rules::renewal;

use super::miss::Read;
use crate::cache::Entry;
use crate::clock::Moment;
use crate::coherence::Stamp;
use crate::upstream::{Download, Failure, Payload};

pub enum Fetched {
    New(http::Response<Download>),
    /// The entry's body, under this head.
    Confirmed(Parts, Arc<Entry>),
}

/// When a request left for the upstream, and when the head of its response came.
#[derive(Clone, Copy)]
pub struct Trip {
    pub stamp: Stamp,
    pub left: Moment,
    pub arrived: Moment,
}

pub async fn run(read: &Read) -> Result<(Fetched, Trip), Failure> {
    match attempt(read, read.request.inbound.is_get_or_head()).await? {
        Some(fetched) => Ok(fetched),
        None => attempt(read, false).await?.ok_or(Failure::Broken),
    }
}

/// `None` if the upstream confirmed another body than the stale one.
async fn attempt(read: &Read, may_renew: bool) -> Result<Option<(Fetched, Trip)>, Failure> {
    let (request, key) = (&read.request, &read.plan.key);
    let (gateway, upstream) = (&request.gateway, &request.route.upstream);
    let mut head = request.inbound.clone().into_outbound(request.identity.as_deref());
    let slot = upstream.slot().await?;
    let left = Moment::now();
    let stamp = gateway.coherence.stamp(upstream.limits.settle, left);

    // Judged after the stamp is taken, so that no purge falls between the two.
    let stale = gateway.cache.renewable(key, left);
    let stale = stale.filter(|entry| may_renew && entry.audience.includes(read.asker()));
    let stale = stale.and_then(|entry| Some((entry.received()?, entry)));
    // A 304 for the client's copy would leave nothing to store. Where nothing is, it saves a body.
    if stale.is_some() || !gateway.cache.flights.is_uncacheable(key, left) {
        fields::remove_where(&mut head.headers, |name| fields::role(name) == Role::Validator);
    }
    head.headers.extend(stale.as_ref().and_then(|(stored, _)| renewal::condition(stored)));

    let response = slot.send(head, Payload { held: read.plan.body.clone(), rest: None }).await?;
    let trip = Trip { stamp, left, arrived: Moment::now() };
    let Some((stored, entry)) = stale.filter(|_| response.status() == StatusCode::NOT_MODIFIED)
    else {
        return Ok(Some((Fetched::New(response), trip)));
    };
    Ok(renewal::merge(stored, response.headers()).map(|headers| {
        let mut head = http::Response::new(()).into_parts().0;
        (head.status, head.headers) = (entry.status, headers);
        (Fetched::Confirmed(head, entry), trip)
    }))
}
