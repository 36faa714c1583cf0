//! A read, as far as a hit in L1.

use std::sync::Arc;

use bytes::Bytes;
use http::Method;
use http::header::RANGE;
use http::uri::{PathAndQuery, Uri};
use hyper::body::Body;
use keygate_rules::fields::{self, Role};
use keygate_rules::key::{self, Key};
use keygate_rules::outcome::{Bypass, Outcome, Tier};
use keygate_rules::policy::Policy;
use keygate_rules::query;
use keygate_rules::scope::Scope;
use keygate_rules::vary::Asker;

use super::miss::Read;
use super::{Answer, Request, occasion};
use crate::cache::Entry;
use crate::clock::Moment;
use crate::identity::Identity;
use crate::listen::Inbound;
use crate::plugin::{Advice, Failed};
use crate::respond;
use crate::upstream::Payload;

/// How a read is cached.
pub struct Plan {
    pub key: Key,
    pub policy: Arc<Policy>,
    pub scope: Option<Scope>,
    pub advice: Option<Arc<Advice>>,
    pub body: Bytes,
}

pub async fn answer(mut request: Request<'_>, body: Payload, odd_path: bool) -> Answer {
    let planned = match check(&request, &body, odd_path) {
        Ok(policy) => {
            consult(&request, policy).await.map(|(scope, advice)| (policy, scope, advice))
        }
        Err(reason) => Err(reason),
    };
    let (policy, scope, advice) = match planned {
        Ok(planned) => planned,
        Err(reason) => return Box::pin(request.forward(body, reason)).await,
    };
    withhold_what_is_not_keyed(&mut request.inbound, policy);
    let mut key = key_of(&request, policy, scope.as_ref(), advice.as_deref(), &body.held);

    let now = Moment::now();
    let asker = asker(&request.inbound, request.identity.as_deref());
    match request.gateway.cache.variant_in_l1(&mut key, asker, now) {
        Ok(entry) => (
            serve(&entry, &request.inbound.head.method, asker, policy, now),
            Outcome::Hit(Tier::L1),
        ),
        Err(miss) => {
            let plan = Plan { key, policy: policy.clone(), scope, advice, body: body.held };
            Box::pin(Read::new(request.detach(), plan, now).answer(miss)).await
        }
    }
}

/// Whether the cache can answer this kind of read at all.
fn check<'a>(
    request: &Request<'a>,
    body: &Payload,
    odd_path: bool,
) -> Result<&'a Arc<Policy>, Bypass> {
    let policy = request.route.policy.as_ref().map_err(|reason| *reason)?;
    if odd_path {
        Err(Bypass::OddPath)
    } else if body.rest.as_ref().is_some_and(|rest| !rest.is_end_stream()) {
        Err(Bypass::RequestBody)
    } else if request.inbound.has(Role::Precondition) {
        Err(Bypass::Precondition)
    } else {
        Ok(policy)
    }
}

/// Who shares the entry, by the route's `share` or its plugin.
async fn consult(
    request: &Request<'_>,
    policy: &Policy,
) -> Result<(Option<Scope>, Option<Arc<Advice>>), Bypass> {
    let identity = request.identity.as_deref();
    let scopes = identity
        .map(|identity| identity.scopes.as_ref().ok_or(Bypass::MissingClaim))
        .transpose()?;
    let advice = match &request.route.plugin {
        Some(plugin) => {
            let decision =
                plugin.on_read(occasion(request.route, &request.inbound, identity)).await;
            Some(decision.map_err(|Failed| Bypass::PluginFailed)?.ok_or(Bypass::Plugin)?)
        }
        None => None,
    };
    let share = advice
        .as_ref()
        .and_then(|advice| advice.share)
        .filter(|_| !policy.is_per_user)
        .unwrap_or(policy.share);
    Ok((scopes.map(|scopes| scopes.at(share)), advice))
}

/// What the upstream sees must be in the key, so what is left out of the key is not sent.
fn withhold_what_is_not_keyed(inbound: &mut Inbound, policy: &Policy) {
    if inbound.has(Role::Override) {
        fields::remove_where(&mut inbound.head.headers, |name| {
            fields::role(name) == Role::Override
        });
    }
    if let Some(kept) =
        inbound.query().and_then(|query| query::strip_ignored(query, &policy.ignore_query))
    {
        let separator = if kept.is_empty() { "" } else { "?" };
        // A part of a valid target is valid. Were it not, the whole query would be keyed and sent.
        if let Ok(target) = PathAndQuery::try_from(format!("{}{separator}{kept}", inbound.path())) {
            inbound.head.uri = Uri::from(target);
        }
    }
}

fn key_of(
    request: &Request<'_>,
    policy: &Policy,
    scope: Option<&Scope>,
    advice: Option<&Advice>,
    body: &[u8],
) -> Key {
    let inbound = &request.inbound;
    let read = key::Read {
        route: &request.route.fingerprint,
        scheme: inbound.peer.scheme,
        host: inbound.host(),
        path: inbound.path(),
        query: inbound.query(),
        headers: &inbound.head.headers,
        scope: scope.map(|scope| &scope.digest),
        search: (!inbound.is_get_or_head()).then(|| (inbound.head.method.as_str(), body)),
        plugin_parts: advice.map_or(&[], |advice| &advice.key),
    };
    read.key(policy)
}

pub fn asker<'a>(inbound: &'a Inbound, identity: Option<&'a Identity>) -> Asker<'a> {
    let user = identity.and_then(|identity| identity.scopes.as_ref()).map(|scopes| scopes.user());
    Asker { headers: &inbound.head.headers, user }
}

pub fn serve(
    entry: &Entry,
    method: &Method,
    asker: Asker<'_>,
    policy: &Policy,
    now: Moment,
) -> respond::Response {
    let mut response = respond::conditionally(asker, policy, respond::from_entry(entry, now));
    if method == Method::GET && asker.headers.contains_key(RANGE) {
        respond::narrow_to_range(asker, &entry.body, &mut response);
    }
    response
}
