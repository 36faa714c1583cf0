//! The key of an entry: a digest of all that the upstream sees and may act on.

use http::header::{AUTHORIZATION, FORWARDED};
use http::{HeaderMap, HeaderName, HeaderValue};
use smallvec::SmallVec;

use crate::digest::{Digest, Parts};
use crate::fields::{Role, role};
use crate::policy::Policy;
use crate::query;

pub type Key = Digest;

/// A read as it would be sent to the upstream.
pub struct Read<'a> {
    /// Covers the route, its policy, its upstream and its plugin.
    pub route: &'a Digest,
    pub scheme: &'a str,
    pub host: &'a str,
    pub path: &'a str,
    pub query: Option<&'a str>,
    pub headers: &'a HeaderMap,
    /// Stands in for the verified `Authorization` header.
    pub scope: Option<&'a Digest>,
    /// The method and the body, of a read that is neither a GET nor a HEAD.
    pub search: Option<(&'a str, &'a [u8])>,
    pub plugin_parts: &'a [String],
}

impl Read<'_> {
    pub fn key(&self, policy: &Policy) -> Key {
        let mut key = Parts::new();
        key.nested(self.route).part(self.scheme).part(self.host).part(self.path);
        key.optional(self.scope.map(Digest::as_bytes)).list(self.plugin_parts);
        key.list(self.search.into_iter().flat_map(|(method, body)| [method.as_bytes(), body]));
        query::add_to_key(self.query, &mut key);

        let mut keyed: SmallVec<[(&HeaderName, &HeaderValue); 16]> =
            self.headers.iter().filter(|(name, _)| self.is_keyed(name, policy)).collect();
        // Stable, as the order of one field's lines is part of its value.
        keyed.sort_by_key(|(name, _)| name.as_str());
        for (name, value) in keyed {
            key.part(name);
            if name == FORWARDED {
                key.list(without_addresses(value));
            } else {
                key.part(value);
            }
        }
        key.digest()
    }

    fn is_keyed(&self, name: &HeaderName, policy: &Policy) -> bool {
        if self.scope.is_some() && name == AUTHORIZATION {
            return false;
        }
        match role(name) {
            Role::Forwarding => !policy.ignore_headers.contains(name),
            Role::Other => policy.keys_all_headers && !policy.ignore_headers.contains(name),
            _ => false,
        }
    }
}

/// The pairs of a `Forwarded` field (RFC 7239), apart from those that differ for every client.
fn without_addresses(value: &HeaderValue) -> impl Iterator<Item = &[u8]> {
    value.as_bytes().split(|byte| b",;".contains(byte)).map(<[u8]>::trim_ascii).map(|pair| {
        let mut halves = pair.splitn(2, |byte| *byte == b'=');
        match (halves.next(), halves.next()) {
            (Some(name), Some(_))
                if name.eq_ignore_ascii_case(b"for") || name.eq_ignore_ascii_case(b"by") =>
            {
                name
            }
            _ => pair,
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::headers;

    fn key(policy: &Policy, scope: Option<&Digest>, lines: &[(&str, &str)]) -> Key {
        let route = &Parts::new().digest();
        let headers = &headers(lines);
        Read {
            route,
            scheme: "http",
            host: "h",
            path: "/",
            query: None,
            headers,
            scope,
            search: None,
            plugin_parts: &[],
        }
        .key(policy)
    }

    #[test]
    fn a_wary_route_keys_every_header_that_is_not_known_harmless() {
        let policy = Policy {
            keys_all_headers: true,
            ignore_headers: vec!["x-app-build".parse().unwrap()],
            ..Policy::default()
        };
        let plain = key(&policy, None, &[]);
        for keyed in
            ["x-hasura-role", "accept-profile", "cookie", "authorization", "accept-encoding"]
        {
            assert_ne!(key(&policy, None, &[(keyed, "x")]), plain, "{keyed}");
        }
        for unkeyed in
            ["user-agent", "traceparent", "x-request-id", "x-forwarded-for", "x-app-build"]
        {
            assert_eq!(key(&policy, None, &[(unkeyed, "x")]), plain, "{unkeyed}");
        }
        assert_eq!(
            key(&policy, None, &[("a", "1"), ("b", "2")]),
            key(&policy, None, &[("b", "2"), ("a", "1")])
        );
        assert_ne!(
            key(&policy, None, &[("a", "1"), ("a", "2")]),
            key(&policy, None, &[("a", "2"), ("a", "1")])
        );
    }

    #[test]
    fn a_scope_replaces_the_credential() {
        let policy = Policy { keys_all_headers: true, ..Policy::default() };
        let (acme, globex) =
            (Parts::new().part("acme").digest(), Parts::new().part("globex").digest());
        let with = |scope, token| key(&policy, Some(scope), &[("authorization", token)]);
        assert_eq!(with(&acme, "one"), with(&acme, "two"));
        assert_ne!(with(&acme, "one"), with(&globex, "one"));
    }

    #[test]
    fn forwarding_headers_are_keyed_on_every_route_without_their_addresses() {
        let with = |name, value| key(&Policy::default(), None, &[(name, value)]);
        assert_ne!(with("x-forwarded-host", "a"), with("x-forwarded-host", "b"));
        assert_ne!(with("forwarded", "for=1;host=a"), with("forwarded", "for=1;host=b"));
        assert_eq!(with("forwarded", "for=1;host=a"), with("forwarded", "for=2;host=a"));
    }
}
