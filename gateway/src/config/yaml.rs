//! A YAML text as a tree that remembers where each of its parts stood.

use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::{Location, Spanned};

pub enum Node {
    Null,
    Text(String),
    /// Written without quotes, and like a number or a boolean.
    Plain(figment::value::Value),
    List(Vec<Spanned<Node>>),
    Map(Vec<(Spanned<String>, Spanned<Node>)>),
}

pub struct SyntaxError {
    pub location: Option<Location>,
    pub message: String,
}

pub fn parse(text: &str) -> Result<Spanned<Node>, SyntaxError> {
    let options = serde_saphyr::options! {
        // Or `mode: off` would be a boolean.
        strict_booleans: true,
        with_snippet: false,
        reject_unsupported_tags: true,
        // A thousand routes may well share one anchor. What aliases expand to is still bounded.
        budget: serde_saphyr::budget! { enforce_alias_anchor_ratio: false },
    };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let location = error.location();
        let rendered = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
        let mut message = rendered.split(" at line ").next().unwrap_or_default().to_owned();
        let line = location
            .and_then(|location| text.lines().nth((location.line() as usize).checked_sub(1)?));
        if line.is_some_and(|line| {
            line.contains("${") || line.contains("/{") || line.contains(":{") || line.contains('*')
        }) {
            message += "; a value with `{`, `}` or `*` in it may need quotes";
        }
        if line.is_some_and(|line| line.contains('\u{a0}')) {
            message += "; the line has a no-break space, which YAML does not take for a space";
        }
        SyntaxError { location, message }
    })
}

/// A scalar as it was typed: `007` and `1.10` are not `7` and `1.1`.
pub fn spelling<'a>(text: &'a str, node: &Spanned<Node>) -> Option<&'a str> {
    let span = node.defined.span();
    text.get(span.byte_offset()? as usize..)?.get(..span.byte_len()? as usize)
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(AnyNode)
    }
}

struct AnyNode;

macro_rules! visit_plain {
    ($($method:ident: $kind:ty),*) => {$(
        fn $method<E>(self, value: $kind) -> Result<Node, E> {
            Ok(Node::Plain(value.into()))
        }
    )*};
}

impl<'de> Visitor<'de> for AnyNode {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any YAML")
    }

    visit_plain!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128, visit_f64: f64);

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Null)
    }

    fn visit_str<E>(self, text: &str) -> Result<Node, E> {
        Ok(Node::Text(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose())
            .collect::<Result<_, _>>()
            .map(Node::Map)
    }
}
