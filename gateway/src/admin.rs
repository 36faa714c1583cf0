//! The admin port: health, metrics and purges.

use std::sync::Arc;

use http::{HeaderMap, Method, Request, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use tokio_util::sync::CancellationToken;

use crate::clock::Moment;
use crate::coherence::Consistency;
use crate::identity::{self, Denial};
use crate::listen::{Handler, Peer};
use crate::order::{self, Order};
use crate::pipeline::Gateway;
use crate::respond::{self, Problem, Response};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub struct Admin {
    gateway: Arc<Gateway>,
    /// A hash, whose comparison takes constant time.
    token: Option<blake3::Hash>,
    draining: CancellationToken,
}

impl Handler for Admin {
    async fn handle(self: &Arc<Self>, request: Request<Incoming>, _: Peer) -> Response {
        self.answer(request).await.unwrap_or_else(Problem::into_response)
    }
}

impl Admin {
    pub fn new(gateway: Arc<Gateway>, token: Option<&str>, draining: CancellationToken) -> Self {
        Self { gateway, token: token.map(|token| blake3::hash(token.as_bytes())), draining }
    }

    async fn answer(&self, request: Request<Incoming>) -> Result<Response, Problem> {
        let (head, body) = request.into_parts();
        if head.uri.path().starts_with("/v1/") {
            self.authorize(&head.headers)?;
        }
        let reads = matches!(head.method, Method::GET | Method::HEAD);
        match head.uri.path() {
            "/healthz" | "/readyz" | "/metrics" if !reads => {
                Err(Problem::wrong_method("GET, HEAD"))
            }
            "/readyz" if self.draining.is_cancelled() => {
                Err(Problem::unavailable("the node is shutting down"))
            }
            "/healthz" | "/readyz" => Ok(respond::text(StatusCode::OK, "text/plain", "ok\n")),
            "/metrics" => self.metrics(),
            "/v1/purge" if head.method == Method::POST => self.purge(body).await,
            "/v1/purge" => Err(Problem::wrong_method("POST")),
            _ => Err(Problem::new(StatusCode::NOT_FOUND, "the admin port has no such path")),
        }
    }

    fn authorize(&self, headers: &HeaderMap) -> Result<(), Problem> {
        let off =
            || Problem::new(StatusCode::NOT_FOUND, "`/v1/` is off, as no `admin.token` is set");
        if self.token.ok_or_else(off)? == blake3::hash(identity::bearer_token(headers)?) {
            Ok(())
        } else {
            Err(Denial::Invalid("is not the admin token").into())
        }
    }

    fn metrics(&self) -> Result<Response, Problem> {
        let Gateway { metrics, cache, coherence, .. } = &*self.gateway;
        let (entries, bytes) = cache.l1_usage();
        metrics.l1_entries.set(entries as i64);
        metrics.l1_bytes.set(bytes as i64);
        metrics.lease_held.set(coherence.holds_lease(Moment::now()).into());
        metrics.pending_purges.set(coherence.pending_purges() as i64);
        let text = metrics
            .render()
            .map_err(|error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
        Ok(respond::text(StatusCode::OK, OPEN_METRICS, text))
    }

    async fn purge(&self, body: Incoming) -> Result<Response, Problem> {
        let body = Limited::new(body, order::MAX_BYTES).collect().await.map_err(|error| {
            if error.is::<LengthLimitError>() {
                Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "the body is larger than 1 MiB")
            } else {
                Problem::bad_request(error)
            }
        })?;
        let order = Order::from_json(&body.to_bytes()).map_err(Problem::bad_request)?;
        let routes = self.gateway.routes.iter().map(|route| route.name.as_str());
        order.check_route(routes).map_err(Problem::bad_request)?;
        let purges = order.purges().map_err(Problem::bad_request)?;
        if purges.is_empty() {
            return Err(Problem::bad_request(order::NOTHING_NAMED));
        }
        let recorded = self.gateway.coherence.purge(&purges, Consistency::Strong).await.is_ok();
        self.gateway.metrics.count_purge(recorded);
        if !recorded {
            return Err(Problem::unavailable(
                "the purge is not recorded, as Redis is out of reach; this node will retry it",
            ));
        }
        Ok(respond::text(
            StatusCode::OK,
            "application/json",
            format!("{{\"purged\":{}}}\n", purges.len()),
        ))
    }
}
