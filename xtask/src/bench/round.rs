//! One measurement of one server, with the checks that keep a fast error from being a result.

use anyhow::{Context, Result, ensure};
use keygate_harness::{Client, Reply};

use super::Bench;
use super::report::Sample;
use super::server::{Running, Server};
use super::workload::{Caching, Request, Workload};
use super::wrk::{CONNECTIONS, Wrk};

const WARM_UP_SECONDS: u64 = 1;

pub async fn measure(bench: &Bench, workload: &Workload, server: Server) -> Result<Sample> {
    let running = server.start(bench).await?;
    let sample = exercise(bench, workload, &running).await;
    if sample.is_err() {
        eprintln!("--- {server} said:\n{}", running.process.output());
    }
    sample
}

async fn exercise(bench: &Bench, workload: &Workload, server: &Running) -> Result<Sample> {
    let (client, upstream, requests) = (&server.client, &bench.upstream, (workload.requests)());
    let wrk = Wrk::new(client.address, "GET", requests.iter().map(|(request, _)| request))?;
    let cpu_seconds = || bench.machine.cpu_seconds(server.process.id());
    let fetched_before = upstream.requests().await?;

    check_bodies(client, &requests).await.context("filling the cache")?;
    let warm_up = wrk.run(WARM_UP_SECONDS).await?;

    let cpu_before = cpu_seconds()?;
    let totals = wrk.run(bench.seconds).await?;
    let cpu = cpu_seconds()? - cpu_before;

    check_bodies(client, &requests).await.context("after the load")?;
    for request in (workload.refused)() {
        let status = send(client, &request).await?.status;
        ensure!(status == 401, "an invalid token got {status}");
    }
    let shortest = requests.iter().map(|(_, body)| body.len() as u64).min().unwrap_or_default();
    ensure!(totals.bytes >= totals.responses * shortest, "bodies were missing: {totals:?}");

    let fetched = upstream.requests().await? - fetched_before;
    let answered = 2 * requests.len() as u64 + warm_up.responses + totals.responses;
    let expected = match workload.caching {
        Caching::Entries(entries) => entries..=entries,
        // Each run of wrk may leave a request unanswered on each connection.
        Caching::Off => answered..=answered + 2 * CONNECTIONS,
    };
    ensure!(expected.contains(&fetched), "the upstream got {fetched} requests, not {expected:?}");

    let (responses, seconds) = (totals.responses as f64, totals.micros as f64 / 1e6);
    Ok(Sample {
        per_cpu_second: responses / cpu,
        per_second: totals.per_second(),
        p99_millis: totals.p99_micros as f64 / 1e3,
        busy: cpu / seconds,
    })
}

pub async fn check_bodies(client: &Client, requests: &[(Request, String)]) -> Result<()> {
    for (request, body) in requests {
        let reply = send(client, request).await?;
        ensure!(
            reply.status == 200 && reply.body == body,
            "{} should give {body:.40}…, but gave {} and {:.200}…",
            request.path,
            reply.status,
            reply.text()
        );
    }
    Ok(())
}

async fn send(client: &Client, request: &Request) -> Result<Reply> {
    let call = client.get(&request.path);
    let call = match &request.token {
        Some(token) => call.bearer(token),
        None => call,
    };
    call.try_send().await.map_err(anyhow::Error::from_boxed)
}
