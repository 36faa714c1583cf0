//! A read that L1 could not answer: it shares a fetch, asks L2, or fills.

use std::sync::Arc;
use std::time::Duration;

use http::Method;
use http::header::RANGE;
use keygate_rules::directives::Directives;
use keygate_rules::outcome::{Bypass, Fill, Miss, Outcome, Tier};
use keygate_rules::tag::{MAX_TAGS, Tag};
use keygate_rules::vary::Asker;

use super::read::{self, Plan};
use super::{Answer, Detached, Request, fill};
use crate::cache::{Claim, Duty, Entry, Flight, Landing, Lookup, Name, Role};
use crate::clock::Moment;
use crate::coherence::{Provenance, Verdict};
use crate::upstream::Payload;

/// A round ends in a flight that was outdated, or in another request's variant.
const MAX_ROUNDS: usize = 6;

pub struct Read {
    pub request: Detached,
    pub plan: Plan,
    arrived: Moment,
    /// The entry's tags, as far as the request tells. `None` if they cannot all be kept.
    pub tags: Option<Vec<Tag>>,
}

enum Round {
    Found(Arc<Entry>, Outcome),
    Fetch(Option<Duty>),
    Again,
    Abandoned,
}

impl Read {
    pub fn new(request: Detached, plan: Plan, arrived: Moment) -> Self {
        let tags = tags_of(&request, &plan);
        Self { request, plan, arrived, tags }
    }

    pub async fn answer(mut self, mut miss: Miss) -> Answer {
        let (mut duty, mut rounds) = (None, 0);
        while rounds < MAX_ROUNDS {
            rounds += 1;
            match self.round(miss).await {
                Round::Found(entry, outcome) if entry.audience.includes(self.asker()) => {
                    let (method, policy) = (&self.request.inbound.head.method, &self.plan.policy);
                    return (
                        read::serve(&entry, method, self.asker(), policy, Moment::now()),
                        outcome,
                    );
                }
                Round::Found(entry, _) => {
                    self.plan.key = entry.audience.variant_key(&self.plan.key, self.asker());
                    miss = Miss::VaryMiss;
                }
                Round::Fetch(taken) => {
                    duty = taken;
                    break;
                }
                // Leaders whose clients give up must not wear out their waiters' rounds.
                Round::Abandoned if Moment::now() < self.arrived + self.patience() => rounds -= 1,
                Round::Abandoned | Round::Again => {}
            }
        }
        if !self.may_fill() {
            let Detached { gateway, route, inbound, identity } = self.request;
            let request = Request { gateway: &gateway, route: &route, inbound, identity };
            return request
                .forward(Payload { held: self.plan.body, rest: None }, Bypass::NoFill)
                .await;
        }
        let (response, fill) = fill::run(self, duty).await;
        (response, Outcome::Miss(miss, fill))
    }

    async fn round(&self, miss: Miss) -> Round {
        let (cache, coherence) = (&self.request.gateway.cache, &self.request.gateway.coherence);
        let (key, now) = (self.plan.key, Moment::now());
        let found = |(entry, tier)| Round::Found(entry, Outcome::Hit(tier));
        if cache.flights.is_uncacheable(&key, now) {
            return Round::Fetch(None);
        }
        if !self.may_fill() {
            let stored = match self.in_l1().await {
                Some(entry) => Some((entry, Tier::L1)),
                None => {
                    cache.in_l2(&self.name()).await.ok().flatten().map(|entry| (entry, Tier::L2))
                }
            };
            return stored.map_or(Round::Fetch(None), found);
        }

        let stamp = coherence.stamp(Duration::ZERO, now);
        let provenance =
            Provenance::new(stamp, self.request.tenant(), self.tags.clone().unwrap_or_default());
        let is_current = |flight: &Flight| {
            matches!(coherence.judge(&flight.provenance, now), Verdict::Valid | Verdict::Unknown)
        };
        match cache.flights.board(key, provenance, is_current) {
            Role::Lead(duty) => self.lead(duty).await,
            Role::Wait(flight) => match self.wait_for(&flight).await {
                Landing::Found(entry, tier) if cache.is_servable(&entry, Moment::now()) => {
                    found((entry, tier))
                }
                // A fetch that left after this request came is as good as its own, even without a lease.
                Landing::Fetched { entry, left }
                    if left > self.arrived || cache.is_servable(&entry, Moment::now()) =>
                {
                    Round::Found(entry, Outcome::Miss(miss, Fill::Collapsed))
                }
                Landing::Unshareable => Round::Fetch(None),
                Landing::Abandoned => Round::Abandoned,
                _ => Round::Again,
            },
        }
    }

    async fn wait_for(&self, flight: &Flight) -> Landing {
        self.request.gateway.metrics.waits.inc();
        flight.landing().await
    }

    async fn lead(&self, mut duty: Duty) -> Round {
        let cache = &self.request.gateway.cache;
        let (entry, tier) = match self.in_l1().await {
            Some(entry) => (entry, Tier::L1),
            None => match cache.claim(&self.name(), duty.provenance(), self.patience()).await {
                Claim::Found(entry) => (entry, Tier::L2),
                Claim::Fetch(lock) => {
                    duty.lock = lock;
                    return Round::Fetch(Some(duty));
                }
            },
        };
        duty.land(Landing::Found(entry.clone(), tier));
        Round::Found(entry, Outcome::Hit(tier))
    }

    /// L1 is asked again, as a flight may have landed since.
    async fn in_l1(&self) -> Option<Arc<Entry>> {
        let cache = &self.request.gateway.cache;
        match cache.in_l1(&self.plan.key, Moment::now()) {
            Lookup::Fresh(entry) => Some(entry),
            Lookup::Untracked(entry) if cache.retrack(&self.name(), &entry).await => {
                Some(entry).filter(|entry| cache.is_servable(entry, Moment::now()))
            }
            _ => None,
        }
    }

    /// How long another's fetch is worth waiting for.
    fn patience(&self) -> Duration {
        self.request.route.upstream.limits.timeout
    }

    /// RFC 9111 section 5.2.1.5. A response to `HEAD` or to a range has no whole body to store.
    fn may_fill(&self) -> bool {
        let head = &self.request.inbound.head;
        head.method != Method::HEAD
            && !head.headers.contains_key(RANGE)
            && !Directives::parse(&head.headers).no_store
    }

    pub fn name(&self) -> Name {
        let Detached { gateway, route, identity, .. } = &self.request;
        let tenant = identity.as_ref().and_then(|identity| identity.tenant_label());
        Name::new(&gateway.namespace, &route.name, self.plan.policy.version, tenant, self.plan.key)
    }

    pub fn asker(&self) -> Asker<'_> {
        read::asker(&self.request.inbound, self.request.identity.as_deref())
    }
}

fn tags_of(request: &Detached, plan: &Plan) -> Option<Vec<Tag>> {
    let Detached { route, inbound, .. } = request;
    let mut tags = vec![Tag::route(&route.name), Tag::path(inbound.path())];
    tags.extend(request.subject_tag().filter(|_| plan.scope.is_some_and(|scope| scope.per_user)));
    tags.extend(plan.advice.iter().flat_map(|advice| &advice.tags));
    if !plan.policy.tags.is_empty() {
        let params = route.pattern.params(inbound.host(), inbound.path());
        for template in &plan.policy.tags {
            tags.extend(template.tags(request.values(&params))?);
        }
    }
    (tags.len() <= MAX_TAGS).then_some(tags)
}
