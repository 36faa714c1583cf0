//! One range of a stored body (RFC 9110 section 14).

use std::ops::Range;

use http::HeaderMap;
use http::header::RANGE;

#[derive(Debug, PartialEq)]
pub enum Selection {
    /// A server may ignore any `Range`, and does so here with several ranges or a malformed one.
    Whole,
    Part(Range<usize>),
    Unsatisfiable,
}

pub fn select(request: &HeaderMap, length: usize) -> Selection {
    match wanted(request, length).filter(|_| length > 0) {
        None => Selection::Whole,
        Some(range) if range.is_empty() => Selection::Unsatisfiable,
        Some(range) => Selection::Part(range),
    }
}

fn wanted(request: &HeaderMap, length: usize) -> Option<Range<usize>> {
    let mut lines = request.get_all(RANGE).iter();
    let line = lines.next().filter(|_| lines.next().is_none())?;
    let (unit, range) = line.to_str().ok()?.split_once('=')?;
    let (first, last) =
        range.trim().split_once('-').filter(|_| unit.eq_ignore_ascii_case("bytes"))?;
    let position = |digits: &str| {
        let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
        is_number.then(|| digits.parse().unwrap_or(usize::MAX))
    };
    Some(match (first, last) {
        ("", suffix) => length.saturating_sub(position(suffix)?)..length,
        (first, "") => position(first)?..length,
        _ => {
            let (first, last) = (position(first)?, position(last)?);
            (first <= last).then_some(first..last.saturating_add(1).min(length))?
        }
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::Selection::*;
    use super::*;
    use crate::testing::headers;

    #[test]
    fn each_form_selects_what_the_rfc_says() {
        for (range, selection) in [
            ("bytes=0-0", Part(0..1)),
            ("Bytes=2-", Part(2..10)),
            ("bytes=-3", Part(7..10)),
            ("bytes=-30", Part(0..10)),
            ("bytes=5-99999999999999999999999", Part(5..10)),
            ("bytes=10-", Unsatisfiable),
            ("bytes=-0", Unsatisfiable),
            ("bytes=5-4", Whole),
            ("bytes=0-1,4-5", Whole),
            ("bytes=+1-2", Whole),
            ("items=0-1", Whole),
        ] {
            assert_eq!(select(&headers(&[("range", range)]), 10), selection, "{range}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_part_lies_within_the_body(range in "bytes=[0-9]{0,2}-[0-9]{0,22}", length in 0..120usize) {
            let request = HeaderMap::from_iter([(RANGE, range.parse().unwrap())]);
            if let Part(part) = select(&request, length) {
                prop_assert!(part.start < part.end && part.end <= length);
            }
        }
    }
}
