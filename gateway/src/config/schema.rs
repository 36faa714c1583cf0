//! The keys of the file, and their defaults.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use http::HeaderName;
use keygate_rules::policy::Ignored;
use keygate_rules::query::NamePattern;
use keygate_rules::scope::Share;
use keygate_rules::template::Template;
use serde::Deserialize;
use serde::de::value::MapAccessDeserializer;
use serde::de::{self, Deserializer, MapAccess, Visitor};

use super::values::{
    Address, Count, Delay, Many, Method, Name, Namespace, Network, Origin, Parsed, Period, Settle,
    Size, Url,
};
use crate::coherence::Consistency;
use crate::identity::Claim;
use crate::link::Server;
use crate::route::{HostPattern, PathPattern};

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct File {
    pub listen: Many<Address>,
    pub admin: Admin,
    pub trusted_proxies: Many<Network>,
    pub namespace: Namespace,
    pub l1: L1,
    pub redis: Option<Redis>,
    pub upstreams: BTreeMap<Name, Upstream>,
    pub auth: BTreeMap<Name, Auth>,
    pub plugins: BTreeMap<Name, Plugin>,
    pub routes: Vec<Route>,
}

impl Default for File {
    fn default() -> Self {
        Self {
            listen: Many(vec![loopback(8080)]),
            admin: Admin::default(),
            trusted_proxies: Many::default(),
            namespace: Namespace("keygate".into()),
            l1: L1::default(),
            redis: None,
            upstreams: BTreeMap::new(),
            auth: BTreeMap::new(),
            plugins: BTreeMap::new(),
            routes: Vec::new(),
        }
    }
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Admin {
    pub listen: Address,
    pub token: String,
}

impl Default for Admin {
    fn default() -> Self {
        Self { listen: loopback(9090), token: String::new() }
    }
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct L1 {
    pub size: Size,
}

impl Default for L1 {
    fn default() -> Self {
        Self { size: Size(256 << 20) }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "keys and values, such as `{ url: URL }`")]
pub struct Redis {
    pub url: Option<Parsed<Server>>,
    pub sentinel: Option<Sentinel>,
    pub cluster: Option<Cluster>,
    #[serde(default)]
    pub username: String,
    #[serde(default)]
    pub password: String,
    pub tls: Option<RedisTls>,
    #[serde(default = "millis::<250>")]
    pub timeout: Period,
    #[serde(default)]
    pub outage_ttl: Delay,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "`{ primary: NAME, urls: [URL, URL, URL] }`")]
pub struct Sentinel {
    pub primary: String,
    pub urls: Many<Parsed<Server>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "`{ urls: [URL, URL] }`")]
pub struct Cluster {
    pub urls: Many<Parsed<Server>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "`{ ca: FILE }`; a `rediss://` URL turns TLS on")]
pub struct RedisTls {
    pub ca: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "keys and values, such as `{ url: URL }`")]
pub struct Upstream {
    pub url: Origin,
    #[serde(default = "millis::<30_000>")]
    pub timeout: Period,
    #[serde(default = "Upstream::max_concurrency")]
    pub max_concurrency: Count,
    #[serde(default = "Upstream::queue_timeout")]
    pub queue_timeout: Delay,
    #[serde(default = "Upstream::settle")]
    pub settle: Settle,
}

impl Upstream {
    fn max_concurrency() -> Count {
        Count(256)
    }

    fn queue_timeout() -> Delay {
        Delay(Duration::from_secs(5))
    }

    fn settle() -> Settle {
        Settle(Duration::ZERO)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Auth {
    pub jwt: Jwt,
    pub tenant: Option<Parsed<Claim>>,
    pub subject: Option<Parsed<Claim>>,
    #[serde(default)]
    pub permissions: Many<Parsed<Claim>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Jwt {
    pub secret: Option<String>,
    pub public_key: Option<String>,
    pub jwks_url: Option<Url>,
    pub jwks_refresh: Option<Period>,
    pub algorithm: Option<jsonwebtoken::Algorithm>,
    pub issuer: Option<Many<String>>,
    pub audience: Option<Many<String>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plugin {
    pub file: PathBuf,
    #[serde(default)]
    pub settings: serde_json::Map<String, serde_json::Value>,
    #[serde(default)]
    pub limits: PluginLimits,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PluginLimits {
    pub timeout: Period,
    pub memory: Size,
}

impl Default for PluginLimits {
    fn default() -> Self {
        Self { timeout: millis::<50>(), memory: Size(64 << 20) }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Route {
    pub name: Option<Name>,
    pub path: Parsed<PathPattern>,
    pub host: Option<Parsed<HostPattern>>,
    pub methods: Option<Many<Method>>,
    pub upstream: Option<String>,
    pub auth: Option<String>,
    pub plugin: Option<String>,
    #[serde(default)]
    pub consistency: Consistency,
    #[serde(default)]
    pub cache: Cache,
    #[serde(default)]
    pub purge: Many<PurgeItem>,
}

#[derive(Default, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "keys and values, such as `{ ttl: 5m }` or `{ mode: off }`"
)]
pub struct Cache {
    pub mode: Mode,
    pub methods: Many<Method>,
    pub ttl: Option<Period>,
    pub max_ttl: Option<Period>,
    pub share: Share,
    pub version: Option<u32>,
    pub tags: Many<Parsed<Template>>,
    pub max_body: Option<Size>,
    pub key: CacheKey,
    pub ignore_upstream: Many<Parsed<Ignored>>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    #[default]
    On,
    Off,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CacheKey {
    pub ignore_query: Many<Parsed<NamePattern>>,
    pub ignore_headers: Many<Parsed<HeaderName>>,
}

/// A [`Purge`], or only its tag.
pub struct PurgeItem(pub Purge);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Purge {
    pub tag: Option<Parsed<Template>>,
    pub url: Option<Parsed<Template>>,
    pub subject: Option<Parsed<Template>>,
    pub route: Option<String>,
    pub all: bool,
    pub tenant: Option<EveryTenant>,
    pub soft: bool,
}

#[derive(Deserialize)]
pub enum EveryTenant {
    #[serde(rename = "*")]
    Star,
}

impl<'de> Deserialize<'de> for PurgeItem {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct TagOrMore;

        impl<'de> Visitor<'de> for TagOrMore {
            type Value = Purge;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a tag, or `{ tag: TAG, tenant: \"*\" }`")
            }

            fn visit_str<E: de::Error>(self, tag: &str) -> Result<Purge, E> {
                if tag.trim_start().starts_with('/') {
                    return Err(E::custom("this would be a tag; write a path as `{ url: PATH }`"));
                }
                let tag = Parsed::deserialize(de::value::StrDeserializer::new(tag))?;
                Ok(Purge { tag: Some(tag), ..Purge::default() })
            }

            fn visit_map<A: MapAccess<'de>>(self, keys: A) -> Result<Purge, A::Error> {
                Purge::deserialize(MapAccessDeserializer::new(keys))
            }
        }

        from.deserialize_any(TagOrMore).map(Self)
    }
}

fn loopback(port: u16) -> Address {
    Address(SocketAddr::from(([127, 0, 0, 1], port)))
}

fn millis<const COUNT: u64>() -> Period {
    Period(Duration::from_millis(COUNT))
}
