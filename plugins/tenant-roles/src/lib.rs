//! Shares entries among the users of one tenant who hold the same set of permissions.

use keygate_sdk::{Decision, Entry, Needs, Plugin, Purge, Request, Scope};
use serde::Deserialize;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct TenantRoles {
    /// The only permissions that change a response. Absent: all may.
    significant: Option<Vec<String>>,
    /// Holders of any of these see their own data, and share with nobody.
    per_user: Vec<String>,
    /// Holders of any of these are never served from cache.
    uncached: Vec<String>,
    /// Given to every read, and purged by every write, of the routes that use this plugin.
    tags: Vec<String>,
}

impl Plugin for TenantRoles {
    fn needs(&self) -> Result<Needs, String> {
        Ok(Needs::NOTHING)
    }

    fn on_read(&self, request: &Request) -> Decision {
        let Some(identity) = &request.identity else { return Decision::Forward };
        let holds_any =
            |permissions: &[String]| permissions.iter().any(|name| identity.holds(name));
        if holds_any(&self.uncached) {
            return Decision::Forward;
        }
        let entry = match &self.significant {
            _ if holds_any(&self.per_user) => Entry::shared_by(Scope::User),
            // Without permissions there is no telling that they were configured at all.
            Some(significant) if !identity.permissions.is_empty() => identity
                .permissions
                .iter()
                .filter(|held| significant.contains(&held.value))
                .fold(Entry::shared_by(Scope::Tenant), |entry, held| {
                    entry.key(&held.name).key(&held.value)
                }),
            _ => Entry::shared_by(Scope::Permissions),
        };
        Entry { tags: self.tags.clone(), ..entry }.into()
    }

    fn on_write(&self, _request: &Request) -> Vec<Purge> {
        self.tags.iter().map(Purge::tag).collect()
    }
}

keygate_sdk::export!(TenantRoles);
