//! Write keygate plugins in Rust.
//!
//! Implement [`Plugin`], name the type in [`export!`], and build a `cdylib` for `wasm32-wasip2`.
//!
//! ```
//! use keygate_sdk::{Decision, Entry, Plugin, Purge, Request, Scope};
//!
//! #[derive(serde::Deserialize)]
//! struct Products {}
//!
//! impl Plugin for Products {
//!     fn on_read(&self, request: &Request) -> Decision {
//!         let Some(id) = request.param("id") else { return Decision::Forward };
//!         Entry::shared_by(Scope::Permissions).tag(format!("product:{id}")).into()
//!     }
//!
//!     fn on_write(&self, request: &Request) -> Vec<Purge> {
//!         request.param("id").map(|id| Purge::tag(format!("product:{id}"))).into_iter().collect()
//!     }
//! }
//!
//! keygate_sdk::export!(Products);
//! ```

use std::sync::OnceLock;
use std::time::Duration;

#[doc(hidden)]
#[allow(unsafe_code, reason = "generated bindings for the canonical ABI")]
pub mod bindings {
    wit_bindgen::generate!({
        world: "plugin",
        pub_export_macro: true,
        export_macro_name: "export_bindings",
        additional_derives: [PartialEq],
    });
}

pub use bindings::exports::keygate::plugin::policy::{
    Decision, Entry, Field, Identity, Needs, Purge, Request, Scope, Target,
};

/// A plugin is its `settings`, deserialised. Its answers must depend only on them and the request.
pub trait Plugin: serde::de::DeserializeOwned {
    /// The parts of a request to be shown: by default the identity and the route's parameters.
    ///
    /// An error rejects the settings, and keeps the gateway from starting.
    fn needs(&self) -> Result<Needs, String> {
        Ok(Needs { subject: true, params: true, ..Needs::NOTHING })
    }

    fn on_read(&self, request: &Request) -> Decision;

    fn on_write(&self, _request: &Request) -> Vec<Purge> {
        Vec::new()
    }
}

impl Needs {
    /// Only the route's name, the method, the tenant and the permissions.
    pub const NOTHING: Self = Self {
        subject: false,
        params: false,
        path: false,
        query: Vec::new(),
        headers: Vec::new(),
        claims: Vec::new(),
    };
}

impl Request {
    pub fn param(&self, name: &str) -> Option<&str> {
        first(&self.params, name)
    }

    /// The first value of a query parameter named in [`Needs::query`].
    pub fn query(&self, name: &str) -> Option<&str> {
        first(&self.query, name)
    }

    /// The first line of a header named in [`Needs::headers`].
    pub fn header(&self, name: &str) -> Option<&str> {
        first(&self.headers, &name.to_ascii_lowercase())
    }
}

impl Identity {
    /// Whether any permissions claim grants `permission`.
    pub fn holds(&self, permission: &str) -> bool {
        self.permissions.iter().any(|held| held.value == permission)
    }

    /// A claim named in [`Needs::claims`], if it is there and is a `T`.
    pub fn claim<T: serde::de::DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_str(first(&self.claims, name)?).ok()
    }
}

fn first<'a>(fields: &'a [Field], name: &str) -> Option<&'a str> {
    fields.iter().find(|field| field.name == name).map(|field| field.value.as_str())
}

impl Default for Entry {
    /// As the route alone would cache it.
    fn default() -> Self {
        Self { scope: None, key: Vec::new(), tags: Vec::new(), ttl_ms: None }
    }
}

impl Entry {
    pub fn shared_by(scope: Scope) -> Self {
        Self { scope: Some(scope), ..Self::default() }
    }

    /// Only requests that give the same parts, in the same order, share the entry.
    pub fn key(mut self, part: impl Into<String>) -> Self {
        self.key.push(part.into());
        self
    }

    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.tags.push(tag.into());
        self
    }

    pub fn ttl(self, ttl: Duration) -> Self {
        Self { ttl_ms: Some(ttl.as_millis().try_into().unwrap_or(u64::MAX)), ..self }
    }
}

impl From<Entry> for Decision {
    fn from(entry: Entry) -> Self {
        Self::Cache(entry)
    }
}

impl Purge {
    /// Reaches the writer's tenant, and public entries.
    pub fn of(target: Target) -> Self {
        Self { target, all_tenants: false, soft: false }
    }

    pub fn tag(tag: impl Into<String>) -> Self {
        Self::of(Target::Tag(tag.into()))
    }

    pub fn softly(self) -> Self {
        Self { soft: true, ..self }
    }

    pub fn in_all_tenants(self) -> Self {
        Self { all_tenants: true, ..self }
    }
}

#[doc(hidden)]
pub fn configure<P: Plugin>(slot: &OnceLock<P>, settings: &str) -> Result<Needs, String> {
    // Through a `Value`, so that errors name no position in a JSON text that the user never saw.
    let settings =
        serde_json::from_str::<serde_json::Value>(settings).and_then(serde_json::from_value);
    let plugin = settings.map_err(|error| error.to_string())?;
    slot.get_or_init(|| plugin).needs()
}

/// Makes a [`Plugin`] the component's export.
#[macro_export]
macro_rules! export {
    ($plugin:ty) => {
        #[allow(unsafe_code, reason = "generated bindings for the canonical ABI")]
        const _: () = {
            static PLUGIN: std::sync::OnceLock<$plugin> = std::sync::OnceLock::new();

            fn configured() -> &'static $plugin {
                PLUGIN.get().expect("the gateway configures an instance before it calls it")
            }

            struct Export;

            impl $crate::bindings::exports::keygate::plugin::policy::Guest for Export {
                fn configure(settings: String) -> Result<$crate::Needs, String> {
                    $crate::configure(&PLUGIN, &settings)
                }

                fn on_read(request: $crate::Request) -> $crate::Decision {
                    $crate::Plugin::on_read(configured(), &request)
                }

                fn on_write(request: $crate::Request) -> Vec<$crate::Purge> {
                    $crate::Plugin::on_write(configured(), &request)
                }
            }

            #[cfg(target_family = "wasm")]
    $crate::bindings::export_bindings!(Export with_types_in $crate::bindings);

            // A native build, for the plugin's own tests, cannot link the component's exports.
            // This keeps the plugin from counting as dead code there.
            #[cfg(not(target_family = "wasm"))]
            const _: Export = Export;
        };
    };
}
