//! Asking WebAssembly plugins how a read is cached, and what a write purges.

mod engine;
mod sandbox;
mod view;
mod wasi;

use std::sync::Arc;
use std::time::Duration;

use keygate_rules::digest::{Digest, Parts};
use keygate_rules::scope::Share;
use keygate_rules::tag::{MAX_TAGS, Purge, Tag};
use quick_cache::sync::Cache;

use crate::telemetry::{self, Metrics};
pub use sandbox::Unfit;
use sandbox::{Sandbox, world};
use view::Needs;
pub use view::Occasion;

const MEMO_BYTES: u64 = 16 << 20;
const MAX_KEY_PARTS: usize = 1024;
const MAX_KEY_BYTES: usize = 64 << 10;

pub struct Plugin {
    name: String,
    /// Of the component and its settings.
    pub digest: Digest,
    sandbox: Sandbox,
    needs: Needs,
    /// Decisions by their inputs. `None` is the decision to forward.
    memo: Cache<Box<[u8]>, Option<Arc<Advice>>, ByBytes>,
    metrics: Arc<Metrics>,
}

#[derive(Clone, Copy)]
pub struct Limits {
    /// For one call.
    pub timeout: Duration,
    /// For one instance.
    pub memory: usize,
}

/// How a plugin wants a read cached.
pub struct Advice {
    pub share: Option<Share>,
    pub key: Vec<String>,
    pub tags: Vec<Tag>,
    pub ttl: Option<Duration>,
}

#[derive(Debug, thiserror::Error, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Fault {
    #[error("it trapped: {0}")]
    Trap(String),
    #[error("it ran for longer than `limits.timeout`")]
    Timeout,
    #[error("it asked for more than `limits.memory`")]
    Memory,
    #[error("its answer is too large, or has too many key parts or tags")]
    Oversized,
    #[error("it named a URL to purge that is neither a URL nor a path")]
    Malformed,
    #[error("all its instances stayed busy")]
    Busy,
}

/// The plugin gave no usable answer. It has been logged and counted.
pub struct Failed;

impl Plugin {
    pub async fn load(
        name: &str,
        bytes: &[u8],
        settings: String,
        limits: Limits,
        metrics: Arc<Metrics>,
    ) -> Result<Self, Unfit> {
        let digest = Parts::new().part(blake3::hash(bytes).as_bytes()).part(&settings).digest();
        let (sandbox, needs) = Sandbox::load(bytes, settings, limits).await?;
        Ok(Self {
            name: name.to_owned(),
            digest,
            sandbox,
            needs: needs.try_into().map_err(Unfit::Component)?,
            memo: Cache::with_weighter(MEMO_BYTES as usize / 512, MEMO_BYTES, ByBytes),
            metrics,
        })
    }

    /// `None` if the read is to be forwarded.
    pub async fn on_read(&self, occasion: Occasion<'_>) -> Result<Option<Arc<Advice>>, Failed> {
        let mut inputs = Parts::new();
        self.needs.summarise(occasion, inputs.part(occasion.route));
        if let Some(remembered) = self.memo.get(inputs.as_bytes()) {
            return Ok(remembered);
        }
        let advice =
            Box::pin(self.decide(occasion)).await.map_err(|fault| self.failed(occasion, fault))?;
        self.memo.insert(inputs.as_bytes().into(), advice.clone());
        Ok(advice)
    }

    pub async fn on_write(&self, occasion: Occasion<'_>) -> Result<Vec<Purge>, Failed> {
        let request = self.needs.show(occasion, occasion.inbound.head.method.as_str());
        let tenant = occasion.identity.and_then(|identity| identity.tenant_id);
        let within_reach = |purge: world::Purge| {
            let tag = match &purge.target {
                world::Target::Tag(name) => Tag::named(name),
                world::Target::Url(url) => Tag::url(url).ok_or(Fault::Malformed)?,
                world::Target::Subject(subject) => Tag::subject(subject),
                world::Target::Route(name) => Tag::route(name),
                world::Target::All => Tag::ALL,
            };
            Ok(Purge { tag, tenant: tenant.filter(|_| !purge.all_tenants), soft: purge.soft })
        };
        let purges = match self.sandbox.on_write(&request).await {
            Ok(purges) if purges.len() > MAX_TAGS => Err(Fault::Oversized),
            answer => answer.and_then(|purges| purges.into_iter().map(within_reach).collect()),
        };
        purges.map_err(|fault| self.failed(occasion, fault))
    }

    async fn decide(&self, occasion: Occasion<'_>) -> Result<Option<Arc<Advice>>, Fault> {
        let request = self.needs.show(occasion, "GET");
        let world::Decision::Cache(entry) = self.sandbox.on_read(&request).await? else {
            return Ok(None);
        };
        let key_bytes: usize = entry.key.iter().map(String::len).sum();
        if entry.key.len() > MAX_KEY_PARTS
            || key_bytes > MAX_KEY_BYTES
            || entry.tags.len() > MAX_TAGS
        {
            return Err(Fault::Oversized);
        }
        Ok(Some(Arc::new(Advice {
            share: entry.scope.map(|scope| match scope {
                world::Scope::User => Share::User,
                world::Scope::Permissions => Share::Permissions,
                world::Scope::Tenant => Share::Tenant,
            }),
            key: entry.key,
            tags: entry.tags.iter().map(Tag::named).collect(),
            ttl: entry.ttl_ms.map(Duration::from_millis),
        })))
    }

    fn failed(&self, occasion: Occasion<'_>, fault: Fault) -> Failed {
        let failures = self.metrics.plugin_failures(occasion.route, &self.name, (&fault).into());
        if telemetry::is_worth_logging(&failures) {
            tracing::warn!(route = occasion.route, plugin = self.name, "a plugin failed: {fault}");
        }
        Failed
    }
}

#[derive(Clone)]
struct ByBytes;

impl quick_cache::Weighter<Box<[u8]>, Option<Arc<Advice>>> for ByBytes {
    fn weight(&self, inputs: &Box<[u8]>, advice: &Option<Arc<Advice>>) -> u64 {
        const BOOKKEEPING: usize = 200;
        let held = advice.as_ref().map_or(0, |advice| {
            let parts = advice.key.iter().map(|part| size_of::<String>() + part.len());
            parts.sum::<usize>() + size_of_val(advice.tags.as_slice())
        });
        (BOOKKEEPING + inputs.len() + held) as u64
    }
}
