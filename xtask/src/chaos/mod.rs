//! Checks every response of a fleet against the history of writes, while faults are injected.
//! docs/consistency.md gives the method.

mod backend;
mod fault;
mod history;
mod stage;
mod traffic;

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::{cargo, install, plugins, stop};
use fault::Fault;
use history::{History, Tally};
use stage::{Deployment, Stage};

#[derive(clap::Args)]
pub struct Options {
    /// Fixes the order and the strength of the faults, and what each client asks for
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Go on until at least this many reads are checked
    #[arg(long, default_value_t = 1_000_000)]
    reads: u64,
    /// Go on until at least this many faults are injected; each kind comes at least once
    #[arg(long, default_value_t = 200)]
    faults: usize,
    /// Use `consistency: eventual` and slow links, to see the check fail
    #[arg(long)]
    eventual: bool,
    /// Test an unoptimised build, which is quicker to make
    #[arg(long)]
    debug: bool,
}

pub fn run(options: &Options) -> Result<()> {
    install::ensure(&[install::REDIS])?;
    plugins::build()?;
    let built = if options.debug { cargo::build_as_for_tests() } else { cargo::build_release() };
    exercise(&built?.file("keygate")?, options)?.verdict()
}

/// Each fault once, and then proof that the check can fail.
pub fn run_briefly(keygate: &Path) -> Result<()> {
    let options = Options { seed: 1, reads: 10_000, faults: 0, eventual: false, debug: true };
    exercise(keygate, &options)?.verdict()?;
    println!("\nWith `consistency: eventual` and a slow link, stale reads must show:");
    let control = exercise(keygate, &Options { eventual: true, ..options })?;
    ensure!(control.stale > 0, "the check missed them");
    Ok(())
}

fn exercise(keygate: &Path, options: &Options) -> Result<Tally> {
    let (history, began) = (History::new(), Instant::now());
    let decks: &[(Deployment, &[Fault])] =
        if options.eventual { &[(Deployment::Single, &[Fault::SlowLink])] } else { &fault::DECKS };
    let mut rng = fastrand::Rng::with_seed(options.seed);
    let kinds: usize = decks.iter().map(|(_, deck)| deck.len()).sum();
    let finished = stop::unless_stopped(async {
        let mut kinds_dealt = 0;
        for (deployment, deck) in decks {
            kinds_dealt += deck.len();
            let is_enough = |tally: &Tally| {
                tally.faults() * kinds >= options.faults * kinds_dealt
                    && tally.reads * kinds as u64 >= options.reads * kinds_dealt as u64
            };
            let mut stage =
                Stage::start(keygate, *deployment, options.eventual, &history, rng.fork()).await?;
            loop {
                let mut deck = deck.to_vec();
                rng.shuffle(&mut deck);
                for fault in deck {
                    history.begin(format!("{deployment:?}: {fault:?}"));
                    fault.inject(&mut stage, &mut rng).await?;
                    stage.recover().await;
                }
                let tally = history.tally();
                eprintln!("{deployment:?}: {} faults, {} reads", tally.faults(), tally.reads);
                if is_enough(&tally) {
                    break;
                }
            }
        }
        Ok(())
    });
    let tally = history.tally();
    println!("\n{tally}Seed {}, {} s.", options.seed, began.elapsed().as_secs());
    finished?.context("interrupted")?;
    Ok(tally)
}
