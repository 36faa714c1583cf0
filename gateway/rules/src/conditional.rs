//! Answering a client's validators from a full response (RFC 9110 section 13).

use http::header::{ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE, LAST_MODIFIED};
use http::{HeaderMap, HeaderName, StatusCode};

use crate::fields::members;
use crate::freshness::date;
use crate::policy::Policy;
use crate::vary::Asker;

/// With its quotes. A shorter tag may be a row's version, which other tenants' rows share.
const SHORTEST_DIGEST: usize = 18;

/// A client may have its copy from another login, or from earlier in the second of a write. So
/// only an upstream that was written for caches is trusted to tell bodies apart by any validator.
pub fn is_not_modified(
    asker: Asker<'_>,
    policy: &Policy,
    status: StatusCode,
    response: &HeaderMap,
) -> bool {
    let request = asker.headers;
    if status != StatusCode::OK {
        return false;
    }
    if request.contains_key(IF_NONE_MATCH) {
        let current = response.get(ETAG).map(|etag| opaque(etag.as_bytes()));
        let current = current.filter(|etag| tells_bodies_apart(etag, asker));
        return members(request, &IF_NONE_MATCH)
            .any(|etag| etag == b"*" || Some(opaque(etag)) == current);
    }
    !policy.keys_all_headers
        && date(request, &IF_MODIFIED_SINCE).is_some_and(|since| {
            date(response, &LAST_MODIFIED).is_some_and(|modified| modified <= since)
        })
}

/// Whether the client's other parts are of this very body (section 13.1.5). A date cannot tell.
pub fn allows_range(asker: Asker<'_>, response: &HeaderMap) -> bool {
    asker.headers.get(IF_RANGE).is_none_or(|held| {
        let is_strong = held.as_bytes().starts_with(b"\"");
        is_strong && response.get(ETAG) == Some(held) && tells_bodies_apart(held.as_bytes(), asker)
    })
}

fn tells_bodies_apart(etag: &[u8], asker: Asker<'_>) -> bool {
    asker.user.is_none() || etag.len() >= SHORTEST_DIGEST
}

/// Whether a field describes the body, which a 304 does not have (section 15.4.5).
pub fn describes_body(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        "content-type" | "content-length" | "content-encoding" | "content-language"
    )
}

pub(crate) fn opaque(etag: &[u8]) -> &[u8] {
    etag.strip_prefix(b"W/").unwrap_or(etag)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::headers;

    #[test]
    fn entity_tags_compare_weakly_and_outrank_dates() {
        let noon = "Mon, 04 Jan 2027 12:00:00 GMT";
        let response = headers(&[("etag", "W/\"1\""), ("last-modified", noon)]);
        let check = |request| {
            let asker = Asker { headers: &headers(request), user: None };
            is_not_modified(asker, &Policy::default(), StatusCode::OK, &response)
        };
        assert!(check(&[("if-none-match", "\"0\", \"1\"")]));
        assert!(check(&[("if-modified-since", "Mon, 04 Jan 2027 12:00:00 GMT")]));
        assert!(!check(&[("if-modified-since", "Mon, 04 Jan 2027 11:59:59 GMT")]));
        assert!(!check(&[
            ("if-none-match", "\"2\""),
            ("if-modified-since", "Mon, 04 Jan 2027 12:00:00 GMT")
        ]));
        assert!(!check(&[]));
    }
}
