//! The parts of a request that a plugin has declared, and so is shown.

use http::HeaderName;
use keygate_rules::digest::Parts;
use keygate_rules::query;
use serde_json::Value;

use super::sandbox::world::{self, Field};
use crate::identity::{Claim, Identity};
use crate::listen::Inbound;
use crate::route::Pattern;

pub struct Needs {
    subject: bool,
    params: bool,
    path: bool,
    query: Vec<String>,
    headers: Vec<HeaderName>,
    claims: Vec<Claim>,
}

/// All that a plugin could be shown.
#[derive(Clone, Copy)]
pub struct Occasion<'a> {
    pub route: &'a str,
    pub pattern: &'a Pattern,
    pub inbound: &'a Inbound,
    pub identity: Option<&'a Identity>,
}

impl TryFrom<world::Needs> for Needs {
    type Error = String;

    fn try_from(needs: world::Needs) -> Result<Self, String> {
        fn parse_all<T: std::str::FromStr>(names: &[String], kind: &str) -> Result<Vec<T>, String> {
            let parse = |name: &String| {
                name.parse().map_err(|_| format!("it asks for {name:?}, which names no {kind}"))
            };
            names.iter().map(parse).collect()
        }
        Ok(Self {
            subject: needs.subject,
            params: needs.params,
            path: needs.path,
            headers: parse_all(&needs.headers, "header")?,
            claims: parse_all(&needs.claims, "claim")?,
            query: needs.query,
        })
    }
}

impl Needs {
    /// Equal for two reads of one route only if [`Needs::show`] is, and far cheaper to make.
    pub fn summarise(&self, occasion: Occasion<'_>, summary: &mut Parts) {
        let Occasion { inbound, identity, .. } = occasion;
        if let Some(identity) = identity {
            summary.nested(&identity.standing);
            if self.subject {
                summary.optional(identity.subject.as_ref());
            }
            if !self.claims.is_empty() {
                summary.nested(&identity.claims_digest);
            }
        }
        if self.params || self.path {
            summary.part(inbound.host()).part(inbound.path());
        }
        for name in &self.query {
            let values = query::values(inbound.query().unwrap_or_default(), name);
            summary.list(values.map(std::borrow::Cow::into_owned));
        }
        for name in &self.headers {
            summary.list(inbound.head.headers.get_all(name));
        }
    }

    pub fn show(&self, occasion: Occasion<'_>, method: &str) -> world::Request {
        let Occasion { inbound, pattern, .. } = occasion;
        let params = self.params.then(|| pattern.params(inbound.host(), inbound.path()));
        let query = self.query.iter().flat_map(|name| {
            let values = query::values(inbound.query().unwrap_or_default(), name);
            values.map(move |value| field(name, value))
        });
        let headers = self.headers.iter().flat_map(|name| {
            let lines = inbound.head.headers.get_all(name).into_iter();
            lines.map(move |line| field(name.as_str(), String::from_utf8_lossy(line.as_bytes())))
        });
        world::Request {
            route: occasion.route.to_owned(),
            method: method.to_owned(),
            identity: occasion.identity.map(|identity| self.show_identity(identity)),
            params: params
                .into_iter()
                .flatten()
                .map(|(name, value)| Field { name, value })
                .collect(),
            path: self.path.then(|| inbound.path().to_owned()),
            query: query.collect(),
            headers: headers.collect(),
        }
    }

    fn show_identity(&self, identity: &Identity) -> world::Identity {
        let all =
            (!self.claims.is_empty()).then(|| serde_json::from_str::<Value>(&identity.claims));
        let all = all.and_then(Result::ok).unwrap_or_default();
        let claims = self.claims.iter();
        world::Identity {
            tenant: identity.tenant.clone(),
            subject: identity.subject.clone().filter(|_| self.subject),
            permissions: identity
                .permissions
                .iter()
                .map(|(claim, held)| field(claim, held))
                .collect(),
            claims: claims
                .filter_map(|claim| Some(field(claim.as_str(), claim.within(&all)?.to_string())))
                .collect(),
        }
    }
}

fn field(name: &str, value: impl Into<String>) -> Field {
    Field { name: name.to_owned(), value: value.into() }
}
