//! Runs the public suite http-cache-tests, by Mark Nottingham, against default settings.

use std::collections::HashMap;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use keygate_harness::{Gateway, Process, free_address, workspace};
use serde::Deserialize;
use serde_json::Value;

use crate::install::{self, Evidence, Package};
use crate::{command, stop};

const SUITE: &str = "http-cache-tests@0.4.5";
const NODE: [Package; 2] = [
    Package { provides: Evidence::OnPath("node"), debian: "nodejs", homebrew: Some("node") },
    Package { provides: Evidence::OnPath("npm"), debian: "npm", homebrew: Some("node") },
];

/// The suite's server would listen on every interface.
const SERVE_ON_LOOPBACK: &str = "const { Server } = require('net'), { listen } = Server.prototype;
Server.prototype.listen = function (port) { return listen.call(this, port, '127.0.0.1') };
import('./server/server.mjs')";

const LIST_TESTS: &str =
    "import('./tests/index.mjs').then(all => console.log(JSON.stringify(all.default)))";

/// The suite predates RFC 9111, which differs from these tests.
const OUTDATED: [&str; 4] = [
    "age-parse-",
    "stale-close-",
    "304-etag-update-response-ETag",
    "304-etag-update-response-Content-Encoding",
];

/// Required tests that keygate fails on purpose. docs/http.md gives the reasons.
const DECLINED: [&str; 3] = [
    "headers-store-Set-Cookie",
    "304-etag-update-response-Set-Cookie",
    "headers-store-Transfer-Encoding",
];

#[derive(Deserialize)]
struct Section {
    tests: Vec<Test>,
}

#[derive(Deserialize)]
struct Test {
    id: String,
    kind: Option<String>,
    #[serde(default)]
    browser_only: bool,
}

pub fn run(keygate: &Path) -> Result<()> {
    install::ensure(&NODE)?;
    let folder = workspace().join("target/conformance");
    let mut npm = Command::new("npm");
    npm.args(["install", "--silent", "--no-save", "--ignore-scripts", SUITE]);
    command::run(npm.arg("--prefix").arg(&folder))?;
    let node = || {
        let mut node = Command::new("node");
        node.arg("--no-warnings").current_dir(folder.join("node_modules/http-cache-tests"));
        node
    };
    let sections: Vec<Section> =
        serde_json::from_str(&command::output(node().args(["--eval", LIST_TESTS]))?)?;
    let results = stop::unless_stopped(async {
        let upstream = free_address();
        let mut server = Process::spawn(
            node()
                .args(["--eval", SERVE_ON_LOOPBACK])
                .env("npm_config_protocol", "http")
                .env("npm_config_port", upstream.port().to_string())
                .env("npm_config_pidfile", "server.pid"),
        );
        server.says("Listening on http://127.0.0.1").await;
        let mut serve = command::serve(Command::new(keygate));
        let gateway = Gateway::run(serve.args(["--upstream", &format!("http://{upstream}")])).await;
        let base = format!("http://{}", gateway.address);
        command::output(
            node().arg("cli.mjs").env("npm_config_base", base).env("npm_package_config_id", ""),
        )
    })?;
    judge(&sections, &serde_json::from_str(&results.context("interrupted")?)?)
}

fn judge(sections: &[Section], results: &HashMap<String, Value>) -> Result<()> {
    let starts_with_any =
        |test: &Test, prefixes: &[&str]| prefixes.iter().any(|prefix| test.id.starts_with(prefix));
    let failures = |kind: &str| {
        let tests = sections.iter().flat_map(|section| &section.tests).filter(|test| {
            test.kind.as_deref().unwrap_or("required") == kind
                && !test.browser_only
                && !starts_with_any(test, &OUTDATED)
        });
        let (passed, failed): (Vec<_>, Vec<_>) =
            tests.partition(|test| results.get(&test.id) == Some(&Value::Bool(true)));
        println!(
            "\n{} of {} {kind} tests pass. These do not:",
            passed.len(),
            passed.len() + failed.len()
        );
        for test in &failed {
            println!(
                "  {}: {}",
                test.id,
                results.get(&test.id).map_or(&Value::Null, |result| &result[1])
            );
        }
        (passed.len(), failed)
    };
    let ((_, required), (passed, optimal)) = (failures("required"), failures("optimal"));
    ensure!(required.iter().all(|test| starts_with_any(test, &DECLINED)), "a required test fails");
    ensure!(passed >= 3 * optimal.len(), "under 75% of the optimal tests pass");
    Ok(())
}
