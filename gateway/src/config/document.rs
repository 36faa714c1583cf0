//! The config's values once all sources are merged, and where each came from.

use std::collections::BTreeMap;
use std::path::Path;

use figment::Figment;
use figment::providers::Serialized;
use figment::value::{Dict, Empty, Value};
use serde::de::DeserializeOwned;
use serde_saphyr::{Location, Spanned};

use super::expand::expand;
use super::fault::{ConfigError, Fault, Key};
use super::yaml::{self, Node};
use super::{Override, Sources};

const MAX_FILE_BYTES: u64 = 16 << 20;

/// Left empty, these mean their defaults. An empty `auth` or `routes` must not pass for absent.
const MAY_BE_EMPTY: [&str; 5] = ["admin", "l1", "cache", "key", "settings"];

pub struct Document {
    file: String,
    root: Value,
    places: BTreeMap<Key, String>,
}

/// The file while it is read.
struct Reader<'a> {
    text: &'a str,
    environment: &'a BTreeMap<String, String>,
    wanted: fn(&str) -> bool,
    document: &'a mut Document,
}

impl Document {
    /// Of the file, only the top-level sections that are `wanted`.
    pub fn read(sources: &Sources, wanted: fn(&str) -> bool) -> Result<Self, ConfigError> {
        let file =
            sources.file.as_ref().map_or("the config".into(), |file| file.display().to_string());
        let mut document = Self { file, root: Dict::new().into(), places: BTreeMap::new() };
        if let Some(file) = &sources.file {
            document.read_file(file, &sources.environment, wanted)?;
        }
        for given in
            Override::from_environment(&sources.environment).chain(sources.flags.iter().cloned())
        {
            document.apply(given).map_err(|fault| document.locate(fault))?;
        }
        Ok(document)
    }

    /// Text stands for a number or a boolean where one is wanted, as `${VAR}` gives only text.
    pub fn extract<T: DeserializeOwned>(&self) -> Result<T, Fault> {
        Ok(Figment::from(Serialized::defaults(&self.root)).extract_lossy()?)
    }

    /// One section, in a form that does not depend on how it was written.
    pub fn as_json(&self, key: &Key) -> String {
        let section = key.0.iter().try_fold(&self.root, |section, step| match section {
            Value::Array(_, items) => items.get(step.parse::<usize>().ok()?),
            _ => section.as_dict()?.get(step),
        });
        serde_json::to_string(&section).unwrap_or_default()
    }

    /// The place of `key`, or else of the nearest section around it.
    pub fn place(&self, key: &Key) -> &str {
        let mut sections = (1..=key.0.len()).rev().map(|depth| Key(key.0[..depth].to_vec()));
        sections.find_map(|section| self.places.get(&section)).unwrap_or(&self.file)
    }

    pub fn locate(&self, Fault { key, message }: Fault) -> ConfigError {
        let named = if key.0.is_empty() { String::new() } else { format!("{key}: ") };
        ConfigError(format!("{}: {named}{message}", self.place(&key)))
    }

    fn read_file(
        &mut self,
        file: &Path,
        environment: &BTreeMap<String, String>,
        wanted: fn(&str) -> bool,
    ) -> Result<(), ConfigError> {
        let text =
            read_text(file).map_err(|error| ConfigError(format!("{}: {error}", self.file)))?;
        let text = text.strip_prefix('\u{feff}').unwrap_or(&text);
        let tree = yaml::parse(text).map_err(|error| {
            let place = error.location.map_or(self.file.clone(), |location| self.in_file(location));
            ConfigError(format!("{place}: {}", error.message))
        })?;
        let root = match tree.value {
            Node::Null => return Ok(()),
            Node::Map(_) => {
                Reader { text, environment, wanted, document: self }.value(&tree, &Key::default())
            }
            _ => Err(Key::default().fault("expected keys and values, such as `upstreams:`")),
        };
        self.root = root.map_err(|fault| self.locate(fault))?;
        Ok(())
    }

    fn apply(&mut self, mut given: Override) -> Result<(), Fault> {
        given.respell_as_in(&self.root);
        self.places.retain(|key, _| !key.0.starts_with(&given.key.0));
        for depth in 1..=given.key.0.len() {
            self.places
                .entry(Key(given.key.0[..depth].to_vec()))
                .or_insert_with(|| given.origin.clone());
        }
        if given.key.0.first().is_some_and(|section| section == "routes") {
            return Err(given
                .key
                .fault("a route cannot be overridden; write `${VAR}` in the file instead"));
        }
        let merged = Figment::from(Serialized::defaults(&self.root))
            .merge(Serialized::defaults(given.nested()));
        self.root = merged.extract::<Dict>()?.into();
        Ok(())
    }

    fn in_file(&self, location: Location) -> String {
        format!("{}:{}:{}", self.file, location.line(), location.column())
    }
}

impl Reader<'_> {
    fn value(&mut self, node: &Spanned<Node>, key: &Key) -> Result<Value, Fault> {
        // A plugin is given its settings as JSON, so they keep their types.
        let is_setting = matches!(key.0.as_slice(), [plugins, _, settings, _, ..] if plugins == "plugins" && settings == "settings");
        Ok(match &node.value {
            Node::Null if is_setting => Empty::None.into(),
            Node::Null
                if key.0.last().is_some_and(|name| MAY_BE_EMPTY.contains(&name.as_str())) =>
            {
                Dict::new().into()
            }
            Node::Null => return Err(key.fault("has no value; give it one, or remove it")),
            Node::Plain(typed) if is_setting => typed.clone(),
            Node::Plain(typed) => {
                yaml::spelling(self.text, node).map_or_else(|| typed.clone(), Value::from)
            }
            Node::Text(text) => {
                expand(text, self.environment).map_err(|message| key.fault(message))?.into()
            }
            Node::List(items) => {
                let items = items
                    .iter()
                    .enumerate()
                    .map(|(index, item)| self.placed(item, key.at(index), item.defined));
                items.collect::<Result<Vec<_>, _>>()?.into()
            }
            Node::Map(entries) => {
                let wanted = self.wanted;
                let entries =
                    entries.iter().filter(|(name, _)| !key.0.is_empty() || wanted(&name.value));
                let entries = entries.map(|(name, inner)| {
                    Ok((name.value.clone(), self.placed(inner, key.at(&name.value), name.defined)?))
                });
                entries.collect::<Result<Dict, Fault>>()?.into()
            }
        })
    }

    fn placed(
        &mut self,
        node: &Spanned<Node>,
        key: Key,
        location: Location,
    ) -> Result<Value, Fault> {
        self.document.places.insert(key.clone(), self.document.in_file(location));
        self.value(node, &key)
    }
}

pub fn read_text(file: &Path) -> std::io::Result<String> {
    if std::fs::metadata(file)?.len() > MAX_FILE_BYTES {
        return Err(std::io::Error::other("the file is larger than 16 MiB"));
    }
    std::fs::read_to_string(file)
}
