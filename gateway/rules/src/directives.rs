//! `Cache-Control` (RFC 9111 section 5.2).

use std::time::Duration;

use http::header::{CACHE_CONTROL, HeaderMap, HeaderValue};

use crate::fields::members;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Directives {
    pub no_store: bool,
    pub no_cache: bool,
    pub private: bool,
    pub public: bool,
    pub must_understand: bool,
    pub max_age: Option<Duration>,
    pub s_maxage: Option<Duration>,
    /// They are from `CDN-Cache-Control`, which also overrules `Expires`.
    pub targeted: bool,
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
                b"must-understand" => found.must_understand = true,
                b"public" => found.public = true,
                b"max-age" => keep_shortest(&mut found.max_age, argument),
                b"s-maxage" => keep_shortest(&mut found.s_maxage, argument),
                _ => {}
            }
        }
        found
    }

    /// Those meant for the gateway: `CDN-Cache-Control` if it is valid and not empty (RFC 9213).
    pub fn of_response(headers: &HeaderMap) -> Self {
        Self::targeted(headers).unwrap_or_else(|| Self::parse(headers))
    }

    fn targeted(headers: &HeaderMap) -> Option<Self> {
        let lines = headers.get_all("cdn-cache-control").into_iter().map(HeaderValue::as_bytes);
        let text = lines.collect::<Vec<_>>().join(&b", "[..]);
        let stated = sfv::Parser::new(&text).parse::<sfv::Dictionary>().ok()?;
        let item = |name: &str| match stated.iter().find(|(key, _)| key.as_str() == name)?.1 {
            sfv::ListEntry::Item(item) => Some(&item.bare_item),
            sfv::ListEntry::InnerList(_) => None,
        };
        let is_set = |name| item(name).is_some_and(|value| value.as_boolean() != Some(false));
        let lifetime = |name| {
            let seconds = item(name)?.as_integer().map_or(0, i64::from);
            Some(Duration::from_secs(seconds.clamp(0, 1 << 31) as u64))
        };
        (!stated.is_empty()).then(|| Self {
            no_store: is_set("no-store"),
            no_cache: is_set("no-cache"),
            private: is_set("private"),
            public: is_set("public"),
            must_understand: is_set("must-understand"),
            max_age: lifetime("max-age"),
            s_maxage: lifetime("s-maxage"),
            targeted: true,
        })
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
