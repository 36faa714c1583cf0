//! The body of a response to a client.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::body::{Frame, SizeHint};
use tokio::sync::mpsc;

use crate::upstream::{Download, Failure};

/// A connection copies each frame, and keeps a buffer of that size.
pub const MAX_FRAME_BYTES: usize = 64 << 10;

pub enum Body {
    Whole(Bytes),
    Streamed(Download),
    /// Fed by another task.
    Relayed(mpsc::Receiver<Option<Frame<Bytes>>>),
}

/// `None` ends the body. Dropping the feed without it fails the body, so that a client never
/// takes a part for the whole.
pub type Feed = mpsc::Sender<Option<Frame<Bytes>>>;

pub fn whole(bytes: impl Into<Bytes>) -> Body {
    Body::Whole(bytes.into())
}

pub fn streamed(download: Download) -> Body {
    Body::Streamed(download)
}

pub fn relay() -> (Feed, Body) {
    let (feed, frames) = mpsc::channel(2);
    (feed, Body::Relayed(frames))
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        match self.get_mut() {
            Self::Whole(bytes) => {
                let length = bytes.len().min(MAX_FRAME_BYTES);
                Poll::Ready((length > 0).then(|| Ok(Frame::data(bytes.split_to(length)))))
            }
            Self::Streamed(download) => Pin::new(download).poll_frame(context),
            Self::Relayed(frames) => {
                frames.poll_recv(context).map(|fed| fed.ok_or(Failure::Broken).transpose())
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Whole(bytes) => bytes.is_empty(),
            Self::Streamed(download) => download.is_end_stream(),
            Self::Relayed(_) => false,
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Self::Streamed(download) => download.size_hint(),
            Self::Relayed(_) => SizeHint::default(),
        }
    }
}
