//! The users, their data, and the upstream that serves it. Each body says whose it is, and how new.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use keygate_harness::{Answer, Seen, Upstream, token};

use super::history::History;

pub const TENANTS: usize = 4;
pub const ITEMS: usize = 12;
const USERS_PER_TENANT: usize = 4;

pub struct User {
    pub tenant: usize,
    name: String,
    role: &'static str,
    pub token: String,
}

/// A tenant's item, or with no tenant a public one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Item {
    pub tenant: Option<usize>,
    pub id: usize,
}

pub struct Backend {
    pub users: Vec<User>,
    pub history: Arc<History>,
    pub slowness_millis: AtomicU64,
}

impl Backend {
    pub fn new(history: Arc<History>) -> Arc<Self> {
        let user = |number: usize| {
            // Every tenant has users of the same names and roles.
            let (tenant, member) = (number % TENANTS, number / TENANTS);
            let (name, role) = (format!("user-{member}"), ["viewer", "editor"][member % 2]);
            User { token: token::user(&tenant_name(tenant), &name, &[role]), tenant, name, role }
        };
        let users = (0..TENANTS * USERS_PER_TENANT).map(user).collect();
        Arc::new(Self { users, history, slowness_millis: AtomicU64::new(0) })
    }

    pub async fn serve(self: &Arc<Self>) -> Upstream {
        let tokens = self.users.iter().map(|user| format!("Bearer {}", user.token));
        let (by_token, backend) = (tokens.zip(0..).collect::<HashMap<_, usize>>(), self.clone());
        // It goes by the token, and takes nothing that the gateway says on trust.
        Upstream::start(move |seen| {
            let user = by_token.get(seen.header("authorization"));
            backend.answer(seen, user.map(|number| &backend.users[*number]))
        })
        .await
    }

    /// The version is read at once and delivered late, which is the worst for a cache.
    fn answer(&self, seen: &Seen, user: Option<&User>) -> Answer {
        let Some((view, Ok(id))) =
            seen.path()[1..].split_once('/').map(|(view, id)| (view, id.parse()))
        else {
            return Answer::ok("");
        };
        let item = Item { tenant: user.map(|user| user.tenant), id };
        let version =
            if seen.is_read() { self.history.version(item) } else { self.history.change(item) };
        let delay = fastrand::u64(0..=self.slowness_millis.load(SeqCst));
        let answer = Answer::ok(format!("{} {version}", label(view, id, user)));
        let answer = answer.after(Duration::from_millis(delay));
        match view {
            "reports" => answer.header("surrogate-key", format!("item:{id}")),
            // Its validator misses every change, so only the purge log keeps an old body gone.
            "hot" if seen.header("if-none-match").is_empty() => answer.header("etag", "\"same\""),
            "hot" => answer.status(304),
            _ => answer,
        }
    }
}

pub fn tenant_name(tenant: usize) -> String {
    format!("tenant-{tenant}")
}

/// What a body starts with: the path, and all that the view shows of its reader.
pub fn label(view: &str, id: usize, user: Option<&User>) -> String {
    let reader = user.map_or(String::new(), |User { tenant, name, role, .. }| match view {
        "mine" => format!("{tenant}/{role}/{name}"),
        "items" => format!("{tenant}/{role}"),
        _ => tenant.to_string(),
    });
    format!("/{view}/{id} {reader}")
}
