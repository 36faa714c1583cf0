use std::sync::OnceLock;

use keygate_rules::outcome::Outcome;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::{Metric, Registry};

/// Label values are names from the config or from enums, so they are bounded and need no escaping.
type Counters<const LABELS: usize> = Family<[(&'static str, String); LABELS], Counter>;

pub struct Metrics {
    registry: Registry,
    requests: Counters<3>,
    upstream_failures: Counters<2>,
    plugin_failures: Counters<3>,
    purges: Counters<1>,
    pub waits: Counter,
    pub tokens_verified: Counter,
    pub redis_errors: Counter,
    pub corrupt_values: Counter,
    pub unreadable_orders: Counter,
    pub epochs: Counter,
    pub l1_entries: Gauge,
    pub l1_bytes: Gauge,
    pub lease_held: Gauge,
    pub pending_purges: Gauge,
}

impl Metrics {
    pub fn new() -> Self {
        fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
            let metric = M::default();
            registry.register(name, help, metric.clone());
            metric
        }
        let mut registry = Registry::with_prefix("keygate");
        let to = &mut registry;
        Self {
            requests: add(to, "requests", "Requests, by what the cache did with them"),
            upstream_failures: add(
                to,
                "upstream_failures",
                "Upstream requests that got no response",
            ),
            plugin_failures: add(to, "plugin_failures", "Plugin calls that gave no usable answer"),
            purges: add(to, "purges", "Writes and admin calls that purged"),
            waits: add(to, "waits", "Times that a miss waited for another's fetch"),
            tokens_verified: add(
                to,
                "tokens_verified",
                "Tokens that were not remembered, and so had to be checked",
            ),
            redis_errors: add(
                to,
                "redis_errors",
                "Redis commands for entries that failed or timed out",
            ),
            corrupt_values: add(
                to,
                "corrupt_values",
                "Values in Redis that were deleted as corrupt",
            ),
            unreadable_orders: add(
                to,
                "unreadable_orders",
                "Orders in the outbox for which everything was purged",
            ),
            epochs: add(to, "epochs", "Times that the purge log was lost, and with it every entry"),
            l1_entries: add(to, "l1_entries", "Entries in L1"),
            l1_bytes: add(to, "l1_bytes", "Bytes in L1"),
            lease_held: add(to, "lease_held", "Whether this node may serve from cache"),
            pending_purges: add(to, "pending_purges", "Purges that wait to be recorded in Redis"),
            registry,
        }
    }

    pub fn outcomes(&self, route: &str) -> Outcomes {
        let counters = Outcome::all().map(|_| OnceLock::new()).collect();
        Outcomes { family: self.requests.clone(), route: route.to_owned(), counters }
    }

    pub fn upstream_failures(&self, upstream: &str, cause: &str) -> Counter {
        self.upstream_failures
            .get_or_create_owned(&[("upstream", upstream.into()), ("cause", cause.into())])
    }

    pub fn plugin_failures(&self, route: &str, plugin: &str, cause: &str) -> Counter {
        let labels = [("route", route.into()), ("plugin", plugin.into()), ("cause", cause.into())];
        self.plugin_failures.get_or_create_owned(&labels)
    }

    pub fn count_purge(&self, recorded: bool) {
        self.purges
            .get_or_create(&[("result", if recorded { "recorded" } else { "pending" }.into())])
            .inc();
    }

    pub fn render(&self) -> Result<String, std::fmt::Error> {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).map(|()| text)
    }
}

/// One route's request counters, found without a lock or a hash.
pub struct Outcomes {
    family: Counters<3>,
    route: String,
    counters: Box<[OnceLock<Counter>]>,
}

impl Outcomes {
    pub fn count(&self, outcome: Outcome) {
        let counter = self.counters[outcome.index()].get_or_init(|| {
            let (kind, reason) = outcome.labels();
            self.family.get_or_create_owned(&[
                ("route", self.route.clone()),
                ("outcome", kind.into()),
                ("reason", reason.into()),
            ])
        });
        counter.inc();
        tracing::debug!(route = self.route, status = %outcome, "answered");
    }
}
