//! Who may be served an entry.

use serde::Deserialize;

use crate::digest::{Digest, Parts};

/// How widely a tenant's entries are shared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Share {
    #[default]
    User,
    Permissions,
    Tenant,
}

/// What is known of a caller's rights.
pub enum Grants {
    /// Every configured permissions claim was there; this is their digest.
    Known(Digest),
    /// No permissions claim is configured. The digest covers whatever else might grant rights.
    NotConfigured(Digest),
    /// A configured claim was missing or unreadable. The digest is as for `NotConfigured`.
    Missing(Digest),
}

/// The scopes that one verified caller belongs to, computed once per credential.
#[derive(Clone, Debug)]
pub struct Scopes {
    user: Digest,
    permissions: Option<Digest>,
    tenant: Option<Digest>,
}

/// The set of callers who share an entry.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scope {
    pub digest: Digest,
    pub per_user: bool,
}

impl Scopes {
    /// `realm` names who issued the credential and for whom; nothing is shared between realms.
    pub fn new(realm: &str, tenant: Option<&str>, subject: &str, grants: &Grants) -> Self {
        let within_tenant = |level: &str| {
            let mut parts = Parts::new();
            parts.part(level).part(realm).optional(tenant);
            parts
        };
        let (Grants::Known(rights) | Grants::NotConfigured(rights) | Grants::Missing(rights)) =
            grants;
        Self {
            user: within_tenant("user").part(subject).nested(rights).digest(),
            permissions: matches!(grants, Grants::Known(_))
                .then(|| within_tenant("permissions").nested(rights).digest()),
            tenant: (!matches!(grants, Grants::Missing(_)))
                .then(|| within_tenant("tenant").digest()),
        }
    }

    /// The scope for `share`, or the user's own where the credential cannot support it.
    pub fn at(&self, share: Share) -> Scope {
        let shared = match share {
            Share::User => None,
            Share::Permissions => self.permissions,
            Share::Tenant => self.tenant,
        };
        Scope { digest: shared.unwrap_or(self.user), per_user: shared.is_none() }
    }

    pub fn user(&self) -> &Digest {
        &self.user
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rights(name: &str) -> Digest {
        Parts::new().part(name).digest()
    }

    fn shared_levels(a: &Scopes, b: &Scopes) -> Vec<Share> {
        let levels = [Share::User, Share::Permissions, Share::Tenant];
        levels.into_iter().filter(|share| a.at(*share) == b.at(*share)).collect()
    }

    #[test]
    fn each_level_shares_only_what_it_names() {
        let caller = |tenant, subject, role| {
            Scopes::new("", Some(tenant), subject, &Grants::Known(rights(role)))
        };
        let ann = caller("acme", "ann", "viewer");
        assert_eq!(
            shared_levels(&ann, &caller("acme", "bob", "viewer")),
            [Share::Permissions, Share::Tenant]
        );
        assert_eq!(shared_levels(&ann, &caller("acme", "ann", "admin")), [Share::Tenant]);
        assert_eq!(shared_levels(&ann, &caller("globex", "ann", "viewer")), []);
    }

    #[test]
    fn realms_never_share() {
        let caller = |realm| Scopes::new(realm, Some("acme"), "ann", &Grants::Known(rights("a")));
        assert_eq!(shared_levels(&caller("one"), &caller("two")), []);
    }

    #[test]
    fn unknown_permissions_are_not_equal_permissions() {
        let missing = |subject| Scopes::new("", None, subject, &Grants::Missing(rights("")));
        assert_eq!(shared_levels(&missing("ann"), &missing("bob")), []);
        let unconfigured =
            |subject| Scopes::new("", None, subject, &Grants::NotConfigured(rights("")));
        assert_eq!(shared_levels(&unconfigured("ann"), &unconfigured("bob")), [Share::Tenant]);
    }
}
