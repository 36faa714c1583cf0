//! A write: the upstream first, then its purges, and only then the response.

use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderValue, StatusCode};
use hyper::body::{Body, Incoming};
use keygate_rules::outcome::{Bypass, Outcome};
use keygate_rules::tag::{MAX_TAGS, Purge, Tag};
use keygate_rules::write::{self, Effect};
use tokio::sync::oneshot;

use super::spool::{GRACE, Gathered, Spool};
use super::{Answer, Detached, leaving, occasion};
use crate::respond::{self, Problem, Response};
use crate::route::Route;
use crate::upstream::{Download, Failure};

/// When a write of unknown outcome is purged again, in case the upstream applied it late.
const REPEATS: [Duration; 3] =
    [Duration::from_secs(1), Duration::from_secs(5), Duration::from_secs(30)];
const RETRY_EVERY: Duration = Duration::from_millis(100);
const MAX_HELD_BYTES: usize = 256 << 10;

struct Write {
    request: Detached,
    rival: Option<Arc<Route>>,
}

type Client = oneshot::Sender<Response>;

/// In a task of its own, so that a write whose client leaves still purges.
pub async fn answer(request: Detached, rival: Option<Arc<Route>>, body: Incoming) -> Answer {
    let (client, answered) = oneshot::channel();
    request.gateway.writes.clone().spawn(Write { request, rival }.run(body, client));
    let lost = |_| {
        Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "the write ended early").into_response()
    };
    (answered.await.unwrap_or_else(lost), Outcome::Bypass(Bypass::Method))
}

impl Write {
    async fn run(self, body: Incoming, client: Client) {
        let Detached { gateway, route, inbound, identity } = &self.request;
        let head = inbound.clone().into_outbound(identity.as_deref());
        let sent =
            gateway.cut_off.run_until_cancelled(route.upstream.send(head, body.into())).await;
        let (effect, response) = match sent.unwrap_or(Err(Failure::Timeout)) {
            Ok(response) => {
                (Effect::of(response.status()), Ok(leaving(response, identity.as_deref())))
            }
            Err(failure) if failure.may_have_arrived() => (Effect::Unknown, Err(failure)),
            Err(failure) => (Effect::None, Err(failure)),
        };
        let no_headers = HeaderMap::new();
        let purges = self
            .purges(effect, response.as_ref().map_or(&no_headers, |response| response.headers()))
            .await;
        if effect == Effect::Unknown {
            self.purge_later(&purges);
        }
        let response = match response {
            Ok(response) if !purges.is_empty() && !response.body().is_end_stream() => {
                return self.finish_streaming(response, &purges, client).await;
            }
            Ok(response) => response.map(respond::streamed),
            Err(failure) => Problem::from(failure).into_response(),
        };
        self.finish(response, &purges, client).await;
    }

    /// Returns whether the client was promised that the purges are recorded.
    async fn finish(&self, mut response: Response, purges: &[Purge], client: Client) -> bool {
        let recorded = self.purge(purges).await;
        if !recorded {
            response.headers_mut().insert(respond::PURGE, HeaderValue::from_static("pending"));
        }
        let _ = client.send(response);
        recorded
    }

    /// An upstream that is still sending may still be writing, so the end purges as well.
    async fn finish_streaming(
        &self,
        response: http::Response<Download>,
        purges: &[Purge],
        client: Client,
    ) {
        let (head, download) = response.into_parts();
        let mut spool = Spool::new(download);
        let ended_at_once = spool.gather(MAX_HELD_BYTES, GRACE).await == Gathered::Whole;
        let promised = self.finish(Response::from_parts(head, spool.relay()), purges, client).await;
        let cut_off = &self.request.gateway.cut_off;
        let ending = cut_off.run_until_cancelled(spool.pass_on()).await.flatten();
        let recorded = ended_at_once || self.purge(purges).await;
        let Some(ending) = ending else {
            if !ended_at_once {
                self.purge_later(purges);
            }
            return;
        };
        let end = async {
            // It is too late to say `pending`, so the write does not return just yet.
            if promised && !recorded {
                let patience = self.request.route.upstream.limits.timeout;
                let _ = tokio::time::timeout(patience, self.insist_on(purges)).await;
            }
            ending.send().await;
        };
        cut_off.run_until_cancelled(end).await;
    }

    async fn insist_on(&self, purges: &[Purge]) {
        let Detached { gateway, route, .. } = &self.request;
        while gateway.coherence.purge(purges, route.consistency).await.is_err() {
            tokio::time::sleep(RETRY_EVERY).await;
        }
    }

    async fn purges(&self, effect: Effect, response: &HeaderMap) -> Vec<Purge> {
        let Detached { route, inbound, .. } = &self.request;
        // RFC 9875 section 3 makes no exception for an error.
        let mut tags = write::tags_of_invalidation(response);
        let mut purges = Vec::new();
        if effect != Effect::None {
            tags.extend(write::tags_of_target(inbound.path()));
            tags.extend(write::tags_of_locations(
                response,
                &[inbound.host(), route.upstream.authority()],
                inbound.path(),
            ));
            for route in [route].into_iter().chain(&self.rival) {
                purges.extend(self.named_by(route).await);
            }
        }
        purges.extend(tags.into_iter().map(|tag| Purge::hard(tag, self.request.tenant())));
        if purges.len() > MAX_TAGS {
            let reaches_all = purges.iter().any(|purge| purge.tenant.is_none());
            return vec![Purge::hard(Tag::ALL, self.request.tenant().filter(|_| !reaches_all))];
        }
        purges
    }

    /// What a route and its plugin name. Where that cannot be told, it could be anything.
    async fn named_by(&self, route: &Route) -> Vec<Purge> {
        let Detached { inbound, identity, .. } = &self.request;
        let params = route.pattern.params(inbound.host(), inbound.path());
        let mut purges = Vec::new();
        for rule in &route.purges {
            let tenant = self.request.tenant().filter(|_| !rule.all_tenants);
            let tags =
                rule.target.tags(self.request.values(&params)).unwrap_or_else(|| vec![Tag::ALL]);
            purges.extend(tags.into_iter().map(|tag| Purge { tag, tenant, soft: rule.soft }));
        }
        if let Some(plugin) = &route.plugin {
            let named = plugin.on_write(occasion(route, inbound, identity.as_deref())).await;
            purges.extend(
                named.unwrap_or_else(|_| vec![Purge::hard(Tag::ALL, self.request.tenant())]),
            );
        }
        purges
    }

    /// Returns whether the purges are recorded.
    async fn purge(&self, purges: &[Purge]) -> bool {
        if purges.is_empty() {
            return true;
        }
        let gateway = &self.request.gateway;
        let recorded =
            gateway.coherence.purge(purges, self.request.route.consistency).await.is_ok();
        gateway.metrics.count_purge(recorded);
        recorded
    }

    fn purge_later(&self, purges: &[Purge]) {
        for delay in REPEATS {
            self.request.gateway.coherence.purge_again(purges, delay);
        }
    }
}
