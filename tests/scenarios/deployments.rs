//! Redis with passwords, ACLs and TLS, and servers that will not do.

use std::path::Path;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::setup::*;

/// What a gateway says as it refuses to start with these keys under `redis`.
pub async fn refusal(redis_keys: &str) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, config(&numbering().await, &format!("redis: {{ {redis_keys} }}")))
        .unwrap();
    let mut serve = keygate(&["serve", "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"]);
    let mut process = Process::spawn(serve.arg("--config").arg(file.path()));
    let said = process.says("error: cannot use this Redis: ").await;
    assert!(!process.exit().await.success());
    said
}

/// Two nodes with these keys under `redis` share an entry, and a write on one purges the other's.
pub async fn working_pair(upstream: &Upstream, redis_keys: &str) -> (Gateway, Gateway) {
    let node = || node_with(upstream, redis_keys, PUBLIC);
    let (a, b) = tokio::join!(node(), node());
    read_each_others_writes(&a, &b).await;
    (a, b)
}

pub async fn read_each_others_writes(a: &Gateway, b: &Gateway) {
    for (writer, reader) in [(a, b), (b, a)] {
        warm(|| reader.get("/x/a")).await;
        warm(|| writer.get("/x/a")).await;
        let written = writer.put("/x/a").await;
        assert_eq!(written.header("keygate-purge"), None);
        assert_eq!(reader.get("/x/a").await.text(), written.text());
    }
}

#[tokio::test]
async fn a_password_works_in_the_url_or_beside_it() {
    let upstream = Versioned::upstream().await;
    let redis = Redis::start_with("requirepass p@ss/w#rd").await;
    let url = redis.url();
    working_pair(&upstream, &format!("url: '{url}', password: 'p@ss/w#rd'")).await;
    working_pair(&upstream, &format!("url: 'redis://:p%40ss%2Fw%23rd@{}/3'", redis.address)).await;
    for keys in [format!("url: '{url}'"), format!("url: '{url}', password: hunter2")] {
        let said = refusal(&keys).await;
        assert!(said.starts_with("it denied access") && !said.contains("hunter2"), "{said}");
    }
}

#[tokio::test]
async fn the_documented_acl_is_enough_and_a_smaller_one_is_refused() {
    let manual = std::fs::read_to_string(workspace().join("docs/redis.md")).unwrap();
    let rule = manual.lines().find(|line| line.starts_with("user keygate ")).unwrap();
    let (upstream, redis) = (Versioned::upstream().await, Redis::start_with(rule).await);
    let keys = format!("url: '{}', username: keygate, password: PASSWORD", redis.url());
    let (a, _b) = working_pair(&upstream, &keys).await;
    redis.ask::<()>(&["XADD", &log_key("outbox"), "*", "purge", r#"{"all": true}"#]).await;
    write_behind_its_back(&upstream).await;
    a.purge(json!({ "all": true })).await;
    assert_eq!(warm(|| a.get("/x/a")).await.text(), "v3");
    assert_eq!(redis.ask::<Vec<redis::Value>>(&["ACL", "LOG"]).await, []);

    for (withdrawn, named) in [("-info", "script"), ("-client|tracking", "client|tracking")] {
        redis.ask::<()>(&["ACL", "SETUSER", "keygate", withdrawn]).await;
        let said = refusal(&keys).await;
        assert!(said.starts_with("it denied access") && said.contains(named), "{said}");
    }
}

fn write_certificates(folder: &Path) {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(rcgen::DnType::CommonName, "a test authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let leaf = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    let leaf = leaf.signed_by(&key, &authority).unwrap();
    for (name, pem) in [("ca", authority.pem()), ("cert", leaf.pem()), ("key", key.serialize_pem())]
    {
        std::fs::write(folder.join(name), pem).unwrap();
    }
}

#[tokio::test]
async fn tls_verifies_the_server_and_presents_a_client_certificate() {
    let (folder, address) = (tempfile::tempdir().unwrap(), free_address());
    write_certificates(folder.path());
    let [ca, cert, key] = ["ca", "cert", "key"].map(|name| folder.path().join(name));
    let _redis = Redis::start_with(&format!(
        "tls-port {}\ntls-ca-cert-file {ca:?}\ntls-cert-file {cert:?}\ntls-key-file {key:?}",
        address.port()
    ))
    .await;
    let url = format!("url: 'rediss://{address}'");
    let keys = format!("{url}, tls: {{ ca: {ca:?}, cert: {cert:?}, key: {key:?} }}");
    working_pair(&Versioned::upstream().await, &keys).await;
    assert!(refusal(&url).await.contains("invalid peer certificate"));
}

/// Gives every command the same reply.
async fn parrot(reply: &'static str) -> std::net::SocketAddr {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        let (commands, mut replies) = listener.accept().await?.0.into_split();
        let mut lines = BufReader::new(commands).lines();
        while let Some(line) = lines.next_line().await? {
            if line.starts_with('*') {
                replies.write_all(reply.as_bytes()).await?;
            }
        }
        std::io::Result::Ok(())
    });
    address
}

#[tokio::test]
async fn a_server_without_sound_resp3_tracking_is_refused_with_the_reason() {
    let without_hello = Redis::start_with("rename-command HELLO \"\"").await;
    let without_tracking = Redis::start_with("rename-command CLIENT \"\"").await;
    for (address, reason) in [
        (without_hello.address, "it lacks RESP3"),
        (without_tracking.address, "it lacks RESP3, client tracking"),
        (parrot("%1\r\n+version\r\n+6.2.14\r\n").await, "its version is 6.2.14"),
    ] {
        let said = refusal(&format!("url: 'redis://{address}'")).await;
        assert!(said.starts_with(reason), "{said}");
    }
}

#[tokio::test]
async fn a_server_of_another_kind_is_refused_with_the_key_to_use() {
    let bus = free_address().port();
    let clustered = Redis::start_with(&format!("cluster-enabled yes\ncluster-port {bus}")).await;
    let alone = Redis::start().await;
    assert!(refusal(&format!("url: '{}'", clustered.url())).await.ends_with("`redis.cluster`"));
    assert!(
        refusal(&format!("cluster: {{ urls: '{}' }}", alone.url())).await.ends_with("`redis.url`")
    );
}

#[tokio::test]
async fn a_primary_that_is_demoted_is_trusted_no_longer() {
    let (upstream, redis) = (numbering().await, Redis::start().await);
    let node = node(&upstream, redis.address, PUBLIC).await;
    warm(|| node.get("/a")).await;
    redis.ask::<()>(&["REPLICAOF", "127.0.0.1", &free_address().port().to_string()]).await;
    lease_ends(&node).await;
    eventually("it says why", async || node.process.output().contains("it is a replica")).await;
    redis.ask::<()>(&["REPLICAOF", "NO", "ONE"]).await;
    assert_ne!(warm(|| node.get("/a")).await.text(), "1");
}
