//! `Cache-Control` (RFC 9111 section 5.2).

use std::time::Duration;

use http::header::{CACHE_CONTROL, HeaderMap};

use crate::fields::members;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Directives {
    pub no_store: bool,
    pub no_cache: bool,
    pub private: bool,
    pub public: bool,
    pub max_age: Option<Duration>,
    pub s_maxage: Option<Duration>,
}

impl Directives {
    /// `private` and `no-cache` with field names count as the stricter forms without.
    pub fn parse(headers: &HeaderMap) -> Self {
        let mut found = Self::default();
        for member in members(headers, &CACHE_CONTROL) {
            let mut halves = member.splitn(2, |byte| *byte == b'=');
            let name = halves.next().unwrap_or_default().trim_ascii().to_ascii_lowercase();
            let argument = halves.next().unwrap_or_default();
            match name.as_slice() {
                b"no-store" => found.no_store = true,
                b"no-cache" => found.no_cache = true,
                b"private" => found.private = true,
                b"public" => found.public = true,
                b"max-age" => keep_shortest(&mut found.max_age, argument),
                b"s-maxage" => keep_shortest(&mut found.s_maxage, argument),
                _ => {}
            }
        }
        found
    }

    /// RFC 9111 section 3.5 also counts `must-revalidate`, but upstreams send it on private pages.
    pub fn allow_sharing_despite_credentials(&self) -> bool {
        self.public || self.s_maxage.is_some()
    }
}

/// An invalid lifetime reads as stale (RFC 9111 section 4.2.1).
fn keep_shortest(lifetime: &mut Option<Duration>, argument: &[u8]) {
    let unquoted = argument.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\""));
    let stated = delta_seconds(unquoted.unwrap_or(argument)).unwrap_or_default();
    *lifetime = Some(lifetime.map_or(stated, |earlier| earlier.min(stated)));
}

/// RFC 9111 section 1.2.2, which caps the value at 2^31.
pub(crate) fn delta_seconds(digits: &[u8]) -> Option<Duration> {
    let seconds = digits.iter().try_fold(0u64, |total, digit| {
        digit.is_ascii_digit().then(|| (total * 10 + u64::from(digit - b'0')).min(1 << 31))
    })?;
    (!digits.is_empty()).then(|| Duration::from_secs(seconds))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::headers;

    fn parse(value: &str) -> Directives {
        Directives::parse(&headers(&[("cache-control", value)]))
    }

    #[test]
    fn lifetimes_are_read_cautiously() {
        for (value, seconds) in [
            ("MAX-AGE=60", Some(60)),
            ("max-age=\"60\"", Some(60)),
            ("max-age=60, max-age=5", Some(5)),
            ("max-age=-1", Some(0)),
            ("max-age=1.5", Some(0)),
            ("max-age", Some(0)),
            ("max-age=99999999999999999999999", Some(1 << 31)),
            ("x=\"a, max-age=60\"", None),
        ] {
            assert_eq!(parse(value).max_age, seconds.map(Duration::from_secs), "{value}");
        }
    }

    #[test]
    fn qualified_forms_count_as_unqualified() {
        assert!(parse("private=\"x-a, x-b\"").private);
        assert!(parse("no-cache=set-cookie").no_cache);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn nothing_hides_a_final_no_store(before in "([a-z=, \"\\\\]|max-age=1){0,20}") {
            let value = format!("{before}, No-Store");
            prop_assert!(parse(&value).no_store);
        }
    }
}
