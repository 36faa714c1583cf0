//! How long a response stays fresh (RFC 9111 section 4.2).

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::header::{AGE, DATE, EXPIRES, HeaderMap, HeaderName, PRAGMA};

use crate::directives::{Directives, delta_seconds};
use crate::fields::members;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Freshness {
    /// The response's age when it arrived.
    pub age: Duration,
    /// How much longer it stays fresh from then.
    pub remaining: Duration,
}

/// When a response arrived.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub at: SystemTime,
    /// The time since its request left.
    pub delay: Duration,
}

impl Freshness {
    /// By the upstream's own word, if it gave one.
    pub(crate) fn stated(
        directives: &Directives,
        headers: &HeaderMap,
        arrival: Arrival,
    ) -> Option<Self> {
        let dated = date(headers, &DATE).unwrap_or(arrival.at);
        let expires = || {
            // An invalid date, or several, means already expired (section 5.3).
            let only = headers.get_all(EXPIRES).iter().count() == 1;
            let expiry = date(headers, &EXPIRES).filter(|_| only).unwrap_or(UNIX_EPOCH);
            headers.contains_key(EXPIRES).then(|| expiry.duration_since(dated).unwrap_or_default())
        };
        let pragma = || {
            let no_cache =
                members(headers, &PRAGMA).any(|member| member.eq_ignore_ascii_case(b"no-cache"));
            no_cache.then_some(Duration::ZERO)
        };
        let older_forms = || expires().or_else(pragma).filter(|_| !directives.targeted);
        let lifetime = directives.s_maxage.or(directives.max_age).or_else(older_forms)?;
        // `Date` has whole seconds, so a fraction is no evidence of age.
        let apparent =
            Duration::from_secs(arrival.at.duration_since(dated).unwrap_or_default().as_secs());
        Some(Self::of(lifetime, apparent.max(stated_age(headers) + arrival.delay)))
    }

    /// By a lifetime of the gateway's choosing, which the upstream's clock has no part in.
    pub(crate) fn assigned(ttl: Duration, headers: &HeaderMap) -> Self {
        Self::of(ttl, stated_age(headers))
    }

    fn of(lifetime: Duration, age: Duration) -> Self {
        // The most that `max-age` can say. `Expires` or a plugin could overflow a deadline.
        const LONGEST: Duration = Duration::from_secs(1 << 31);
        Self { age, remaining: lifetime.saturating_sub(age).min(LONGEST) }
    }

    pub fn capped(self, cap: Option<Duration>) -> Self {
        Self { remaining: cap.map_or(self.remaining, |cap| cap.min(self.remaining)), ..self }
    }

    /// Shortened by up to a tenth, so that entries filled together do not expire together.
    /// `chance` is between 0 and 1.
    pub fn jittered(self, chance: f64) -> Self {
        Self { remaining: self.remaining.mul_f64(1.0 - chance / 10.0), ..self }
    }
}

fn stated_age(headers: &HeaderMap) -> Duration {
    members(headers, &AGE).next().and_then(delta_seconds).unwrap_or_default()
}

pub(crate) fn date(headers: &HeaderMap, name: &HeaderName) -> Option<SystemTime> {
    httpdate::parse_http_date(headers.get(name)?.to_str().ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::headers;

    const NOON: &str = "Mon, 04 Jan 2027 12:00:00 GMT";

    fn remaining(lines: &[(&str, &str)]) -> Option<u64> {
        let headers = headers(lines);
        let arrival =
            Arrival { at: httpdate::parse_http_date(NOON).unwrap(), delay: Duration::ZERO };
        Freshness::stated(&Directives::parse(&headers), &headers, arrival)
            .map(|fresh| fresh.remaining.as_secs())
    }

    #[test]
    fn shared_lifetimes_come_first() {
        let expires = ("expires", "Mon, 04 Jan 2027 12:00:30 GMT");
        assert_eq!(remaining(&[("cache-control", "max-age=60, s-maxage=10"), expires]), Some(10));
        assert_eq!(remaining(&[("cache-control", "max-age=60"), expires]), Some(60));
        assert_eq!(remaining(&[("date", NOON), expires]), Some(30));
        assert_eq!(remaining(&[("last-modified", "Mon, 01 Jan 2001 00:00:00 GMT")]), None);
    }

    #[test]
    fn age_and_an_old_date_use_up_the_lifetime() {
        let minute = ("cache-control", "max-age=60");
        assert_eq!(remaining(&[minute, ("age", "90")]), Some(0));
        assert_eq!(remaining(&[minute, ("age", "20")]), Some(40));
        assert_eq!(remaining(&[minute, ("date", "Mon, 04 Jan 2027 11:59:15 GMT")]), Some(15));
    }

    #[test]
    fn older_ways_to_forbid_caching_are_heard() {
        assert_eq!(remaining(&[("expires", "0")]), Some(0));
        assert_eq!(remaining(&[("pragma", "no-cache")]), Some(0));
    }

    #[test]
    fn jitter_only_shortens() {
        let fresh = Freshness::assigned(Duration::from_secs(100), &HeaderMap::new());
        assert_eq!(fresh.jittered(0.0).remaining.as_secs(), 100);
        assert_eq!(fresh.jittered(1.0).remaining.as_secs(), 90);
    }
}
