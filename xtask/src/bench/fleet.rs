//! What coherence costs three nodes: the wait of a write, one cold key, and a flood of purges.

use anyhow::{Result, ensure};
use keygate_harness::{Answer, Gate, Gateway, Redis, Upstream, eventually, token};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::report::median;
use super::workload::{self, Request};
use super::wrk::{Totals, Wrk};
use super::{Bench, template};
use crate::command;

pub const NAME: &str = "fleet";
const MISSES: usize = 1000;
const WRITTEN_PATHS: usize = 20_000;

struct Fleet<'a> {
    bench: &'a Bench,
    nodes: [Gateway; 3],
    /// Without Redis, so its writes wait for nothing.
    alone: Gateway,
    gated: Upstream,
    gate: Gate,
    _redis: Redis,
}

pub async fn measure(bench: &Bench, rounds: u16) -> Result<String> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    let fleet = Fleet::start(bench).await?;
    let fetches = fleet.stampede().await?;
    let mut samples = Vec::new();
    for round in 1..=rounds {
        let alone = fleet.write_latency(&fleet.alone, "written").await?;
        let eventual = fleet.write_latency(&fleet.nodes[0], "eventual").await?;
        let strong = fleet.write_latency(&fleet.nodes[0], "written").await?;
        let (purges, hits) = fleet.flood().await?;
        eprintln!("{NAME}, round {round}: {strong:.2} ms a write, {purges:.0} purges a second");
        samples.push([alone, eventual, strong, strong - alone, purges, hits]);
    }
    let [alone, eventual, strong, added, purges, hits] =
        std::array::from_fn(|column| median(samples.iter().map(|sample| sample[column])));
    Ok(format!(
        "| Three nodes | Measured |
| --- | ---: |
| A write on one node without Redis | {alone:.2} ms |
| A write with `consistency: eventual` | {eventual:.2} ms |
| A write that waits for the fleet | {strong:.2} ms |
| Added by recording the purge and waiting | {added:.2} ms |
| Upstream requests for {MISSES} concurrent misses | {fetches} |
| Writes a second, each with its purge | {purges:.0} |
| Hits a second meanwhile | {hits:.0} |
"
    ))
}

impl<'a> Fleet<'a> {
    async fn start(bench: &'a Bench) -> Result<Self> {
        let (redis, gate, folder) = (Redis::start().await, Gate::default(), tempfile::tempdir()?);
        let held = gate.clone();
        let gated = Upstream::start(move |_| Answer::ok("cold").held_at(&held)).await;
        let config = template::fill(
            "fleet.yaml",
            folder.path(),
            &[
                ("UPSTREAM", &bench.upstream.address),
                ("GATED", &gated.url()),
                ("SECRET", &token::SECRET),
            ],
        )?;
        let node = async |redis: Option<&Redis>| {
            let mut node = command::serving(bench.machine.on_server_core(&bench.keygate), &config);
            Gateway::run(node.envs(redis.map(|redis| ("KEYGATE_REDIS_URL", redis.url())))).await
        };
        let nodes = [node(Some(&redis)).await, node(Some(&redis)).await, node(Some(&redis)).await];
        // The first write to a new log waits a whole lease.
        nodes[0].put("/gated").bearer(&token::user("any", "any", &[])).await;
        Ok(Self { bench, nodes, alone: node(None).await, gated, gate, _redis: redis })
    }

    /// The upstream answers only once every request has arrived.
    async fn stampede(&self) -> Result<usize> {
        let reads: Vec<_> =
            (0..MISSES).map(|index| self.nodes[index % 3].get("/gated/cold").spawn()).collect();
        eventually("every miss has arrived", async || {
            self.metric("keygate_waits_total", &[]).await as usize + self.gated.calls() >= MISSES
        })
        .await;
        self.gate.open();
        for read in reads {
            ensure!(read.await?.body == "cold", "a miss failed");
        }
        Ok(self.gated.calls())
    }

    /// The median in milliseconds, of one write after another.
    async fn write_latency(&self, node: &Gateway, route: &str) -> Result<f64> {
        let wrk = Wrk::new(node.address, "PUT", writes(route).iter())?;
        let totals = wrk.run_with(1, self.bench.seconds).await?;
        self.check_purges().await?;
        Ok(totals.median_micros as f64 / 1e3)
    }

    /// Writes and hits a second, with every node taking both.
    async fn flood(&self) -> Result<(f64, f64)> {
        let (reads, writes) = (workload::authenticated(), writes("written"));
        let mut loads = Vec::new();
        for node in &self.nodes {
            super::round::check_bodies(node, &reads).await?;
            let readers = Wrk::new(node.address, "GET", reads.iter().map(|(read, _)| read))?;
            loads.push((Wrk::new(node.address, "PUT", writes.iter())?, readers));
        }
        let misses = async || self.metric("keygate_requests_total", &["outcome=\"miss\""]).await;
        let (misses_before, seconds) = (misses().await, self.bench.seconds);
        let run = async |(writers, readers): &(Wrk, Wrk)| {
            tokio::try_join!(writers.run_with(64, seconds), readers.run_with(16, seconds))
        };
        let (a, b, c) = tokio::try_join!(run(&loads[0]), run(&loads[1]), run(&loads[2]))?;
        ensure!(misses().await == misses_before, "purges of other paths cost hits");
        self.check_purges().await?;
        let rate = |all: [Totals; 3]| all.iter().map(Totals::per_second).sum();
        Ok((rate([a.0, b.0, c.0]), rate([a.1, b.1, c.1])))
    }

    async fn check_purges(&self) -> Result<()> {
        let pending = self.metric("keygate_purges_total", &["pending"]).await;
        ensure!(pending == 0, "{pending} purges were not recorded");
        Ok(())
    }

    async fn metric(&self, name: &str, labels: &[&str]) -> u64 {
        let mut sum = 0;
        for node in &self.nodes {
            sum += node.metric(name, labels).await;
        }
        sum
    }
}

/// By the users who also read, each to a path of its own.
fn writes(route: &str) -> Vec<Request> {
    let users = workload::authenticated();
    let write = |id: usize| Request {
        path: format!("/{route}/{id}"),
        token: users[id % users.len()].0.token.clone(),
    };
    (0..WRITTEN_PATHS).map(write).collect()
}
