//! Judging a fetched response, storing it, and sharing it with those who wait for it.

use std::sync::Arc;
use std::time::SystemTime;

use http::header::{DATE, ETAG};
use http::response::Parts;
use http::{HeaderMap, HeaderValue, StatusCode};
use keygate_rules::freshness::Arrival;
use keygate_rules::outcome::{Fill, Refusal};
use keygate_rules::storable::{Exchange, Terms};
use keygate_rules::tag::{self, MAX_TAGS, Tag};
use tokio::sync::oneshot;
use xxhash_rust::xxh3::xxh3_128;

use super::fetch::{self, Fetched, Trip};
use super::leaving;
use super::miss::Read;
use super::spool::{GRACE, Gathered, Spool};
use crate::cache::{Draft, Duty, Entry, Landing};
use crate::clock::Moment;
use crate::coherence::Provenance;
use crate::respond::{self, Body, Problem, Response};
use crate::upstream::{Download, Failure};

/// A fetch, and those whom it owes an answer.
struct Filling {
    read: Read,
    duty: Option<Duty>,
    leader: Option<oneshot::Sender<(Response, Fill)>>,
}

/// A response that may be stored, if its body turns out to fit.
struct Prospect {
    terms: Terms,
    provenance: Provenance,
    received: HeaderMap,
    trip: Trip,
}

/// In a task of its own, so that a client that leaves fails nobody.
pub async fn run(read: Read, duty: Option<Duty>) -> (Response, Fill) {
    let (leader, answered) = oneshot::channel();
    tokio::spawn(Filling { read, duty, leader: Some(leader) }.run());
    answered.await.unwrap_or_else(|_| {
        let problem = Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "the fill ended early");
        (problem.into_response(), Fill::Refused(Refusal::UpstreamFailed))
    })
}

impl Filling {
    async fn run(mut self) {
        let (fetched, trip) = match fetch::run(&self.read).await {
            Ok(fetched) => fetched,
            Err(failure) => return self.fail(failure),
        };
        match fetched {
            Fetched::New(response) => {
                let (head, download) = response.into_parts();
                match self.judge(head, &[], trip) {
                    (head, Ok(prospect)) => self.gather_and_store(head, download, prospect).await,
                    (head, Err(refusal)) => {
                        self.pass_unstored(head, respond::streamed(download), refusal)
                    }
                }
            }
            Fetched::Confirmed(head, stale) => {
                match self.judge(head, stale.provenance.tags(), trip) {
                    (head, Ok(prospect)) => {
                        self.store(head, &stale.body, prospect, Fill::Renewed).await
                    }
                    (head, Err(refusal)) => {
                        self.pass_unstored(head, respond::whole(stale.body.clone()), refusal)
                    }
                }
            }
        }
    }

    /// Also returns the head as it may leave the gateway.
    fn judge(
        &self,
        mut head: Parts,
        earlier_tags: &[Tag],
        trip: Trip,
    ) -> (Parts, Result<Prospect, Refusal>) {
        add_date(&mut head);
        let judged = self.prospect(&head, earlier_tags, trip);
        let response =
            leaving(http::Response::from_parts(head, ()), self.read.request.identity.as_deref());
        (response.into_parts().0, judged)
    }

    fn prospect(
        &self,
        head: &Parts,
        earlier_tags: &[Tag],
        trip: Trip,
    ) -> Result<Prospect, Refusal> {
        let read = &self.read;
        let exchange = Exchange {
            asker: read.asker(),
            status: head.status,
            response: &head.headers,
            arrival: Arrival { at: SystemTime::now(), delay: trip.arrived.since(trip.left) },
            plugin_ttl: read.plan.advice.as_ref().and_then(|advice| advice.ttl),
        };
        let mut terms = exchange.terms(&read.plan.policy)?;

        let mut tags = tag::from_response(&head.headers).ok_or(Refusal::Tags)?;
        tags.extend(read.tags.as_ref().ok_or(Refusal::Tags)?.iter().chain(earlier_tags));
        tags.extend(read.request.subject_tag().filter(|_| terms.audience.is_one_user()));
        let provenance = Provenance::new(trip.stamp, read.request.tenant(), tags);
        if provenance.tags().len() > MAX_TAGS {
            return Err(Refusal::Tags);
        }
        let outage_ttl = read.request.gateway.coherence.outage_ttl(&provenance);
        let longest = outage_ttl.map(|ttl| (trip.left + ttl).since(trip.arrived));
        terms.freshness = terms.freshness.jittered(fastrand::f64()).capped(longest);
        Ok(Prospect { terms, provenance, received: head.headers.clone(), trip })
    }

    async fn gather_and_store(mut self, head: Parts, download: Download, prospect: Prospect) {
        let max_body = self.read.plan.policy.max_body;
        let mut spool = Spool::new(download);
        let mut gathered = spool.gather(max_body, GRACE).await;
        if matches!(gathered, Gathered::Unfinished | Gathered::TooLarge) {
            let fill = if gathered == Gathered::TooLarge {
                Fill::Refused(Refusal::TooLarge)
            } else {
                Fill::Streaming
            };
            self.answer(Response::from_parts(head.clone(), spool.relay()), fill);
            gathered =
                spool.gather(max_body, self.read.request.route.upstream.limits.timeout).await;
        }
        match gathered {
            Gathered::Whole => self.store(head, spool.held(), prospect, Fill::Stored).await,
            Gathered::Unfinished => self.refuse(Refusal::Stream),
            Gathered::TooLarge => self.refuse(Refusal::TooLarge),
            Gathered::Broken => self.fail(Failure::Broken),
        }
        drop(self);
        if let Some(ending) = spool.pass_on().await {
            ending.send().await;
        }
    }

    async fn store(&mut self, mut head: Parts, body: &[u8], prospect: Prospect, fill: Fill) {
        let (Prospect { terms, provenance, received, trip }, key) = (prospect, self.read.plan.key);
        add_etag(&mut head, body);
        let is_ever_fresh = !terms.freshness.remaining.is_zero();
        let (status, headers, received, arrived) =
            (head.status, &head.headers, &received, trip.arrived);
        let Ok(entry) =
            Entry::new(&key, Draft { status, headers, received, body, terms, provenance, arrived })
        else {
            return self.fail(Failure::Broken);
        };
        let (entry, gateway) = (Arc::new(entry), self.read.request.gateway.clone());
        if is_ever_fresh {
            gateway.cache.flights.note_cacheable(&key);
        } else {
            // Each request renews it for itself, so none need wait for another.
            self.refuse(Refusal::Expired);
        }
        let stored = match fill {
            Fill::Renewed if !is_ever_fresh => Ok(()),
            _ => gateway.cache.store(&self.read.name(), &entry).await,
        };
        // The leader gets the upstream's own head, with the cookies and rate limits meant for it.
        let response = Response::from_parts(head, respond::whole(entry.body.clone()));
        self.land(Landing::Fetched { entry, left: trip.left });
        self.answer(response, stored.map_or_else(Fill::Refused, |()| fill));
    }

    fn pass_unstored(&mut self, head: Parts, body: Body, refusal: Refusal) {
        self.refuse(refusal);
        self.answer(Response::from_parts(head, body), Fill::Refused(refusal));
    }

    fn refuse(&mut self, refusal: Refusal) {
        if refusal.is_lasting() {
            self.read
                .request
                .gateway
                .cache
                .flights
                .note_uncacheable(self.read.plan.key, Moment::now());
        }
        self.land(Landing::Unshareable);
    }

    fn fail(&mut self, failure: Failure) {
        self.refuse(Refusal::UpstreamFailed);
        self.answer(Problem::from(failure).into_response(), Fill::Refused(Refusal::UpstreamFailed));
    }

    fn land(&mut self, landing: Landing) {
        if let Some(duty) = self.duty.take() {
            duty.land(landing);
        }
    }

    /// Only the first answer counts.
    fn answer(&mut self, response: Response, fill: Fill) {
        if let Some(leader) = self.leader.take() {
            let (asker, policy) = (self.read.asker(), &self.read.plan.policy);
            let _ = leader.send((respond::conditionally(asker, policy, response), fill));
        }
    }
}

/// RFC 9110 section 6.6.1. Otherwise each hit would be dated anew.
fn add_date(head: &mut Parts) {
    if !head.headers.contains_key(DATE) {
        head.headers.extend(
            HeaderValue::try_from(httpdate::fmt_http_date(SystemTime::now()))
                .map(|now| (DATE, now)),
        );
    }
}

/// Weak, so that no client sends it to the upstream in `If-Match`.
fn add_etag(head: &mut Parts, body: &[u8]) {
    if head.status == StatusCode::OK && !head.headers.contains_key(ETAG) {
        let digest = HeaderValue::try_from(format!("W/\"{:032x}\"", xxh3_128(body)));
        head.headers.extend(digest.map(|etag| (ETAG, etag)));
    }
}
