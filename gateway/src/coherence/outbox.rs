//! Purge orders that applications add to a Redis stream, on their way into the purge log.
//!
//! One exchange reads a page of them. The next appends their purges and deletes them, in one step.

use std::sync::Arc;

use keygate_rules::tag::Purge;

use super::backlog::Backlog;
use crate::clock::Moment;
use crate::order::Order;
use crate::telemetry::{self, Metrics};

/// As the log's script returns it.
pub struct Page {
    /// Each with its id. The text is absent if the stream's entry has another shape.
    pub orders: Vec<(String, Option<Vec<u8>>)>,
    pub is_last: bool,
}

pub struct Outbox {
    pub ids: Vec<String>,
    pub purges: Vec<Purge>,
    /// When the page in hand was asked for, if it was all that the outbox held.
    read_whole: Option<Moment>,
    /// Every order that was added before this moment is in the log.
    pub drained: Option<Moment>,
    metrics: Arc<Metrics>,
}

impl Outbox {
    pub fn new(metrics: Arc<Metrics>) -> Self {
        Self { ids: Vec::new(), purges: Vec::new(), read_whole: None, drained: None, metrics }
    }

    /// `page` is the reply to an exchange that was `sent` with the page in hand.
    pub fn turn_to(&mut self, page: Page, sent: Moment) {
        let emptied = page.orders.is_empty().then_some(sent);
        self.drained = emptied.or(self.read_whole).or(self.drained);
        self.read_whole = page.is_last.then_some(sent);

        let mut purges = Backlog::default();
        self.ids.clear();
        for (id, json) in page.orders {
            let read = purges_in(json.as_deref());
            purges.extend(read.unwrap_or_else(|cause| self.unreadable(&id, &cause)));
            self.ids.push(id);
        }
        self.purges = purges.take();
    }

    /// It could have meant anything.
    fn unreadable(&self, id: &str, cause: &str) -> Vec<Purge> {
        if telemetry::is_worth_logging(&self.metrics.unreadable_orders) {
            let cause = without_quoted(cause);
            tracing::error!(id, cause, "purging everything for an unreadable order in the outbox");
        }
        vec![Purge::EVERYTHING]
    }
}

fn purges_in(json: Option<&[u8]>) -> Result<Vec<Purge>, String> {
    let json = json.ok_or("expected the one field `purge`, with up to 1 MiB of JSON")?;
    Order::from_json(json).map_err(|error| error.to_string())?.purges()
}

/// What a message quotes may be a subject or a query, which no log may hold.
fn without_quoted(message: &str) -> String {
    match message.split_once('"').zip(message.rsplit_once('"')) {
        Some(((before, _), (_, after))) => format!("{before}\"…\"{after}"),
        None => message.to_owned(),
    }
}
