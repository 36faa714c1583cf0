//! Unambiguous digests of sequences of parts.

use std::fmt;
use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};

/// A BLAKE3 digest.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest([u8; 32]);

impl Digest {
    pub fn as_bytes(&self) -> &[u8; 32] {
        &self.0
    }

    /// The first 64 bits, for uses where a collision only costs a miss.
    pub fn short(&self) -> u64 {
        u64::from_le_bytes(std::array::from_fn(|index| self.0[index]))
    }

    pub fn from_hex(hex: &[u8]) -> Option<Self> {
        blake3::Hash::from_hex(hex).ok().map(|hash| Self(hash.into()))
    }
}

impl Hash for Digest {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.short());
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&blake3::Hash::from(self.0).to_hex())
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Length-prefixed parts, so that (`ab`, `c`) and (`a`, `bc`) differ.
///
/// A list of varying length must be preceded by [`Parts::number`], or come last.
#[derive(Default)]
pub struct Parts(smallvec::SmallVec<[u8; 256]>);

impl Parts {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn part(&mut self, part: impl AsRef<[u8]>) -> &mut Self {
        let part = part.as_ref();
        self.number(part.len() as u64);
        self.0.extend_from_slice(part);
        self
    }

    pub fn optional(&mut self, part: Option<impl AsRef<[u8]>>) -> &mut Self {
        match part {
            Some(part) => self.number(1).part(part),
            None => self.number(0),
        }
    }

    pub fn list<P: AsRef<[u8]>>(&mut self, parts: impl IntoIterator<Item = P>) -> &mut Self {
        for part in parts {
            self.number(1).part(part);
        }
        self.number(0)
    }

    /// LEB128, which keeps a usual key within few hash blocks.
    pub fn number(&mut self, mut number: u64) -> &mut Self {
        while number >= 0x80 {
            self.0.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.0.push(number as u8);
        self
    }

    pub fn nested(&mut self, digest: &Digest) -> &mut Self {
        self.0.extend_from_slice(&digest.0);
        self
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn digest(&self) -> Digest {
        Digest(blake3::hash(&self.0).into())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn moving_a_boundary_changes_the_digest() {
        assert_ne!(
            Parts::new().part("ab").part("c").digest(),
            Parts::new().part("a").part("bc").digest()
        );
    }

    #[test]
    fn absent_differs_from_empty() {
        assert_ne!(
            Parts::new().optional(None::<&str>).digest(),
            Parts::new().optional(Some("")).digest()
        );
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn only_equal_lists_share_a_digest(
            a in prop::collection::vec(prop::collection::vec("[\0\u{1}]{0,2}", 0..3), 2),
            b in prop::collection::vec(prop::collection::vec("[\0\u{1}]{0,2}", 0..3), 2),
        ) {
            let digest = |lists: &[Vec<String>]| Parts::new().list(&lists[0]).list(&lists[1]).digest();
            prop_assert_eq!(digest(&a) == digest(&b), a == b);
        }

        #[test]
        fn hex_round_trips(text in ".*") {
            let digest = Parts::new().part(text).digest();
            prop_assert_eq!(Digest::from_hex(digest.to_string().as_bytes()), Some(digest));
        }
    }
}
