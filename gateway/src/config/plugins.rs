//! The `plugins` section.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::fault::{Fault, Key};
use super::values::Name;
use super::{Context, schema};
use crate::plugin::{Limits, Plugin, Unfit};

pub async fn load_all(
    sections: BTreeMap<Name, schema::Plugin>,
    context: &Context<'_>,
) -> Result<BTreeMap<String, Arc<Plugin>>, Fault> {
    let mut plugins = BTreeMap::new();
    for (Name(name), section) in sections {
        let key = Key::of(["plugins", &name]);
        let file = context.folder.join(&section.file);
        let unusable =
            |cause: String| key.at("file").fault(format!("cannot use {}: {cause}", file.display()));
        let bytes = std::fs::read(&file).map_err(|error| unusable(error.to_string()))?;
        let settings = serde_json::Value::Object(section.settings).to_string();
        let limits =
            Limits { timeout: section.limits.timeout.0, memory: section.limits.memory.0 as usize };
        let plugin = Plugin::load(&name, &bytes, settings, limits, context.metrics.clone())
            .await
            .map_err(|unfit| match unfit {
            Unfit::Component(cause) => unusable(cause),
            Unfit::Settings(cause) => {
                key.at("settings").fault(format!("the plugin refuses them: {cause}"))
            }
        })?;
        plugins.insert(name, Arc::new(plugin));
    }
    Ok(plugins)
}
