//! Tokens, signed with HS256.

use jsonwebtoken::{EncodingKey, Header};
use serde_json::{Value, json};

pub const SECRET: &str = "a-secret-for-tests-that-is-long-enough";

/// Valid for a day, with the claims `tenant`, `sub` and `roles`.
pub fn user(tenant: &str, subject: &str, roles: &[&str]) -> String {
    signed(json!({ "tenant": tenant, "sub": subject, "roles": roles, "exp": now() + 86_400 }))
}

pub fn signed(claims: Value) -> String {
    signed_with(SECRET, claims)
}

pub fn signed_with(secret: &str, claims: Value) -> String {
    let key = EncodingKey::from_secret(secret.as_bytes()).expect("a secret");
    jsonwebtoken::encode(&Header::default(), &claims, &key).expect("claims can be signed")
}

/// In seconds, as tokens count time.
pub fn now() -> u64 {
    jsonwebtoken::get_current_timestamp()
}
