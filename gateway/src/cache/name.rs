//! The names of entries in Redis: `shop:prod:product:v2:acme:<digest>`.

use keygate_rules::key::Key;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const DIGEST_CHARS: usize = 64;
const MAX_TENANT_CHARS: usize = 64;

/// Escapes separators, glob characters and the braces that Redis Cluster gives meaning to.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// All but the digest is for people to read; the digest alone tells entries apart.
#[derive(Clone)]
pub struct Name {
    pub key: Key,
    pub text: String,
    namespace_bytes: usize,
}

impl Name {
    pub fn new(namespace: &str, route: &str, version: u32, tenant: Option<&str>, key: Key) -> Self {
        let tenant: String = utf8_percent_encode(tenant.unwrap_or("-"), ESCAPED)
            .flat_map(str::chars)
            .take(MAX_TENANT_CHARS)
            .collect();
        Self {
            key,
            text: format!("{namespace}:{route}:v{version}:{tenant}:{key}"),
            namespace_bytes: namespace.len(),
        }
    }

    /// The braces put it in its entry's slot of a cluster.
    pub fn lock(&self) -> String {
        format!("{}:lock:{{{}}}", &self.text[..self.namespace_bytes], self.text)
    }
}

pub fn key_locked_by(name: &[u8]) -> Option<Key> {
    key_in(name.strip_suffix(b"}")?)
}

pub fn key_in(name: &[u8]) -> Option<Key> {
    Key::from_hex(name.last_chunk::<DIGEST_CHARS>()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenant_stays_one_part_of_the_name() {
        let key = keygate_rules::digest::Parts::new().digest();
        let name = Name::new("shop:prod", "product", 2, Some("a:{b}*\n"), key).text;
        assert_eq!(name, format!("shop:prod:product:v2:a%3A%7Bb%7D%2A%0A:{key}"));
        assert_eq!(key_in(name.as_bytes()), Some(key));
    }
}
