//! How one route caches.

use std::time::Duration;

use http::HeaderName;

use crate::query::NamePattern;
use crate::scope::Share;
use crate::template::Template;

#[derive(Clone, Debug)]
pub struct Policy {
    /// The lifetime of a response for which the upstream states none.
    pub ttl: Option<Duration>,
    pub max_ttl: Option<Duration>,
    pub share: Share,
    /// Whether a tag names the subject, which holds for one user only, whatever a plugin says.
    pub is_per_user: bool,
    pub version: u32,
    pub tags: Vec<Template>,
    pub max_body: usize,
    /// Whether the upstream's `Vary` cannot be relied on to name every header that it reads.
    pub keys_all_headers: bool,
    pub ignore_query: Vec<NamePattern>,
    pub ignore_headers: Vec<HeaderName>,
    pub ignore_upstream: Vec<Ignored>,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            ttl: None,
            max_ttl: None,
            share: Share::User,
            is_per_user: false,
            version: 1,
            tags: Vec::new(),
            max_body: 8 << 20,
            keys_all_headers: false,
            ignore_query: Vec::new(),
            ignore_headers: Vec::new(),
            ignore_upstream: Vec::new(),
        }
    }
}

impl Policy {
    pub fn ignores(&self, signal: &Ignored) -> bool {
        self.ignore_upstream.contains(signal)
    }
}

/// A signal that some frameworks put on every response, whether it is true or not.
#[derive(Clone, Debug, PartialEq)]
pub enum Ignored {
    /// With `Expires` and `Pragma`.
    CacheControl,
    SetCookie,
    Vary(HeaderName),
}

impl std::str::FromStr for Ignored {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_ascii_lowercase().as_str() {
            "cache-control" => Some(Self::CacheControl),
            "set-cookie" => Some(Self::SetCookie),
            other => other
                .strip_prefix("vary:")
                .and_then(|name| name.trim().parse().ok())
                .map(Self::Vary),
        }
        .ok_or("expected `cache-control`, `set-cookie` or `vary:HEADER`")
    }
}
