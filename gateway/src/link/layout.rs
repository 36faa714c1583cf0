//! Which primary holds which keys.

use std::ops::RangeInclusive;

use super::Address;

const SLOTS: u16 = 16_384;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layout {
    pub primaries: Vec<Address>,
    /// Sorted, each with an index into `primaries`.
    ranges: Vec<(RangeInclusive<u16>, usize)>,
}

impl Layout {
    pub fn single(primary: Address) -> Self {
        Self::new(vec![(0..=SLOTS - 1, primary)])
    }

    pub fn new(mut ranges: Vec<(RangeInclusive<u16>, Address)>) -> Self {
        ranges.sort_unstable_by_key(|(slots, _)| *slots.start());
        let mut layout = Self::default();
        for (slots, primary) in ranges {
            let known = layout.primaries.iter().position(|known| *known == primary);
            layout.ranges.push((slots, known.unwrap_or(layout.primaries.len())));
            layout.primaries.extend(known.is_none().then_some(primary));
        }
        layout
    }

    /// An index into `primaries`. `hashed` is a key's hash tag, or a whole key that has none.
    pub fn shard_of(&self, hashed: &str) -> Option<usize> {
        let slot = crc16::State::<crc16::XMODEM>::calculate(hashed.as_bytes()) % SLOTS;
        let later = self.ranges.partition_point(|(slots, _)| *slots.end() < slot);
        self.ranges.get(later).filter(|(slots, _)| slots.contains(&slot)).map(|(_, shard)| *shard)
    }

    pub fn primary_of(&self, hashed: &str) -> Option<&Address> {
        self.primaries.get(self.shard_of(hashed)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_goes_to_the_primary_of_its_slot_or_to_none() {
        let at = |port| Address { host: "redis".into(), port };
        // The cluster specification gives 0x31C3 for this text.
        let (key, slot) = ("123456789", 0x31C3);
        let around = [(slot + 1..=SLOTS - 1, at(1)), (0..=slot - 1, at(1))];
        assert_eq!(Layout::new(around.to_vec()).primary_of(key), None);
        let layout = Layout::new([&around[..], &[(slot..=slot, at(2))]].concat());
        assert_eq!(layout.primary_of(key), Some(&at(2)));
        assert_eq!(layout.primaries, [at(1), at(2)]);
    }
}
