//! Running other programs.

use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

pub fn run(command: &mut Command) -> Result<()> {
    output(command.stdout(Stdio::inherit())).map(drop)
}

/// What it writes to standard output. Its errors go to the terminal.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.stdin(Stdio::inherit()).stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("could not run `{}`", line(command)))?;
    ensure!(output.status.success(), "`{}` failed ({})", line(command), output.status);
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Keeps the variables that `unwanted` picks from reaching the program.
pub fn withhold_variables(command: &mut Command, unwanted: impl Fn(&str) -> bool) {
    for (name, _) in std::env::vars_os() {
        if name.to_str().is_some_and(&unwanted) {
            command.env_remove(name);
        }
    }
}

/// Adds `serve` to a command that runs keygate, and withholds the user's own overrides, which
/// could point it at their Redis.
pub fn serve(mut keygate: Command) -> Command {
    withhold_variables(&mut keygate, |name| name.starts_with("KEYGATE_"));
    keygate.arg("serve");
    keygate
}

pub fn serving(keygate: Command, config: &Path) -> Command {
    let mut keygate = serve(keygate);
    keygate.arg("--config").arg(config);
    keygate
}

fn line(command: &Command) -> String {
    let program = Path::new(command.get_program()).file_name();
    let words = program.into_iter().chain(command.get_args());
    words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ")
}
