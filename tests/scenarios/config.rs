//! Reading configs, and saying what is wrong with them.

use std::fmt::Write;
use std::process::Output;

use crate::setup::*;

const BASE: &str = "upstreams:\n  api:\n    url: http://127.0.0.1:1\n";
const AUTH: &str = "auth:\n  users:\n    jwt: { secret: s3cret }\n";

fn run(verb: &str, text: impl AsRef<[u8]>, variables: &[(&str, &str)]) -> Output {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("keygate.yaml"), text).unwrap();
    let probe = std::fs::read(plugin("probe")).unwrap();
    let mut older = probe.clone();
    while let Some(at) = older.windows(12).position(|window| window == b"policy@0.1.0") {
        older[at..at + 12].copy_from_slice(b"policy@0.0.9");
    }
    for (name, bytes) in [("probe.wasm", probe), ("older.wasm", older)] {
        std::fs::write(folder.path().join(name), bytes).unwrap();
    }
    let mut command = keygate(&[verb, "--config", "keygate.yaml"]);
    command.current_dir(&folder).envs(variables.iter().copied()).output().unwrap()
}

fn complaint(text: impl AsRef<[u8]>, variables: &[(&str, &str)]) -> String {
    let output = run("check", text, variables);
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn each_mistake_is_named_with_its_place_and_a_fix() {
    let route = |keys: &str| {
        format!("{AUTH}routes:\n  - path: /products/{{id}}\n    {}", keys.replace('\n', "\n    "))
    };
    let path = |path: &str| format!("routes:\n  - path: {path}");
    let mistakes = [
        "lisen: 127.0.0.1:80".into(),
        "listen: 8080".into(),
        "listen: []".into(),
        "trusted_proxies: [10.0.0.0/8, 10.0.0.0/99]".into(),
        "namespace: my shop".into(),
        "l1: { size: 256 }".into(),
        "l1:\n  size: 1GiB\n  size: 2GiB".into(),
        "l1:\n\tsize: 1GiB".into(),
        "redis: redis://:hunter2@127.0.0.1".into(),
        "redis:\n  url: 127.0.0.1:6379".into(),
        "redis:\n  url: ${NOT_SET}".into(),
        "redis:\n  timeout: 1s".into(),
        "redis:\n  cluster: { urls: ['redis://a:7000/1'] }".into(),
        "redis:\n  sentinel: { primary: p, urls: ['redis://a:1', 'redis://a:1'] }".into(),
        "redis:\n  url: redis://a\n  username: keygate".into(),
        "redis:\n  url: redis://a\n  tls: {}".into(),
        "redis:\n  url: rediss://a\n  tls: true".into(),
        "redis:\n  url: rediss://a\n  tls: { ca: keygate.yaml }".into(),
        "    timeout: 30".into(),
        "    max_concurrency: 0".into(),
        "  other:\n    url: http://127.0.0.1:2/v1".into(),
        "  other:\n    url: http://127.0.0.1:99999".into(),
        "  other:\n    url: http://127.0.0.1:2".into(),
        "auth:\n  users:\n    tenant: org".into(),
        "auth:\n  users:\n    jwt: { secret: a, jwks_url: 'https://id.test' }".into(),
        "auth:\n  users:\n    jwt: { secret: '' }".into(),
        "auth:\n  users:\n    jwt: { secret: a, algorithm: RS256 }".into(),
        "auth:\n  users:\n    jwt: { secret: a, audience: [] }".into(),
        "auth:\n  users:\n    jwt: { public_key: missing.pem }".into(),
        "plugins:\n  it: { file: missing.wasm }".into(),
        "plugins:\n  it: { file: keygate.yaml }".into(),
        "plugins:\n  it: { file: older.wasm }".into(),
        "plugins:\n  it:\n    file: probe.wasm\n    settings: { ttl: 1 }".into(),
        "routes:".into(),
        "routes:\n  path: /a".into(),
        "routes: [{ path: /products/{id} }]".into(),
        path("products"),
        path("/products/:id"),
        path("/files/*"),
        path("/{*rest}/x"),
        path("/{id}/{id}"),
        route("auth: user"),
        route("auth:"),
        route("plugin: by-role"),
        route("host: '*.example.com'"),
        route("methods: GET, PUT"),
        route("methods: ['*']"),
        route("methods: [GET, PTU]"),
        route("methods: [GET]\npurge: [list]"),
        route("purge: [/products]"),
        route("purge: { url: products }"),
        route("purge: [{ tag: a, all: true }]"),
        route("purge: [{ route: product-id }]"),
        route("purge: ['product:${id}']"),
        "auth:\n  users:\n    jwt: { secret: $JWT_SECRET }".into(),
        "admin: { token: $(TOKEN) }".into(),
        "listen:\u{a0}127.0.0.1:80 # pasted\nnamespace: a".into(),
        route("cache: { methods: PUT }"),
        route("methods: GET\ncache: { methods: POST }"),
        route("cache: off"),
        route("cache:\n  tll: 5m"),
        route("cache:\n  ttl: 5M"),
        route("cache: { share: permission }"),
        route("cache: { share: tenant }"),
        route("auth: users\ncache: { share: permissions }"),
        route("cache:\n  tags:\n    - all\n    - product:{idd}"),
        route("purge: ['{auth.tenant}']"),
        route("purge: [{ tag: a, tenant: acme }]"),
        route("cache: { ignore_upstream: [vary] }"),
        route("name: a") + "\n  - path: /products/{sku}",
    ];
    let mut report = String::new();
    for mistake in mistakes {
        let complaint = complaint(format!("{BASE}{mistake}\n"), &[]);
        assert!(!complaint.contains("hunter2") && !complaint.contains("s3cret"), "{complaint}");
        writeln!(report, "{}\n{complaint}", mistake.trim_start_matches(AUTH)).unwrap();
    }
    insta::assert_snapshot!(report);
}

#[test]
fn a_mistake_in_the_environment_names_the_variable() {
    assert!(
        complaint(BASE, &[("KEYGATE_L1__SIZ", "1GiB")])
            .contains("KEYGATE_L1__SIZ: l1.siz: unknown key; did you mean `size`?")
    );
    assert!(
        complaint(BASE, &[("KEYGATE_LISTEN", "127.0.0.1:1,x")])
            .contains("KEYGATE_LISTEN: listen[1]: \"x\" is not an address")
    );
    assert!(run("check", BASE, &[("KEYGATE_PORT", "tcp://10.0.0.1:80")]).status.success());
}

#[test]
fn a_bad_config_starts_no_server() {
    let output = run(
        "serve",
        format!("{BASE}listen: 127.0.0.1:0\nadmin: {{ listen: '127.0.0.1:0' }}\nroute: []"),
        &[],
    );
    assert_eq!(output.status.code(), Some(1));
    assert_eq!(
        String::from_utf8_lossy(&output.stderr),
        "error: keygate.yaml:6:1: route: unknown key; did you mean `routes`?\n"
    );
}

#[test]
fn a_file_that_is_not_utf8_is_refused_with_the_cause() {
    let utf16: Vec<u8> =
        format!("\u{feff}{BASE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(complaint(utf16, &[]).contains("UTF-8"));
}

#[test]
fn the_shipped_configs_are_valid() {
    for file in ["config/minimal.yaml", "config/reference.yaml", "examples/catalogue/keygate.yaml"]
    {
        let output = keygate(&["check", "--config"])
            .arg(workspace().join(file))
            .env("JWT_SECRET", "s")
            .output()
            .unwrap();
        assert!(output.status.success(), "{file}: {output:?}");
    }
}

#[tokio::test]
async fn a_file_as_windows_saves_it_keeps_anchors_accents_and_digits() {
    let upstream = numbering().await;
    let secret = "0012345678901234567890123456789.10";
    let text = format!(
        "\u{feff}# café\nx-usual: &usual\n  auth: users\n  cache: {{ ttl: 1 hour, mode: on }}\n\nupstreams: {{ api: {{ url: '{}/' }} }}
auth: {{ users: {{ jwt: {{ secret: &digits {secret} }} }} }}\nroutes:\n  - <<: *usual\n    path: /café/{{id}}  \n",
        upstream.url()
    );
    let gateway = start(&text.replace('\n', "\r\n")).await;
    let token = token::signed_with(secret, json!({ "sub": "a", "exp": token::now() + 600 }));
    for status in [STORED, L1] {
        assert_eq!(gateway.get("/caf%C3%A9/1").bearer(&token).await.cache_status(), status);
    }
}

#[tokio::test]
async fn variables_fill_in_values_and_override_keys() {
    let upstream = numbering().await;
    let file = tempfile::NamedTempFile::new().unwrap();
    let text =
        "upstreams:\n  my-api:\n    url: http://127.0.0.1:1\n    max_concurrency: ${LIMIT:-8}
auth:\n  users:\n    jwt:\n      secret: ${SECRET}\n";
    std::fs::write(&file, format!("{text}{PER_USER}")).unwrap();
    let secret = "it's: [not, yaml] # nor ${THIS}";
    let variables = [("SECRET", secret), ("KEYGATE_UPSTREAMS__MY_API__URL", &upstream.url())];
    let gateway =
        Gateway::run(keygate(&["serve", "--config"]).arg(file.path()).envs(variables)).await;
    let token = token::signed_with(secret, json!({ "sub": "a", "exp": token::now() + 600 }));
    assert_eq!(gateway.get("/").bearer(&token).await.text(), "1");
}
