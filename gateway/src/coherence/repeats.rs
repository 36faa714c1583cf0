//! Purges to be made again later, for writes that the upstream may yet apply.

use std::collections::BTreeMap;
use std::time::Duration;

use keygate_rules::tag::Purge;

use super::backlog::Backlog;
use crate::clock::Moment;

pub const TICK: Duration = Duration::from_millis(500);

/// Bounded, as each backlog is and as delays are: there is one backlog a tick.
#[derive(Default)]
pub struct Repeats(BTreeMap<Moment, Backlog>);

impl Repeats {
    pub fn add(&mut self, purges: &[Purge], due: Moment) {
        let shared = self.0.range(due..due + TICK).next().map(|(moment, _)| *moment);
        self.0.entry(shared.unwrap_or(due + TICK)).or_default().extend(purges.iter().copied());
    }

    /// Removes what is due by `now`, or with `None` everything.
    pub fn take_due(&mut self, now: Option<Moment>) -> Vec<Purge> {
        let later = now.map(|now| self.0.split_off(&now)).unwrap_or_default();
        std::mem::replace(&mut self.0, later)
            .into_values()
            .flat_map(|mut backlog| backlog.take())
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use keygate_rules::tag::Tag;

    use super::*;

    #[test]
    fn purges_come_due_no_earlier_than_asked_and_share_ticks() {
        let at = |millis| Moment::default() + Duration::from_millis(millis);
        let mut repeats = Repeats::default();
        (1000..2000).for_each(|millis| repeats.add(&[Purge::hard(Tag(millis), None)], at(millis)));
        assert!(repeats.0.len() <= 3);
        let due = repeats.take_due(Some(at(1600)));
        assert!(!due.is_empty() && due.iter().all(|purge| purge.tag.0 <= 1600));
        assert_eq!(due.len() + repeats.take_due(None).len(), 1000);
    }
}
