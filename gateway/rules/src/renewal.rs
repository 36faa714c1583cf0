//! Asking the upstream whether a stale response still holds (RFC 9111 section 4.3).

use http::header::{
    CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, DATE, ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH,
    LAST_MODIFIED,
};
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::conditional::opaque;
use crate::freshness::date;

/// The condition that asks whether the response with these headers is current, if it has one.
pub fn condition(stored: &HeaderMap) -> Option<(HeaderName, HeaderValue)> {
    if let Some(etag) = stored.get(ETAG) {
        return Some((IF_NONE_MATCH, etag.clone()));
    }
    // A change later in the same second would have the same date (RFC 9110 section 8.8.2.2).
    let modified = stored.get(LAST_MODIFIED)?;
    (date(stored, &LAST_MODIFIED)? < date(stored, &DATE)?)
        .then(|| (IF_MODIFIED_SINCE, modified.clone()))
}

/// The stored headers as a 304 updates them (section 3.2). `None` if it confirms another body.
pub fn merge(mut stored: HeaderMap, not_modified: &HeaderMap) -> Option<HeaderMap> {
    let [old, new] =
        [&stored, not_modified].map(|headers| Some(opaque(headers.get(ETAG)?.as_bytes())));
    if new.is_some() && old.is_some() && new != old {
        return None;
    }
    // The old date would make the response as old as it was.
    stored.remove(DATE);
    let describes_stored_bytes = |name: &HeaderName| {
        [CONTENT_LENGTH, CONTENT_ENCODING, CONTENT_RANGE].contains(name) || name == "content-md5"
    };
    let updates = not_modified.iter().filter(|(name, _)| !describes_stored_bytes(name));
    stored.extend(HeaderMap::from_iter(updates.map(|(name, line)| (name.clone(), line.clone()))));
    Some(stored)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::headers;

    const NOON: &str = "Mon, 04 Jan 2027 12:00:00 GMT";

    #[test]
    fn a_date_from_the_second_of_the_response_is_no_validator() {
        let dated = |date| condition(&headers(&[("last-modified", NOON), ("date", date)]));
        assert_eq!(dated(NOON), None);
        assert_eq!(dated("Mon, 04 Jan 2027 12:00:01 GMT").unwrap().1, NOON);
    }

    #[test]
    fn a_304_replaces_whole_fields_of_its_own_body_only() {
        let stored =
            || headers(&[("etag", "\"1\""), ("a", "1"), ("a", "2"), ("b", "1"), ("date", NOON)]);
        let update = headers(&[("etag", "\"1\""), ("a", "3"), ("a", "4"), ("content-length", "0")]);
        let merged = headers(&[("etag", "\"1\""), ("a", "3"), ("a", "4"), ("b", "1")]);
        assert_eq!(merge(stored(), &update), Some(merged));
        assert_eq!(merge(stored(), &headers(&[("etag", "\"2\"")])), None);
    }
}
