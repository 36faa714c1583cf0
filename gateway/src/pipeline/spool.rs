//! An upstream's body, held in memory at the upstream's pace and passed on at the client's.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Frame};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::respond::{self, Body, Feed, MAX_FRAME_BYTES};
use crate::upstream::Download;

/// How long the head of a response is held back, in the hope of its whole body.
pub const GRACE: Duration = Duration::from_millis(100);

/// The bytes that all of a node's spools may hold at once.
static BUDGET: Semaphore = Semaphore::const_new(1 << 30);

pub struct Spool {
    download: Download,
    held: Vec<u8>,
    allowance: Vec<SemaphorePermit<'static>>,
    /// The frame that tells a client that it has everything: trailers, or the last of a known length.
    last: Option<Frame<Bytes>>,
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
            allowance: Vec::new(),
            last: None,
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
                let needed =
                    (self.held.len() as u64).saturating_add(self.download.size_hint().lower());
                if needed <= max_bytes as u64 && self.make_room(needed as usize) {
                    self.step().await;
                } else {
                    self.state = Gathered::TooLarge;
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
        for unsent in self.held[self.sent..].chunks(MAX_FRAME_BYTES) {
            feed.send(Some(Frame::data(Bytes::copy_from_slice(unsent)))).await.ok()?;
        }
        (self.held, self.allowance) = Default::default();
        while matches!(self.state, Gathered::Unfinished | Gathered::TooLarge) {
            tokio::select! {
                frame = self.download.frame() => match frame.transpose().ok()? {
                    Some(frame) if frame.is_data() && !self.download.is_end_stream() => {
                        feed.send(Some(frame)).await.ok()?;
                    }
                    last => (self.last, self.state) = (last, Gathered::Whole),
                },
                () = feed.closed() => return None,
            }
        }
        (self.state == Gathered::Whole).then_some(Ending { feed, last: self.last })
    }

    /// Charges the budget for the buffer, once it can hold `bytes`.
    fn make_room(&mut self, bytes: usize) -> bool {
        let charged: usize = self.allowance.iter().map(SemaphorePermit::num_permits).sum();
        let owed = bytes.max(self.held.capacity()).saturating_sub(charged);
        if owed > 0 {
            let Ok(permit) = BUDGET.try_acquire_many(owed.try_into().unwrap_or(u32::MAX)) else {
                return false;
            };
            self.allowance.push(permit);
            self.held.reserve_exact(bytes - self.held.len());
        }
        true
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
            Ok(Some(Err(trailers))) => (self.last, self.state) = (Some(trailers), Gathered::Whole),
            Ok(None) => self.state = Gathered::Whole,
            Err(_) => self.state = Gathered::Broken,
        }
    }
}

/// The client has all of a body but its end.
pub struct Ending {
    feed: Feed,
    last: Option<Frame<Bytes>>,
}

impl Ending {
    pub async fn send(self) {
        for frame in self.last.map(Some).into_iter().chain([None]) {
            let _ = self.feed.send(frame).await;
        }
    }
}
