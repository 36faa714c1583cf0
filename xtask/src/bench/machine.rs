//! The two cores of a benchmark, and the CPU time used on them.

use std::ffi::OsStr;
use std::fs::read_to_string;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::command;

pub struct Machine {
    pub description: String,
    server_core: u32,
    load_core: u32,
    ticks_per_second: f64,
}

impl Machine {
    pub fn inspect() -> Result<Self> {
        let status = read_to_string("/proc/self/status").context("the benchmark needs Linux")?;
        let allowed = field(&status, "Cpus_allowed_list").context("no list of cores")?;
        let cores: Vec<u32> =
            allowed.split([',', '-']).map(str::parse).collect::<Result<_, _>>()?;
        // The first and the last, as neighbours may be two threads of one core.
        let (server_core, load_core) = (cores[cores.len() - 1], cores[0]);
        ensure!(server_core != load_core, "the benchmark needs two cores");

        let processors = read_to_string("/proc/cpuinfo")?;
        let model = field(&processors, "model name").unwrap_or(std::env::consts::ARCH);
        let kernel = read_to_string("/proc/sys/kernel/osrelease")?;
        let ticks = command::output(Command::new("getconf").arg("CLK_TCK"))?;
        Ok(Self {
            description: format!("{model}, cores {allowed}, Linux {}", kernel.trim()),
            server_core,
            load_core,
            ticks_per_second: ticks.trim().parse()?,
        })
    }

    /// Moves this process, and so all that it starts from now on, to the load's core.
    pub fn leave_server_core(&self) -> Result<()> {
        let mut taskset = Command::new("taskset");
        taskset.args(["--all-tasks", "--cpu-list", "--pid"]);
        taskset.args([self.load_core, std::process::id()].map(|number| number.to_string()));
        command::output(&mut taskset).map(drop)
    }

    /// taskset becomes the program, so the child's id is the server's.
    pub fn on_server_core(&self, program: impl AsRef<OsStr>) -> Command {
        let mut taskset = Command::new("taskset");
        taskset.args(["--cpu-list", &self.server_core.to_string()]).arg(program);
        taskset
    }

    /// User and system time so far, over all threads.
    pub fn cpu_seconds(&self, process: u32) -> Result<f64> {
        let stat = read_to_string(format!("/proc/{process}/stat"))?;
        let ticks = cpu_ticks(&stat).with_context(|| format!("cannot read CPU time in {stat}"))?;
        Ok(ticks as f64 / self.ticks_per_second)
    }
}

fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| Some(line.strip_prefix(name)?.split_once(':')?.1.trim()))
}

/// Fields 14 and 15 of proc_pid_stat(5), counted from after the name, which may hold anything.
fn cpu_ticks(stat: &str) -> Option<u64> {
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace().skip(11);
    let mut next = || fields.next()?.parse::<u64>().ok();
    Some(next()? + next()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_time_is_user_plus_system_without_children() {
        let stat = "7 (a) b) S 1 7 7 0 -1 4194304 90 0 3 0 120 34 5000 6000 20 0 1 0";
        assert_eq!(cpu_ticks(stat), Some(154));
    }
}
