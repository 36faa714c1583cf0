//! One request, from top to bottom.
//!
//! ```text
//! read:  admit -> route -> identify -> key -> L1 -> collapse -> L2 -> fleet lock -> fill -> respond
//! write: admit -> route -> identify -> upstream -> purge -> respond
//! ```

mod fetch;
mod fill;
mod miss;
mod read;
mod search;
mod spool;
mod write;

use std::net::IpAddr;
use std::sync::Arc;

use http::header::{ACCESS_CONTROL_REQUEST_METHOD, ORIGIN};
use http::{Method, StatusCode};
use hyper::body::Incoming;
use ipnet::IpNet;
use keygate_rules::outcome::{Bypass, Outcome};
use keygate_rules::tag::{Tag, TenantId};
use keygate_rules::template::Values;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::cache::Cache;
use crate::coherence::Coherence;
use crate::identity::Identity;
use crate::listen::{Handler, Inbound, Peer};
use crate::plugin::Occasion;
use crate::respond::{self, Problem, Response};
use crate::route::{Matched, Route, Routes};
use crate::telemetry::{Metrics, Outcomes};
use crate::upstream::Payload;

pub struct Gateway {
    pub routes: Routes,
    pub cache: Cache,
    pub coherence: Arc<Coherence>,
    pub namespace: String,
    pub trusted_proxies: Vec<IpNet>,
    pub metrics: Arc<Metrics>,
    /// Counts the requests that reach no route.
    pub unrouted: Outcomes,
    pub writes: TaskTracker,
    /// Makes writes stop waiting for the upstream and purge, as the node is about to exit.
    pub cut_off: CancellationToken,
}

/// A request with its route and its verified caller.
struct Request<'a> {
    gateway: &'a Arc<Gateway>,
    route: &'a Arc<Route>,
    inbound: Inbound,
    identity: Option<Arc<Identity>>,
}

/// A [`Request`] that a task of its own can hold.
struct Detached {
    gateway: Arc<Gateway>,
    route: Arc<Route>,
    inbound: Inbound,
    identity: Option<Arc<Identity>>,
}

type Answer = (Response, Outcome);

impl Handler for Gateway {
    fn trusts(&self, address: IpAddr) -> bool {
        self.trusted_proxies.iter().any(|network| network.contains(&address))
    }

    async fn handle(self: &Arc<Self>, request: http::Request<Incoming>, peer: Peer) -> Response {
        let (head, body) = request.into_parts();
        let routed =
            Inbound::admit(head, peer).and_then(|inbound| Ok((self.route(&inbound)?, inbound)));
        let (outcomes, (mut response, outcome)) = match routed {
            Ok((matched, inbound)) => {
                (&matched.route.outcomes, self.answer(matched, inbound, body).await)
            }
            Err(problem) => (&self.unrouted, reject(problem)),
        };
        outcomes.count(outcome);
        respond::add_status(&mut response, outcome);
        response
    }
}

impl Gateway {
    fn route(&self, inbound: &Inbound) -> Result<Matched<'_>, Problem> {
        let announced = preflighted_method(inbound);
        let method = announced.as_ref().unwrap_or(&inbound.head.method);
        let matched = self.routes.find(inbound.host(), method, inbound.path());
        matched.ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "no route matches the request"))
    }

    async fn answer(
        self: &Arc<Self>,
        matched: Matched<'_>,
        inbound: Inbound,
        body: Incoming,
    ) -> Answer {
        let route = matched.route;
        // A browser sends no credentials with a preflight.
        let identity = match route.auth.as_ref().filter(|_| preflighted_method(&inbound).is_none())
        {
            Some(auth) => match auth.identify(&inbound.head.headers).await {
                Ok(identity) => Some(identity),
                Err(denial) => return reject(denial.into()),
            },
            None => None,
        };
        let request = Request { gateway: self, route, inbound, identity };
        // All but a hit is boxed, so that a hit does not pay to move its state.
        match &request.inbound.head.method {
            &Method::GET | &Method::HEAD => read::answer(request, body.into(), matched.odd).await,
            _ if !matched.odd && search::is_one(&request) => {
                Box::pin(search::answer(request, body)).await
            }
            method if method.is_safe() => {
                Box::pin(request.forward(body.into(), Bypass::Method)).await
            }
            _ => Box::pin(write::answer(request.detach(), matched.rival.cloned(), body)).await,
        }
    }
}

impl Request<'_> {
    async fn forward(self, body: Payload, reason: Bypass) -> Answer {
        let head = self.inbound.into_outbound(self.identity.as_deref());
        let response = match self.route.upstream.send(head, body).await {
            Ok(response) => leaving(response.map(respond::streamed), self.identity.as_deref()),
            Err(failure) => Problem::from(failure).into_response(),
        };
        (response, Outcome::Bypass(reason))
    }

    fn detach(self) -> Detached {
        let Self { gateway, route, inbound, identity } = self;
        Detached { gateway: gateway.clone(), route: route.clone(), inbound, identity }
    }
}

impl Detached {
    fn values<'a>(&'a self, params: &'a [(String, String)]) -> Values<'a> {
        let identity = self.identity.as_deref();
        Values {
            params,
            query: self.inbound.query().unwrap_or_default(),
            tenant: identity.and_then(|identity| identity.tenant.as_deref()),
            subject: identity.and_then(|identity| identity.subject.as_deref()),
        }
    }

    fn subject_tag(&self) -> Option<Tag> {
        self.identity.as_ref()?.subject.as_deref().map(Tag::subject)
    }

    fn tenant(&self) -> Option<TenantId> {
        self.identity.as_ref()?.tenant_id
    }
}

fn occasion<'a>(
    route: &'a Route,
    inbound: &'a Inbound,
    identity: Option<&'a Identity>,
) -> Occasion<'a> {
    Occasion { route: &route.name, pattern: &route.pattern, inbound, identity }
}

/// An upstream's response as it may leave the gateway.
fn leaving<B>(mut response: http::Response<B>, identity: Option<&Identity>) -> http::Response<B> {
    if identity.is_some() {
        respond::make_private(response.headers_mut());
    }
    response
}

fn reject(problem: Problem) -> Answer {
    (problem.into_response(), Outcome::Rejected)
}

/// The method of the request that a CORS preflight announces, and whose route it takes.
fn preflighted_method(inbound: &Inbound) -> Option<Method> {
    let head = &inbound.head;
    if head.method != Method::OPTIONS || !head.headers.contains_key(ORIGIN) {
        return None;
    }
    Method::from_bytes(head.headers.get(ACCESS_CONTROL_REQUEST_METHOD)?.as_bytes()).ok()
}
