//! Starting the gateway's parts in order, and stopping them without losing a purge.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::admin::Admin;
use crate::cache::Cache;
use crate::coherence::Coherence;
use crate::config::{Config, RedisConfig};
use crate::link::{LinkError, Topology};
use crate::listen;
use crate::pipeline::Gateway;
use crate::telemetry::Metrics;

const DRAIN_TIMEOUT: Duration = Duration::from_secs(25);
/// Within the 30 s that Kubernetes allows by default.
const EXIT_TIMEOUT: Duration = Duration::from_secs(29);

pub async fn run(config: Config, metrics: Arc<Metrics>) -> anyhow::Result<()> {
    raise_file_limit();
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut signalled =
        async || tokio::select! { _ = interrupt.recv() => (), _ = terminate.recv() => () };
    let admin_listener = bind(config.admin.listen, "admin.listen")?;
    let listeners: Vec<_> =
        config.listen.iter().map(|address| bind(*address, "listen")).collect::<Result<_, _>>()?;

    for auth in config.authenticators {
        tokio::spawn(async move { auth.keep_keys_current().await });
    }
    let (coherence, l2) = match config.redis {
        Some(redis) => {
            join_fleet(redis, &config.namespace, &metrics).await.context("cannot use this Redis")?
        }
        None => (Coherence::alone(), None),
    };
    let gateway = Arc::new(Gateway {
        routes: config.routes,
        cache: Cache::start(config.l1_bytes, l2, coherence.clone(), metrics.clone()).await,
        coherence,
        namespace: config.namespace,
        trusted_proxies: config.trusted_proxies,
        unrouted: metrics.outcomes(""),
        metrics,
        writes: TaskTracker::new(),
        cut_off: CancellationToken::new(),
    });

    let (connections, draining) = (TaskTracker::new(), CancellationToken::new());
    let admin =
        Arc::new(Admin::new(gateway.clone(), config.admin.token.as_deref(), draining.clone()));
    tracing::info!("admin on http://{}", admin_listener.local_addr()?);
    tokio::spawn(listen::serve(
        admin_listener,
        admin,
        TaskTracker::new(),
        CancellationToken::new(),
    ));
    for listener in listeners {
        tracing::info!("serving on http://{}", listener.local_addr()?);
        tokio::spawn(listen::serve(
            listener,
            gateway.clone(),
            connections.clone(),
            draining.clone(),
        ));
    }

    signalled().await;
    tracing::info!("finishing the requests in progress");
    let deadline = tokio::time::sleep(EXIT_TIMEOUT);
    draining.cancel();
    connections.close();
    gateway.writes.close();
    let drained = async {
        connections.wait().await;
        gateway.writes.wait().await;
    };
    tokio::select! {
        () = drained => {}
        () = tokio::time::sleep(DRAIN_TIMEOUT) => tracing::warn!("cutting off requests that take too long"),
        () = signalled() => {}
    }
    gateway.cut_off.cancel();
    gateway.writes.wait().await;
    let pending = gateway.coherence.pending_purges();
    if pending > 0 {
        tracing::warn!("waiting for Redis, to record pending purges");
    }
    let given_up = async {
        tokio::select! { () = deadline => (), () = signalled() => () }
    };
    let lost = tokio::select! {
        () = gateway.coherence.leave() => 0,
        () = given_up => pending.max(gateway.coherence.pending_purges()),
    };
    ensure!(lost == 0, "{lost} purges were not recorded; their entries last until they expire");
    Ok(())
}

async fn join_fleet(
    redis: RedisConfig,
    namespace: &str,
    metrics: &Arc<Metrics>,
) -> Result<(Arc<Coherence>, Option<(Arc<Topology>, Duration)>), LinkError> {
    let topology = Topology::discover(redis.deployment, namespace).await?;
    let coherence =
        Coherence::join(topology.clone(), namespace, redis.outage_ttl, metrics.clone()).await?;
    Ok((coherence, Some((topology, redis.timeout))))
}

fn bind(address: SocketAddr, key: &str) -> anyhow::Result<TcpListener> {
    listen::bind(address).with_context(|| format!("cannot listen on {address} (`{key}`)"))
}

/// The usual soft limit of 1,024 is a few hundred clients.
fn raise_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::debug!(%error, "could not raise the limit on open files");
    }
}
