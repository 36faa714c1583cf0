//! What a verified token says about its bearer.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use keygate_rules::digest::{Digest, Parts};
use keygate_rules::scope::{Grants, Scopes};
use keygate_rules::tag::TenantId;
use serde_json::Value;

use super::keys::{LEEWAY, VerifyingKey};

/// These differ between tokens that grant the same.
const VOLATILE: [&str; 4] = ["exp", "iat", "nbf", "jti"];

/// A claim's name, or a JSON Pointer (RFC 6901).
#[derive(Clone, Debug)]
pub struct Claim(String);

impl std::str::FromStr for Claim {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        if name.is_empty() {
            Err("expected a claim's name, or a JSON Pointer")
        } else {
            Ok(Self(name.to_owned()))
        }
    }
}

impl Claim {
    pub fn subject() -> Self {
        Self("sub".into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn within<'a>(&self, claims: &'a Value) -> Option<&'a Value> {
        if self.0.starts_with('/') { claims.pointer(&self.0) } else { claims.get(&self.0) }
    }

    fn permissions(&self, claims: &Value) -> Option<Vec<String>> {
        match self.within(claims)? {
            Value::String(list) if matches!(self.0.trim_start_matches('/'), "scope" | "scp") => {
                Some(list.split_ascii_whitespace().map(str::to_owned).collect())
            }
            Value::Array(items) => items.iter().map(identifier).collect(),
            one => Some(vec![identifier(one)?]),
        }
    }
}

#[derive(Clone, Debug)]
pub struct ClaimNames {
    pub tenant: Option<Claim>,
    pub subject: Claim,
    pub permissions: Vec<Claim>,
}

/// What every hit reads comes first, to lie in few cache lines.
#[repr(C)]
pub struct Identity {
    pub(super) expires: SystemTime,
    pub(super) signer: Arc<VerifyingKey>,
    /// Of the tenant and the permissions.
    pub standing: Digest,
    /// `None` if the token's responses cannot be cached.
    pub scopes: Option<Scopes>,
    pub tenant: Option<String>,
    pub tenant_id: Option<TenantId>,
    pub subject: Option<String>,
    /// Sorted pairs of a claim and a permission that it grants.
    pub permissions: Vec<(String, String)>,
    /// As JSON, which is far smaller than the parsed form.
    pub claims: Box<str>,
    pub claims_digest: Digest,
}

impl Identity {
    pub(super) fn new(claims: &Value, names: &ClaimNames, signer: Arc<VerifyingKey>) -> Self {
        let tenant = names.tenant.as_ref().and_then(|name| identifier(name.within(claims)?));
        let subject = names.subject.within(claims).and_then(identifier);
        let (permissions, grants) = grants(claims, &names.permissions);
        // Only the upstream can check a token that is bound to a key or a certificate (RFC 7800).
        let complete = tenant.is_some() == names.tenant.is_some() && claims.get("cnf").is_none();
        let realm = format!("{} {}", claims["iss"], claims["aud"]);
        let scopes = subject
            .as_ref()
            .filter(|_| complete)
            .map(|subject| Scopes::new(&realm, tenant.as_deref(), subject, &grants));
        // Clamped far beyond any real expiry, so that the sum cannot overflow.
        let expiry =
            Duration::from_secs_f64(claims["exp"].as_f64().unwrap_or(0.0).clamp(0.0, 1e15));
        let json = claims.to_string();
        Self {
            standing: Parts::new().optional(tenant.as_ref()).list(flatten(&permissions)).digest(),
            tenant_id: tenant.as_deref().map(TenantId::new),
            tenant,
            subject,
            permissions,
            scopes,
            claims_digest: Parts::new().part(&json).digest(),
            claims: json.into(),
            expires: UNIX_EPOCH + expiry + LEEWAY,
            signer,
        }
    }

    /// The tenant as Redis key names show it. Where each user is a tenant, it is hidden.
    pub fn tenant_label(&self) -> Option<&str> {
        self.tenant.as_deref().filter(|_| self.tenant != self.subject)
    }

    pub(super) fn weight(&self) -> usize {
        let permissions = flatten(&self.permissions).map(|text| text.len() + size_of::<String>());
        size_of::<Self>() + 2 * self.claims.len() + permissions.sum::<usize>()
    }
}

fn grants(claims: &Value, names: &[Claim]) -> (Vec<(String, String)>, Grants) {
    let mut permissions = Vec::new();
    let mut complete = true;
    for name in names {
        let granted = name.permissions(claims);
        complete &= granted.is_some();
        permissions
            .extend(granted.into_iter().flatten().map(|permission| (name.0.clone(), permission)));
    }
    permissions.sort_unstable();
    permissions.dedup();

    let all_claims = || {
        let lasting = claims
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(name, _)| !VOLATILE.contains(&name.as_str()));
        Parts::new()
            .list(lasting.flat_map(|(name, value)| [name.clone(), value.to_string()]))
            .digest()
    };
    let grants = match (names.is_empty(), complete) {
        (true, _) => Grants::NotConfigured(all_claims()),
        (false, false) => Grants::Missing(all_claims()),
        (false, true) => Grants::Known(Parts::new().list(flatten(&permissions)).digest()),
    };
    (permissions, grants)
}

fn flatten(permissions: &[(String, String)]) -> impl Iterator<Item = &String> {
    permissions.iter().flat_map(|(claim, permission)| [claim, permission])
}

/// Fractions are refused, as an integer too large for 64 bits is read as one and loses digits.
pub fn identifier(value: &Value) -> Option<String> {
    match value {
        Value::String(text) if !text.is_empty() => Some(text.clone()),
        Value::Number(number) if !number.is_f64() => Some(number.to_string()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use keygate_rules::scope::{Scope, Share};
    use serde_json::json;

    use super::*;
    use crate::identity::Expectations;

    fn scope(permissions: &[&str], claims: Value) -> Option<Scope> {
        let names = ClaimNames {
            tenant: "/org/id".parse().ok(),
            subject: "sub".parse().unwrap(),
            permissions: permissions.iter().map(|name| name.parse().unwrap()).collect(),
        };
        let mut all = json!({ "sub": "ann", "org": { "id": 7 } });
        all.as_object_mut().unwrap().extend(claims.as_object().unwrap().clone());
        let signer = VerifyingKey::from_secret("secret", &Expectations::default()).unwrap();
        Identity::new(&all, &names, signer.into())
            .scopes
            .map(|scopes| scopes.at(Share::Permissions))
    }

    #[test]
    fn permissions_are_sets_kept_apart_by_claim() {
        let with =
            |roles, scopes| scope(&["roles", "scope"], json!({ "roles": roles, "scope": scopes }));
        assert_eq!(with(json!(["a", "b"]), "x y"), with(json!(["b", "a", "a"]), "y  x"));
        assert_ne!(with(json!(["admin"]), ""), with(json!([]), "admin"));
        assert_ne!(with(json!(["a b"]), ""), with(json!(["a", "b"]), ""));
    }

    #[test]
    fn unreadable_permissions_stay_per_token_contents() {
        let with = |roles| scope(&["roles"], json!({ "roles": roles })).unwrap();
        assert!(with(json!({ "read": true })).per_user);
        assert_ne!(with(json!({ "read": true })), with(json!({ "write": true })));
    }

    #[test]
    fn without_configured_permissions_every_lasting_claim_counts() {
        assert_ne!(
            scope(&[], json!({ "scope": "read" })),
            scope(&[], json!({ "scope": "read write" }))
        );
        assert_eq!(
            scope(&[], json!({ "jti": "1", "exp": 1 })),
            scope(&[], json!({ "jti": "2", "exp": 2 }))
        );
    }

    #[test]
    fn doubtful_tokens_have_no_scope() {
        let unusable = [
            json!({ "org": {} }),
            json!({ "org": { "id": "" } }),
            json!({ "org": { "id": [1] } }),
            json!({ "sub": 1e30 }),
            json!({ "cnf": {} }),
        ];
        for claims in unusable {
            assert_eq!(scope(&[], claims.clone()), None, "{claims}");
        }
    }
}
