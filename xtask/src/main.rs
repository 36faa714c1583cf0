//! The project's tasks, run as `cargo xtask NAME`.

mod bench;
mod cargo;
mod chaos;
mod command;
mod conformance;
mod demo;
mod install;
mod plugins;
mod stop;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
#[command(about, bin_name = "cargo xtask")]
enum Task {
    /// Run the catalogue example behind keygate, and show what is cached and purged
    Demo {
        /// Exit after the tour instead of staying up
        #[arg(long)]
        once: bool,
    },
    /// Install what the tests need, run them, the demo, the conformance suite and a short chaos run
    Test {
        /// Passed on to `cargo test`
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Check every response of three nodes while Redis, links and nodes fail
    Chaos(chaos::Options),
    /// Run the public suite http-cache-tests against default settings
    Conformance,
    /// Measure keygate beside HAProxy and nginx
    Bench(bench::Options),
    /// Build the plugins into target/plugins
    Plugins,
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Demo { once } => demo::run(once),
        // As typed, since clap drops a leading `--`, which `cargo test` needs.
        Task::Test { .. } => test(std::env::args_os().skip(2)),
        Task::Chaos(options) => chaos::run(&options),
        Task::Conformance => debug_keygate().and_then(|keygate| conformance::run(&keygate)),
        Task::Bench(options) => bench::run(&options),
        Task::Plugins => plugins::build(),
    };
    if let Err(error) = outcome {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn test(arguments: impl Iterator<Item = OsString>) -> Result<()> {
    install::ensure(&[install::REDIS])?;
    plugins::build()?;
    command::run(cargo::command().args(["test", "--workspace"]).args(arguments))?;
    demo::run(true)?;
    let keygate = debug_keygate()?;
    conformance::run(&keygate)?;
    chaos::run_briefly(&keygate)
}

fn debug_keygate() -> Result<PathBuf> {
    cargo::build_as_for_tests()?.file("keygate")
}
