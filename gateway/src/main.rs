//! keygate: an edge cache gateway for authenticated, multi-tenant APIs.
//!
//! Start reading at [`pipeline`].

mod admin;
mod cache;
mod cli;
mod clock;
mod coherence;
mod config;
mod identity;
mod link;
mod listen;
mod order;
mod pipeline;
mod plugin;
mod respond;
mod route;
mod shortcuts;
mod telemetry;
mod upstream;

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    match cli::run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
