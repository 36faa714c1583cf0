//! What each header field means to the cache.

use http::header::{self, HeaderMap, HeaderName};

/// How the cache treats a request header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Concerns one connection only (RFC 9110 section 7.6.1).
    HopByHop,
    /// `Keygate-*`, which only the gateway may set.
    Reserved,
    /// Names the client's address; believed from trusted proxies, and not keyed.
    ClientAddress,
    /// Describes the original request; believed from trusted proxies, and always keyed.
    Forwarding,
    /// Makes some frameworks serve another URL or method than the one requested.
    Override,
    /// Evaluated by the cache, and withheld from a fill.
    Validator,
    /// Answered from a stored body, or else by the upstream.
    Range,
    /// A condition that only the upstream can judge.
    Precondition,
    /// Differs between requests without changing the response.
    Harmless,
    /// Anything else, which may change the response.
    Other,
}

pub fn role(name: &HeaderName) -> Role {
    let name = name.as_str();
    match role_of_spelling(name) {
        // CGI-style servers read `X_Forwarded_Host` as `X-Forwarded-Host`.
        Role::Other if name.contains(['_', '.']) => {
            match role_of_spelling(&name.replace(['_', '.'], "-")) {
                Role::Reserved | Role::ClientAddress | Role::Forwarding => Role::Reserved,
                Role::Override => Role::Override,
                _ => Role::Other,
            }
        }
        role => role,
    }
}

fn role_of_spelling(name: &str) -> Role {
    match name {
        "connection"
        | "keep-alive"
        | "proxy-connection"
        | "proxy-authenticate"
        | "proxy-authentication-info"
        | "proxy-authorization"
        | "te"
        | "transfer-encoding"
        | "upgrade" => Role::HopByHop,
        "x-forwarded-for" | "x-real-ip" => Role::ClientAddress,
        "forwarded" => Role::Forwarding,
        "x-original-url"
        | "x-rewrite-url"
        | "x-http-method-override"
        | "x-http-method"
        | "x-method-override" => Role::Override,
        "if-none-match" | "if-modified-since" => Role::Validator,
        "range" | "if-range" => Role::Range,
        "if-match" | "if-unmodified-since" => Role::Precondition,
        "host" | "content-length" | "cache-control" | "pragma" | "user-agent" | "via"
        | "priority" | "sec-ch-ua" | "sec-ch-ua-mobile" | "sec-ch-ua-platform"
        | "sec-fetch-dest" | "sec-fetch-mode" | "sec-fetch-site" | "sec-fetch-user" => {
            Role::Harmless
        }
        _ if is_tracing(name) => Role::Harmless,
        _ if name.starts_with("keygate-") => Role::Reserved,
        _ if name.starts_with("x-forwarded-") => Role::Forwarding,
        _ => Role::Other,
    }
}

fn is_tracing(name: &str) -> bool {
    matches!(
        name,
        "traceparent"
            | "tracestate"
            | "baggage"
            | "b3"
            | "sentry-trace"
            | "uber-trace-id"
            | "x-amzn-trace-id"
            | "x-cloud-trace-context"
            | "cf-ray"
            | "request-id"
            | "x-request-id"
            | "x-request-start"
            | "x-correlation-id"
    ) || name.starts_with("x-b3-")
        || name.starts_with("x-datadog-")
}

/// Whether a request header may say who is asking. A wrong yes costs a miss, a wrong no a leak.
pub fn is_credential(name: &HeaderName) -> bool {
    const WORDS: &[&str] = &[
        "auth",
        "cookie",
        "key",
        "token",
        "secret",
        "session",
        "signature",
        "jwt",
        "credential",
        "password",
        "cert",
        "user",
        "oidc",
        "tenant",
        "org",
        "account",
        "customer",
        "principal",
        "email",
        "role",
    ];
    matches!(role(name), Role::Other | Role::Forwarding)
        && WORDS.iter().any(|word| name.as_str().contains(word))
}

/// Whether a response header may be given to other clients than the one it was sent to.
pub fn is_replayable(name: &HeaderName) -> bool {
    let name = name.as_str();
    let personal = matches!(name, "set-cookie" | "set-cookie2" | "authentication-info")
        || name.contains("ratelimit")
        || name.contains("rate-limit")
        || is_tracing(name);
    !personal && !matches!(name, "age" | "content-length" | "cache-group-invalidation")
}

/// Removes the fields that concern one connection only, with those that `Connection` names.
pub fn strip_hop_by_hop(headers: &mut HeaderMap) {
    let named: smallvec::SmallVec<[HeaderName; 2]> = members(headers, &header::CONNECTION)
        .filter_map(|name| HeaderName::from_bytes(name).ok())
        .collect();
    remove_where(headers, |name| role(name) == Role::HopByHop || named.contains(name));
}

pub fn remove_where(headers: &mut HeaderMap, unwanted: impl Fn(&HeaderName) -> bool) {
    let names: smallvec::SmallVec<[HeaderName; 4]> =
        headers.keys().filter(|name| unwanted(name)).cloned().collect();
    for name in names {
        headers.remove(name);
    }
}

/// The members of a comma-separated field, over all its lines. A comma in quotes separates nothing.
pub fn members<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let lines = headers.get_all(name).into_iter();
    lines
        .flat_map(|line| {
            let line = line.as_bytes();
            let mut quotes = Quotes::default();
            line.iter().for_each(|byte| quotes.step(*byte));
            // An unclosed quote must not hide a later `no-store`.
            let unbalanced = std::mem::take(&mut quotes).open;
            line.split(move |byte| {
                quotes.step(*byte);
                *byte == b',' && (unbalanced || !quotes.open)
            })
        })
        .map(<[u8]>::trim_ascii)
        .filter(|member| !member.is_empty())
}

#[derive(Default)]
struct Quotes {
    open: bool,
    escaped: bool,
}

impl Quotes {
    fn step(&mut self, byte: u8) {
        if std::mem::take(&mut self.escaped) {
            return;
        }
        self.escaped = self.open && byte == b'\\';
        self.open ^= byte == b'"';
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::headers;

    fn name(name: &str) -> HeaderName {
        name.parse().unwrap()
    }

    #[test]
    fn underscores_do_not_smuggle_a_guarded_header() {
        assert_eq!(role(&name("Keygate_Tenant")), Role::Reserved);
        assert_eq!(role(&name("X_Forwarded_Host")), Role::Reserved);
        assert_eq!(role(&name("X_Original_URL")), Role::Override);
        assert_eq!(role(&name("user_agent")), Role::Other);
    }

    #[test]
    fn credentials_are_known_by_many_names() {
        for credential in
            ["authorization", "cookie", "x-api-key", "apikey", "private-token", "x-forwarded-user"]
        {
            assert!(is_credential(&name(credential)), "{credential}");
        }
        for other in ["accept", "user-agent", "sec-fetch-user", "origin"] {
            assert!(!is_credential(&name(other)), "{other}");
        }
    }

    #[test]
    fn connection_names_further_fields_to_strip() {
        let mut all = headers(&[
            ("connection", "close, X-Hop"),
            ("x-hop", "1"),
            ("te", "gzip"),
            ("accept", "*/*"),
        ]);
        strip_hop_by_hop(&mut all);
        assert_eq!(all, headers(&[("accept", "*/*")]));
    }

    #[test]
    fn members_span_lines_and_respect_quotes() {
        let all = headers(&[("x", r#"a="1,\"2", b,"#), ("x", r#"c="open, d"#)]);
        let found: Vec<_> = members(&all, &name("x")).map(String::from_utf8_lossy).collect();
        assert_eq!(found, [r#"a="1,\"2""#, "b", r#"c="open"#, "d"]);
    }
}
