//! A body that another task feeds.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::body::Frame;
use tokio::sync::mpsc;

use super::{Body, BoxError};

/// `None` ends the body. Dropping the feed without it fails the body, so that a client never
/// takes a part for the whole.
pub type Feed = mpsc::Sender<Option<Frame<Bytes>>>;

pub fn relay() -> (Feed, Body) {
    let (feed, frames) = mpsc::channel(2);
    (feed, super::streamed(Relay(frames)))
}

struct Relay(mpsc::Receiver<Option<Frame<Bytes>>>);

impl hyper::body::Body for Relay {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        self.0.poll_recv(context).map(|fed| match fed {
            Some(frame) => frame.map(Ok),
            None => Some(Err("the upstream's body broke off".into())),
        })
    }
}
