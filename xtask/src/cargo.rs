//! Building with cargo.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use keygate_harness::workspace;
use serde::Deserialize;

use crate::command;

/// The files that a build left, wherever the user's target folder is.
pub struct Built(Vec<PathBuf>);

#[derive(Deserialize)]
struct Message {
    #[serde(default)]
    filenames: Vec<PathBuf>,
}

pub fn command() -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    // `cargo run` sets these for xtask. Build scripts that watch them would run again.
    command::withhold_variables(&mut cargo, |name| {
        name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")
    });
    cargo.current_dir(workspace());
    cargo
}

pub fn build(arguments: &[&str]) -> Result<Built> {
    let mut cargo = command();
    cargo.args(["build", "--message-format=json-render-diagnostics"]).args(arguments);
    let output = command::output(&mut cargo)?;
    let messages = output.lines().filter_map(|line| serde_json::from_str::<Message>(line).ok());
    Ok(Built(messages.flat_map(|message| message.filenames).collect()))
}

/// `--workspace` and `--examples`, which brings in the dev-dependencies, give every crate the
/// features that it has in `cargo test`. Otherwise wasmtime would be compiled once for each.
pub fn build_as_for_tests() -> Result<Built> {
    build(&["--workspace", "--examples", "--bin", "keygate", "--bin", "catalogue"])
}

pub fn build_release() -> Result<Built> {
    build(&["--release", "--package", "keygate"])
}

impl Built {
    pub fn file(&self, name: &str) -> Result<PathBuf> {
        let file = self.0.iter().find(|file| file.ends_with(name));
        file.cloned().with_context(|| format!("cargo did not build {name}"))
    }
}
