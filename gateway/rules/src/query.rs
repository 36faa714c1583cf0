//! The query's part in a key.

use smallvec::SmallVec;

use crate::digest::Parts;

/// A parameter's name, or with a final `*` a prefix of names.
#[derive(Clone, Debug)]
pub struct NamePattern(String);

impl std::str::FromStr for NamePattern {
    type Err = &'static str;

    fn from_str(pattern: &str) -> Result<Self, Self::Err> {
        if pattern.is_empty() || pattern.strip_suffix('*').unwrap_or(pattern).contains('*') {
            return Err("expected a parameter's name, or a prefix such as `utm_*`");
        }
        Ok(Self(pattern.to_owned()))
    }
}

impl NamePattern {
    fn matches(&self, name: &str) -> bool {
        self.0.strip_suffix('*').map_or(name == self.0, |prefix| name.starts_with(prefix))
    }
}

/// `query` without the ignored parameters, if it has any.
pub fn strip_ignored(query: &str, ignored: &[NamePattern]) -> Option<String> {
    let is_ignored = |pair: &str| ignored.iter().any(|pattern| pattern.matches(name(pair)));
    if ignored.is_empty() || !query.split('&').any(is_ignored) {
        return None;
    }
    Some(query.split('&').filter(|pair| !is_ignored(pair)).collect::<Vec<_>>().join("&"))
}

/// The decoded values of one parameter, in order.
pub fn values<'a>(query: &'a str, wanted: &str) -> impl Iterator<Item = std::borrow::Cow<'a, str>> {
    form_urlencoded::parse(query.as_bytes())
        .filter(move |(name, _)| name == wanted)
        .map(|(_, value)| value)
}

/// Adds the parameters, sorted by name where their order cannot matter.
pub(crate) fn add_to_key(query: Option<&str>, key: &mut Parts) {
    let mut pairs: SmallVec<[&str; 8]> = query.iter().flat_map(|query| query.split('&')).collect();
    // Frameworks read `a[]` and `a[0]`, or `a` and `%61`, as one parameter whose order counts.
    let is_simple = |pair: &&str| {
        !pair.contains(';')
            && name(pair).bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
    };
    if pairs.len() > 1 && pairs.iter().all(is_simple) {
        // Stable and blind to case, so repeats of one name keep their order.
        let lowered = |pair| name(pair).bytes().map(|byte| byte.to_ascii_lowercase());
        pairs.sort_by(|a, b| lowered(a).cmp(lowered(b)));
    }
    key.list(pairs);
}

fn name(pair: &str) -> &str {
    pair.split_once('=').map_or(pair, |(name, _)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn same_key(a: &str, b: &str) -> bool {
        let digest = |query| {
            let mut key = Parts::new();
            add_to_key(Some(query), &mut key);
            key.digest()
        };
        digest(a) == digest(b)
    }

    #[test]
    fn distinct_names_are_sorted() {
        assert!(same_key("b=2&a=1&page_size=5", "a=1&page_size=5&b=2"));
    }

    #[test]
    fn order_is_kept_where_an_upstream_may_depend_on_it() {
        assert!(!same_key("a=1&a=2", "a=2&a=1"));
        assert!(!same_key("a=1&A=2", "A=2&a=1"));
        assert!(!same_key("a=1&%61=2", "%61=2&a=1"));
        assert!(!same_key("sort[b]=asc&sort[a]=asc", "sort[a]=asc&sort[b]=asc"));
        assert!(!same_key("b=1;a=2&a=3", "a=3&b=1;a=2"));
    }

    #[test]
    fn an_ignored_parameter_goes_with_all_that_it_hides() {
        let ignored = ["utm*".parse().unwrap(), "ref".parse().unwrap()];
        assert_eq!(strip_ignored("utm=1;id=2", &ignored).as_deref(), Some(""));
        assert_eq!(
            strip_ignored("a=1&utm_x=2&ref&refs=3", &ignored).as_deref(),
            Some("a=1&refs=3")
        );
        assert_eq!(strip_ignored("a=utm", &ignored), None);
    }
}
