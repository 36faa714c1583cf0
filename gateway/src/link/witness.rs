//! Asking one sentinel, or one node of a cluster, which servers are primaries.

use std::sync::Arc;
use std::time::Duration;

use redis::{RedisResult, Value};
use tokio::sync::mpsc;

use super::{Address, Backoff, Deployment, Discovery, Layout, Link, LinkError, Server};
use crate::clock::Moment;

const ASK_EVERY: Duration = Duration::from_millis(250);

pub struct Testimony {
    pub asked: Moment,
    pub layout: Layout,
    pub replicas: Vec<Address>,
}

pub type Report = (Address, Result<Testimony, LinkError>);

pub async fn question(deployment: Arc<Deployment>, server: Server, reports: mpsc::Sender<Report>) {
    let (mut link, mut backoff, witness) = (None, Backoff::default(), server.address());
    loop {
        let heard = ask(&deployment.discovery, &server, &mut link).await;
        match &heard {
            Ok(_) => backoff.reset(),
            Err(error) if backoff.is_news(error) => {
                tracing::warn!(server = %witness, %error, "could not ask which Redis is the primary");
            }
            Err(_) => {}
        }
        if reports.send((witness.clone(), heard)).await.is_err() {
            return;
        }
        tokio::time::sleep(ASK_EVERY).await;
    }
}

/// Only a link that answered is kept.
async fn ask(
    discovery: &Discovery,
    server: &Server,
    kept: &mut Option<Link>,
) -> Result<Testimony, LinkError> {
    let mode = match discovery {
        Discovery::Sentinel { .. } => "sentinel",
        other => other.mode(),
    };
    let mut link = match kept.take() {
        Some(link) => link,
        None => Link::open(server, mode, |_| {}).await?,
    };
    let asked = Moment::now();
    let (layout, replicas) = match discovery {
        Discovery::Sentinel { primary, .. } => {
            (ask_sentinel(&mut link, primary).await?, Vec::new())
        }
        _ => ask_cluster(&mut link, &server.address()).await?,
    };
    *kept = Some(link);
    Ok(Testimony { asked, layout, replicas })
}

async fn ask_sentinel(link: &mut Link, primary: &str) -> Result<Layout, LinkError> {
    let mut ask = redis::cmd("SENTINEL");
    ask.arg("GET-MASTER-ADDR-BY-NAME").arg(primary);
    let named: Option<(String, u16)> = ask.query_async(&mut link.connection).await?;
    let unknown = || LinkError::Refused(format!("a sentinel knows no primary named {primary:?}"));
    named.map(|(host, port)| Layout::single(Address { host, port })).ok_or_else(unknown)
}

async fn ask_cluster(link: &mut Link, witness: &Address) -> RedisResult<(Layout, Vec<Address>)> {
    let rows: Vec<Vec<Value>> =
        redis::cmd("CLUSTER").arg("SLOTS").query_async(&mut link.connection).await?;
    let (mut ranges, mut replicas) = (Vec::new(), Vec::new());
    for row in &rows {
        let [first, last, primary, others @ ..] = row.as_slice() else { continue };
        let slots = redis::from_redis_value_ref(first)?..=redis::from_redis_value_ref(last)?;
        ranges.extend(address_in(primary, witness).map(|primary| (slots, primary)));
        replicas.extend(others.iter().filter_map(|replica| address_in(replica, witness)));
    }
    Ok((Layout::new(ranges), replicas))
}

/// A node without a host is at the witness's own, says the reference of `CLUSTER SLOTS`.
fn address_in(node: &Value, witness: &Address) -> Option<Address> {
    let [host, port, ..] = node.as_sequence()? else { return None };
    let host = redis::from_redis_value_ref::<Option<String>>(host).ok()?;
    let host = host.filter(|host| !host.is_empty()).unwrap_or_else(|| witness.host.clone());
    Some(Address { host, port: redis::from_redis_value_ref(port).ok()? })
}
