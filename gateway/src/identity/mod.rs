//! Who is asking.

mod claims;
mod jwks;
mod keys;

use std::sync::Arc;
use std::time::SystemTime;

use http::HeaderMap;
use http::header::AUTHORIZATION;
use quick_cache::sync::Cache;
use siphasher::sip128::SipHasher13;

use crate::coherence::random_id;
use crate::shortcuts::Shortcuts;
use crate::telemetry::Metrics;
pub use claims::{Claim, ClaimNames, Identity, identifier};
pub use jwks::Jwks;
pub use keys::{Expectations, VerifyingKey};

const MAX_TOKEN_BYTES: usize = 32 << 10;
const MEMO_BYTES: u64 = 32 << 20;

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Denial {
    #[error("a bearer token is required")]
    NoToken,
    #[error("the token {0}")]
    Invalid(&'static str),
    #[error("the keys to verify tokens with could not be fetched")]
    NoKeys,
}

pub enum Keys {
    Fixed(Arc<VerifyingKey>),
    Fetched(Box<Jwks>),
}

pub struct Authenticator {
    keys: Keys,
    names: ClaimNames,
    /// Tokens whose signature has been verified, by their fingerprints.
    memo: Cache<u128, Arc<Identity>, ByBytes>,
    /// A pseudorandom function with a secret key, so nobody can make two tokens collide.
    fingerprinter: SipHasher13,
    metrics: Arc<Metrics>,
}

impl Authenticator {
    pub fn new(keys: Keys, names: ClaimNames, metrics: Arc<Metrics>) -> Self {
        Self {
            keys,
            names,
            memo: Cache::with_weighter(MEMO_BYTES as usize / 2048, MEMO_BYTES, ByBytes),
            fingerprinter: SipHasher13::new_with_keys(random_id(), random_id()),
            metrics,
        }
    }

    pub async fn identify(&self, headers: &HeaderMap) -> Result<Arc<Identity>, Denial> {
        let token = bearer_token(headers)?;
        let fingerprint = self.fingerprinter.hash(token).as_u128();
        let identity = match self.recall(fingerprint) {
            Some(identity) => identity,
            None => {
                let identity = Box::pin(self.verify(token)).await?;
                self.memo.insert(fingerprint, identity.clone());
                identity
            }
        };
        if identity.expires <= SystemTime::now() {
            return Err(Denial::Invalid(keys::EXPIRED));
        }
        Ok(identity)
    }

    pub async fn keep_keys_current(&self) {
        if let Keys::Fetched(jwks) = &self.keys {
            jwks.refresh_for_ever().await;
        }
    }

    fn recall(&self, fingerprint: u128) -> Option<Arc<Identity>> {
        thread_local! {
            static RECENT: Shortcuts<u128, Identity> = const { Shortcuts::new() };
        }
        let (hash, holds) =
            (fingerprint as u64, |known: &Arc<Identity>| !known.signer.is_withdrawn());
        RECENT.with(|recent| {
            recent.get(hash, &fingerprint).filter(holds).or_else(|| {
                let known = self.memo.get(&fingerprint).filter(holds);
                known.inspect(|known| recent.note(hash, fingerprint, known))
            })
        })
    }

    async fn verify(&self, token: &[u8]) -> Result<Arc<Identity>, Denial> {
        self.metrics.tokens_verified.inc();
        let header =
            jsonwebtoken::decode_header(token).map_err(|_| Denial::Invalid(keys::MALFORMED))?;
        if header.crit.is_some() {
            return Err(Denial::Invalid("depends on an extension that is not supported"));
        }
        let (signer, claims) = match &self.keys {
            Keys::Fixed(key) => (key.clone(), key.verify(token)?),
            Keys::Fetched(jwks) => jwks.verify(token, header.kid.as_deref()).await?,
        };
        Ok(Arc::new(Identity::new(&claims, &self.names, signer)))
    }
}

pub fn bearer_token(headers: &HeaderMap) -> Result<&[u8], Denial> {
    const SCHEME: &[u8] = b"bearer ";
    let mut lines = headers.get_all(AUTHORIZATION).iter();
    let line = lines.next().ok_or(Denial::NoToken)?.as_bytes();
    // The upstream might believe the one that was not verified.
    if lines.next().is_some() {
        return Err(Denial::Invalid("is one of several"));
    }
    match line.split_at_checked(SCHEME.len()) {
        Some((_, token)) if token.len() > MAX_TOKEN_BYTES => {
            Err(Denial::Invalid("is longer than 32 KiB"))
        }
        Some((scheme, token)) if scheme.eq_ignore_ascii_case(SCHEME) => {
            Ok(token.trim_ascii_start())
        }
        _ => Err(Denial::NoToken),
    }
}

#[derive(Clone)]
struct ByBytes;

impl quick_cache::Weighter<u128, Arc<Identity>> for ByBytes {
    fn weight(&self, _: &u128, identity: &Arc<Identity>) -> u64 {
        identity.weight() as u64
    }
}
