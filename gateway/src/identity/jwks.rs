//! Keys that an issuer publishes and rotates (RFC 7517).

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use arc_swap::ArcSwapOption;
use bytes::Bytes;
use http::Uri;
use http_body_util::{BodyExt, Empty, Limited};
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey};
use serde_json::Value;
use tokio::sync::Mutex;

use super::Denial;
use super::keys::{Expectations, UNKNOWN_SIGNER, VerifyingKey};
use crate::clock::Moment;
use crate::upstream::{Client, client_for};

const FETCH_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_DOCUMENT_BYTES: usize = 1 << 20;
/// Anyone can send a token with an unknown key, so such tokens prompt a fetch only this often.
const PROMPT_INTERVAL: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub struct Jwks {
    url: Uri,
    refresh: Duration,
    expected: Expectations,
    client: Client<Empty<Bytes>>,
    keys: ArcSwapOption<Vec<Published>>,
    /// When a token may next prompt a fetch. Held during any fetch, so that requests share it.
    next_prompt: Mutex<Moment>,
}

struct Published {
    jwk: Jwk,
    key: Arc<VerifyingKey>,
}

type Verified = Result<(Arc<VerifyingKey>, Value), Denial>;

impl Jwks {
    pub fn new(url: Uri, refresh: Duration, expected: Expectations) -> Self {
        Self {
            client: client_for(&url),
            url,
            refresh,
            expected,
            keys: ArcSwapOption::empty(),
            next_prompt: Mutex::default(),
        }
    }

    pub(super) async fn verify(&self, token: &[u8], key_id: Option<&str>) -> Verified {
        let tried = self.keys.load_full();
        let is_news = |verified: &Verified| {
            matches!(verified, Err(Denial::NoKeys | Denial::Invalid(UNKNOWN_SIGNER)))
        };
        let verified = verify_with(tried.as_deref(), token, key_id);
        if !is_news(&verified) {
            return verified;
        }
        let is_unchanged =
            || self.keys.load().as_ref().map(Arc::as_ptr) == tried.as_ref().map(Arc::as_ptr);
        let mut next_prompt = self.next_prompt.lock().await;
        if is_unchanged() && *next_prompt <= Moment::now() {
            // Set before as well, in case this request's client leaves during the fetch.
            *next_prompt = Moment::now() + RETRY_INTERVAL;
            self.fetch().await;
            *next_prompt = Moment::now()
                + if self.keys.load().is_some() { PROMPT_INTERVAL } else { RETRY_INTERVAL };
        }
        drop(next_prompt);
        if is_unchanged() {
            verified
        } else {
            verify_with(self.keys.load().as_deref(), token, key_id)
        }
    }

    pub(super) async fn refresh_for_ever(&self) {
        loop {
            let fetching = self.next_prompt.lock().await;
            let fetched = self.fetch().await;
            drop(fetching);
            tokio::time::sleep(if fetched {
                self.refresh
            } else {
                PROMPT_INTERVAL.min(self.refresh)
            })
            .await;
        }
    }

    /// The keys in hand stay in use if the fetch fails.
    async fn fetch(&self) -> bool {
        let downloaded = tokio::time::timeout(FETCH_TIMEOUT, self.download()).await;
        match downloaded.context("no answer in time").flatten() {
            Ok(jwks) => self.adopt(jwks),
            Err(error) => {
                tracing::warn!(
                    host = self.url.host(),
                    error = format!("{error:#}"),
                    "could not fetch the JWKS"
                );
                return false;
            }
        }
        true
    }

    async fn download(&self) -> anyhow::Result<Vec<Jwk>> {
        #[derive(serde::Deserialize)]
        struct Document {
            keys: Vec<Value>,
        }
        let request = http::Request::get(&self.url)
            .header("accept", "application/json")
            .header("user-agent", "keygate");
        let response = self.client.request(request.body(Empty::new())?).await?;
        ensure!(response.status().is_success(), "the status was {}", response.status());
        let body = Limited::new(response.into_body(), MAX_DOCUMENT_BYTES)
            .collect()
            .await
            .map_err(|error| anyhow!(error))?;
        let document: Document =
            serde_json::from_slice(&body.to_bytes()).context("the body is not a key set")?;
        // Keys of unknown kinds are to be skipped (section 5).
        Ok(document.keys.into_iter().filter_map(|jwk| serde_json::from_value(jwk).ok()).collect())
    }

    fn adopt(&self, jwks: Vec<Jwk>) {
        let before = self.keys.load_full().unwrap_or_default();
        for gone in before.iter().filter(|known| !jwks.contains(&known.jwk)) {
            gone.key.withdraw();
        }
        let publish = |jwk: Jwk| {
            let known = before.iter().find(|known| known.jwk == jwk).map(|known| known.key.clone());
            Some(Published { key: known.or_else(|| self.signing_key(&jwk).map(Arc::new))?, jwk })
        };
        let keys: Vec<_> = jwks.into_iter().filter_map(publish).collect();
        if keys.is_empty() {
            tracing::warn!(
                host = self.url.host(),
                "the JWKS holds no usable signing key, so every token is refused"
            );
        }
        self.keys.store(Some(Arc::new(keys)));
    }

    fn signing_key(&self, jwk: &Jwk) -> Option<VerifyingKey> {
        let signs = jwk
            .common
            .public_key_use
            .as_ref()
            .is_none_or(|purpose| *purpose == PublicKeyUse::Signature);
        // A published secret is no secret.
        let key = DecodingKey::from_jwk(jwk)
            .ok()
            .filter(|key| signs && key.family() != AlgorithmFamily::Hmac)?;
        let stated = jwk
            .common
            .key_algorithm
            .map(|algorithm| algorithm.to_string().parse())
            .transpose()
            .ok()?;
        VerifyingKey::new(key, stated, &self.expected).ok()
    }
}

fn verify_with(keys: Option<&Vec<Published>>, token: &[u8], key_id: Option<&str>) -> Verified {
    let is_named = |published: &&Published| {
        key_id.zip(published.jwk.common.key_id.as_deref()).is_none_or(|(a, b)| a == b)
    };
    for Published { key, .. } in keys.ok_or(Denial::NoKeys)?.iter().filter(is_named) {
        match key.verify(token) {
            Err(Denial::Invalid(UNKNOWN_SIGNER)) => {}
            verdict => return verdict.map(|claims| (key.clone(), claims)),
        }
    }
    Err(Denial::Invalid(UNKNOWN_SIGNER))
}
