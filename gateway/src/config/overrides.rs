//! Values from `KEYGATE_*` variables and from flags.

use std::collections::BTreeMap;

use figment::value::Value;

use super::fault::Key;

/// Others with one underscore are not ours to judge: Kubernetes sets `KEYGATE_PORT` and its like.
const SHORT_NAMES: [(&str, &str); 9] = [
    ("LISTEN", "listen"),
    ("NAMESPACE", "namespace"),
    ("TRUSTED_PROXIES", "trusted_proxies"),
    ("ADMIN_LISTEN", "admin.listen"),
    ("ADMIN_TOKEN", "admin.token"),
    ("L1_SIZE", "l1.size"),
    ("REDIS_URL", "redis.url"),
    ("REDIS_PASSWORD", "redis.password"),
    ("REDIS_TIMEOUT", "redis.timeout"),
];

/// Written with commas between their items.
const LISTS: [&str; 4] = ["listen", "trusted_proxies", "redis.sentinel.urls", "redis.cluster.urls"];

#[derive(Clone)]
pub struct Override {
    /// The variable or the flag.
    pub(super) origin: String,
    pub(super) key: Key,
    text: String,
}

impl Override {
    pub fn from_flag(flag: &str, key: &str, text: String) -> Self {
        Self {
            origin: flag.to_owned(),
            key: Key(key.split('.').map(str::to_owned).collect()),
            text,
        }
    }

    pub(super) fn from_environment(
        environment: &BTreeMap<String, String>,
    ) -> impl Iterator<Item = Self> {
        environment.iter().filter_map(|(variable, text)| {
            let name = variable.strip_prefix("KEYGATE_")?;
            let short = SHORT_NAMES
                .iter()
                .find(|(short, _)| *short == name)
                .map(|(_, key)| (*key).to_owned());
            let key = short
                .or_else(|| name.contains("__").then(|| name.to_lowercase().replace("__", ".")))?;
            Some(Self::from_flag(variable, &key, text.clone()))
        })
    }

    /// A variable's name has no `-` and no lower case, which a name in the file may have.
    pub(super) fn respell_as_in(&mut self, mut section: &Value) {
        for step in &mut self.key.0 {
            let is_meant =
                |(name, _): &(&String, _)| name.to_lowercase().replace(['-', '.'], "_") == *step;
            let Some((name, inner)) = section
                .as_dict()
                .and_then(|dict| dict.get_key_value(step).or_else(|| dict.iter().find(is_meant)))
            else {
                return;
            };
            (*step, section) = (name.clone(), inner);
        }
    }

    /// The value, within the sections that lead to it.
    pub(super) fn nested(&self) -> Value {
        let value = match self.key.0.as_slice() {
            steps if LISTS.contains(&steps.join(".").as_str()) => {
                let items = self.text.split(',').map(str::trim).filter(|item| !item.is_empty());
                items.collect::<Vec<_>>().into()
            }
            _ => self.text.clone().into(),
        };
        self.key.0.iter().rfold(value, |inner, step| BTreeMap::from([(step.clone(), inner)]).into())
    }
}
