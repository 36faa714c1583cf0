//! What the servers are asked. A new workload is an item here and a route in `xtask/bench`.

use keygate_harness::token;
use serde_json::json;

use super::server::Server::{self, Haproxy, Keygate, Nginx};
use super::upstream::{self, NO_TENANT};

const REQUESTS: usize = 1000;
const TENANTS: usize = 20;
const ROLES: [&str; 3] = ["viewer", "editor", "manager"];
const PATHS: usize = 10;
const ENTRIES: usize = TENANTS * ROLES.len() * PATHS;

pub const WORKLOADS: &[Workload] = &[
    Workload {
        name: "authenticated",
        title: "Authenticated 1 KiB hit",
        servers: &[Keygate, Haproxy, Nginx],
        requests: authenticated,
        refused: invalid_tokens,
        caching: Caching::Entries(ENTRIES as u64),
    },
    Workload {
        name: "public",
        title: "Public 1 KiB hit",
        servers: &[Keygate, Haproxy, Nginx],
        requests: || anonymous("public"),
        refused: Vec::new,
        caching: Caching::Entries(ENTRIES as u64),
    },
    Workload {
        name: "uncached",
        title: "Uncached pass-through",
        servers: &[Keygate, Haproxy, Nginx],
        requests: || anonymous("uncached"),
        refused: Vec::new,
        caching: Caching::Off,
    },
];

pub struct Workload {
    pub name: &'static str,
    pub title: &'static str,
    pub servers: &'static [Server],
    /// Sent in turn, over and over, each with the body that must come back.
    pub requests: fn() -> Vec<(Request, String)>,
    /// Must get 401 from a full cache, or the server is skipping work that the others do.
    pub refused: fn() -> Vec<Request>,
    pub caching: Caching,
}

pub struct Request {
    pub path: String,
    pub token: Option<String>,
}

#[derive(Clone, Copy)]
pub enum Caching {
    /// The upstream is asked once for each of this many entries, and never again.
    Entries(u64),
    /// The upstream is asked every time.
    Off,
}

/// One request for each user, such that every tenant and role reads every path.
pub fn authenticated() -> Vec<(Request, String)> {
    let request = |user: usize| {
        let tenant = tenant(user % TENANTS);
        let role = ROLES[user / TENANTS % ROLES.len()];
        let path = format!("/authenticated/{}", user / (TENANTS * ROLES.len()) % PATHS);
        let token = token::user(&tenant, &format!("user-{user}"), &[role]);
        (Request { path, token: Some(token) }, upstream::body(&tenant))
    };
    (0..REQUESTS).map(request).collect()
}

fn invalid_tokens() -> Vec<Request> {
    let claims =
        |exp| json!({ "tenant": tenant(0), "sub": "user-0", "roles": [ROLES[0]], "exp": exp });
    let forged = token::signed_with(&token::SECRET.to_uppercase(), claims(token::now() + 600));
    let expired = token::signed(claims(token::now() - 600));
    let request = |token| Request { path: "/authenticated/0".into(), token };
    [None, Some(forged), Some(expired)].map(request).into()
}

fn anonymous(route: &str) -> Vec<(Request, String)> {
    let request = |number| Request { path: format!("/{route}/{}", number % ENTRIES), token: None };
    (0..REQUESTS).map(|number| (request(number), upstream::body(NO_TENANT))).collect()
}

fn tenant(number: usize) -> String {
    format!("tenant-{number:02}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_body_is_one_kibibyte() {
        for (request, body) in WORKLOADS.iter().flat_map(|workload| (workload.requests)()) {
            assert_eq!(body.len(), 1024, "{}", request.path);
        }
    }
}
