use std::time::Duration;

const FIRST: Duration = Duration::from_millis(20);
const LONGEST: Duration = Duration::from_millis(500);

/// Pauses between attempts to connect, jittered so that a fleet does not return in step.
#[derive(Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    pub fn reset(&mut self) {
        self.failures = 0;
    }

    /// Whether a failure now begins an outage, and so is worth a line in the log.
    pub fn is_fresh(&self) -> bool {
        self.failures == 0
    }

    pub async fn pause(&mut self) {
        let longest = (FIRST * (1 << self.failures.min(8))).min(LONGEST);
        self.failures = self.failures.saturating_add(1);
        tokio::time::sleep(longest.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
    }
}
