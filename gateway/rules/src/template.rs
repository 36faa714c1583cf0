//! Tag templates such as `product:{id}`.

use std::borrow::Cow;
use std::str::FromStr;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::query;
use crate::tag::{MAX_TAGS, Tag};

const MAX_FILLED_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct Template(Vec<Piece>);

/// What a route says that its writes purge.
pub enum Target {
    Tag(Template),
    Url(Template),
    Subject(Template),
    Route(String),
    All,
}

#[derive(Clone, Debug, PartialEq)]
enum Piece {
    Text(String),
    Variable(Variable),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Variable {
    /// From the route's path or host.
    Param(String),
    Query(String),
    Tenant,
    Subject,
}

/// What one request gives a template.
#[derive(Clone, Copy, Default)]
pub struct Values<'a> {
    pub params: &'a [(String, String)],
    pub query: &'a str,
    pub tenant: Option<&'a str>,
    pub subject: Option<&'a str>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum TemplateError {
    #[error("cannot be empty")]
    Empty,
    #[error("a brace is not matched; a variable is written `{{name}}`")]
    Brace,
}

impl FromStr for Template {
    type Err = TemplateError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.is_empty() {
            return Err(TemplateError::Empty);
        }
        let mut pieces = Vec::new();
        for (index, mut rest) in text.split('{').enumerate() {
            if index > 0 {
                let (name, after) = rest.split_once('}').ok_or(TemplateError::Brace)?;
                pieces.push(Piece::Variable(Variable::named(name.trim())));
                rest = after;
            }
            if rest.contains('}') {
                return Err(TemplateError::Brace);
            }
            pieces.push(Piece::Text(rest.to_owned()));
        }
        Ok(Self(pieces))
    }
}

impl Template {
    pub fn starts_with(&self, prefix: &str) -> bool {
        matches!(self.0.first(), Some(Piece::Text(text)) if text.starts_with(prefix))
    }

    pub fn variables(&self) -> impl Iterator<Item = &Variable> {
        self.0.iter().filter_map(|piece| match piece {
            Piece::Variable(variable) => Some(variable),
            Piece::Text(_) => None,
        })
    }

    /// One tag for each combination of repeated query values. `None` if a claim is missing, or if
    /// they would be too many or too long.
    pub fn tags(&self, values: Values<'_>) -> Option<Vec<Tag>> {
        Some(self.fill(values, |value| value)?.iter().map(Tag::named).collect())
    }

    fn fill(
        &self,
        values: Values<'_>,
        escape: fn(Cow<'_, str>) -> Cow<'_, str>,
    ) -> Option<Vec<String>> {
        let mut names = vec![String::new()];
        for piece in &self.0 {
            let choices = match piece {
                Piece::Text(text) => vec![Cow::Borrowed(text.as_str())],
                Piece::Variable(variable) => {
                    variable.choices(values)?.into_iter().map(escape).collect()
                }
            };
            let bytes = choices.len() * names.iter().map(String::len).sum::<usize>()
                + names.len() * choices.iter().map(|choice| choice.len()).sum::<usize>();
            if names.len() * choices.len() > MAX_TAGS || bytes > MAX_FILLED_BYTES {
                return None;
            }
            names = names
                .iter()
                .flat_map(|name| choices.iter().map(move |choice| format!("{name}{choice}")))
                .collect();
        }
        Some(names)
    }
}

impl Target {
    pub fn template(&self) -> Option<&Template> {
        match self {
            Self::Tag(template) | Self::Url(template) | Self::Subject(template) => Some(template),
            Self::Route(_) | Self::All => None,
        }
    }

    /// `None` where [`Template::tags`] is.
    pub fn tags(&self, values: Values<'_>) -> Option<Vec<Tag>> {
        match self {
            Self::Tag(template) => template.tags(values),
            Self::Url(template) => {
                let escape: fn(Cow<'_, str>) -> Cow<'_, str> =
                    |value| utf8_percent_encode(&value, NON_ALPHANUMERIC).to_string().into();
                template.fill(values, escape)?.iter().map(|url| Tag::url(url)).collect()
            }
            Self::Subject(template) => Some(
                template.fill(values, |value| value)?.iter().map(|id| Tag::subject(id)).collect(),
            ),
            Self::Route(name) => Some(vec![Tag::route(name)]),
            Self::All => Some(vec![Tag::ALL]),
        }
    }
}

impl Variable {
    fn named(name: &str) -> Self {
        match (name, name.strip_prefix("query.")) {
            ("auth.tenant", _) => Self::Tenant,
            ("auth.subject", _) => Self::Subject,
            (_, Some(parameter)) if !parameter.is_empty() => Self::Query(parameter.to_owned()),
            _ => Self::Param(name.to_owned()),
        }
    }

    fn choices<'a>(&self, values: Values<'a>) -> Option<Vec<Cow<'a, str>>> {
        let mut found: Vec<_> = match self {
            Self::Param(wanted) => {
                let matching = values.params.iter().filter(|(name, _)| name == wanted);
                matching.map(|(_, value)| value.into()).collect()
            }
            Self::Query(wanted) => query::values(values.query, wanted).collect(),
            Self::Tenant => vec![values.tenant?.into()],
            Self::Subject => vec![values.subject?.into()],
        };
        if found.is_empty() {
            found.push("".into());
        }
        Some(found)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn tags(template: &str, values: Values<'_>) -> Option<Vec<Tag>> {
        template.parse::<Template>().unwrap().tags(values)
    }

    #[test]
    fn variables_are_filled_with_decoded_values() {
        let params = &[("id".into(), "7".into())];
        let values = Values { params, query: "c=a%20b&c=x", tenant: Some("acme"), subject: None };
        assert_eq!(tags("{auth.tenant}:{id}", values), Some(vec![Tag::named("acme:7")]));
        assert_eq!(tags("c:{query.c}", values), Some(vec![Tag::named("c:a b"), Tag::named("c:x")]));
        assert_eq!(tags("d:{query.d}", values), Some(vec![Tag::named("d:")]));
        assert_eq!(tags("{auth.subject}", values), None);
    }

    #[test]
    fn combinations_are_bounded() {
        let query = &"a=1&".repeat(100);
        assert_eq!(tags("{query.a}{query.a}", Values { query, ..Values::default() }), None);
    }

    #[test]
    fn stray_braces_are_refused() {
        for text in ["a{", "a}", "{a{b}}", "{a}}"] {
            assert_eq!(text.parse::<Template>(), Err(TemplateError::Brace), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_value_stays_text(prefix in "[^{}]*", value in ".*") {
            let params = &[("id".to_owned(), value.clone())];
            let rendered = tags(&format!("{prefix}{{id}}"), Values { params, ..Values::default() });
            prop_assert_eq!(rendered, Some(vec![Tag::named(prefix + &value)]));
        }
    }

    #[test]
    fn a_long_value_is_not_multiplied_by_a_repeated_one() {
        let template: Template = "{id}:{query.x}".parse().unwrap();
        let (params, query) = ([("id".into(), "a".repeat(4000))], "x=1&".repeat(1000));
        assert_eq!(
            template.tags(Values { params: &params, query: &query, ..Values::default() }),
            None
        );
    }
}
