//! From a YAML file, the environment and flags to values that cannot be invalid.

mod auth;
mod document;
mod expand;
mod fault;
mod overrides;
mod plugins;
mod purges;
mod redis;
mod routes;
mod schema;
mod values;
mod yaml;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ipnet::IpNet;

pub use self::redis::RedisConfig;
use crate::identity::Authenticator;
use crate::route::Routes;
use crate::telemetry::Metrics;
use crate::upstream::{Limits, Upstream};
use document::Document;
pub use fault::ConfigError;
use fault::{Fault, Key};
pub use overrides::Override;
pub use purges::require_route;

pub struct Config {
    pub listen: Vec<SocketAddr>,
    pub admin: AdminConfig,
    pub trusted_proxies: Vec<IpNet>,
    pub namespace: String,
    pub l1_bytes: u64,
    pub redis: Option<RedisConfig>,
    pub authenticators: Vec<Arc<Authenticator>>,
    pub routes: Routes,
}

pub struct AdminConfig {
    pub listen: SocketAddr,
    pub token: Option<String>,
}

/// The environment overrides the file, and flags override both.
pub struct Sources {
    file: Option<PathBuf>,
    environment: BTreeMap<String, String>,
    flags: Vec<Override>,
}

/// What the parts of a config are built with.
struct Context<'a> {
    document: &'a Document,
    /// Paths in the file are relative to it.
    folder: &'a Path,
    metrics: &'a Arc<Metrics>,
}

impl Sources {
    pub fn new(file: Option<PathBuf>, flags: Vec<Override>) -> Self {
        // `env::vars` would panic on any variable that is not UTF-8, even one that nobody reads.
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        Self { file, environment: std::env::vars_os().filter_map(text).collect(), flags }
    }
}

impl AdminConfig {
    /// For a client of the admin port, which needs no other section to be valid.
    pub fn load(sources: &Sources) -> Result<Self, ConfigError> {
        #[derive(serde::Deserialize)]
        struct File {
            #[serde(default)]
            admin: schema::Admin,
        }
        let document = Document::read(sources, |section| section == "admin")?;
        let file: File = document.extract().map_err(|fault| document.locate(fault))?;
        Ok(file.admin.into())
    }
}

impl From<schema::Admin> for AdminConfig {
    fn from(section: schema::Admin) -> Self {
        Self {
            listen: section.listen.0,
            token: Some(section.token).filter(|token| !token.is_empty()),
        }
    }
}

impl Config {
    pub async fn load(sources: &Sources, metrics: &Arc<Metrics>) -> Result<Self, ConfigError> {
        // As in a Compose file, top-level `x-` keys only hold anchors.
        let document = Document::read(sources, |section| !section.starts_with("x-"))?;
        let folder = sources.file.as_deref().and_then(Path::parent).unwrap_or(Path::new(""));
        let built = Self::build(&Context { document: &document, folder, metrics }).await;
        built.map_err(|fault| document.locate(fault))
    }

    async fn build(context: &Context<'_>) -> Result<Self, Fault> {
        let file: schema::File = context.document.extract()?;
        if file.listen.0.is_empty() {
            return Err(Key::of(["listen"]).fault("name at least one address"));
        }
        let named = routes::Named {
            upstreams: upstreams(file.upstreams, context)?,
            auth: auth::build_all(file.auth, context)?,
            plugins: plugins::load_all(file.plugins, context).await?,
        };
        let routes = routes::build_all(file.routes, &named, context)?;
        auth::warn_of_unused(&named.auth, &routes);
        Ok(Self {
            listen: file.listen.0.into_iter().map(|address| address.0).collect(),
            admin: file.admin.into(),
            trusted_proxies: file.trusted_proxies.0.into_iter().map(|network| network.0).collect(),
            namespace: file.namespace.0,
            l1_bytes: file.l1.size.0,
            redis: file.redis.map(|section| redis::build(section, context)).transpose()?,
            routes,
            authenticators: named.auth.into_values().map(|auth| auth.authenticator).collect(),
        })
    }
}

fn upstreams(
    sections: BTreeMap<values::Name, schema::Upstream>,
    context: &Context<'_>,
) -> Result<BTreeMap<String, Arc<Upstream>>, Fault> {
    if sections.is_empty() {
        return Err(Key::of(["upstreams"]).fault(
            "name at least one, as in `upstreams: { api: { url: \"http://127.0.0.1:3000\" } }`",
        ));
    }
    let build = |(name, section): (values::Name, schema::Upstream)| {
        let limits = Limits {
            timeout: section.timeout.0,
            max_concurrency: section.max_concurrency.0,
            queue_timeout: section.queue_timeout.0,
            settle: section.settle.0,
        };
        (
            name.0.clone(),
            Arc::new(Upstream::new(name.0, section.url.0, limits, context.metrics.clone())),
        )
    };
    Ok(sections.into_iter().map(build).collect())
}
