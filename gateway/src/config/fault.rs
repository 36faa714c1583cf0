//! What is wrong with a config, and where. No message repeats a value that may be a secret.

use std::fmt;

use figment::error::{Actual, Kind};

/// The way from the top of the config to one value, such as `routes[2].cache.ttl`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(pub Vec<String>);

pub struct Fault {
    pub key: Key,
    pub message: String,
}

/// A fault with its place: `FILE:LINE:COLUMN: KEY: MESSAGE`.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub(super) String);

impl Key {
    pub fn of<const DEPTH: usize>(steps: [&str; DEPTH]) -> Self {
        Self(steps.map(str::to_owned).into())
    }

    pub fn at(&self, step: impl ToString) -> Self {
        Self(self.0.iter().cloned().chain([step.to_string()]).collect())
    }

    pub fn fault(&self, message: impl ToString) -> Fault {
        Fault { key: self.clone(), message: message.to_string() }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(depth, step)| match step.parse::<usize>() {
            Ok(index) if depth > 0 => write!(f, "[{index}]"),
            _ => write!(f, "{}{}", if depth > 0 { "." } else { "" }, step.escape_debug()),
        })
    }
}

impl From<figment::Error> for Fault {
    fn from(error: figment::Error) -> Self {
        let message = match &error.kind {
            Kind::UnknownField(key, known) => {
                format!("unknown key{}", suggestion(key, known.iter().copied()))
            }
            Kind::UnknownVariant(word, known) => {
                format!("{word:?} is not a choice{}", suggestion(word, known.iter().copied()))
            }
            Kind::MissingField(key) => format!("`{key}` is missing"),
            Kind::InvalidType(found, expected) => {
                let expected = match expected.as_str() {
                    "a sequence" => "a list",
                    "a string" => "one value",
                    "a boolean" => "`true` or `false`",
                    "u32" => "a whole number",
                    struct_name if struct_name.starts_with("struct ") || struct_name == "a map" => {
                        "keys and values"
                    }
                    other => other,
                };
                match found {
                    Actual::Seq => format!("expected {expected}, not a list"),
                    Actual::Map if expected == "a list" => {
                        "expected a list; start each item with `- `".to_owned()
                    }
                    Actual::Map => format!(
                        "expected {expected}, not keys and values; text that starts with `{{` needs quotes"
                    ),
                    _ => format!("expected {expected}"),
                }
            }
            other => other.to_string(),
        };
        Self { key: Key(error.path), message }
    }
}

/// The end of a message about an unknown `word`: the nearest of `known`, or else some of them.
pub fn suggestion<'a>(word: &str, known: impl Iterator<Item = &'a str> + Clone) -> String {
    const MOST_LISTED: usize = 20;
    let likeness = |name: &str| strsim::jaro_winkler(&word.to_lowercase(), &name.to_lowercase());
    match known.clone().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        None => "; there are none".to_owned(),
        Some(nearest) if likeness(nearest) >= 0.8 => format!("; did you mean `{nearest}`?"),
        Some(_) => {
            let listed: Vec<_> = known.take(MOST_LISTED).map(|name| format!("`{name}`")).collect();
            format!("; expected one of {}", listed.join(", "))
        }
    }
}
