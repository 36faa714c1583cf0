//! Whether a response may be stored, for whom and for how long (RFC 9111 section 3).

use std::time::Duration;

use http::header::{CONTENT_TYPE, SET_COOKIE};
use http::{HeaderMap, StatusCode};

use crate::directives::Directives;
use crate::freshness::{Arrival, Freshness};
use crate::outcome::Refusal;
use crate::policy::{Ignored, Policy};
use crate::renewal;
use crate::vary::{Asker, Audience};

const KEPT_FOR_RENEWAL: Duration = Duration::from_secs(300);

/// One request and the head of its response.
pub struct Exchange<'a> {
    pub asker: Asker<'a>,
    pub status: StatusCode,
    pub response: &'a HeaderMap,
    pub arrival: Arrival,
    /// Stands in for the route's `ttl`, and also caps what the upstream states.
    pub plugin_ttl: Option<Duration>,
}

/// The terms on which a response is stored.
#[derive(Debug, PartialEq)]
pub struct Terms {
    pub audience: Audience,
    pub freshness: Freshness,
    /// How long it is kept once stale, to be renewed.
    pub kept: Duration,
}

impl Exchange<'_> {
    pub fn terms(&self, policy: &Policy) -> Result<Terms, Refusal> {
        // The headers of an error say nothing of the next response for the same key.
        let is_error = self.status.as_u16() >= 400;
        self.judge(policy).map_err(|refusal| if is_error { Refusal::Status } else { refusal })
    }

    fn judge(&self, policy: &Policy) -> Result<Terms, Refusal> {
        let heeded = !policy.ignores(&Ignored::CacheControl);
        let directives =
            if heeded { Directives::of_response(self.response) } else { Directives::default() };
        let shareable = directives.allow_sharing_despite_credentials();
        let is_renewable =
            self.status == StatusCode::OK && renewal::condition(self.response).is_some();
        let refusals = [
            (!may_be_stored(self.status), Refusal::Status),
            (directives.no_store, Refusal::NoStore),
            (
                directives.must_understand && self.status.canonical_reason().is_none(),
                Refusal::Status,
            ),
            (directives.no_cache && !is_renewable, Refusal::NoCache),
            (directives.private && self.asker.user.is_none(), Refusal::Private),
            (!shareable && self.asker.has_unverified_credentials(), Refusal::Credentials),
            (
                self.response.contains_key(SET_COOKIE) && !policy.ignores(&Ignored::SetCookie),
                Refusal::SetCookie,
            ),
            (is_event_stream(self.response), Refusal::Stream),
        ];
        if let Some((_, refusal)) = refusals.into_iter().find(|(applies, _)| *applies) {
            return Err(refusal);
        }

        let stated = Freshness::stated(&directives, self.response, self.arrival).filter(|_| heeded);
        let freshness = match (stated, self.plugin_ttl.or(policy.ttl)) {
            _ if directives.no_cache => Freshness::assigned(Duration::ZERO, self.response),
            (Some(stated), _) => stated.capped(self.plugin_ttl),
            (None, Some(ttl)) if takes_assigned_lifetime(self.status) => {
                Freshness::assigned(ttl, self.response)
            }
            (None, Some(_)) => return Err(Refusal::Status),
            (None, None) => return Err(Refusal::NoLifetime),
        }
        .capped(policy.max_ttl);
        if freshness.remaining.is_zero() && !is_renewable {
            return Err(Refusal::Expired);
        }
        let audience =
            Audience::new(self.asker, self.response, policy, directives.private, shareable)?;
        let kept = if is_renewable { KEPT_FOR_RENEWAL } else { Duration::ZERO };
        Ok(Terms { audience, freshness, kept })
    }
}

/// These answer one request's credentials, conditions or rate, not the resource (see also RFC 6585).
fn may_be_stored(status: StatusCode) -> bool {
    !matches!(
        status.as_u16(),
        ..200 | 206 | 304 | 401 | 403 | 407 | 408 | 412 | 416 | 428 | 429 | 431 | 511
    )
}

fn takes_assigned_lifetime(status: StatusCode) -> bool {
    matches!(status.as_u16(), 200 | 203 | 204 | 300 | 301 | 308)
}

pub fn is_event_stream(response: &HeaderMap) -> bool {
    const TYPE: &[u8] = b"text/event-stream";
    let start = response.get(CONTENT_TYPE).and_then(|value| value.as_bytes().get(..TYPE.len()));
    start.is_some_and(|start| start.eq_ignore_ascii_case(TYPE))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::headers;

    type Lines<'a> = &'a [(&'a str, &'a str)];

    fn seconds(
        policy: &Policy,
        request: Lines<'_>,
        status: u16,
        response: Lines<'_>,
    ) -> Result<u64, Refusal> {
        let exchange = Exchange {
            asker: Asker { headers: &headers(request), user: None },
            status: StatusCode::from_u16(status).unwrap(),
            response: &headers(response),
            arrival: Arrival { at: std::time::UNIX_EPOCH, delay: Duration::ZERO },
            plugin_ttl: None,
        };
        exchange.terms(policy).map(|terms| terms.freshness.remaining.as_secs())
    }

    fn with_ttl() -> Policy {
        Policy { ttl: Some(Duration::from_secs(300)), ..Policy::default() }
    }

    #[test]
    fn a_ttl_overrides_no_objection() {
        for (response, refusal) in [
            (("cache-control", "no-store"), Refusal::NoStore),
            (("cache-control", "no-cache"), Refusal::NoCache),
            (("cache-control", "private, max-age=60"), Refusal::Private),
            (("cache-control", "max-age=0"), Refusal::Expired),
            (("set-cookie", "a=b"), Refusal::SetCookie),
            (("vary", "*"), Refusal::Vary),
            (("content-type", "text/event-stream; charset=utf-8"), Refusal::Stream),
        ] {
            assert_eq!(seconds(&with_ttl(), &[], 200, &[response]), Err(refusal));
        }
    }

    #[test]
    fn the_upstreams_lifetime_wins_up_to_max_ttl() {
        let hour = [("cache-control", "max-age=3600")];
        assert_eq!(seconds(&with_ttl(), &[], 200, &[]), Ok(300));
        assert_eq!(seconds(&with_ttl(), &[], 200, &hour), Ok(3600));
        let capped = Policy { max_ttl: Some(Duration::from_secs(5)), ..with_ttl() };
        assert_eq!(seconds(&capped, &[], 200, &hour), Ok(5));
        assert_eq!(seconds(&Policy::default(), &[], 200, &[]), Err(Refusal::NoLifetime));
    }

    #[test]
    fn errors_need_the_upstreams_word_and_denials_are_never_stored() {
        let minute = [("cache-control", "public, max-age=60")];
        assert_eq!(seconds(&with_ttl(), &[], 404, &[]), Err(Refusal::Status));
        assert_eq!(seconds(&with_ttl(), &[], 404, &minute), Ok(60));
        for status in [401, 403, 429, 206] {
            assert_eq!(seconds(&with_ttl(), &[], status, &minute), Err(Refusal::Status));
        }
    }

    #[test]
    fn unverified_credentials_need_explicit_permission() {
        let cookie = [("cookie", "id=1")];
        assert_eq!(seconds(&with_ttl(), &cookie, 200, &[]), Err(Refusal::Credentials));
        assert_eq!(
            seconds(&with_ttl(), &cookie, 200, &[("cache-control", "max-age=60")]),
            Err(Refusal::Credentials)
        );
        assert_eq!(seconds(&with_ttl(), &cookie, 200, &[("cache-control", "s-maxage=60")]), Ok(60));
    }

    #[test]
    fn a_route_can_ignore_what_a_framework_sends_on_everything() {
        let policy = Policy {
            ignore_upstream: vec![Ignored::CacheControl, Ignored::SetCookie],
            ..with_ttl()
        };
        let noisy = [("cache-control", "no-store"), ("expires", "0"), ("set-cookie", "a=b")];
        assert_eq!(seconds(&policy, &[], 200, &noisy), Ok(300));
    }
}
