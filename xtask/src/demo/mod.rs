//! The catalogue example behind keygate: a checked tour, and then commands to try.

mod stage;
mod tour;

use anyhow::{Result, ensure};
use keygate_harness::{Client, Gateway};

use crate::{cargo, plugins, stop};
use stage::Stage;
use tour::{ALICE, BOB, GRACE, MARIA};

pub fn run(once: bool) -> Result<()> {
    plugins::build()?;
    let built = cargo::build_as_for_tests()?;
    let mut toured = false;
    stop::unless_stopped(async {
        let stage = Stage::start(&built.file("keygate")?, &built.file("catalogue")?).await?;
        introduce(&stage);
        tour::give(&stage).await?;
        toured = true;
        if !once {
            suggest_commands(&stage);
            std::future::pending::<()>().await;
        }
        Ok(())
    })?;
    ensure!(toured, "interrupted");
    Ok(())
}

fn introduce(stage: &Stage) {
    println!("\nThe catalogue is on http://{}, and knows nothing of caching.", stage.upstream);
    println!("keygate runs examples/catalogue/keygate.yaml, with the plugin tenant-roles.wasm.");
    match &stage.fleet {
        Some(fleet) => println!(
            "Node A is on http://{} and node B on http://{}. They share {}.",
            stage.first.address,
            fleet.second.address,
            fleet.redis.url()
        ),
        None => println!(
            "redis-server is not on PATH, so one node runs on L1 alone, on http://{}.\n\
             Install Redis to see L2 and eviction across nodes.",
            stage.first.address
        ),
    }
    println!("These are unoptimised builds; `cargo xtask bench` measures speed.");
}

fn suggest_commands(stage: &Stage) {
    println!("\nIt is all still running. Try these in another terminal:\n");
    for person in [ALICE, BOB, MARIA, GRACE] {
        println!("{}={}", person.name.to_uppercase(), person.token());
    }
    let (first, last) = (&stage.first, stage.last());
    let curl = |token: &str, node: &Gateway, rest: &str| {
        // The host is part of the key, so every node is asked by one name.
        let headers = format!("-H 'Host: {}' -H \"Authorization: Bearer ${token}\"", Client::HOST);
        println!("curl -i {headers} http://{}{rest}", node.address);
    };
    println!();
    curl("ALICE", first, "/products");
    curl("BOB", last, "/products");
    curl("GRACE", last, "/products");
    curl("MARIA", first, r#"/products --data '{"name":"Catapult","price":900,"cost":500}'"#);
    curl("BOB", last, "/products");
    curl("BOB", first, "/me");
    let admin = first.admin.address;
    let (token, order) = (Gateway::ADMIN_TOKEN, r#"{"tenant":"acme"}"#);
    println!("curl -i -H 'Authorization: Bearer {token}' http://{admin}/v1/purge --data '{order}'");
    println!("curl http://{admin}/metrics");
    if let Some(fleet) = &stage.fleet {
        println!("redis-cli -p {} --scan", fleet.redis.address.port());
    }
    println!("\nCtrl-C stops everything.");
}
