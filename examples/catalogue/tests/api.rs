//! The catalogue by itself, with no gateway in front.

use std::process::Command;

use keygate_harness::{Client, Process, token};
use serde_json::json;

const LAMP: &str = r#"{"name":"Lamp","price":9,"cost":4}"#;

fn catalogue() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_catalogue"));
    command.env("JWT_SECRET", token::SECRET);
    command
}

async fn start() -> (Process, Client) {
    let mut process = Process::spawn(catalogue().args(["serve", "--listen", "127.0.0.1:0"]));
    let address = process.says("catalogue on http://").await.parse().unwrap();
    (process, Client::new(address))
}

#[tokio::test]
async fn only_a_valid_token_says_who_is_asking() {
    let (_process, api) = start().await;
    let claims = |exp| json!({ "tenant": "acme", "sub": "alice", "exp": exp });
    for refused in [
        token::signed_with("another-secret-that-is-just-as-long", claims(token::now() + 600)),
        token::signed(claims(token::now() - 600)),
        token::signed(json!({ "sub": "alice", "exp": token::now() + 600 })),
    ] {
        assert_eq!(api.get("/products").bearer(&refused).await.status, 401);
    }
    assert_eq!(api.get("/products").header("keygate-tenant", "acme").await.status, 401);

    let issued = catalogue().args(["token", "acme", "alice", "viewer"]).output().unwrap().stdout;
    let me = api.get("/me").bearer(str::from_utf8(&issued).unwrap().trim()).await;
    assert_eq!(me.json(), json!({ "tenant": "acme", "sub": "alice", "roles": ["viewer"] }));
}

#[tokio::test]
async fn only_managers_see_costs_and_write() {
    let (_process, api) = start().await;
    let viewer = token::user("acme", "alice", &["viewer"]);
    let manager = token::user("acme", "maria", &["manager"]);
    for (method, path) in [("POST", "/products"), ("PUT", "/products/1"), ("DELETE", "/products/1")]
    {
        assert_eq!(api.call(method, path).bearer(&viewer).body(LAMP).await.status, 403);
    }
    let anvil = json!({ "id": 1, "name": "Anvil", "price": 120 });
    assert_eq!(api.get("/products/1").bearer(&viewer).await.json(), anvil);
    assert_eq!(api.get("/products").bearer(&viewer).await.json()[0], anvil);
    assert_eq!(api.get("/products/1").bearer(&manager).await.json()["cost"], 70);
}

#[tokio::test]
async fn a_product_is_created_updated_and_deleted_within_its_tenant() {
    let (_process, api) = start().await;
    let acme = token::user("acme", "maria", &["manager"]);
    let globex = token::user("globex", "hank", &["manager"]);
    let created = api.post("/products").bearer(&acme).body(LAMP).await;
    assert_eq!(created.status, 201);
    let path = created.header("location").unwrap();
    for method in ["GET", "PUT", "DELETE"] {
        assert_eq!(api.call(method, path).bearer(&globex).body(LAMP).await.status, 404);
    }

    assert_eq!(api.put(path).bearer(&acme).body(LAMP.replace('9', "-1")).await.status, 400);
    assert_eq!(api.put(path).bearer(&acme).body(LAMP.replace('9', "12")).await.status, 200);
    assert_eq!(api.get(path).bearer(&acme).await.json()["price"], 12);
    assert_eq!(api.call("DELETE", path).bearer(&acme).await.status, 204);
    assert_eq!(api.get(path).bearer(&acme).await.status, 404);
}
