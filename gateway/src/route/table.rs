//! Finding the most specific route for a host, a method and a path.

use foldhash::HashMap;
use http::Method;
use matchit::Router;

use super::pattern::{self, HostPattern, Pattern, Segment, Template};

/// What a route matches. With no methods it matches all.
#[derive(Clone, Copy)]
pub struct Selector<'a> {
    pub pattern: &'a Pattern,
    pub methods: &'a [Method],
}

/// Two routes, by position, that match the same requests.
#[derive(Debug, PartialEq)]
pub struct Conflict {
    pub earlier: usize,
    pub later: usize,
}

/// Routes by position.
#[derive(Debug, Default, PartialEq)]
pub struct Found {
    pub strict: Option<usize>,
    /// A more specific route, which matches if case, escapes and a final slash make no difference.
    pub lenient: Option<usize>,
}

#[derive(Default)]
pub struct Table {
    by_host: HashMap<String, Site>,
    /// The most specific first.
    by_host_pattern: Vec<(HostPattern, Site)>,
    any_host: Site,
}

#[derive(Default)]
struct Site {
    by_method: Vec<(Method, Paths)>,
    other_methods: Paths,
}

#[derive(Default)]
struct Paths {
    strict: Layers,
    lenient: Layers,
}

/// matchit refuses `/{id}` beside `/{*rest}`. Such templates go to another layer.
#[derive(Default)]
struct Layers(Vec<Router<Candidate>>);

/// The least wins.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    rank: (Vec<Segment>, bool),
    route: usize,
}

impl Table {
    pub fn new(selectors: &[Selector<'_>]) -> Result<Self, Conflict> {
        refuse_conflicts(selectors)?;
        let mut by_host = std::collections::BTreeMap::<_, Vec<_>>::new();
        for (route, selector) in selectors.iter().enumerate() {
            let host = selector.pattern.host.as_ref().map(|host| (&host.0.rank, &host.0.shape));
            by_host.entry(host).or_default().push((route, *selector));
        }
        let mut table = Self::default();
        for members in by_host.into_values() {
            let site = Site::new(&members);
            match members.first().and_then(|(_, selector)| selector.pattern.host.as_ref()) {
                None => table.any_host = site,
                Some(host) => match host.literal() {
                    Some(name) => drop(table.by_host.insert(name, site)),
                    None => table.by_host_pattern.push((host.clone(), site)),
                },
            }
        }
        Ok(table)
    }

    pub fn find(&self, host: &str, method: &Method, normal: &str, folded: &str) -> Found {
        let has_hosts = !(self.by_host.is_empty() && self.by_host_pattern.is_empty());
        let name = pattern::site(if has_hosts { host } else { "" });
        let patterned = self.by_host_pattern.iter().filter(|(pattern, _)| pattern.matches(&name));
        let sites = self.by_host.get(&*name).into_iter().chain(patterned.map(|(_, site)| site));

        let mut found = Found::default();
        for site in sites.chain([&self.any_host]) {
            let listed = site.by_method.iter().find(|(listed, _)| listed == method);
            let paths = listed.map_or(&site.other_methods, |(_, paths)| paths);
            let strict = paths.strict.find(normal);
            let outranks =
                |lenient: &&Candidate| strict.is_none_or(|strict| lenient.rank < strict.rank);
            let lenient = paths.lenient.find(folded).filter(outranks);
            found.lenient = found.lenient.or(lenient.map(|candidate| candidate.route));
            found.strict = strict.map(|candidate| candidate.route);
            if found.strict.is_some() {
                break;
            }
        }
        found
    }
}

fn refuse_conflicts(selectors: &[Selector<'_>]) -> Result<(), Conflict> {
    let mut taken = HashMap::default();
    for (later, Selector { pattern, methods }) in selectors.iter().enumerate() {
        let host = pattern.host.as_ref().map(|host| &host.0.shape);
        for method in methods.iter().map(Some).chain(methods.is_empty().then_some(None)) {
            let earlier = taken.insert((host, &pattern.path.strict.shape, method), later);
            if let Some(earlier) = earlier.filter(|earlier| *earlier != later) {
                return Err(Conflict { earlier, later });
            }
        }
    }
    Ok(())
}

impl Site {
    fn new(members: &[(usize, Selector<'_>)]) -> Self {
        let paths_for = |method: Option<&Method>| {
            let mut paths = Paths::default();
            for (route, Selector { pattern, methods }) in members {
                if methods.is_empty() || method.is_some_and(|method| methods.contains(method)) {
                    let rank = (pattern.path.lenient.rank.clone(), methods.is_empty());
                    let candidate = Candidate { rank, route: *route };
                    paths.strict.insert(&pattern.path.strict, &candidate);
                    paths.lenient.insert(&pattern.path.lenient, &candidate);
                }
            }
            paths
        };
        let listed: foldhash::HashSet<_> =
            members.iter().flat_map(|(_, selector)| selector.methods).collect();
        Self {
            by_method: listed
                .into_iter()
                .map(|method| (method.clone(), paths_for(Some(method))))
                .collect(),
            other_methods: paths_for(None),
        }
    }
}

impl Layers {
    fn insert(&mut self, template: &Template, candidate: &Candidate) {
        for form in &template.forms {
            let fits = |layer: &mut Router<_>| layer.insert(form, candidate.clone()).is_ok();
            if !self.0.iter_mut().any(fits) {
                // It fits an empty layer, as the template's own matcher has shown.
                let mut layer = Router::new();
                fits(&mut layer);
                self.0.push(layer);
            }
        }
    }

    fn find(&self, path: &str) -> Option<&Candidate> {
        self.0.iter().filter_map(|layer| Some(layer.at(path).ok()?.value)).min()
    }
}

#[cfg(test)]
mod tests {
    use keygate_rules::path::{self, Path};

    use super::*;

    /// Each route is `[METHOD ][host]/path`.
    fn table(routes: &[&str]) -> Result<Table, Conflict> {
        let parsed: Vec<_> = routes.iter().map(|route| parse(route)).collect();
        let selectors: Vec<_> =
            parsed.iter().map(|(pattern, methods)| Selector { pattern, methods }).collect();
        Table::new(&selectors)
    }

    fn parse(route: &str) -> (Pattern, Vec<Method>) {
        let (method, rest) =
            route.split_once(' ').map_or((None, route), |(method, rest)| (Some(method), rest));
        let (host, path) = rest.split_at(rest.find('/').unwrap());
        let host = (!host.is_empty()).then(|| host.parse().unwrap());
        (
            Pattern { host, path: path.parse().unwrap() },
            method.iter().map(|method| method.parse().unwrap()).collect(),
        )
    }

    fn find(table: &Table, method: &str, host: &str, raw: &str) -> (Option<usize>, Option<usize>) {
        let found =
            table.find(host, &method.parse().unwrap(), &Path::parse(raw).normal, &path::fold(raw));
        (found.strict, found.lenient)
    }

    #[test]
    fn the_most_specific_path_wins_in_any_order() {
        let mut routes = [
            "/{*rest}",
            "/{org}/users",
            "/static/{*file}",
            "/p/{id}",
            "/p/{id}.json",
            "/p/{*rest}",
            "/p/new",
        ];
        let expected = [
            ("/", "/{*rest}"),
            ("/acme/users", "/{org}/users"),
            ("/acme/users/1", "/{*rest}"),
            ("/static/users", "/static/{*file}"),
            ("/static/", "/static/{*file}"),
            ("/p/1", "/p/{id}"),
            ("/p/1.json", "/p/{id}.json"),
            ("/p/1/reviews", "/p/{*rest}"),
            ("/p/new", "/p/new"),
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            random.shuffle(&mut routes);
            let table = table(&routes).unwrap();
            for (path, route) in expected {
                let (strict, lenient) = find(&table, "GET", "a.test", path);
                assert_eq!(
                    (routes[strict.unwrap()], lenient),
                    (route, None),
                    "{path} in {routes:?}"
                );
            }
        }
    }

    #[test]
    fn a_named_host_or_method_wins_and_otherwise_gives_way() {
        let table = table(&[
            "/a",
            "PUT /a",
            "{org}.shop.test/a",
            "www.shop.test/a",
            "www.shop.test/b",
            "/c",
        ])
        .unwrap();
        assert_eq!(find(&table, "GET", "other.test", "/a").0, Some(0));
        assert_eq!(find(&table, "PUT", "other.test", "/a").0, Some(1));
        assert_eq!(find(&table, "GET", "acme.shop.test", "/a").0, Some(2));
        assert_eq!(find(&table, "GET", "WWW.Shop.test.:8443", "/a").0, Some(3));
        assert_eq!(find(&table, "GET", "acme.shop.test", "/b").0, None);
        assert_eq!(find(&table, "PUT", "www.shop.test", "/c").0, Some(5));
    }

    #[test]
    fn another_spelling_of_a_more_specific_route_is_noticed() {
        let table = table(&["/{*rest}", "/me", "/userInfo/{id}", "/x", "/x/"]).unwrap();
        for spelling in ["/ME", "/me/", "/Me/"] {
            assert_eq!(find(&table, "GET", "a.test", spelling), (Some(0), Some(1)));
        }
        assert_eq!(find(&table, "GET", "a.test", "/userInfo/AB"), (Some(2), None));
        assert_eq!(find(&table, "GET", "a.test", "/userinfo/AB"), (Some(0), Some(2)));
        assert_eq!(find(&table, "GET", "a.test", "/x/"), (Some(4), None));
    }

    #[test]
    fn routes_that_match_the_same_requests_conflict() {
        assert_eq!(
            table(&["/a/{x}", "/b", "/a/{y}"]).err(),
            Some(Conflict { earlier: 0, later: 2 })
        );
        assert!(table(&["GET {a}.test/x", "GET {b}.TEST/x"]).is_err());
        assert!(table(&["GET /x", "PUT /x", "/x", "a.test/x"]).is_ok());
    }

    #[test]
    fn params_are_decoded_once() {
        let (pattern, _) = parse("{org}.shop.test/p/{id}/{*rest}");
        let params = pattern.params("Acme.shop.test:80", "/p/caf%C3%A9%20100%25/");
        let expected = [("org", "acme"), ("id", "café 100%"), ("rest", "")];
        assert_eq!(params, expected.map(|(name, value)| (name.to_owned(), value.to_owned())));
    }
}
