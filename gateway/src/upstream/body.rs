//! Bodies that stream through, and time out when they stall.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::time::Sleep;

use super::Failure;
use crate::clock::{Deadline, Moment};

/// A client's body: what the gateway has read of it, and the rest.
#[derive(Default)]
pub struct Payload {
    pub held: Bytes,
    pub rest: Option<Incoming>,
}

impl From<Incoming> for Payload {
    fn from(body: Incoming) -> Self {
        Self { held: Bytes::new(), rest: Some(body) }
    }
}

impl Payload {
    pub fn is_empty(&self) -> bool {
        self.held.is_empty() && self.rest.as_ref().is_none_or(Incoming::is_end_stream)
    }

    pub fn length(&self) -> Option<u64> {
        let rest = self.rest.as_ref().map_or(Some(0), |rest| rest.size_hint().exact())?;
        Some(self.held.len() as u64 + rest)
    }
}

/// Each frame restarts the upstream's timeout, so a long upload is no stall.
pub struct Upload {
    pub payload: Payload,
    pub timeout: Duration,
    pub deadline: Arc<Deadline>,
}

impl Body for Upload {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Payload { held, rest } = &mut self.payload;
        if !held.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(held)))));
        }
        let Some(rest) = rest else { return Poll::Ready(None) };
        let frame = ready!(Pin::new(rest).poll_frame(context));
        self.deadline.set(Moment::now() + self.timeout);
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.payload.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        self.payload.length().map(SizeHint::with_exact).unwrap_or_default()
    }
}

/// An upstream's body.
pub struct Download {
    body: Incoming,
    /// The longest pause between frames.
    timeout: Option<Duration>,
    stall: Option<Pin<Box<Sleep>>>,
}

impl Download {
    pub fn new(body: Incoming, timeout: Option<Duration>) -> Self {
        Self { body, timeout, stall: None }
    }
}

impl Body for Download {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        if let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(context) {
            self.stall = None;
            return Poll::Ready(frame.map(|frame| frame.map_err(|_| Failure::Broken)));
        }
        let Some(timeout) = self.timeout else { return Poll::Pending };
        ready!(
            self.stall
                .get_or_insert_with(|| Box::pin(tokio::time::sleep(timeout)))
                .as_mut()
                .poll(context)
        );
        Poll::Ready(Some(Err(Failure::Timeout)))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
