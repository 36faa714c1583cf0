//! The hosts and paths that one route answers for.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::str::FromStr;

use keygate_rules::path::{self, Path};
use keygate_rules::write::without_port;
use matchit::{InsertError, Router};
use percent_encoding::percent_decode_str;

pub struct Pattern {
    pub host: Option<HostPattern>,
    pub path: PathPattern,
}

/// Such as `/products/{id}` or `/files/{*rest}`.
#[derive(Clone)]
pub struct PathPattern {
    /// As [`Path::normal`] spells paths.
    pub(super) strict: Template,
    /// As [`path::fold`] spells them.
    pub(super) lenient: Template,
}

/// Such as `{org}.example.com`.
#[derive(Clone)]
pub struct HostPattern(pub(super) Template);

/// Segments between slashes, with at most one variable each.
#[derive(Clone)]
pub(super) struct Template {
    /// Without the names of its variables: two templates of one shape match the same.
    pub shape: String,
    /// The template, and for one that ends in `{*rest}` also what precedes the rest.
    pub forms: Vec<String>,
    pub rank: Vec<Segment>,
    names: Vec<String>,
    matcher: Router<()>,
}

/// From the most specific to the least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Segment {
    Literal,
    /// With so many bytes of text around it.
    Variable(Reverse<usize>),
    Rest,
}

impl Pattern {
    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.host.iter().flat_map(|host| &host.0.names).chain(&self.path.strict.names)
    }

    /// A name for a route that has none, such as `products-id`.
    pub fn slug(&self) -> String {
        let templates = self.host.iter().map(|host| &host.0).chain([&self.path.strict]);
        let words = templates.flat_map(|template| {
            template.forms[0].split(|c: char| !c.is_alphanumeric() && c != '_')
        });
        let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
        if words.is_empty() { "root".into() } else { words.join("-") }
    }

    /// The decoded values of the variables, for a request that the pattern matches.
    pub fn params(&self, host: &str, raw_path: &str) -> Vec<(String, String)> {
        let of_host = self.host.as_ref().and_then(|pattern| pattern.0.params(&labels(&site(host))));
        let of_path = self.path.strict.params(&Path::parse(raw_path).normal);
        let of_path = of_path.or_else(|| self.path.lenient.params(&path::fold(raw_path)));
        of_host.into_iter().chain(of_path).flatten().collect()
    }
}

impl PathPattern {
    pub fn any() -> Self {
        "/{*rest}".parse().expect("a valid pattern")
    }
}

impl FromStr for PathPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let has_colon_variable = text.split('/').any(|segment| segment.starts_with(':'));
        let mistakes = [
            (!text.starts_with('/'), "a path starts with `/`"),
            (text.contains(['?', '#']), "a route matches a path, without a query or fragment"),
            (text.replace("{*", "").contains('*'), "write `{*rest}` for the rest of a path"),
            (has_colon_variable, "a variable is written `{name}`, not `:name`"),
            (text.contains(['<', '>']), "a variable is written `{name}`, not `<name>`"),
            (
                Path::parse(text).odd,
                "upstreams disagree on what such a path names; write it plainly",
            ),
        ];
        if let Some((_, mistake)) = mistakes.into_iter().find(|(made, _)| *made) {
            return Err(mistake.into());
        }
        let normal = Path::parse(text).normal;
        let strict = Template::new(&normal, str::to_owned, |prefix| prefix)?;
        let lenient = path::without_trailing_slash(&normal);
        let lenient = Template::new(lenient, str::to_lowercase, path::without_trailing_slash)?;
        Ok(Self { strict, lenient })
    }
}

impl FromStr for HostPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.contains('*') {
            return Err("write `{name}.example.com` for any one label".into());
        }
        let is_foreign = |c: char| !c.is_ascii_graphic() || matches!(c, '/' | '@');
        if text.is_empty() || text.contains(is_foreign) || without_port(text) != text {
            return Err("expected a host name in ASCII, without a scheme or port".into());
        }
        let labels = labels(text.trim_end_matches('.'));
        Template::new(&labels, str::to_ascii_lowercase, |prefix| prefix).map(Self)
    }
}

impl HostPattern {
    /// The one host that it matches, if it has no variable.
    pub(super) fn literal(&self) -> Option<String> {
        self.0.names.is_empty().then(|| self.0.shape[1..].replace('/', "."))
    }

    pub(super) fn matches(&self, site: &str) -> bool {
        self.0.matcher.at(&labels(site)).is_ok()
    }
}

impl Template {
    fn new(
        text: &str,
        spell: fn(&str) -> String,
        spell_prefix: fn(&str) -> &str,
    ) -> Result<Self, String> {
        let (mut shape, mut full) = (String::new(), String::new());
        let (mut rank, mut names) = (Vec::new(), Vec::new());
        for segment in text.split('/').skip(1) {
            let Some((before, name, after)) = variable_in(segment)? else {
                let literal = format!("/{}", spell(segment));
                shape += &literal;
                full += &literal;
                rank.push(Segment::Literal);
                continue;
            };
            let (before, after, is_rest) = (spell(before), spell(after), name.starts_with('*'));
            shape += &format!("/{before}{{{}}}{after}", if is_rest { "*" } else { "" });
            full += &format!("/{before}{{{name}}}{after}");
            rank.push(if is_rest {
                Segment::Rest
            } else {
                Segment::Variable(Reverse(before.len() + after.len()))
            });
            names.push(name.trim_start_matches('*').to_owned());
        }
        // matchit's catch-all does not match an empty rest.
        let prefix = full.split_once("{*").map(|(prefix, _)| spell_prefix(prefix).to_owned());
        let forms: Vec<_> = [full].into_iter().chain(prefix).collect();
        let mut matcher = Router::new();
        for form in &forms {
            matcher.insert(form, ()).map_err(|error| match error {
                InsertError::InvalidCatchAll => "`{*rest}` must come last".to_owned(),
                other => other.to_string(),
            })?;
        }
        Ok(Self { shape, forms, rank, names, matcher })
    }

    fn params(&self, text: &str) -> Option<Vec<(String, String)>> {
        let found = self.matcher.at(text).ok()?.params;
        let decoded =
            |name| percent_decode_str(found.get(name).unwrap_or_default()).decode_utf8_lossy();
        Some(self.names.iter().map(|name| (name.clone(), decoded(name).into_owned())).collect())
    }
}

/// The text before a segment's variable, its name, and the text after.
fn variable_in(segment: &str) -> Result<Option<(&str, &str, &str)>, &'static str> {
    const BRACES: [char; 2] = ['{', '}'];
    let parts =
        segment.split_once('{').and_then(|(before, rest)| Some((before, rest.split_once('}')?)));
    match parts {
        None if !segment.contains(BRACES) => Ok(None),
        Some((before, (name, after))) if !before.contains(BRACES) && !after.contains(BRACES) => {
            let bare = name.strip_prefix('*').unwrap_or(name);
            if bare.is_empty()
                || !bare.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-'))
            {
                return Err("a variable's name has only letters, digits, `_` and `-`");
            }
            Ok(Some((before, name, after)))
        }
        _ => Err("a segment holds at most one variable, written `{name}`"),
    }
}

/// A `Host` as routes name it.
pub(super) fn site(host: &str) -> Cow<'_, str> {
    let name = without_port(host).trim_end_matches('.');
    if name.bytes().any(|byte| byte.is_ascii_uppercase()) {
        name.to_ascii_lowercase().into()
    } else {
        name.into()
    }
}

/// A host in the form of a path, so that one matcher serves both.
fn labels(host: &str) -> String {
    format!("/{}", host.replace('.', "/"))
}
