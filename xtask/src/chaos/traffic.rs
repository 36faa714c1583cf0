//! The clients of each node. They never stop, whatever is done to it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use fastrand::Rng;
use keygate_harness::{Call, Client, Gateway, Reply, ask};
use parking_lot::Mutex;
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::backend::{Backend, ITEMS, Item, TENANTS, User, label, tenant_name};
use super::history::version_in;

const READERS: usize = 4;
const VIEWS: [&str; 4] = ["items", "mine", "reports", "hot"];
const LEASE: Duration = Duration::from_secs(1);

/// Then a client sends its next request anyway, so that a frozen node wakes to recent ones.
const IMPATIENCE: Duration = Duration::from_millis(200);

pub struct Traffic {
    pub backend: Arc<Backend>,
    pub nodes: Mutex<Vec<Arc<Target>>>,
    /// Where a writer that bypasses the gateway reaches Redis.
    pub outbox: Option<SocketAddr>,
    /// While set, most reads are of one short-lived entry.
    pub stampede: AtomicBool,
}

pub struct Target {
    pub proxy: Client,
    pub admin: Client,
    /// Set before the node is stopped, which excuses its broken connections.
    pub doomed: AtomicBool,
    /// The writes whose purges it has yet to record.
    pub pending: Mutex<Vec<(Item, u64)>>,
}

impl Traffic {
    pub fn start(self: &Arc<Self>, node: &Arc<Target>, rng: &mut Rng) -> JoinSet<()> {
        let mut clients = JoinSet::new();
        for _ in 0..READERS {
            clients.spawn(self.clone().keep_reading(node.clone(), rng.fork()));
        }
        clients.spawn(self.clone().keep_writing(node.clone(), rng.fork()));
        clients
    }

    async fn keep_reading(self: Arc<Self>, node: Arc<Target>, mut rng: Rng) {
        while !node.doomed.load(SeqCst) {
            let (item, view) = if self.stampede.load(SeqCst) && rng.u8(..10) > 0 {
                (Item { tenant: Some(0), id: 0 }, "hot")
            } else {
                (any_item(&mut rng, ITEMS), VIEWS[rng.usize(..VIEWS.len())])
            };
            let read = self.clone().read(node.clone(), item, view, rng.fork());
            let _ = timeout(IMPATIENCE, tokio::spawn(read)).await;
        }
    }

    async fn keep_writing(self: Arc<Self>, node: Arc<Target>, mut rng: Rng) {
        while !node.doomed.load(SeqCst) {
            // Skewed, so that some entries churn while others grow old.
            let among = rng.usize(1..=ITEMS);
            let write = self.clone().write(node.clone(), any_item(&mut rng, among), rng.fork());
            let _ = timeout(IMPATIENCE, tokio::spawn(write)).await;
            sleep(Duration::from_millis(rng.u64(10..60))).await;
        }
    }

    async fn read(self: Arc<Self>, node: Arc<Target>, item: Item, view: &str, mut rng: Rng) {
        let (history, user) = (&self.backend.history, self.user_of(item, &mut rng));
        let (call, label) = request(&node, "GET", view, item, user);
        let promised = history.promised(item);
        if let Some(reply) = self.send(&node, call).await {
            history.check(&reply, &label, promised);
        }
    }

    async fn write(self: Arc<Self>, node: Arc<Target>, item: Item, mut rng: Rng) {
        let written = match (rng.u8(..10), self.outbox) {
            (0, Some(redis)) => self.write_and_order(redis, item).await,
            (1, _) => self.write_and_purge(&node, item).await,
            _ => self.write_through(&node, item, &mut rng).await,
        };
        if let Some(version) = written {
            self.backend.history.count_write();
            self.promise(item, version, &mut rng);
        }
    }

    pub fn promise(self: &Arc<Self>, item: Item, version: u64, rng: &mut Rng) {
        self.backend.history.promise(item, version);
        // The tightest race there is: every node is asked at once.
        for other in self.nodes.lock().clone() {
            let view = VIEWS[rng.usize(..VIEWS.len())];
            tokio::spawn(self.clone().read(other, item, view, rng.fork()));
        }
    }

    async fn write_through(&self, node: &Target, item: Item, rng: &mut Rng) -> Option<u64> {
        let (call, label) = request(node, "PUT", "items", item, self.user_of(item, rng));
        let (reply, history) = (self.send(node, call).await?, &self.backend.history);
        match version_in(&reply, &label) {
            None => history.failed(format!("a write got {} `{}`", reply.status, reply.text())),
            Some(version) if reply.header("keygate-purge").is_some() => {
                self.note_pending(node, item, version)
            }
            version => return version,
        }
        None
    }

    async fn write_and_purge(&self, node: &Target, item: Item) -> Option<u64> {
        let version = self.backend.history.change(item);
        let call = node.admin.post("/v1/purge").bearer(Gateway::ADMIN_TOKEN).body(order(item));
        match self.send(node, call).await?.status {
            200 => return Some(version),
            503 => self.note_pending(node, item, version),
            status => self.backend.history.failed(format!("a purge got {status}")),
        }
        None
    }

    async fn write_and_order(&self, redis: SocketAddr, item: Item) -> Option<u64> {
        let version = self.backend.history.change(item);
        let add = ["XADD", "keygate:{keygate}:outbox", "*", "purge", &order(item)];
        ask::<()>(redis, &add).await.ok()?;
        sleep(LEASE).await;
        Some(version)
    }

    fn note_pending(&self, node: &Target, item: Item, version: u64) {
        self.backend.history.count_pending();
        node.pending.lock().push((item, version));
    }

    async fn send(&self, node: &Target, call: Call) -> Option<Reply> {
        let sent = call.try_send().await;
        if let Some(error) = sent.as_ref().err().filter(|_| !node.doomed.load(SeqCst)) {
            self.backend.history.failed(format!("a live node gave no response: {error:?}"));
        }
        sent.ok()
    }

    fn user_of(&self, item: Item, rng: &mut Rng) -> Option<&User> {
        let members = self.backend.users.iter().filter(|user| Some(user.tenant) == item.tenant);
        rng.choice(members.collect::<Vec<_>>())
    }
}

/// With the label of the body that must come back.
fn request(
    node: &Target,
    method: &str,
    view: &str,
    item: Item,
    user: Option<&User>,
) -> (Call, String) {
    let view = if user.is_some() { view } else { "public" };
    let call = node.proxy.call(method, &format!("/{view}/{}", item.id));
    (user.into_iter().fold(call, |call, user| call.bearer(&user.token)), label(view, item.id, user))
}

fn order(item: Item) -> String {
    let order = match item.tenant {
        Some(tenant) => {
            json!({ "tags": [format!("item:{}", item.id)], "tenant": tenant_name(tenant) })
        }
        None => json!({ "urls": [format!("/public/{}", item.id)] }),
    };
    order.to_string()
}

fn any_item(rng: &mut Rng, among: usize) -> Item {
    Item {
        tenant: Some(rng.usize(..=TENANTS)).filter(|tenant| *tenant < TENANTS),
        id: rng.usize(..among),
    }
}
