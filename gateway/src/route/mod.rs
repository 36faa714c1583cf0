//! Routes, and which of them a request belongs to.

mod pattern;
mod table;

use std::sync::Arc;

use http::Method;
use keygate_rules::digest::Digest;
use keygate_rules::outcome::Bypass;
use keygate_rules::path::{self, Path};
use keygate_rules::policy::Policy;
use keygate_rules::template::Target;

use crate::coherence::Consistency;
use crate::identity::Authenticator;
use crate::plugin::Plugin;
use crate::telemetry::Outcomes;
use crate::upstream::Upstream;
pub use pattern::{HostPattern, PathPattern, Pattern};
pub use table::Conflict;
use table::{Selector, Table};

pub struct Route {
    pub name: String,
    pub pattern: Pattern,
    /// Empty for all.
    pub methods: Vec<Method>,
    /// Those that read, beside GET and HEAD.
    pub read_methods: Vec<Method>,
    /// Of all in the config that bears on its responses. A changed route reuses no entry.
    pub fingerprint: Digest,
    pub upstream: Arc<Upstream>,
    pub auth: Option<Arc<Authenticator>>,
    pub plugin: Option<Arc<Plugin>>,
    /// How it caches, or why it does not.
    pub policy: Result<Arc<Policy>, Bypass>,
    pub purges: Vec<PurgeRule>,
    pub consistency: Consistency,
    pub outcomes: Outcomes,
}

/// What a write to a route purges, beside its path.
pub struct PurgeRule {
    pub target: Target,
    pub all_tenants: bool,
    pub soft: bool,
}

pub struct Routes {
    routes: Vec<Arc<Route>>,
    table: Table,
    /// Takes what no route matches.
    fallback: Option<Arc<Route>>,
}

pub struct Matched<'a> {
    pub route: &'a Arc<Route>,
    /// The route that it would be, to an upstream that reads the path strictly.
    pub rival: Option<&'a Arc<Route>>,
    /// Whether the upstream may take the path for another.
    pub odd: bool,
}

impl Routes {
    pub fn new(routes: Vec<Route>, fallback: Option<Route>) -> Result<Self, Conflict> {
        let selectors = routes
            .iter()
            .map(|route| Selector { pattern: &route.pattern, methods: &route.methods });
        let table = Table::new(&selectors.collect::<Vec<_>>())?;
        Ok(Self {
            routes: routes.into_iter().map(Arc::new).collect(),
            table,
            fallback: fallback.map(Arc::new),
        })
    }

    pub fn find(&self, host: &str, method: &Method, raw_path: &str) -> Option<Matched<'_>> {
        let path = Path::parse(raw_path);
        let found = self.table.find(host, method, &path.normal, &path::fold(raw_path));
        let [strict, lenient] = [found.strict, found.lenient].map(|index| self.routes.get(index?));
        // An upstream cannot mistake the path for one that another upstream serves.
        let same_upstream = |lenient: &&Arc<Route>| {
            strict.is_none_or(|strict| Arc::ptr_eq(&strict.upstream, &lenient.upstream))
        };
        Some(match lenient.filter(same_upstream) {
            Some(route) => Matched { route, rival: strict, odd: true },
            None => {
                Matched { route: strict.or(self.fallback.as_ref())?, rival: None, odd: path.odd }
            }
        })
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Route>> + Clone {
        self.routes.iter()
    }
}
