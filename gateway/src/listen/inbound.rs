//! A client's request, cleared of all that the client may not say.

use std::net::IpAddr;

use http::header::{HOST, VIA};
use http::request::Parts;
use http::uri::Authority;
use http::{HeaderName, HeaderValue, Method, StatusCode, Version};
use keygate_rules::fields::{self, Role};

use crate::identity::Identity;
use crate::respond::Problem;
use crate::upstream;

const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
const TENANT: HeaderName = HeaderName::from_static("keygate-tenant");
const SUBJECT: HeaderName = HeaderName::from_static("keygate-subject");

/// The other end of a connection.
#[derive(Clone, Copy)]
pub struct Peer {
    pub address: IpAddr,
    /// Whether it is one of `trusted_proxies`.
    pub trusted: bool,
    pub scheme: &'static str,
}

#[derive(Clone)]
pub struct Inbound {
    pub head: Parts,
    pub peer: Peer,
    /// A bit for each [`Role`] that a header had on arrival.
    roles: u16,
}

impl Inbound {
    pub fn admit(mut head: Parts, peer: Peer) -> Result<Self, Problem> {
        if head.method == Method::CONNECT || !head.uri.path().starts_with('/') {
            return Err(Problem::bad_request("the request's target must be a path"));
        }
        let host = host_of(&head)?;
        let roles = head.headers.keys().fold(0, |roles, name| roles | bit(fields::role(name)));
        let vouching =
            if peer.trusted { 0 } else { bit(Role::ClientAddress) | bit(Role::Forwarding) };
        let unwanted = bit(Role::HopByHop) | bit(Role::Reserved) | vouching;
        if roles & unwanted != 0 {
            if !upstream::is_only_chunked(&head.headers) {
                return Err(Problem::new(
                    StatusCode::NOT_IMPLEMENTED,
                    "only the chunked transfer coding is supported",
                ));
            }
            fields::strip_hop_by_hop(&mut head.headers);
            fields::remove_where(&mut head.headers, |name| bit(fields::role(name)) & unwanted != 0);
        }
        if let Some(host) = host {
            head.headers.insert(HOST, host);
        }
        Ok(Self { head, peer, roles })
    }

    pub fn has(&self, role: Role) -> bool {
        self.roles & bit(role) != 0
    }

    /// Empty for an HTTP/1.0 request without one.
    pub fn host(&self) -> &str {
        self.head.headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default()
    }

    pub fn is_get_or_head(&self) -> bool {
        matches!(self.head.method, Method::GET | Method::HEAD)
    }

    pub fn path(&self) -> &str {
        self.head.uri.path()
    }

    pub fn query(&self) -> Option<&str> {
        self.head.uri.query()
    }

    /// The head for the upstream, with what the gateway vouches for.
    pub fn into_outbound(self, identity: Option<&Identity>) -> Parts {
        let mut head = self.head;
        let headers = &mut head.headers;
        let address = self.peer.address.to_string();
        let chain = fields::members(headers, &FORWARDED_FOR).chain([address.as_bytes()]);
        if let Ok(chain) = HeaderValue::from_bytes(&chain.collect::<Vec<_>>().join(&b", "[..])) {
            headers.insert(FORWARDED_FOR, chain);
        }
        headers.entry(FORWARDED_PROTO).or_insert(HeaderValue::from_static(self.peer.scheme));
        headers.append(VIA, HeaderValue::from_static("1.1 keygate"));
        if let Some(identity) = identity {
            let vouched = [(TENANT, &identity.tenant), (SUBJECT, &identity.subject)];
            headers.extend(
                vouched
                    .into_iter()
                    .filter_map(|(name, claim)| Some((name, header_text(claim.as_ref()?)?))),
            );
        }
        head
    }
}

fn bit(role: Role) -> u16 {
    1 << role as u16
}

/// The one host that the route, the key and the upstream all see (RFC 9112 section 3.2).
fn host_of(head: &Parts) -> Result<Option<HeaderValue>, Problem> {
    let mut lines = head.headers.get_all(HOST).iter();
    let host = match (head.uri.authority(), lines.next(), lines.next()) {
        (_, _, Some(_)) => return Err(Problem::bad_request("the request has more than one Host")),
        (Some(authority), ..) => HeaderValue::from_str(authority.as_str()).ok(),
        (None, Some(host), None) => Some(host.clone()),
        (None, None, None) if head.version == Version::HTTP_10 => return Ok(None),
        (None, None, None) => None,
    };
    let is_valid = |host: &HeaderValue| {
        !host.as_bytes().contains(&b'@') && Authority::from_maybe_shared(host.clone()).is_ok()
    };
    host.filter(is_valid)
        .map(Some)
        .ok_or_else(|| Problem::bad_request("the request has no valid Host"))
}

/// Percent-encodes what a header could not carry, or would carry altered.
fn header_text(claim: &str) -> Option<HeaderValue> {
    const ESCAPED: &percent_encoding::AsciiSet =
        &percent_encoding::CONTROLS.add(b' ').add(b'%').add(b',');
    HeaderValue::try_from(percent_encoding::utf8_percent_encode(claim, ESCAPED).to_string()).ok()
}
