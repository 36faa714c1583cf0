//! Responses as they leave the gateway.

mod body;
mod problem;

use std::sync::LazyLock;

use bytes::Bytes;
use http::header::{AGE, CACHE_CONTROL, CONTENT_RANGE};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use keygate_rules::directives::Directives;
use keygate_rules::outcome::Outcome;
use keygate_rules::policy::Policy;
use keygate_rules::range::{self, Selection};
use keygate_rules::vary::Asker;
use keygate_rules::{conditional, fields};

use crate::cache::Entry;
use crate::clock::Moment;
pub use body::{Body, Feed, MAX_FRAME_BYTES, relay, streamed, whole};
pub use problem::Problem;

pub type Response = http::Response<Body>;

const CACHE_STATUS: HeaderName = HeaderName::from_static("cache-status");
pub const PURGE: HeaderName = HeaderName::from_static("keygate-purge");

pub fn text(status: StatusCode, content_type: &'static str, text: impl Into<Bytes>) -> Response {
    let mut response = Response::new(whole(text));
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(http::header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

pub fn from_entry(entry: &Entry, now: Moment) -> Response {
    let mut response = Response::new(whole(entry.body.clone()));
    *response.status_mut() = entry.status;
    let headers = response.headers_mut();
    headers.reserve(entry.headers.len() + 2);
    for (name, value) in &entry.headers {
        headers.append(name.clone(), value.clone());
    }
    headers.insert(AGE, entry.age(now).as_secs().into());
    response
}

/// A 304 in place of a response that the client already has.
pub fn conditionally(asker: Asker<'_>, policy: &Policy, mut response: Response) -> Response {
    if conditional::is_not_modified(asker, policy, response.status(), response.headers()) {
        *response.status_mut() = StatusCode::NOT_MODIFIED;
        *response.body_mut() = whole(Bytes::new());
        response.extensions_mut().clear();
        fields::remove_where(response.headers_mut(), conditional::describes_body);
    }
    response
}

/// `body` is the whole of the response's.
pub fn narrow_to_range(asker: Asker<'_>, body: &Bytes, response: &mut Response) {
    if response.status() != StatusCode::OK || !conditional::allows_range(asker, response.headers())
    {
        return;
    }
    let (status, span, part) = match range::select(asker.headers, body.len()) {
        Selection::Whole => return,
        Selection::Part(part) => (
            StatusCode::PARTIAL_CONTENT,
            format!("{}-{}", part.start, part.end - 1),
            body.slice(part),
        ),
        Selection::Unsatisfiable => {
            // The body's own headers would let a later cache take this for it.
            *response = text(StatusCode::OK, "text/plain", "");
            (StatusCode::RANGE_NOT_SATISFIABLE, "*".to_owned(), Bytes::new())
        }
    };
    let described = HeaderValue::try_from(format!("bytes {span}/{}", body.len()));
    response.headers_mut().extend(described.map(|line| (CONTENT_RANGE, line)));
    *response.status_mut() = status;
    *response.body_mut() = whole(part);
}

/// No purge reaches a browser or a CDN, so neither may reuse an authenticated response unasked.
pub fn make_private(headers: &mut HeaderMap) {
    let no_store = Directives::parse(headers).no_store;
    fields::remove_where(headers, |name| {
        let name = name.as_str();
        name.ends_with("-cache-control")
            || matches!(
                name,
                "expires"
                    | "surrogate-control"
                    | "edge-control"
                    | "x-accel-expires"
                    | "surrogate-key"
                    | "cache-tag"
            )
    });
    let directives = if no_store { "private, no-cache, no-store" } else { "private, no-cache" };
    headers.insert(CACHE_CONTROL, HeaderValue::from_static(directives));
}

/// Appended, as caches nearer the upstream come first (RFC 9211 section 2).
pub fn add_status(response: &mut Response, outcome: Outcome) {
    // Leaked once, so that cloning a value touches no shared counter.
    static STATUSES: LazyLock<Box<[HeaderValue]>> = LazyLock::new(|| {
        Outcome::all().map(|outcome| HeaderValue::from_static(outcome.to_string().leak())).collect()
    });
    response.headers_mut().append(CACHE_STATUS, STATUSES[outcome.index()].clone());
}
