//! A plugin that does as the `X-Probe` header tells it, well or badly.

use std::hint::black_box;
use std::time::Duration;

use keygate_sdk::{Decision, Entry, Needs, Plugin, Purge, Request, Scope, Target};

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Probe {
    ttl_ms: Option<u64>,
}

impl Plugin for Probe {
    fn needs(&self) -> Result<Needs, String> {
        Ok(Needs {
            params: true,
            headers: vec!["X-Probe".into()],
            query: vec!["shelf".into()],
            claims: vec!["/team/name".into()],
            ..Needs::NOTHING
        })
    }

    fn on_read(&self, request: &Request) -> Decision {
        misbehave(request);
        let mut entry = match request.header("x-probe") {
            Some("forward") => return Decision::Forward,
            Some("many-parts") => (0..100_000).fold(Entry::default(), |entry, _| entry.key("")),
            Some("long-part") => Entry::default().key("x".repeat(2 << 20)),
            _ => Entry::shared_by(Scope::Tenant),
        };
        if let Some(team) =
            request.identity.as_ref().and_then(|who| who.claim::<String>("/team/name"))
        {
            entry = entry.key(team);
        }
        if let Some(ttl) = self.ttl_ms {
            entry = entry.ttl(Duration::from_millis(ttl));
        }
        Entry { tags: tags(request), ..entry }.into()
    }

    fn on_write(&self, request: &Request) -> Vec<Purge> {
        misbehave(request);
        let purges = tags(request).into_iter().map(Purge::tag);
        match request.header("x-probe") {
            Some("all-tenants") => purges.map(Purge::in_all_tenants).collect(),
            Some("many-parts") => vec![Purge::tag(""); 100_000],
            Some("long-part") => vec![Purge::tag("x".repeat(2 << 20))],
            Some("softly") => purges.map(Purge::softly).collect(),
            Some("all") => vec![Purge::of(Target::All)],
            order => match order.and_then(|order| order.split_once('=')) {
                Some(("url", url)) => vec![Purge::of(Target::Url(url.into()))],
                Some(("subject", subject)) => vec![Purge::of(Target::Subject(subject.into()))],
                Some(("route", route)) => vec![Purge::of(Target::Route(route.into()))],
                _ => purges.collect(),
            },
        }
    }
}

fn tags(request: &Request) -> Vec<String> {
    let item = request.param("id").map(|id| format!("item:{id}"));
    item.into_iter().chain(request.query("shelf").map(|shelf| format!("shelf:{shelf}"))).collect()
}

fn misbehave(request: &Request) {
    match request.header("x-probe") {
        Some("trap") => panic!("told to"),
        Some("loop") => loop {
            black_box(());
        },
        Some("memory") => drop(black_box(Vec::<u8>::with_capacity(512 << 20))),
        Some("file") => drop(std::fs::read("/etc/hostname").expect("a plugin has no files")),
        Some("network") => {
            drop(std::net::TcpListener::bind("127.0.0.1:0").expect("a plugin has no network"))
        }
        Some("ordinary-std") => {
            let seen = std::collections::HashSet::from([std::time::SystemTime::now()]);
            println!("{seen:?} {:?}", std::time::Instant::now());
            assert_eq!(std::env::vars().count(), 0);
        }
        Some("undeclared") => {
            let subject = request.identity.as_ref().and_then(|who| who.subject.as_ref());
            assert!(subject.is_none() && request.path.is_none());
            assert!(request.headers.len() == 1 && request.query.is_empty());
        }
        _ => {}
    }
}

keygate_sdk::export!(Probe);
