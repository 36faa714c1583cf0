//! An upstream's body, held in memory at the upstream's pace and passed on at the client's.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Frame};

use crate::respond::{self, Body, Feed};
use crate::upstream::Download;

/// How long the head of a response is held back, in the hope of its whole body.
pub const GRACE: Duration = Duration::from_millis(100);

const MAX_FRAME_BYTES: usize = 64 << 10;

pub struct Spool {
    download: Download,
    held: Vec<u8>,
    trailers: Option<Frame<Bytes>>,
    /// How much of `held` the client has.
    sent: usize,
    feed: Option<Feed>,
    state: Gathered,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gathered {
    Whole,
    Unfinished,
    TooLarge,
    Broken,
}

impl Spool {
    pub fn new(download: Download) -> Self {
        Self {
            download,
            held: Vec::new(),
            trailers: None,
            sent: 0,
            feed: None,
            state: Gathered::Unfinished,
        }
    }

    pub fn held(&self) -> &[u8] {
        &self.held
    }

    /// Reads for up to `patience`, whether or not the client keeps up.
    pub async fn gather(&mut self, max_bytes: usize, patience: Duration) -> Gathered {
        let reading = async {
            while self.state == Gathered::Unfinished {
                let announced = self.download.size_hint().lower();
                if (self.held.len() as u64).saturating_add(announced) > max_bytes as u64 {
                    self.state = Gathered::TooLarge;
                } else {
                    self.held.reserve(announced as usize);
                    self.step().await;
                }
            }
        };
        let _ = tokio::time::timeout(patience, reading).await;
        self.state
    }

    /// The body for the client, which is fed by [`Spool::gather`] and [`Spool::pass_on`].
    pub fn relay(&mut self) -> Body {
        let (feed, body) = respond::relay();
        self.feed = Some(feed);
        body
    }

    /// Gives the client the rest, without holding it. Dropping the result fails the body.
    pub async fn pass_on(mut self) -> Option<Ending> {
        let feed = self.feed.take()?;
        let unsent = Bytes::from(self.held).slice(self.sent..);
        if !unsent.is_empty() {
            feed.send(Some(Frame::data(unsent))).await.ok()?;
        }
        while matches!(self.state, Gathered::Unfinished | Gathered::TooLarge) {
            tokio::select! {
                frame = self.download.frame() => match frame.transpose().ok()? {
                    Some(frame) if frame.is_data() => feed.send(Some(frame)).await.ok()?,
                    trailers => (self.trailers, self.state) = (trailers, Gathered::Whole),
                },
                () = feed.closed() => return None,
            }
        }
        (self.state == Gathered::Whole).then_some(Ending { feed, trailers: self.trailers })
    }

    async fn step(&mut self) {
        let room = async {
            self.feed.as_ref().filter(|_| self.sent < self.held.len())?.reserve().await.ok()
        };
        let frame = tokio::select! {
            biased;
            Some(room) = room => {
                let end = self.held.len().min(self.sent + MAX_FRAME_BYTES);
                room.send(Some(Frame::data(Bytes::copy_from_slice(&self.held[self.sent..end]))));
                self.sent = end;
                return;
            }
            frame = self.download.frame() => frame,
        };
        match frame.transpose().map(|frame| frame.map(Frame::into_data)) {
            // Copied, as a small frame would keep its connection's whole buffer alive.
            Ok(Some(Ok(data))) => self.held.extend_from_slice(&data),
            Ok(Some(Err(trailers))) => {
                (self.trailers, self.state) = (Some(trailers), Gathered::Whole)
            }
            Ok(None) => self.state = Gathered::Whole,
            Err(_) => self.state = Gathered::Broken,
        }
    }
}

/// The client has all of a body but its end.
pub struct Ending {
    feed: Feed,
    trailers: Option<Frame<Bytes>>,
}

impl Ending {
    pub async fn send(self) {
        for frame in self.trailers.map(Some).into_iter().chain([None]) {
            let _ = self.feed.send(frame).await;
        }
    }
}
