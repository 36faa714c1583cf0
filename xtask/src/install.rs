//! Installs the programs that a task needs, or names them.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use crate::command;

pub struct Package {
    /// Shows that the package is installed.
    pub provides: Evidence,
    pub debian: &'static str,
    pub homebrew: Option<&'static str>,
}

pub enum Evidence {
    OnPath(&'static str),
    /// A program on `PATH` or in `/usr/sbin`, to be run through [`daemon`].
    Daemon(&'static str),
    File(&'static str),
}

pub const REDIS: Package = Package {
    provides: Evidence::OnPath("redis-server"),
    debian: "redis-server",
    homebrew: Some("redis"),
};

impl Package {
    pub const fn debian(debian: &'static str, provides: Evidence) -> Self {
        Self { provides, debian, homebrew: None }
    }

    pub fn is_installed(&self) -> bool {
        match self.provides {
            Evidence::OnPath(program) => is_on_path(program),
            Evidence::Daemon(program) => daemon(program).is_file(),
            Evidence::File(file) => Path::new(file).is_file(),
        }
    }
}

/// Debian keeps daemons off the `PATH` of ordinary users.
pub fn daemon(program: &str) -> PathBuf {
    which::which(program).unwrap_or_else(|_| Path::new("/usr/sbin").join(program))
}

pub fn ensure(packages: &[Package]) -> Result<()> {
    let missing = || packages.iter().filter(|package| !package.is_installed()).collect::<Vec<_>>();
    let wanted = missing();
    if wanted.is_empty() {
        return Ok(());
    }
    let advice = || format!("install {} and try again", debian_names(&wanted).join(", "));
    install(&wanted).with_context(advice)?;
    let absent = debian_names(&missing()).join(", ");
    ensure!(absent.is_empty(), "installed {absent}, but cannot find it; is it on PATH?");
    Ok(())
}

fn install(packages: &[&Package]) -> Result<()> {
    let formulae: Option<Vec<_>> = packages.iter().map(|package| package.homebrew).collect();
    if is_on_path("apt-get") {
        let names = debian_names(packages);
        eprintln!("Installing {} with apt-get", names.join(", "));
        command::run(apt_get().arg("update"))?;
        command::run(apt_get().args(["install", "--yes", "--no-install-recommends"]).args(names))
    } else if let Some(formulae) = formulae.filter(|_| is_on_path("brew")) {
        eprintln!("Installing {} with brew", formulae.join(", "));
        command::run(Command::new("brew").arg("install").args(formulae))
    } else {
        bail!("neither apt-get nor brew can do so here")
    }
}

fn apt_get() -> Command {
    let mut command =
        Command::new(if rustix::process::geteuid().is_root() { "env" } else { "sudo" });
    command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "--quiet"]);
    command
}

fn debian_names(packages: &[&Package]) -> Vec<&'static str> {
    packages.iter().map(|package| package.debian).collect()
}

fn is_on_path(program: &str) -> bool {
    which::which(program).is_ok()
}
