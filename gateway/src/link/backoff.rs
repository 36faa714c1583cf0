use std::mem::{Discriminant, discriminant};
use std::time::Duration;

use super::LinkError;

const FIRST: Duration = Duration::from_millis(20);
const LONGEST: Duration = Duration::from_millis(500);

/// Pauses between attempts to connect, jittered so that a fleet does not return in step.
#[derive(Default)]
pub struct Backoff {
    failures: u32,
    told: Vec<Discriminant<LinkError>>,
}

impl Backoff {
    pub fn reset(&mut self) {
        *self = Self::default();
    }

    /// Whether this outage has had no such error yet, so that it is worth a line in the log.
    pub fn is_news(&mut self, error: &LinkError) -> bool {
        let is_news = !self.told.contains(&discriminant(error));
        self.told.extend(is_news.then(|| discriminant(error)));
        is_news
    }

    pub async fn pause(&mut self) {
        let longest = (FIRST * (1 << self.failures.min(8))).min(LONGEST);
        self.failures = self.failures.saturating_add(1);
        tokio::time::sleep(longest.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
    }
}
