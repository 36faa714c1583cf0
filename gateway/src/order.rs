//! What an operator or an application asks to have purged.

use keygate_rules::tag::{Purge, Tag, TenantId};
use serde::Deserialize;
use serde_json::Value;

use crate::config::require_route;
use crate::identity;

pub const MAX_BYTES: usize = 1 << 20;
pub const NOTHING_NAMED: &str =
    "name what to purge: `tags`, `urls`, `subject`, `route`, `tenant` or `all`";

/// A field that is present must hold a value. Read as absent, a `null` would widen the purge.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an object such as {\"tags\": [\"product:1\"]}")]
pub struct Order {
    #[serde(deserialize_with = "present")]
    tags: Option<Vec<String>>,
    #[serde(deserialize_with = "present")]
    urls: Option<Vec<String>>,
    #[serde(deserialize_with = "identifier")]
    subject: Option<String>,
    #[serde(deserialize_with = "present")]
    route: Option<String>,
    #[serde(deserialize_with = "present")]
    all: Option<bool>,
    #[serde(deserialize_with = "identifier")]
    tenant: Option<String>,
    soft: bool,
}

impl Order {
    pub fn from_json(json: &[u8]) -> serde_json::Result<Self> {
        // Some tools begin a file with a byte-order mark (RFC 8259 section 8.1).
        serde_json::from_slice(json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json))
    }

    pub fn check_route<'a>(
        &self,
        known: impl Iterator<Item = &'a str> + Clone,
    ) -> Result<(), String> {
        self.route.as_deref().map_or(Ok(()), |route| require_route(route, known))
    }

    /// None, if its lists are empty.
    pub fn purges(&self) -> Result<Vec<Purge>, String> {
        let mut tags: Vec<_> = self.tags.iter().flatten().map(Tag::named).collect();
        for url in self.urls.iter().flatten() {
            let unfit = || format!("{url:?} is neither a URL nor a path that starts with `/`");
            tags.push(Tag::url(url).ok_or_else(unfit)?);
        }
        tags.extend(self.subject.as_deref().map(Tag::subject));
        tags.extend(self.route.as_deref().map(Tag::route));
        let is_unnamed = tags.is_empty() && self.tags.is_none() && self.urls.is_none();
        if self.all.unwrap_or(is_unnamed && self.tenant.is_some()) {
            tags.push(Tag::ALL);
        } else if is_unnamed {
            return Err(NOTHING_NAMED.into());
        }
        let tenant = self.tenant.as_deref().map(TenantId::new);
        Ok(tags.into_iter().map(|tag| Purge { tag, tenant, soft: self.soft }).collect())
    }
}

fn present<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(from).map(Some)
}

/// Read as a token's claim is, so that `7` and `"7"` name one tenant.
fn identifier<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    let identifier = identity::identifier(&Value::deserialize(from)?);
    identifier.map(Some).ok_or_else(|| {
        serde::de::Error::custom("a tenant or subject is text or a whole number, and not empty")
    })
}
