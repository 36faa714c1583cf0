//! A stored response, and its form in Redis.
//!
//! A value is `KG`, a format byte, an 8-byte checksum, a postcard-encoded head, and the body.

use std::time::Duration;

use arc_swap::ArcSwapOption;
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use keygate_rules::fields::is_replayable;
use keygate_rules::key::Key;
use keygate_rules::storable::Terms;
use keygate_rules::vary::Audience;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::clock::{Deadline, Moment};
use crate::coherence::Provenance;

const MAGIC: &[u8; 2] = b"KG";
const FORMAT: u8 = 1;
pub const PREAMBLE_BYTES: usize = 11;

/// Tells one value from another without reading them whole.
pub type Preamble = [u8; PREAMBLE_BYTES];

pub struct Entry {
    pub status: StatusCode,
    pub headers: Box<[(HeaderName, HeaderValue)]>,
    pub body: Bytes,
    pub audience: Audience,
    pub provenance: Provenance,
    pub expires: Moment,
    /// When it leaves both tiers: later than it expires, if it can be renewed.
    pub dropped: Moment,
    age_at_expiry: Duration,
    /// How long the link on which Redis tracks this entry's key is known to be alive.
    pub tracking: ArcSwapOption<Deadline>,
    /// The headers and the body are slices of it.
    value: Bytes,
}

#[derive(Serialize, Deserialize)]
struct Head<'a> {
    status: u16,
    #[serde(borrow)]
    headers: Vec<(&'a str, &'a [u8])>,
    /// The upstream's own, where they differ and a renewal may need them.
    #[serde(borrow)]
    received: Vec<(&'a str, &'a [u8])>,
    audience: Audience,
    provenance: Provenance,
    age: Duration,
    remaining: Duration,
    kept: Duration,
}

#[derive(Debug, PartialEq)]
pub enum Unreadable {
    /// Written by another release, which may still want it.
    OtherFormat,
    Corrupt,
}

/// A response that is ready to be stored.
pub struct Draft<'a> {
    pub status: StatusCode,
    pub headers: &'a HeaderMap,
    /// As the upstream sent them.
    pub received: &'a HeaderMap,
    pub body: &'a [u8],
    pub terms: Terms,
    pub provenance: Provenance,
    pub arrived: Moment,
}

impl Entry {
    /// Goes through the stored form, which also frees the connection's buffers from the entry.
    pub fn new(key: &Key, draft: Draft<'_>) -> Result<Self, Unreadable> {
        let (remaining, kept) = (draft.terms.freshness.remaining, draft.terms.kept);
        let needs_received = !kept.is_zero() && draft.received != draft.headers;
        let head = Head {
            status: draft.status.as_u16(),
            headers: replayable(draft.headers),
            received: if needs_received { replayable(draft.received) } else { Vec::new() },
            audience: draft.terms.audience,
            provenance: draft.provenance,
            age: draft.terms.freshness.age,
            remaining,
            kept,
        };
        let head = postcard::to_stdvec(&head).map_err(|_| Unreadable::Corrupt)?;
        let mut value = [&[0; PREAMBLE_BYTES], &head[..], draft.body].concat();
        let preamble = preamble(key, &value[PREAMBLE_BYTES..]);
        value[..PREAMBLE_BYTES].copy_from_slice(&preamble);
        Self::parse(value.into(), draft.arrived, remaining + kept)
    }

    /// `remaining` is the key's time to live at `asked`. It gives the age with no wall clock read.
    pub fn decode(
        key: &Key,
        value: Bytes,
        asked: Moment,
        remaining: Duration,
    ) -> Result<Self, Unreadable> {
        let (found, rest) =
            value.split_first_chunk::<PREAMBLE_BYTES>().ok_or(Unreadable::Corrupt)?;
        if found.starts_with(MAGIC) && found[MAGIC.len()] != FORMAT {
            return Err(Unreadable::OtherFormat);
        }
        if *found != preamble(key, rest) {
            return Err(Unreadable::Corrupt);
        }
        Self::parse(value, asked, remaining)
    }

    fn parse(value: Bytes, asked: Moment, remaining: Duration) -> Result<Self, Unreadable> {
        let (head, body) = postcard::take_from_bytes::<Head<'_>>(&value[PREAMBLE_BYTES..])
            .map_err(|_| Unreadable::Corrupt)?;
        let header = |(name, line): (&str, &[u8])| {
            Some((name.parse().ok()?, HeaderValue::from_maybe_shared(value.slice_ref(line)).ok()?))
        };
        // Someone extended the key's life, and its age is lost.
        if remaining > head.remaining + head.kept + Duration::from_secs(1) {
            return Err(Unreadable::Corrupt);
        }
        Ok(Self {
            status: StatusCode::from_u16(head.status).map_err(|_| Unreadable::Corrupt)?,
            headers: head
                .headers
                .into_iter()
                .map(header)
                .collect::<Option<_>>()
                .ok_or(Unreadable::Corrupt)?,
            body: value.slice_ref(body),
            audience: head.audience,
            provenance: head.provenance,
            expires: asked + remaining - head.kept,
            dropped: asked + remaining,
            age_at_expiry: head.age + head.remaining,
            tracking: ArcSwapOption::empty(),
            value,
        })
    }

    pub fn value(&self) -> &[u8] {
        &self.value
    }

    /// The headers as the upstream sent them, for an entry that can be renewed.
    pub fn received(&self) -> Option<HeaderMap> {
        let (head, _) =
            postcard::take_from_bytes::<Head<'_>>(&self.value[PREAMBLE_BYTES..]).ok()?;
        let fields = if head.received.is_empty() { head.headers } else { head.received };
        let field = |(name, line): (&str, &[u8])| {
            Some((name.parse().ok()?, HeaderValue::from_bytes(line).ok()?))
        };
        fields.into_iter().map(field).collect::<Option<_>>().filter(|_| !head.kept.is_zero())
    }

    /// Reads a byte of each cache line that a hit needs, so that the processor waits for them all
    /// at once rather than for each in turn.
    pub fn prefetch(&self) {
        let bytes = self.value.chunks(64).take(32).fold(0, |all, line| all ^ line[0]);
        let lengths = self.headers.iter().fold(0, |all, (_, line)| all ^ line.len());
        std::hint::black_box((self.value.is_unique(), bytes, lengths));
    }

    pub fn age(&self, now: Moment) -> Duration {
        self.age_at_expiry.saturating_sub(self.expires.since(now))
    }

    /// The bytes that the entry holds on to, with L1's own bookkeeping.
    pub fn weight(&self) -> usize {
        const BOOKKEEPING: usize = 400;
        BOOKKEEPING
            + size_of::<Self>()
            + self.value.len()
            + size_of_val(&*self.headers)
            + 8 * self.provenance.tags().len()
    }
}

fn replayable(headers: &HeaderMap) -> Vec<(&str, &[u8])> {
    let fields = headers.iter().filter(|(name, _)| is_replayable(name));
    fields.map(|(name, line)| (name.as_str(), line.as_bytes())).collect()
}

/// Seeded by the key, so that a value copied to another key reads as corrupt.
fn preamble(key: &Key, rest: &[u8]) -> Preamble {
    let mut preamble = [FORMAT; PREAMBLE_BYTES];
    preamble[..2].copy_from_slice(MAGIC);
    preamble[3..].copy_from_slice(&xxh3_64_with_seed(rest, key.short()).to_le_bytes());
    preamble
}

#[cfg(test)]
mod tests {
    use keygate_rules::digest::Parts;
    use keygate_rules::freshness::Arrival;
    use keygate_rules::policy::Policy;
    use keygate_rules::storable::Exchange;
    use keygate_rules::vary::Asker;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::coherence::Stamp;

    const MINUTE: Duration = Duration::from_secs(60);

    fn key(name: &str) -> Key {
        Parts::new().part(name).digest()
    }

    fn value(body: &[u8]) -> Vec<u8> {
        let lines = [
            ("cache-control", "max-age=70"),
            ("age", "10"),
            ("x-ratelimit-remaining", "9"),
            ("x-empty", ""),
        ];
        let headers = &lines
            .map(|(name, line)| (name.parse().unwrap(), line.parse().unwrap()))
            .into_iter()
            .collect();
        let exchange = Exchange {
            asker: Asker { headers: &HeaderMap::new(), user: None },
            status: StatusCode::OK,
            response: headers,
            arrival: Arrival { at: std::time::UNIX_EPOCH, delay: Duration::ZERO },
            plugin_ttl: None,
        };
        let draft = Draft {
            status: StatusCode::OK,
            headers,
            received: headers,
            body,
            terms: exchange.terms(&Policy::default()).unwrap(),
            provenance: Provenance::new(Stamp::default(), None, Vec::new()),
            arrived: Moment::default(),
        };
        Entry::new(&key("a"), draft).unwrap().value().to_vec()
    }

    fn decode(name: &str, value: Vec<u8>, remaining: Duration) -> Result<Entry, Unreadable> {
        Entry::decode(&key(name), value.into(), Moment::default(), remaining)
    }

    #[test]
    fn the_age_follows_from_the_keys_time_to_live() {
        let entry = decode("a", value(b""), MINUTE / 4).unwrap();
        assert_eq!(entry.age(Moment::default()), Duration::from_secs(55));
        assert_eq!(decode("a", value(b""), MINUTE * 2).err(), Some(Unreadable::Corrupt));
    }

    #[test]
    fn another_key_or_format_is_unreadable() {
        assert_eq!(decode("b", value(b"body"), MINUTE).err(), Some(Unreadable::Corrupt));
        let mut newer = value(b"body");
        newer[2] += 1;
        assert_eq!(decode("a", newer, MINUTE).err(), Some(Unreadable::OtherFormat));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_value_reads_back_whole_or_not_at_all(body: Vec<u8>, at: prop::sample::Index, flip in 1..=u8::MAX) {
            let mut value = value(&body);
            let entry = decode("a", value.clone(), MINUTE).unwrap();
            prop_assert_eq!(&entry.body, &body);
            prop_assert_eq!(Vec::from_iter(entry.headers.iter().map(|(name, _)| name.as_str())), ["cache-control", "x-empty"]);

            let at = at.index(value.len());
            prop_assert!(decode("a", value[..at].to_vec(), MINUTE).is_err());
            value[at] ^= flip;
            prop_assert!(decode("a", value, MINUTE).is_err());
        }
    }
}
