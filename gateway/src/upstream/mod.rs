//! Sending requests to an upstream, within its limits.

mod body;
mod client;

use std::sync::Arc;
use std::time::Duration;

use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::request::Parts;
use http::{HeaderValue, Request, Response, Uri, Version};
use hyper::body::Incoming;
use keygate_rules::{fields, storable};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::clock::{Deadline, Moment};
use crate::telemetry::{self, Metrics};
use body::Upload;
pub use body::{Download, Payload};
pub use client::{Client, client_for};

const MAX_QUEUED: usize = 10_000;

pub struct Upstream {
    pub name: String,
    pub url: Uri,
    pub limits: Limits,
    client: Client<Upload>,
    slots: Semaphore,
    queue: Semaphore,
    metrics: Arc<Metrics>,
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub timeout: Duration,
    pub max_concurrency: usize,
    pub queue_timeout: Duration,
    pub settle: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Failure {
    #[error("the upstream is at its concurrency limit")]
    Overloaded,
    #[error("the upstream could not be reached")]
    Unreachable,
    #[error("the upstream did not answer in time")]
    Timeout,
    #[error("the exchange with the upstream broke off")]
    Broken,
}

impl Failure {
    pub fn may_have_arrived(self) -> bool {
        matches!(self, Self::Timeout | Self::Broken)
    }
}

/// The right to send one request. It lasts until the head of the response arrives.
pub struct Slot<'a> {
    upstream: &'a Upstream,
    _permit: SemaphorePermit<'a>,
}

impl Upstream {
    pub fn new(name: String, url: Uri, limits: Limits, metrics: Arc<Metrics>) -> Self {
        let (slots, queue) = (Semaphore::new(limits.max_concurrency), Semaphore::new(MAX_QUEUED));
        Self { name, client: client_for(&url), url, limits, slots, queue, metrics }
    }

    pub fn authority(&self) -> &str {
        self.url.authority().map_or("", http::uri::Authority::as_str)
    }

    pub async fn send(&self, head: Parts, body: Payload) -> Result<Response<Download>, Failure> {
        self.slot().await?.send(head, body).await
    }

    pub async fn slot(&self) -> Result<Slot<'_>, Failure> {
        let queued = async {
            let _place = self.queue.try_acquire().ok()?;
            tokio::time::timeout(self.limits.queue_timeout, self.slots.acquire()).await.ok()?.ok()
        };
        let permit = match self.slots.try_acquire() {
            Ok(permit) => permit,
            Err(_) => queued.await.ok_or_else(|| self.failed(Failure::Overloaded, None))?,
        };
        Ok(Slot { upstream: self, _permit: permit })
    }

    async fn attempt(&self, head: Parts, body: Payload) -> Result<Response<Incoming>, Attempt> {
        let deadline = Arc::new(Deadline::default());
        deadline.set(Moment::now() + self.limits.timeout);
        let upload =
            Upload { payload: body, timeout: self.limits.timeout, deadline: deadline.clone() };
        let mut response = std::pin::pin!(self.client.request(Request::from_parts(head, upload)));
        while deadline.is_ahead_of(Moment::now()) {
            if let Ok(result) =
                tokio::time::timeout(deadline.get().since(Moment::now()), &mut response).await
            {
                return result.map_err(Attempt::Failed);
            }
        }
        Err(Attempt::TimedOut)
    }

    fn failed(
        &self,
        failure: Failure,
        cause: Option<&(dyn std::error::Error + 'static)>,
    ) -> Failure {
        if telemetry::is_worth_logging(&self.metrics.upstream_failures(&self.name, failure.into()))
        {
            tracing::warn!(upstream = self.name, cause = cause.map(telemetry::causes), "{failure}");
        }
        failure
    }
}

enum Attempt {
    TimedOut,
    Failed(hyper_util::client::legacy::Error),
}

impl Slot<'_> {
    pub async fn send(self, mut head: Parts, body: Payload) -> Result<Response<Download>, Failure> {
        let upstream = self.upstream;
        let mut target = upstream.url.clone().into_parts();
        target.path_and_query = head.uri.path_and_query().cloned();
        head.uri = Uri::from_parts(target)
            .map_err(|error| upstream.failed(Failure::Unreachable, Some(&error)))?;
        head.version = Version::HTTP_11;

        if body.length().is_none() {
            // hyper would otherwise take a GET of unknown length to have no body.
            head.headers.remove(CONTENT_LENGTH);
            head.headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        // An upstream may close a pooled connection just as it is reused (RFC 9112 section 9.3.1).
        let spare = (head.method.is_safe() && body.is_empty()).then(|| head.clone());
        let result = match (upstream.attempt(head, body).await, spare) {
            (Err(Attempt::Failed(error)), Some(head)) if !error.is_connect() => {
                upstream.attempt(head, Payload::default()).await
            }
            (result, _) => result,
        };

        let (mut head, body) = match result {
            Ok(response) => response.into_parts(),
            Err(Attempt::TimedOut) => return Err(upstream.failed(Failure::Timeout, None)),
            Err(Attempt::Failed(error)) => {
                let failure =
                    if error.is_connect() { Failure::Unreachable } else { Failure::Broken };
                return Err(upstream.failed(failure, Some(&error)));
            }
        };
        // No upgrade and no transfer coding was asked for, so what follows could not be relayed.
        if head.status.is_informational() || !is_only_chunked(&head.headers) {
            return Err(upstream.failed(Failure::Broken, None));
        }
        if head.headers.contains_key(TRANSFER_ENCODING) {
            head.headers.remove(CONTENT_LENGTH);
        }
        fields::strip_hop_by_hop(&mut head.headers);
        head.version = Version::HTTP_11;
        // An event stream may rightly be silent for long.
        let timeout =
            (!storable::is_event_stream(&head.headers)).then_some(upstream.limits.timeout);
        Ok(Response::from_parts(head, Download::new(body, timeout)))
    }
}

/// Whether the message has no transfer coding but the one that hyper removes.
pub fn is_only_chunked(headers: &http::HeaderMap) -> bool {
    fields::members(headers, &TRANSFER_ENCODING)
        .enumerate()
        .all(|(index, coding)| index == 0 && coding.eq_ignore_ascii_case(b"chunked"))
}
