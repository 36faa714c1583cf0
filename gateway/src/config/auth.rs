//! The `auth` section.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::document::read_text;
use super::fault::{Fault, Key};
use super::values::{Many, Name};
use super::{Context, schema};
use crate::identity::{Authenticator, Claim, ClaimNames, Expectations, Jwks, Keys, VerifyingKey};
use crate::route::Routes;

const JWKS_REFRESH: Duration = Duration::from_secs(300);

pub struct Auth {
    pub authenticator: Arc<Authenticator>,
    pub names: ClaimNames,
    /// The section, with the text of a key that it only points to.
    pub description: String,
}

pub fn build_all(
    sections: BTreeMap<Name, schema::Auth>,
    context: &Context<'_>,
) -> Result<BTreeMap<String, Auth>, Fault> {
    let build = |(Name(name), mut section): (Name, schema::Auth)| {
        let key = Key::of(["auth", &name]);
        if let Some(given) =
            section.jwt.public_key.as_mut().filter(|given| !given.contains("-----BEGIN"))
        {
            let unread = |error| {
                key.at("jwt")
                    .at("public_key")
                    .fault(format!("it is not in PEM form, nor a file that can be read: {error}"))
            };
            *given = read_text(&context.folder.join(&given)).map_err(unread)?;
        }
        let description =
            context.document.as_json(&key) + section.jwt.public_key.as_deref().unwrap_or_default();
        let names = ClaimNames {
            tenant: section.tenant.map(|claim| claim.0),
            subject: section.subject.map_or_else(Claim::subject, |claim| claim.0),
            permissions: section.permissions.into_vec(),
        };
        let authenticator = Authenticator::new(
            keys(section.jwt, &key.at("jwt"))?,
            names.clone(),
            context.metrics.clone(),
        );
        Ok((name, Auth { authenticator: Arc::new(authenticator), names, description }))
    };
    sections.into_iter().map(build).collect()
}

pub fn warn_of_unused(sections: &BTreeMap<String, Auth>, routes: &Routes) {
    for (name, auth) in sections {
        let mut in_use = routes.iter().flat_map(|route| &route.auth);
        if !in_use.any(|used| Arc::ptr_eq(used, &auth.authenticator)) {
            tracing::warn!("no route has `auth: {name}`, so its tokens are not verified");
        }
    }
}

fn keys(jwt: schema::Jwt, key: &Key) -> Result<Keys, Fault> {
    // An empty list would accept every token, as an absent one does.
    let required = |name, values: Option<Many<String>>| match values {
        Some(Many(values)) if values.is_empty() || values.iter().any(String::is_empty) => {
            Err(key.at(name).fault("is empty; give it a value, or remove it"))
        }
        values => Ok(values.unwrap_or_default().0),
    };
    let expected = Expectations {
        issuers: required("issuer", jwt.issuer)?,
        audiences: required("audience", jwt.audience)?,
        algorithm: jwt.algorithm,
    };
    let fixed = |name, made: Result<VerifyingKey, String>| match jwt.jwks_refresh {
        Some(_) => Err(key.at("jwks_refresh").fault("has no effect without `jwks_url`")),
        None => made
            .map(|made| Keys::Fixed(Arc::new(made)))
            .map_err(|message| key.at(name).fault(message)),
    };
    match (jwt.secret, jwt.public_key, jwt.jwks_url) {
        (Some(secret), None, None) => {
            fixed("secret", VerifyingKey::from_secret(&secret, &expected))
        }
        (None, Some(pem), None) => fixed("public_key", VerifyingKey::from_pem(&pem, &expected)),
        (None, None, Some(url)) => {
            let refresh = jwt.jwks_refresh.as_ref().map_or(JWKS_REFRESH, |period| period.0);
            Ok(Keys::Fetched(Box::new(Jwks::new(url.0, refresh, expected))))
        }
        _ => Err(key.fault("give exactly one of `secret`, `public_key` and `jwks_url`")),
    }
}
