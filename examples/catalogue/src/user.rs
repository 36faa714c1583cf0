//! Who is asking. The catalogue verifies each token itself, whatever stands in front of it.

use http::HeaderMap;
use http::header::AUTHORIZATION;
use jsonwebtoken::errors::Result;
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use serde::{Deserialize, Serialize};
use serde_json::json;

const TOKEN_SECONDS: u64 = 86_400;

#[derive(Deserialize, Serialize)]
pub struct User {
    pub tenant: String,
    #[serde(rename = "sub")]
    pub subject: String,
    #[serde(default)]
    pub roles: Vec<String>,
}

impl User {
    /// Managers alone see costs and change products.
    pub fn is_manager(&self) -> bool {
        self.roles.iter().any(|role| role == "manager")
    }
}

pub struct Tokens {
    signing: EncodingKey,
    verifying: DecodingKey,
    validation: Validation,
}

impl Tokens {
    pub fn new(secret: &str) -> Result<Self> {
        Ok(Self {
            signing: EncodingKey::from_secret(secret.as_bytes())?,
            verifying: DecodingKey::from_secret(secret.as_bytes())?,
            validation: Validation::new(Algorithm::HS256),
        })
    }

    pub fn issue(&self, user: &User) -> Result<String> {
        let mut claims = json!(user);
        claims["exp"] = json!(jsonwebtoken::get_current_timestamp() + TOKEN_SECONDS);
        jsonwebtoken::encode(&Header::new(Algorithm::HS256), &claims, &self.signing)
    }

    pub fn bearer(&self, headers: &HeaderMap) -> Option<User> {
        let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        let verified = jsonwebtoken::decode(token, &self.verifying, &self.validation).ok()?;
        scheme.eq_ignore_ascii_case("bearer").then_some(verified.claims)
    }
}
