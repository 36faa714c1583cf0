//! Tags, which entries carry and purges name.
//!
//! Both are digests, so no subject or query value reaches Redis through them. Nodes of different
//! releases share one purge log, so the digests must never change.

use http::{HeaderMap, HeaderName, Uri};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use crate::digest::Parts;
use crate::fields::members;
use crate::path;

/// An entry with more tags is not stored, and a write that names more purges its whole tenant.
pub const MAX_TAGS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Tag(pub u64);

impl Tag {
    /// Carried by every entry.
    pub const ALL: Self = Self(0);

    /// Blind to case, as many upstreams are: a purge of too much only costs a miss.
    pub fn named(name: impl AsRef<[u8]>) -> Self {
        Self::of("tag", String::from_utf8_lossy(name.as_ref()).to_lowercase())
    }

    /// Every host, query, scope and variant of a path.
    pub fn path(raw: &str) -> Self {
        Self::of_folded_path(&path::fold(raw))
    }

    /// A path or a whole URL, as a browser shows it: with spaces, and letters beyond ASCII.
    pub fn url(url: &str) -> Option<Self> {
        const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'<').add(b'>').add(b'`');
        let escaped = utf8_percent_encode(url.trim(), ESCAPED).to_string();
        let uri = escaped.parse::<Uri>().ok()?;
        (uri.scheme().is_some() || escaped.starts_with('/')).then(|| Self::path(uri.path()))
    }

    pub(crate) fn of_folded_path(folded: &str) -> Self {
        Self::of("path", folded)
    }

    pub fn route(name: &str) -> Self {
        Self::of("route", name)
    }

    pub fn subject(subject: &str) -> Self {
        Self::of("subject", subject)
    }

    fn of(kind: &str, name: impl AsRef<[u8]>) -> Self {
        Self(Parts::new().part(kind).part(name).digest().short())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TenantId(pub u64);

impl TenantId {
    pub fn new(tenant: &str) -> Self {
        Self(Tag::of("tenant", tenant).0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Purge {
    pub tag: Tag,
    /// With a tenant, the purge reaches that tenant's entries and public ones; without, all.
    pub tenant: Option<TenantId>,
    /// Marks entries stale instead of gone.
    pub soft: bool,
}

impl Purge {
    pub const EVERYTHING: Self = Self::hard(Tag::ALL, None);

    pub const fn hard(tag: Tag, tenant: Option<TenantId>) -> Self {
        Self { tag, tenant, soft: false }
    }
}

/// The tags that a response gives itself, or `None` if they cannot all be read.
pub fn from_response(headers: &HeaderMap) -> Option<Vec<Tag>> {
    const SURROGATE_KEY: HeaderName = HeaderName::from_static("surrogate-key");
    const CACHE_TAG: HeaderName = HeaderName::from_static("cache-tag");
    const CACHE_GROUPS: HeaderName = HeaderName::from_static("cache-groups");

    let keys = headers.get_all(SURROGATE_KEY).into_iter();
    let keys = keys
        .flat_map(|line| line.as_bytes().split(u8::is_ascii_whitespace))
        .filter(|key| !key.is_empty());
    let mut tags = groups(headers, &CACHE_GROUPS)?;
    tags.extend(keys.chain(members(headers, &CACHE_TAG)).map(Tag::named));
    Some(tags)
}

/// A list of cache groups (RFC 9875), or `None` if it is malformed.
pub(crate) fn groups(headers: &HeaderMap, name: &HeaderName) -> Option<Vec<Tag>> {
    let mut tags = Vec::new();
    for line in headers.get_all(name) {
        for member in sfv::Parser::new(line.as_bytes()).parse::<sfv::List>().ok()? {
            let sfv::ListEntry::Item(item) = member else { return None };
            tags.push(match &item.bare_item {
                sfv::BareItem::String(group) => Tag::named(group.as_str()),
                // The RFC wants quotes, but an upstream that forgets them means the same.
                sfv::BareItem::Token(group) => Tag::named(group.as_str()),
                _ => return None,
            });
        }
    }
    Some(tags)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::headers;

    #[test]
    fn three_fields_give_tags() {
        let response = headers(&[
            ("cache-groups", "\"a b\", c"),
            ("surrogate-key", "d  e"),
            ("cache-tag", "f, g"),
        ]);
        assert_eq!(
            from_response(&response),
            Some(["a b", "c", "d", "e", "f", "g"].map(Tag::named).to_vec())
        );
        assert_eq!(from_response(&headers(&[("cache-groups", "\"open")])), None);
    }

    #[test]
    fn a_name_cannot_pose_as_an_implicit_tag() {
        assert_ne!(Tag::named("/a"), Tag::path("/a"));
        assert_ne!(Tag::route("a"), Tag::subject("a"));
    }

    #[test]
    fn digests_stay_as_the_purge_log_knows_them() {
        let digests = [
            Tag::named("a").0,
            Tag::path("/a").0,
            Tag::route("a").0,
            Tag::subject("a").0,
            TenantId::new("a").0,
        ];
        assert_eq!(
            digests,
            [
                0x0fee53c26357e89d,
                0xbc9af493257c1513,
                0xeabd9c6a540f632d,
                0x880b6ac6051a4775,
                0xdf48a75c332f3226
            ]
        );
    }
}
