//! The requests of the demo. Each is printed, and fails the demo unless it is answered as stated.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use keygate_harness::{Call, Gateway, Redis, Reply, token};
use serde_json::{Value, json};

use super::stage::Stage;

pub const ALICE: Person = Person { name: "alice", tenant: "acme", role: "viewer" };
pub const BOB: Person = Person { name: "bob", tenant: "acme", role: "viewer" };
pub const MARIA: Person = Person { name: "maria", tenant: "acme", role: "manager" };
pub const GRACE: Person = Person { name: "grace", tenant: "globex", role: "viewer" };

const PRODUCT: &str = "/products/1";

const MISS: &str = "fwd=uri-miss; stored";
const L1_HIT: &str = "hit; detail=l1";
const L2_HIT: &str = "hit; detail=l2";
const WRITE: &str = "fwd=method";

/// How long Redis's push may take to reach a node.
const PUSH_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub struct Person {
    pub name: &'static str,
    tenant: &'static str,
    role: &'static str,
}

impl Person {
    pub fn token(self) -> String {
        token::user(self.tenant, self.name, &[self.role])
    }
}

#[derive(Clone, Copy)]
struct Node<'a> {
    name: char,
    gateway: &'a Gateway,
}

pub async fn give(stage: &Stage) -> Result<()> {
    let a = Node { name: 'A', gateway: &stage.first };
    let b = stage.fleet.as_ref().map(|fleet| Node { name: 'B', gateway: &fleet.second });
    let anvil = |price| json!({ "id": 1, "name": "Anvil", "price": price });
    let anvil_with_cost = |price| json!({ "id": 1, "name": "Anvil", "price": price, "cost": 70 });
    let hammock = json!({ "id": 1, "name": "Hammock", "price": 60 });

    println!("\nThe first read goes to the catalogue.");
    a.read(ALICE, MISS, &anvil(120)).await?;

    println!("\nAnother user of that tenant, with the same roles, shares the entry.");
    a.read(BOB, L1_HIT, &anvil(120)).await?;

    println!("\nAnother tenant does not, at the same URL. Nor does a role that sees more.");
    a.read(GRACE, MISS, &hammock).await?;
    a.read(MARIA, MISS, &anvil_with_cost(120)).await?;

    if let Some(b) = b {
        println!("\nThe other node finds the entry in Redis, and then in its own memory.");
        b.read(BOB, L2_HIT, &anvil(120)).await?;
        b.read(BOB, L1_HIT, &anvil(120)).await?;
    }

    println!("\nA manager changes the price.");
    let change = json!({ "name": "Anvil", "price": 99, "cost": 70 });
    let reply = a.call("PUT", MARIA).body(change.to_string()).try_send().await;
    a.show("PUT", MARIA, &reply.map_err(anyhow::Error::from_boxed)?, WRITE, &anvil_with_cost(99))?;

    if let Some(b) = b {
        println!("\nThe very next read is fresh, on both nodes.");
        b.read(BOB, MISS, &anvil(99)).await?;
        a.read(ALICE, L2_HIT, &anvil(99)).await?;
    } else {
        println!("\nThe very next read is fresh.");
        a.read(BOB, MISS, &anvil(99)).await?;
    }

    println!("\nThe other tenant's entry is untouched.");
    a.read(GRACE, L1_HIT, &hammock).await?;

    if let Some((b, fleet)) = b.zip(stage.fleet.as_ref()) {
        println!("\nDeleting an entry's key in Redis evicts it from every node's memory.");
        b.read(GRACE, L2_HIT, &hammock).await?;
        b.read(GRACE, L1_HIT, &hammock).await?;
        delete_entry_of(GRACE, &fleet.redis).await?;
        a.read_once_evicted(GRACE, MISS, &hammock).await?;
        b.read_once_evicted(GRACE, L2_HIT, &hammock).await?;
    }
    Ok(())
}

async fn delete_entry_of(person: Person, redis: &Redis) -> Result<()> {
    let mut keys = redis.entries().await;
    keys.retain(|key| key.contains(&format!(":{}:", person.tenant)));
    let [key] = &keys[..] else { bail!("expected one entry of {}: {keys:?}", person.tenant) };
    println!("  redis> DEL {key}");
    ensure!(redis.ask::<u32>(&["DEL", key]).await == 1, "the key was already gone");
    Ok(())
}

impl Node<'_> {
    async fn read(self, person: Person, status: &str, body: &Value) -> Result<()> {
        self.show("GET", person, &self.get(person).await?, status, body)
    }

    /// Unlike a write through keygate, `DEL` returns before the nodes have heard of it.
    async fn read_once_evicted(self, person: Person, status: &str, body: &Value) -> Result<()> {
        let deleted = Instant::now();
        loop {
            let reply = self.get(person).await?;
            if reply.cache_status() != L1_HIT || deleted.elapsed() > PUSH_PATIENCE {
                return self.show("GET", person, &reply, status, body);
            }
        }
    }

    async fn get(self, person: Person) -> Result<Reply> {
        self.call("GET", person).try_send().await.map_err(anyhow::Error::from_boxed)
    }

    /// With curl's `Accept`, which is keyed, so that the suggested commands find these entries.
    fn call(self, method: &str, person: Person) -> Call {
        self.gateway.call(method, PRODUCT).bearer(&person.token()).header("accept", "*/*")
    }

    fn show(
        self,
        method: &str,
        Person { name, tenant, role }: Person,
        reply: &Reply,
        status: &str,
        body: &Value,
    ) -> Result<()> {
        println!(
            "  node {}  {:<22}  {method} {PRODUCT}  {:>5.1} ms  {:<29}  {}",
            self.name,
            format!("{name} ({tenant}, {role})"),
            reply.latency.as_secs_f64() * 1e3,
            format!("keygate; {}", reply.cache_status()),
            reply.text().trim_end()
        );
        let received = serde_json::from_slice::<Value>(&reply.body).ok();
        ensure!(
            (reply.status, reply.cache_status(), received.as_ref()) == (200, status, Some(body)),
            "expected 200, `{status}` and {body}, but got the {} above. Node {} logged:\n{}",
            reply.status,
            self.name,
            self.gateway.process.output()
        );
        Ok(())
    }
}
