//! What a majority of the witnesses says, and as of when.

use foldhash::HashMap;

use super::witness::Testimony;
use super::{Address, Layout};
use crate::clock::Moment;

/// Each witness's latest answer.
#[derive(Default)]
pub struct Testimonies(pub HashMap<Address, Testimony>);

pub struct Agreement<'a> {
    pub primary: &'a Address,
    /// Every witness of some majority named it when asked at or after this moment.
    pub as_of: Moment,
    pub layout: &'a Layout,
}

impl Testimonies {
    /// Whether a majority agrees with `witness` on the primary of `hashed`.
    ///
    /// The voters are the `sentinels` or, without any, the primaries that the witness names.
    pub fn agreement_with(
        &self,
        witness: &Address,
        sentinels: &[Address],
        hashed: &str,
    ) -> Option<Agreement<'_>> {
        let layout = &self.0.get(witness)?.layout;
        let primary = layout.primary_of(hashed)?;
        let agreeing = |voter: &Address| {
            self.0.get(voter).filter(|heard| heard.layout.primary_of(hashed) == Some(primary))
        };
        let voters = if sentinels.is_empty() { &layout.primaries } else { sentinels };
        let mut moments: Vec<_> =
            voters.iter().filter_map(agreeing).map(|heard| heard.asked).collect();
        moments.sort_unstable_by(|a, b| b.cmp(a));
        Some(Agreement {
            primary,
            as_of: *moments.get(voters.len() / 2)?,
            // Always one witness's, so that two who differ on other shards do not take turns.
            layout: agreeing(primary).map_or(layout, |heard| &heard.layout),
        })
    }

    pub fn servers_named(&self) -> impl Iterator<Item = &Address> {
        self.0.values().flat_map(|heard| heard.layout.primaries.iter().chain(&heard.replicas))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn at(port: u16) -> Address {
        Address { host: "redis".into(), port }
    }

    fn second(count: u64) -> Moment {
        Moment::default() + Duration::from_secs(count)
    }

    fn heard(all: impl IntoIterator<Item = (u16, u64, Layout)>) -> Testimonies {
        let testimony = |(port, asked, layout)| {
            (at(port), Testimony { asked: second(asked), layout, replicas: Vec::new() })
        };
        Testimonies(all.into_iter().map(testimony).collect())
    }

    #[test]
    fn an_agreement_is_as_old_as_the_oldest_answer_that_it_needs() {
        let (old, new) = (|| Layout::single(at(10)), || Layout::single(at(11)));
        let sentinels = [1, 2, 3, 4].map(at);
        let verdict = |testimonies: Testimonies| {
            let agreement = testimonies.agreement_with(&at(1), &sentinels, "log");
            agreement.map(|agreement| (agreement.primary.port, agreement.as_of))
        };
        let all = heard([(1, 9, old()), (2, 8, old()), (3, 7, old()), (4, 1, old())]);
        assert_eq!(verdict(all), Some((10, second(7))));
        let one_differs = heard([(1, 9, old()), (2, 8, new()), (3, 7, old()), (4, 1, old())]);
        assert_eq!(verdict(one_differs), Some((10, second(1))));
        let half = heard([(1, 9, old()), (2, 8, new()), (3, 7, old())]);
        assert_eq!(verdict(half), None);
    }

    #[test]
    fn a_cluster_primary_that_was_replaced_is_outvoted() {
        let led_by = |port| {
            Layout::new(vec![
                (0..=16_381, at(port)),
                (16_382..=16_382, at(2)),
                (16_383..=16_383, at(3)),
            ])
        };
        let testimonies = heard([(1, 9, led_by(1)), (2, 8, led_by(4)), (3, 7, led_by(4))]);
        let primary = |witness| {
            testimonies.agreement_with(&at(witness), &[], "log").map(|agreed| agreed.primary.port)
        };
        assert_eq!((primary(1), primary(2)), (None, Some(4)));
    }
}
