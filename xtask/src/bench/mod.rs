//! Measures keygate beside its peers. docs/performance.md gives the method.

mod fleet;
mod machine;
mod report;
mod round;
mod server;
mod template;
mod upstream;
mod workload;
mod wrk;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::value_parser;

use crate::install::{self, Evidence, Package};
use crate::{cargo, plugins, stop};
use machine::Machine;
use report::Series;
use upstream::Upstream;
use workload::{WORKLOADS, Workload};

const PACKAGES: [Package; 7] = [
    install::REDIS,
    Package::debian("wrk", Evidence::OnPath("wrk")),
    Package::debian("util-linux", Evidence::OnPath("taskset")),
    Package::debian("haproxy", Evidence::Daemon("haproxy")),
    Package::debian("nginx-light", Evidence::Daemon("nginx")),
    Package::debian(
        "libnginx-mod-http-lua",
        Evidence::File("/usr/lib/nginx/modules/ngx_http_lua_module.so"),
    ),
    Package::debian("lua-cjson", Evidence::File("/usr/share/lua/5.1/cjson/util.lua")),
];

#[derive(clap::Args)]
pub struct Options {
    /// How often each server is measured
    #[arg(long, default_value_t = 11, value_parser = value_parser!(u16).range(1..=100))]
    rounds: u16,
    /// The length of each measurement
    #[arg(long, default_value_t = 2, value_parser = value_parser!(u64).range(1..=300))]
    seconds: u64,
    /// Run only the workloads whose names contain this
    filter: Option<String>,
}

/// What all rounds have in common.
struct Bench {
    machine: Machine,
    keygate: PathBuf,
    upstream: Upstream,
    seconds: u64,
}

pub fn run(options: &Options) -> Result<()> {
    let filter = options.filter.as_deref().unwrap_or_default();
    let workloads: Vec<_> = WORKLOADS.iter().filter(|each| each.name.contains(filter)).collect();
    let names: Vec<_> = WORKLOADS.iter().map(|each| each.name).chain([fleet::NAME]).collect();
    let is_known = names.iter().any(|name| name.contains(filter));
    ensure!(is_known, "no workload matches `{filter}`; try {}", names.join(", "));

    let machine = Machine::inspect()?;
    install::ensure(&PACKAGES)?;
    plugins::build()?;
    let keygate = cargo::build_release()?.file("keygate")?;
    machine.leave_server_core()?;

    let finished = stop::unless_stopped(async {
        let upstream = Upstream::start().await?;
        let bench = Bench { machine, keygate, upstream, seconds: options.seconds };
        let mut rows = String::new();
        for workload in workloads {
            rows += &report::rows(workload.title, &bench.compare(workload, options.rounds).await?);
        }
        if !rows.is_empty() {
            println!("\n{}{rows}", report::HEADING);
        }
        if fleet::NAME.contains(filter) {
            println!("\n{}", fleet::measure(&bench, options.rounds).await?);
        }
        println!("Medians of {} rounds of {} s.", options.rounds, options.seconds);
        println!("{}.\n{}.", bench.machine.description, server::peer_versions()?);
        Ok(())
    })?;
    finished.context("interrupted")
}

impl Bench {
    async fn compare(&self, workload: &Workload, rounds: u16) -> Result<Vec<Series>> {
        let mut all: Vec<_> = workload.servers.iter().copied().map(Series::new).collect();
        let count = all.len();
        for round in 0..usize::from(rounds) {
            // Each round starts with another server, so that none always follows the same one.
            for turn in round..round + count {
                let series = &mut all[turn % count];
                let label = format!("{}, round {}, {}", workload.name, round + 1, series.server);
                let sample = round::measure(self, workload, series.server).await;
                let sample = sample.with_context(|| label.clone())?;
                eprintln!("{label}: {:.0} requests per CPU-second", sample.per_cpu_second);
                series.samples.push(sample);
            }
        }
        Ok(all)
    }
}
