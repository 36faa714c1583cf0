//! A route's `purge` list.

use http::Method;
use keygate_rules::template::Target;

use super::fault::{Fault, Key, suggestion};
use super::schema::{Purge, PurgeItem};
use super::values::Many;
use crate::route::{PurgeRule, Route};

pub fn build_all(
    items: Many<PurgeItem>,
    methods: &[Method],
    key: &Key,
) -> Result<Vec<PurgeRule>, Fault> {
    if !items.0.is_empty() && !methods.is_empty() && methods.iter().all(Method::is_safe) {
        return Err(key.fault("has no effect, as `methods` lists no write"));
    }
    let rules = items.0.into_iter().enumerate().map(|(index, item)| build(item.0, &key.at(index)));
    rules.collect()
}

fn build(purge: Purge, key: &Key) -> Result<PurgeRule, Fault> {
    let target = match (purge.tag, purge.url, purge.subject, purge.route, purge.all) {
        (Some(tag), None, None, None, false) => Target::Tag(tag.0),
        (None, Some(url), None, None, false) if url.0.starts_with("/") => Target::Url(url.0),
        (None, Some(_), None, None, false) => {
            return Err(key.at("url").fault("write the path alone, starting with `/`"));
        }
        (None, None, Some(subject), None, false) => Target::Subject(subject.0),
        (None, None, None, Some(route), false) => Target::Route(route),
        (None, None, None, None, true) => Target::All,
        _ => {
            return Err(key.fault("give exactly one of `tag`, `url`, `subject`, `route` and `all`"));
        }
    };
    Ok(PurgeRule { target, all_tenants: purge.tenant.is_some(), soft: purge.soft })
}

pub fn check_route_names(routes: &[Route], top: &Key) -> Result<(), Fault> {
    let names = routes.iter().map(|route| route.name.as_str());
    for (position, route) in routes.iter().enumerate() {
        for (index, rule) in route.purges.iter().enumerate() {
            if let Target::Route(name) = &rule.target {
                let key = top.at(position).at("purge").at(index).at("route");
                require_route(name, names.clone()).map_err(|message| key.fault(message))?;
            }
        }
    }
    Ok(())
}

pub fn require_route<'a>(
    name: &str,
    known: impl Iterator<Item = &'a str> + Clone,
) -> Result<(), String> {
    if known.clone().any(|known| known == name) {
        return Ok(());
    }
    Err(format!("no route is named {name:?}{}", suggestion(name, known)))
}
