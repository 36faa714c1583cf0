//! The records of the purge log. Nodes of every release read each other's.
//!
//! A record is a format byte, then 17 bytes a purge: flags, tenant and tag, little-endian.

use keygate_rules::tag::{Purge, Tag, TenantId};

const FORMAT: u8 = 1;
const SOFT: u8 = 1;
const HAS_TENANT: u8 = 2;
const PURGE_BYTES: usize = 17;

/// The log is trimmed by records, so their size bounds its memory.
const PURGES_PER_RECORD: usize = 16;

pub fn encode(purges: &[Purge]) -> impl Iterator<Item = Vec<u8>> {
    purges.chunks(PURGES_PER_RECORD).map(|chunk| {
        let mut record = vec![FORMAT];
        for purge in chunk {
            record
                .push(u8::from(purge.soft) * SOFT + u8::from(purge.tenant.is_some()) * HAS_TENANT);
            record.extend(purge.tenant.map_or(0, |tenant| tenant.0).to_le_bytes());
            record.extend(purge.tag.0.to_le_bytes());
        }
        record
    })
}

/// A record that this release cannot read purges everything.
pub fn decode(record: &[u8]) -> Vec<Purge> {
    let purges =
        match record.split_first().map(|(format, rest)| (*format, rest.as_chunks::<PURGE_BYTES>()))
        {
            Some((FORMAT, (purges, []))) => purges.iter().map(decode_purge).collect(),
            _ => None,
        };
    purges.unwrap_or_else(|| vec![Purge::EVERYTHING])
}

fn decode_purge(bytes: &[u8; PURGE_BYTES]) -> Option<Purge> {
    let number =
        |start: usize| u64::from_le_bytes(std::array::from_fn(|index| bytes[start + index]));
    let flags = bytes[0];
    (flags & !(SOFT | HAS_TENANT) == 0).then(|| Purge {
        tag: Tag(number(9)),
        tenant: (flags & HAS_TENANT != 0).then(|| TenantId(number(1))),
        soft: flags & SOFT != 0,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_format_is_fixed() {
        let purge = Purge { tag: Tag(0x0201), tenant: Some(TenantId(9)), soft: true };
        let record = [1, 3, 9, 0, 0, 0, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 0, 0];
        assert_eq!(encode(&[purge]).collect::<Vec<_>>(), [record]);
        assert_eq!(decode(&record), [purge]);
    }

    #[test]
    fn many_purges_span_records() {
        let purges: Vec<_> = (1..40).map(|tag| Purge::hard(Tag(tag), None)).collect();
        assert_eq!(encode(&purges).flat_map(|record| decode(&record)).collect::<Vec<_>>(), purges);
    }

    #[test]
    fn an_unreadable_record_purges_everything() {
        let unknown_flag = [[FORMAT, 4].as_slice(), &[0; 16]].concat();
        for record in [&[][..], &[2], &[FORMAT, 0, 0], &unknown_flag] {
            assert_eq!(decode(record), [Purge::EVERYTHING]);
        }
    }
}
