//! What a write purges by default (RFC 9111 section 4.4, RFC 9875 section 3).

use http::header::{CONTENT_LOCATION, LOCATION};
use http::{HeaderMap, HeaderName, StatusCode};

use crate::path::{self, Path};
use crate::tag::{self, Tag};

/// What an unsafe request did to the upstream's data.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    None,
    Applied,
    /// It may have been applied, or may be yet.
    Unknown,
}

impl Effect {
    pub fn of(status: StatusCode) -> Self {
        match status.as_u16() {
            // Accepted for later, or lost track of by a proxy behind the gateway.
            202 | 502 | 504 => Self::Unknown,
            200..400 => Self::Applied,
            _ => Self::None,
        }
    }
}

/// The path that was written to, and its parent.
pub fn tags_of_target(raw_path: &str) -> Vec<Tag> {
    let folded = path::fold(raw_path);
    let lenient = [Some(&*folded), path::parent(&folded)].into_iter().flatten();
    let mut tags: Vec<_> = lenient.map(Tag::of_folded_path).collect();
    // To most upstreams, an encoded slash is part of an id.
    let normal = Path::parse(raw_path).normal;
    let strict = path::parent(path::without_trailing_slash(&normal)).map(Tag::path);
    tags.extend(strict.filter(|parent| !tags.contains(parent)));
    tags
}

/// The paths on `hosts` that a write's response points at.
pub fn tags_of_locations(response: &HeaderMap, hosts: &[&str], raw_path: &str) -> Vec<Tag> {
    let references = [LOCATION, CONTENT_LOCATION].into_iter().filter_map(|name| response.get(name));
    references
        .filter_map(|reference| {
            local_path(&String::from_utf8_lossy(reference.as_bytes()), hosts, raw_path)
        })
        .map(|path| Tag::path(&path))
        .collect()
}

/// The groups that a write's response invalidates. If they cannot be read, they could be any.
pub fn tags_of_invalidation(response: &HeaderMap) -> Vec<Tag> {
    const INVALIDATION: HeaderName = HeaderName::from_static("cache-group-invalidation");
    tag::groups(response, &INVALIDATION).unwrap_or_else(|| vec![Tag::ALL])
}

/// Resolves a URI reference (RFC 3986 section 5.2), leaving dot segments to [`Tag::path`].
fn local_path(reference: &str, hosts: &[&str], base: &str) -> Option<String> {
    let reference = reference.split(['?', '#']).next()?;
    let network = reference.split_once("//").filter(|(scheme, _)| {
        scheme.is_empty() || (scheme.ends_with(':') && !scheme.contains('/'))
    });
    if let Some((_, rest)) = network {
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        // Schemes and ports are not compared, as a proxy in front may have changed them.
        let same = |host: &&str| without_port(host).eq_ignore_ascii_case(without_port(authority));
        return hosts.iter().any(same).then(|| format!("/{path}"));
    }
    Some(match reference {
        "" => base.to_owned(),
        absolute if absolute.starts_with('/') => absolute.to_owned(),
        relative => format!("{}/{relative}", base.rsplit_once('/')?.0),
    })
}

pub fn without_port(authority: &str) -> &str {
    match authority.rsplit_once(':') {
        Some((host, port)) if !port.contains(']') => host,
        _ => authority,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::headers;

    #[test]
    fn a_write_reaches_its_path_and_parent() {
        assert_eq!(
            tags_of_target("/products/1/"),
            [Tag::path("/products/1"), Tag::path("/products/")]
        );
    }

    #[test]
    fn only_same_origin_locations_count() {
        for (location, path) in [
            ("/orders/7?x=1", Some("/orders/7")),
            ("7", Some("/a/b/7")),
            ("../7#top", Some("/a/7")),
            ("https://SHOP.test/orders/7", Some("/orders/7")),
            ("//shop.test:8080/orders/7", Some("/orders/7")),
            ("https://other.test/orders/7", None),
        ] {
            let tags = tags_of_locations(
                &headers(&[("location", location)]),
                &["shop.test:8080"],
                "/a/b/c",
            );
            assert_eq!(tags, Vec::from_iter(path.map(Tag::path)), "{location}");
        }
    }

    #[test]
    fn unreadable_invalidations_purge_widely() {
        let tags = |value| tags_of_invalidation(&headers(&[("cache-group-invalidation", value)]));
        assert_eq!(tags("\"a\", \"b\""), [Tag::named("a"), Tag::named("b")]);
        assert_eq!(tags("\"a"), [Tag::ALL]);
    }
}
