//! The command line.

mod purge;
mod serve;

use std::path::PathBuf;
use std::sync::Arc;

use clap::{Args, Parser};
use tokio::runtime;

use crate::config::{Config, Override, Sources};
use crate::telemetry::{self, Metrics};

/// An edge cache gateway for authenticated, multi-tenant APIs.
#[derive(Parser)]
#[command(name = "keygate", version)]
enum Command {
    /// Run the gateway.
    Serve(ServeArgs),
    /// Check a config and its plugins, without starting a server.
    Check {
        /// The YAML file.
        #[arg(long, short, value_name = "FILE")]
        config: PathBuf,
    },
    /// Purge entries on every node, through one node's admin port.
    Purge(purge::PurgeArgs),
}

#[derive(Args)]
struct ServeArgs {
    #[command(flatten)]
    source: SourceArgs,
    /// Listen here, whatever the config says [default: 127.0.0.1:8080].
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<String>,
    /// Serve health, metrics and purges here [default: 127.0.0.1:9090].
    #[arg(long, value_name = "ADDRESS")]
    admin_listen: Option<String>,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
struct SourceArgs {
    /// The YAML file.
    #[arg(long, short, value_name = "FILE")]
    config: Option<PathBuf>,
    /// With no file: cache this one upstream by its own headers.
    #[arg(long, value_name = "URL")]
    upstream: Option<String>,
}

pub fn run() -> anyhow::Result<()> {
    let command = Command::parse();
    telemetry::init_logging();
    // On one core, the scheduler that shares work between threads is only a cost.
    let mut builder = match std::thread::available_parallelism().map_or(1, usize::from) {
        1 => runtime::Builder::new_current_thread(),
        _ => runtime::Builder::new_multi_thread(),
    };
    builder.enable_all().build()?.block_on(command.run())
}

impl Command {
    async fn run(self) -> anyhow::Result<()> {
        let metrics = Arc::new(Metrics::new());
        match self {
            Self::Serve(args) => {
                serve::run(Config::load(&args.into_sources(), &metrics).await?, metrics).await
            }
            Self::Purge(args) => purge::run(args).await,
            Self::Check { config: file } => {
                let config =
                    Config::load(&Sources::new(Some(file.clone()), Vec::new()), &metrics).await?;
                let names: Vec<_> = config.routes.iter().map(|route| route.name.as_str()).collect();
                println!("{} is valid. Routes: {}", file.display(), names.join(", "));
                Ok(())
            }
        }
    }
}

impl ServeArgs {
    fn into_sources(self) -> Sources {
        let flags = [
            ("--upstream", "upstreams.default.url", self.source.upstream),
            ("--listen", "listen", self.listen),
            ("--admin-listen", "admin.listen", self.admin_listen),
        ];
        let given = flags
            .into_iter()
            .filter_map(|(flag, key, value)| Some(Override::from_flag(flag, key, value?)));
        Sources::new(self.source.config, given.collect())
    }
}
