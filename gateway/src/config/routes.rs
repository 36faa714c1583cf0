//! The `routes` section.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use http::Method;
use keygate_rules::digest::Parts;
use keygate_rules::outcome::Bypass;
use keygate_rules::policy::Policy;
use keygate_rules::scope::Share;
use keygate_rules::template::{Template, Variable};

use super::auth::Auth;
use super::fault::{Fault, Key, suggestion};
use super::values::{self, Many, Name, Parsed};
use super::{Context, purges, schema};
use crate::plugin::Plugin;
use crate::route::{Conflict, PathPattern, Pattern, Route, Routes};
use crate::upstream::Upstream;

/// Redis refuses a value of 512 MiB.
const MAX_BODY: u64 = 500 << 20;

/// The sections that routes refer to.
pub struct Named {
    pub upstreams: BTreeMap<String, Arc<Upstream>>,
    pub auth: BTreeMap<String, Auth>,
    pub plugins: BTreeMap<String, Arc<Plugin>>,
}

pub fn build_all(
    sections: Vec<schema::Route>,
    named: &Named,
    context: &Context<'_>,
) -> Result<Routes, Fault> {
    let top = Key::of(["routes"]);
    let everything = |name: &str| build(catch_all(name), &top, named, context);
    let (routes, fallback) = match (sections.len(), named.upstreams.len()) {
        (0, 1) => (vec![everything("all")?], None),
        (0, _) => {
            return Err(top.fault("with several upstreams, routes must say which serves what"));
        }
        (_, upstreams) => {
            let routes = sections
                .into_iter()
                .enumerate()
                .map(|(index, section)| build(section, &top.at(index), named, context));
            let fallback = (upstreams == 1).then(|| everything("")).transpose()?;
            (
                routes.collect::<Result<_, _>>()?,
                fallback.map(|route| Route { policy: Err(Bypass::NoRoute), ..route }),
            )
        }
    };
    purges::check_route_names(&routes, &top)?;
    Routes::new(routes, fallback).map_err(|Conflict { earlier, later }| {
        let place = context.document.place(&top.at(earlier));
        top.at(later).at("path").fault(format!(
            "routes[{earlier}] at {place} matches the same requests; merge them, or tell them apart by `host` or `methods`"
        ))
    })
}

fn catch_all(name: &str) -> schema::Route {
    schema::Route {
        name: Some(Name(name.to_owned())),
        path: Parsed(PathPattern::any()),
        host: None,
        methods: None,
        upstream: None,
        auth: None,
        plugin: None,
        consistency: Default::default(),
        cache: Default::default(),
        purge: Many::default(),
    }
}

fn build(
    section: schema::Route,
    key: &Key,
    named: &Named,
    context: &Context<'_>,
) -> Result<Route, Fault> {
    let upstream = match (
        look_up(&named.upstreams, &section.upstream, key, "upstream")?,
        named.upstreams.values().next(),
    ) {
        (Some(upstream), _) => upstream,
        (None, Some(only)) if named.upstreams.len() == 1 => only,
        (None, _) => return Err(key.fault("`upstream` is missing, and there are several")),
    };
    let auth = look_up(&named.auth, &section.auth, key, "auth")?;
    let plugin = look_up(&named.plugins, &section.plugin, key, "plugin")?;
    let pattern = Pattern { host: section.host.map(|host| host.0), path: section.path.0 };
    let mut names = BTreeSet::new();
    if let Some(repeated) = pattern.names().find(|name| !names.insert(*name)) {
        return Err(key.at("path").fault(format!("two variables are named `{repeated}`")));
    }

    for (index, tag) in section.cache.tags.0.iter().enumerate() {
        check_variables(&tag.0, &pattern, auth, &key.at("cache").at("tags").at(index))?;
    }
    let methods = methods(section.methods, key)?;
    let read_methods =
        read_methods(&section.cache.methods, &methods, &key.at("cache").at("methods"))?;
    let purges = purges::build_all(section.purge, &methods, &key.at("purge"))?;
    for (index, rule) in purges.iter().enumerate() {
        let key = key.at("purge").at(index);
        rule.target
            .template()
            .map(|text| check_variables(text, &pattern, auth, &key))
            .transpose()?;
    }
    let mode = section.cache.mode;
    let policy = policy(section.cache, &key.at("cache"), auth, plugin.is_some())?;

    let mut fingerprint = Parts::new();
    fingerprint.part(context.document.as_json(key)).part(upstream.url.to_string());
    fingerprint
        .optional(auth.map(|auth| &auth.description))
        .optional(plugin.map(|plugin| plugin.digest.as_bytes()));
    let name = section.name.map_or_else(|| pattern.slug(), |name| name.0);
    Ok(Route {
        outcomes: context.metrics.outcomes(&name),
        name,
        pattern,
        methods,
        read_methods,
        fingerprint: fingerprint.digest(),
        upstream: upstream.clone(),
        auth: auth.map(|auth| auth.authenticator.clone()),
        plugin: plugin.cloned(),
        policy: if mode == schema::Mode::On { Ok(Arc::new(policy)) } else { Err(Bypass::CacheOff) },
        purges,
        consistency: section.consistency,
    })
}

fn look_up<'a, T>(
    sections: &'a BTreeMap<String, T>,
    name: &Option<String>,
    route: &Key,
    kind: &str,
) -> Result<Option<&'a T>, Fault> {
    let dangling = |name: &str| {
        route.at(kind).fault(format!(
            "no {kind} is named {name:?}{}",
            suggestion(name, sections.keys().map(String::as_str))
        ))
    };
    name.as_deref().map(|name| sections.get(name).ok_or_else(|| dangling(name))).transpose()
}

fn methods(listed: Option<Many<values::Method>>, route: &Key) -> Result<Vec<Method>, Fault> {
    match listed.map(|listed| listed.0.into_iter().map(|method| method.0).collect::<Vec<_>>()) {
        Some(none) if none.is_empty() => {
            Err(route.at("methods").fault("is empty; remove it to match every method"))
        }
        Some(listed) if listed.contains(&Method::GET) => Ok([listed, vec![Method::HEAD]].concat()),
        listed => Ok(listed.unwrap_or_default()),
    }
}

fn read_methods(
    listed: &Many<values::Method>,
    matched: &[Method],
    key: &Key,
) -> Result<Vec<Method>, Fault> {
    let check = |values::Method(method): &values::Method| match method.as_str() {
        _ if !matched.is_empty() && !matched.contains(method) => {
            Err(key.fault(format!("the route's own `methods` do not match {method}")))
        }
        "GET" | "HEAD" | "POST" | "QUERY" => Ok(method.clone()),
        _ => Err(key.fault(format!("{method} cannot be a read; only POST and QUERY can"))),
    };
    listed.0.iter().map(check).collect()
}

fn check_variables(
    template: &Template,
    pattern: &Pattern,
    auth: Option<&Auth>,
    key: &Key,
) -> Result<(), Fault> {
    let checked: Result<(), String> =
        template.variables().try_for_each(|variable| match variable {
            Variable::Param(name) if !pattern.names().any(|known| known == name) => {
                let known: Vec<_> = pattern
                    .names()
                    .map(String::as_str)
                    .chain(["auth.tenant", "auth.subject", "query.NAME"])
                    .collect();
                Err(format!("unknown variable `{{{name}}}`{}", suggestion(name, known.into_iter())))
            }
            Variable::Tenant | Variable::Subject if auth.is_none() => {
                Err("`{auth.tenant}` and `{auth.subject}` need `auth` on the route".into())
            }
            Variable::Tenant if auth.is_some_and(|auth| auth.names.tenant.is_none()) => {
                Err("`{auth.tenant}` needs `tenant` in the route's auth".into())
            }
            _ => Ok(()),
        });
    checked.map_err(|message| key.fault(message))
}

fn policy(
    cache: schema::Cache,
    key: &Key,
    auth: Option<&Auth>,
    has_plugin: bool,
) -> Result<Policy, Fault> {
    let names_subject =
        |tag: &Parsed<Template>| tag.0.variables().any(|variable| *variable == Variable::Subject);
    let ignores_authorization =
        cache.key.ignore_headers.0.iter().any(|name| name.0 == http::header::AUTHORIZATION);
    let is_shared = cache.share != Share::User;
    let is_per_user = cache.tags.0.iter().any(names_subject);
    let mistakes = [
        (is_shared && auth.is_none(), key.at("share"), "needs `auth` on the route"),
        (
            cache.share == Share::Permissions
                && auth.is_some_and(|auth| auth.names.permissions.is_empty()),
            key.at("share"),
            "needs `permissions` in the route's auth, to name the claims that hold them",
        ),
        (
            is_shared && is_per_user,
            key.at("tags"),
            "a shared entry has no one `{auth.subject}`; use `share: user`",
        ),
        (
            cache.max_body.as_ref().is_some_and(|size| size.0 > MAX_BODY),
            key.at("max_body"),
            "can be 500MiB at most",
        ),
        (
            ignores_authorization && auth.is_some(),
            key.at("key").at("ignore_headers"),
            "the scope stands in for `Authorization`; widen it with `share`",
        ),
    ];
    if let Some((_, key, message)) = mistakes.into_iter().find(|(made, ..)| *made) {
        return Err(key.fault(message));
    }
    let usual = Policy::default();
    Ok(Policy {
        keys_all_headers: auth.is_some()
            || has_plugin
            || cache.ttl.is_some()
            || !cache.methods.0.is_empty(),
        ttl: cache.ttl.map(|ttl| ttl.0),
        max_ttl: cache.max_ttl.map(|ttl| ttl.0),
        share: cache.share,
        is_per_user,
        version: cache.version.unwrap_or(usual.version),
        tags: cache.tags.into_vec(),
        max_body: cache.max_body.map_or(usual.max_body, |size| size.0 as usize),
        ignore_query: cache.key.ignore_query.into_vec(),
        ignore_headers: cache.key.ignore_headers.into_vec(),
        ignore_upstream: cache.ignore_upstream.into_vec(),
    })
}
