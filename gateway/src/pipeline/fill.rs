//! Fetching a response, storing it, and sharing it with those who wait for it.

use std::sync::Arc;
use std::time::SystemTime;

use http::header::DATE;
use http::response::Parts;
use http::{HeaderValue, StatusCode};
use keygate_rules::fields::{self, Role};
use keygate_rules::freshness::Arrival;
use keygate_rules::outcome::{Fill, Refusal};
use keygate_rules::storable::{Exchange, Terms};
use keygate_rules::tag::{self, MAX_TAGS};
use tokio::sync::oneshot;

use super::leaving;
use super::miss::Read;
use super::spool::{GRACE, Gathered, Spool};
use crate::cache::{Draft, Duty, Entry, Landing};
use crate::clock::Moment;
use crate::coherence::{Provenance, Stamp};
use crate::respond::{self, Problem, Response};
use crate::upstream::{Download, Failure};

/// A fetch, and those whom it owes an answer.
struct Filling {
    read: Read,
    duty: Option<Duty>,
    leader: Option<oneshot::Sender<(Response, Fill)>>,
}

/// When a request left for the upstream, and when the head of its response came.
#[derive(Clone, Copy)]
struct Trip {
    stamp: Stamp,
    left: Moment,
    arrived: Moment,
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
        let (response, trip) = match self.fetch().await {
            Ok(fetched) => fetched,
            Err(failure) => return self.fail(failure),
        };
        let judged = self.judge(&response, trip);
        let response = leaving(response, self.read.request.identity.as_deref());
        match judged {
            Ok((terms, provenance)) => {
                self.gather_and_store(response, terms, provenance, trip).await
            }
            Err(refusal) => {
                self.refuse(refusal);
                self.answer(response.map(respond::streamed), Fill::Refused(refusal));
            }
        }
    }

    async fn fetch(&self) -> Result<(http::Response<Download>, Trip), Failure> {
        let request = &self.read.request;
        let (gateway, upstream) = (&request.gateway, &request.route.upstream);
        let mut head = request.inbound.clone().into_outbound(request.identity.as_deref());
        // A 304 would leave nothing to store. Where nothing is stored, it saves a body.
        if !gateway.cache.flights.is_uncacheable(&self.read.plan.key, Moment::now()) {
            fields::remove_where(&mut head.headers, |name| fields::role(name) == Role::Validator);
        }
        let slot = upstream.slot().await?;
        let left = Moment::now();
        let stamp = gateway.coherence.stamp(upstream.limits.settle, left);
        let response = slot.send(head, None).await?;
        Ok((response, Trip { stamp, left, arrived: Moment::now() }))
    }

    fn judge(
        &self,
        response: &http::Response<Download>,
        trip: Trip,
    ) -> Result<(Terms, Provenance), Refusal> {
        let read = &self.read;
        let exchange = Exchange {
            asker: read.asker(),
            status: response.status(),
            response: response.headers(),
            arrival: Arrival { at: SystemTime::now(), delay: trip.arrived.since(trip.left) },
            plugin_ttl: read.plan.advice.as_ref().and_then(|advice| advice.ttl),
        };
        let mut terms = exchange.terms(&read.plan.policy)?;
        terms.freshness = terms.freshness.jittered(fastrand::f64());

        let mut tags = tag::from_response(response.headers()).ok_or(Refusal::Tags)?;
        tags.extend(read.tags.as_ref().ok_or(Refusal::Tags)?);
        tags.extend(read.request.subject_tag().filter(|_| terms.audience.is_one_user()));
        let provenance = Provenance::new(trip.stamp, read.request.tenant(), tags);
        let outage_ttl = read.request.gateway.coherence.outage_ttl(&provenance);
        terms.freshness =
            terms.freshness.capped(outage_ttl.map(|ttl| (trip.left + ttl).since(trip.arrived)));
        if provenance.tag_count() > MAX_TAGS { Err(Refusal::Tags) } else { Ok((terms, provenance)) }
    }

    async fn gather_and_store(
        mut self,
        response: http::Response<Download>,
        terms: Terms,
        provenance: Provenance,
        trip: Trip,
    ) {
        let (mut head, download) = response.into_parts();
        add_date(&mut head);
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
            Gathered::Whole => {
                let (status, headers, arrived) = (head.status, &head.headers, trip.arrived);
                let draft =
                    Draft { status, headers, body: spool.held(), terms, provenance, arrived };
                match Entry::new(&self.read.plan.key, draft) {
                    Ok(entry) => self.store(Arc::new(entry), head, trip).await,
                    Err(_) => self.fail(Failure::Broken),
                }
            }
            Gathered::Unfinished => self.refuse(Refusal::Stream),
            Gathered::TooLarge => self.refuse(Refusal::TooLarge),
            Gathered::Broken => self.fail(Failure::Broken),
        }
        drop(self);
        if let Some(ending) = spool.pass_on().await {
            ending.send().await;
        }
    }

    async fn store(&mut self, entry: Arc<Entry>, head: Parts, trip: Trip) {
        let cache = &self.read.request.gateway.cache;
        cache.flights.note_cacheable(&self.read.plan.key);
        let stored = cache.store(&self.read.name(), &entry).await;
        // The leader gets the upstream's own head, with the cookies and rate limits meant for it.
        let response = Response::from_parts(head, respond::whole(entry.body.clone()));
        self.land(Landing::Fetched { entry, left: trip.left });
        self.answer(response, stored.map_or_else(Fill::Refused, |()| Fill::Stored));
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
