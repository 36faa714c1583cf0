//! The configuration files in `xtask/bench`, whose blanks read `@NAME@`.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use anyhow::Result;
use keygate_harness::workspace;

pub fn sources() -> PathBuf {
    workspace().join("xtask/bench")
}

/// Writes the file `name` into `folder`, which also fills the blank `@FOLDER@`.
pub fn fill(name: &str, folder: &Path, blanks: &[(&str, &dyn Display)]) -> Result<PathBuf> {
    let mut text = std::fs::read_to_string(sources().join(name))?;
    for (blank, value) in blanks.iter().chain([&("FOLDER", &folder.display() as &dyn Display)]) {
        text = text.replace(&format!("@{blank}@"), &value.to_string());
    }
    let file = folder.join(name);
    std::fs::write(&file, text)?;
    Ok(file)
}
