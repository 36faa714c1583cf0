//! Builds the plugins into `target/plugins`.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use keygate_harness::{plugin, workspace};

use crate::{cargo, command};

const TARGET: &str = "wasm32-wasip2";
const PLUGINS: [&str; 2] = ["tenant-roles", "probe"];

pub fn build() -> Result<()> {
    ensure_target()?;
    let mut arguments = vec!["--target", TARGET, "--profile", "plugin"];
    arguments.extend(PLUGINS.iter().flat_map(|name| ["--package", name]));
    let built = cargo::build(&arguments)?;
    for name in PLUGINS {
        let file = built.file(&format!("{}.wasm", name.replace('-', "_")))?;
        place(&file, &plugin(name)).with_context(|| format!("could not place {name}.wasm"))?;
    }
    Ok(())
}

/// Asks rustc first, as a toolchain that has the target need not come from rustup.
fn ensure_target() -> Result<()> {
    let mut rustc = Command::new("rustc");
    rustc.args(["--print", "target-libdir", "--target", TARGET]).current_dir(workspace());
    if Path::new(command::output(&mut rustc)?.trim()).is_dir() {
        return Ok(());
    }
    command::run(Command::new("rustup").args(["target", "add", TARGET]).current_dir(workspace()))
        .with_context(|| format!("plugins need Rust's {TARGET} target; install it and try again"))
}

/// By a rename, so that a gateway that is starting never reads half a file.
fn place(from: &Path, to: &Path) -> Result<()> {
    let folder = to.parent().context("no folder")?;
    std::fs::create_dir_all(folder)?;
    let copy = tempfile::NamedTempFile::new_in(folder)?;
    std::fs::copy(from, &copy)?;
    copy.persist(to)?;
    Ok(())
}
