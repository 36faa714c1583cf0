//! Which tokens are believed.

use std::sync::Arc;

use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header};
use parking_lot::Mutex;
use serde_json::Value;

use crate::setup::*;

struct Issuer {
    algorithm: Algorithm,
    key: EncodingKey,
    public_pem: String,
    key_id: &'static str,
}

impl Issuer {
    fn new(algorithm: Algorithm, key_id: &'static str) -> Self {
        let (kind, read): (_, fn(&[u8]) -> _) = match algorithm {
            Algorithm::RS256 => (&rcgen::PKCS_RSA_SHA256, EncodingKey::from_rsa_pem),
            Algorithm::ES256 => (&rcgen::PKCS_ECDSA_P256_SHA256, EncodingKey::from_ec_pem),
            _ => (&rcgen::PKCS_ED25519, EncodingKey::from_ed_pem),
        };
        let pair = rcgen::KeyPair::generate_for(kind).unwrap();
        Self {
            algorithm,
            key: read(pair.serialize_pem().as_bytes()).unwrap(),
            public_pem: pair.public_key_pem(),
            key_id,
        }
    }

    fn token(&self) -> String {
        let header = Header { kid: Some(self.key_id.into()), ..Header::new(self.algorithm) };
        jsonwebtoken::encode(&header, &claims(json!({})), &self.key).unwrap()
    }

    fn jwk(&self) -> Jwk {
        let jwk = match self.algorithm {
            // The library cannot derive one from the PKCS #8 version that rcgen writes.
            Algorithm::EdDSA => {
                let public = DecodingKey::from_ed_pem(self.public_pem.as_bytes()).unwrap();
                Jwk::from_decoding_key(&public, Some(self.algorithm))
            }
            _ => Jwk::from_encoding_key(&self.key, self.algorithm),
        };
        let mut jwk = jwk.unwrap();
        jwk.common.key_id = Some(self.key_id.into());
        jwk
    }
}

/// Valid claims, with `changes`. A `null` removes a claim.
fn claims(changes: Value) -> Value {
    let mut claims =
        json!({ "sub": "alice", "iss": "id", "aud": "api", "exp": token::now() + 600 });
    let object = claims.as_object_mut().unwrap();
    object.extend(changes.as_object().unwrap().clone());
    object.retain(|_, value| !value.is_null());
    claims
}

async fn verifying(upstream: &Upstream, auth: Value) -> Gateway {
    start(&format!(
        "upstreams: {{ api: {{ url: '{}' }} }}\nauth: {{ users: {auth} }}\n{PER_USER}",
        upstream.url()
    ))
    .await
}

async fn publishing(keys: &Arc<Mutex<Vec<Jwk>>>) -> Upstream {
    let keys = keys.clone();
    Upstream::start(move |_| Answer::ok(json!({ "keys": *keys.lock() }).to_string())).await
}

#[tokio::test]
async fn a_token_that_is_not_right_in_every_way_is_refused_with_the_cause() {
    let upstream = numbering().await;
    let gateway = verifying(
        &upstream,
        json!({ "jwt": { "secret": token::SECRET, "issuer": "id", "audience": "api" } }),
    )
    .await;
    let valid = token::signed(claims(json!({})));
    warm(|| gateway.get("/").bearer(&valid)).await;
    let with = |changes| token::signed(claims(changes));
    // The header is `{"alg":"none"}`.
    let unsigned = format!("eyJhbGciOiJub25lIn0.{}.", valid.split('.').nth(1).unwrap());
    let cases = [
        (
            token::signed_with("another secret, as long as the first", claims(json!({}))),
            "not signed by a known key",
        ),
        (unsigned, "not a well-formed JWT"),
        ("nonsense".into(), "not a well-formed JWT"),
        (with(json!({ "exp": token::now() - 10 })), "has expired"),
        (with(json!({ "exp": null })), "has no expiry"),
        (with(json!({ "nbf": token::now() + 300 })), "not valid yet"),
        (with(json!({ "iss": "other" })), "another issuer"),
        (with(json!({ "iss": null })), "names no issuer"),
        (with(json!({ "aud": ["other"] })), "another audience"),
        (with(json!({ "aud": null })), "names no audience"),
        ("x".repeat(33 << 10), "longer than 32 KiB"),
    ];
    for (token, cause) in cases {
        let reply = gateway.get("/").bearer(&token).await;
        assert_eq!(
            (reply.status, reply.header("www-authenticate")),
            (401, Some("Bearer error=\"invalid_token\"")),
            "{cause}"
        );
        assert!(reply.text().contains(cause), "{cause}: {}", reply.text());
    }
    assert_eq!(gateway.get("/").bearer(&valid).bearer("second").await.status, 401);
    assert_eq!(gateway.post("/").await.header("www-authenticate"), Some("Bearer"));
    assert_eq!(upstream.calls(), 1);
}

#[tokio::test]
async fn a_signature_is_verified_once() {
    let upstream = numbering().await;
    let (gateway, alice) = (gateway(&upstream, PER_USER).await, alice());
    for path in ["/a", "/b", "/a"] {
        assert_eq!(gateway.get(path).bearer(&alice).await.status, 200);
    }
    assert_eq!(gateway.metric("keygate_tokens_verified_total", &[]).await, 1);
}

#[tokio::test]
async fn a_public_key_verifies_its_own_algorithm_only() {
    let upstream = numbering().await;
    for algorithm in [Algorithm::RS256, Algorithm::ES256, Algorithm::EdDSA] {
        let issuer = Issuer::new(algorithm, "a");
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, issuer.public_pem.replace('\n', "\r\n")).unwrap();
        for public_key in [json!(issuer.public_pem), json!(file.path())] {
            let gateway =
                verifying(&upstream, json!({ "jwt": { "public_key": public_key } })).await;
            assert_eq!(gateway.get("/").bearer(&issuer.token()).await.status, 200, "{algorithm:?}");
            let confused = token::signed_with(&issuer.public_pem, claims(json!({})));
            assert_eq!(gateway.get("/").bearer(&confused).await.status, 401);
        }
        let gateway =
            verifying(&upstream, json!({ "jwt": { "public_key": issuer.public_pem } })).await;
        assert_eq!(gateway.get("/").bearer(&Issuer::new(algorithm, "a").token()).await.status, 401);
    }
}

#[tokio::test]
async fn a_new_published_key_is_fetched_on_sight_but_not_for_every_unknown_one() {
    let [rsa, ec, ed] = [(Algorithm::RS256, "a"), (Algorithm::ES256, "b"), (Algorithm::EdDSA, "c")]
        .map(|(algorithm, id)| Issuer::new(algorithm, id));
    let keys = Arc::new(Mutex::new(vec![rsa.jwk(), ec.jwk()]));
    let (upstream, jwks) = (numbering().await, publishing(&keys).await);
    let gateway = verifying(&upstream, json!({ "jwt": { "jwks_url": jwks.url() } })).await;
    let status = async |issuer: &Issuer| gateway.get("/").bearer(&issuer.token()).await.status;
    assert_eq!((status(&rsa).await, status(&ec).await), (200, 200));

    keys.lock().push(ed.jwk());
    assert_eq!(status(&ed).await, 200);
    let (stranger, began) = (Issuer::new(Algorithm::ES256, "d"), std::time::Instant::now());
    for _ in 0..30 {
        assert_eq!(status(&stranger).await, 401);
    }
    assert!(jwks.calls() as u64 <= 3 + began.elapsed().as_secs() / 5, "{} fetches", jwks.calls());
}

#[tokio::test]
async fn a_withdrawn_key_stops_the_tokens_that_it_had_verified() {
    let [old, new] = ["old", "new"].map(|id| Issuer::new(Algorithm::ES256, id));
    let keys = Arc::new(Mutex::new(vec![old.jwk(), new.jwk()]));
    let (upstream, jwks) = (numbering().await, publishing(&keys).await);
    let gateway =
        verifying(&upstream, json!({ "jwt": { "jwks_url": jwks.url(), "jwks_refresh": "50ms" } }))
            .await;
    let remembered = old.token();
    warm(|| gateway.get("/").bearer(&remembered)).await;
    keys.lock().remove(0);
    eventually("the old key is withdrawn", async || {
        gateway.get("/").bearer(&remembered).await.status == 401
    })
    .await;

    drop(jwks);
    eventually("a fetch fails", async || {
        gateway.process.output().contains("could not fetch the JWKS")
    })
    .await;
    assert_eq!(gateway.get("/").bearer(&new.token()).await.status, 200);
}

#[tokio::test]
async fn keys_that_were_never_fetched_are_a_503() {
    let upstream = numbering().await;
    let gateway = verifying(
        &upstream,
        json!({ "jwt": { "jwks_url": format!("http://{}", free_address()) } }),
    )
    .await;
    assert_eq!(
        gateway.get("/").bearer(&Issuer::new(Algorithm::ES256, "a").token()).await.status,
        503
    );
}

#[tokio::test]
async fn claims_are_found_by_pointer_and_scope_is_split() {
    let upstream = numbering().await;
    let shared = config(&upstream, &PER_USER.replace("ttl: 1h", "ttl: 1h, share: permissions"));
    let gateway = start(&shared.replace(
        "tenant: tenant, permissions: roles",
        "tenant: /org/id, subject: uid, permissions: [/realm/roles, scope]",
    ))
    .await;
    let read = async |org: u32, uid: u32, role: &str, scope: &str| {
        let claims = claims(
            json!({ "org": { "id": org }, "uid": uid, "realm": { "roles": [role] }, "scope": scope }),
        );
        gateway.get("/").bearer(&token::signed(claims)).await.text()
    };
    assert_eq!(read(1, 1, "a", "read write").await, "1");
    assert_eq!(read(1, 2, "a", "write  read").await, "1");
    assert_eq!(read(1, 2, "a", "read").await, "2");
    assert_eq!(read(1, 2, "read", "a").await, "3");
    assert_eq!(read(2, 1, "a", "read write").await, "4");
}
