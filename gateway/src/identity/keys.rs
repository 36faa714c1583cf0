//! Keys that verify tokens. Each is bound to one algorithm, so a token never chooses it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, Validation};
use serde_json::Value;

use super::Denial;

pub const LEEWAY: Duration = Duration::from_secs(5);
pub const EXPIRED: &str = "has expired";
pub const MALFORMED: &str = "is not a well-formed JWT";
pub const UNKNOWN_SIGNER: &str = "is not signed by a known key";

/// What a token must say, beside being signed and current.
#[derive(Clone, Debug, Default)]
pub struct Expectations {
    pub issuers: Vec<String>,
    pub audiences: Vec<String>,
    /// In place of the usual one for the kind of key.
    pub algorithm: Option<Algorithm>,
}

pub struct VerifyingKey {
    key: DecodingKey,
    validation: Validation,
    withdrawn: AtomicBool,
}

impl VerifyingKey {
    pub fn from_secret(secret: &str, expected: &Expectations) -> Result<Self, String> {
        if secret.is_empty() {
            return Err("is empty, so anyone could sign a token".into());
        }
        if secret.contains("-----BEGIN") {
            return Err("this is a key in PEM form; give it as `public_key`".into());
        }
        let key = DecodingKey::from_secret(secret.as_bytes()).map_err(|error| error.to_string())?;
        Self::new(key, None, expected)
    }

    pub fn from_pem(pem: &str, expected: &Expectations) -> Result<Self, String> {
        if pem.contains("PRIVATE KEY") {
            return Err("this is a private key; give its public half".into());
        }
        let readers =
            [DecodingKey::from_rsa_pem, DecodingKey::from_ec_pem, DecodingKey::from_ed_pem];
        let key = readers.iter().find_map(|read| read(pem.as_bytes()).ok());
        Self::new(
            key.ok_or("expected an RSA, EC or Ed25519 public key in PEM form")?,
            None,
            expected,
        )
    }

    /// `stated` is the algorithm that the key's publisher names for it.
    pub(super) fn new(
        key: DecodingKey,
        stated: Option<Algorithm>,
        expected: &Expectations,
    ) -> Result<Self, String> {
        let algorithm = expected.algorithm.or(stated).unwrap_or(match key.family() {
            AlgorithmFamily::Hmac => Algorithm::HS256,
            AlgorithmFamily::Rsa => Algorithm::RS256,
            AlgorithmFamily::Ec => Algorithm::ES256,
            _ => Algorithm::EdDSA,
        });
        if algorithm.family() != key.family() {
            return Err(format!("this kind of key cannot verify {algorithm:?}"));
        }
        let mut validation = Validation::new(algorithm);
        validation.leeway = LEEWAY.as_secs();
        validation.validate_nbf = true;
        validation.validate_aud = !expected.audiences.is_empty();
        if !expected.audiences.is_empty() {
            validation.set_audience(&expected.audiences);
            validation.required_spec_claims.insert("aud".into());
        }
        if !expected.issuers.is_empty() {
            validation.set_issuer(&expected.issuers);
            validation.required_spec_claims.insert("iss".into());
        }
        Ok(Self { key, validation, withdrawn: AtomicBool::new(false) })
    }

    pub(super) fn verify(&self, token: &[u8]) -> Result<Value, Denial> {
        let verified = jsonwebtoken::decode(token, &self.key, &self.validation);
        verified.map(|token| token.claims).map_err(|error| {
            Denial::Invalid(match error.kind() {
                ErrorKind::ExpiredSignature => EXPIRED,
                ErrorKind::ImmatureSignature => "is not valid yet",
                ErrorKind::InvalidIssuer => "is from another issuer",
                ErrorKind::InvalidAudience => "is for another audience",
                ErrorKind::MissingRequiredClaim(claim) if claim == "exp" => "has no expiry",
                ErrorKind::MissingRequiredClaim(claim) if claim == "iss" => "names no issuer",
                ErrorKind::MissingRequiredClaim(_) => "names no audience",
                ErrorKind::InvalidSignature | ErrorKind::InvalidAlgorithm => UNKNOWN_SIGNER,
                _ => MALFORMED,
            })
        })
    }

    /// Makes every token that this key has verified need verifying again.
    pub(super) fn withdraw(&self) {
        self.withdrawn.store(true, Relaxed);
    }

    pub(super) fn is_withdrawn(&self) -> bool {
        self.withdrawn.load(Relaxed)
    }
}
