//! A read with a body, such as a POST to a route that lists it under `cache.methods`.

use http::StatusCode;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use keygate_rules::fields::Role;
use keygate_rules::outcome::Bypass;

use super::{Answer, Request, read, reject};
use crate::respond::Problem;
use crate::upstream::Payload;

const MAX_BODY_BYTES: usize = 256 << 10;

/// With a method override, the upstream may take it for a write.
pub fn is_one(request: &Request<'_>) -> bool {
    let inbound = &request.inbound;
    request.route.read_methods.contains(&inbound.head.method) && !inbound.has(Role::Override)
}

pub async fn answer(request: Request<'_>, body: Incoming) -> Answer {
    // These conditions mean other things than on a GET (RFC 9110 section 13.1.2).
    if request.inbound.has(Role::Validator) {
        return request.forward(body.into(), Bypass::Precondition).await;
    }
    match tokio::time::timeout(request.route.upstream.limits.timeout, hold(body)).await {
        Ok(Ok(payload)) => read::answer(request, payload, false).await,
        Ok(Err(_)) => reject(Problem::bad_request("the request's body broke off")),
        Err(_) => reject(Problem::new(
            StatusCode::REQUEST_TIMEOUT,
            "the request's body did not arrive in time",
        )),
    }
}

/// Stops once the body shows itself too large to be keyed.
async fn hold(mut body: Incoming) -> hyper::Result<Payload> {
    let mut held = Vec::new();
    while (held.len() as u64).saturating_add(body.size_hint().lower()) <= MAX_BODY_BYTES as u64 {
        match body.frame().await.transpose()? {
            Some(frame) => held.extend_from_slice(frame.data_ref().map_or(&[], |data| data)),
            None => return Ok(Payload { held: held.into(), rest: None }),
        }
    }
    Ok(Payload { held: held.into(), rest: Some(body) })
}
