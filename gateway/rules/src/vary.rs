//! Which of the requests with one key an entry suits (RFC 9111 section 4.1).

use http::header::{ACCEPT_ENCODING, ACCEPT_LANGUAGE, HeaderMap, HeaderName, VARY};
use serde::{Deserialize, Serialize};

use crate::digest::{Digest, Parts};
use crate::fields::{is_credential, members};
use crate::key::Key;
use crate::outcome::Refusal;
use crate::policy::{Ignored, Policy};

/// The parts of a request that can tell variants apart.
#[derive(Clone, Copy)]
pub struct Asker<'a> {
    pub headers: &'a HeaderMap,
    /// The verified caller's own scope, on a route with `auth`.
    pub user: Option<&'a Digest>,
}

impl Asker<'_> {
    pub fn has_unverified_credentials(&self) -> bool {
        self.user.is_none() && self.headers.keys().any(is_credential)
    }
}

/// The requests that a stored response may answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Audience {
    /// Whether requests with credentials that the gateway has not verified belong to it.
    despite_credentials: bool,
    narrowed: Option<Box<Narrowed>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Narrowed {
    fields: Vec<String>,
    private: bool,
    values: Digest,
}

impl Audience {
    pub(crate) fn new(
        asker: Asker<'_>,
        response: &HeaderMap,
        policy: &Policy,
        private: bool,
        despite_credentials: bool,
    ) -> Result<Self, Refusal> {
        let mut fields = Vec::new();
        for member in members(response, &VARY) {
            let name = HeaderName::from_bytes(member)
                .ok()
                .filter(|name| name != "*")
                .ok_or(Refusal::Vary)?;
            if policy.ignores(&Ignored::Vary(name.clone())) {
                continue;
            }
            // The gateway extends this field after the lookup, so it cannot be compared.
            if name == "x-forwarded-for" {
                return Err(Refusal::Vary);
            }
            fields.push(name.as_str().to_owned());
        }
        fields.sort_unstable();
        fields.dedup();
        let narrowed = (private || !fields.is_empty()).then(|| {
            let values = values(&fields, private, asker);
            Box::new(Narrowed { fields, private, values })
        });
        Ok(Self { despite_credentials, narrowed })
    }

    pub fn includes(&self, asker: Asker<'_>) -> bool {
        !self.bars_credentials_of(asker)
            && self
                .narrowed
                .as_ref()
                .is_none_or(|narrowed| narrowed.values == narrowed.values_of(asker))
    }

    /// Where the variant for an asker outside this audience is kept.
    pub fn variant_key(&self, key: &Key, asker: Asker<'_>) -> Key {
        let values = self.narrowed.as_ref().map(|narrowed| narrowed.values_of(asker));
        Parts::new()
            .nested(key)
            .number(self.bars_credentials_of(asker).into())
            .optional(values.as_ref().map(Digest::as_bytes))
            .digest()
    }

    pub fn is_one_user(&self) -> bool {
        let is_personal = |field: &String| field == "authorization" || field == "keygate-subject";
        (self.narrowed.as_ref())
            .is_some_and(|narrowed| narrowed.private || narrowed.fields.iter().any(is_personal))
    }

    fn bars_credentials_of(&self, asker: Asker<'_>) -> bool {
        !self.despite_credentials && asker.has_unverified_credentials()
    }
}

impl Narrowed {
    fn values_of(&self, asker: Asker<'_>) -> Digest {
        values(&self.fields, self.private, asker)
    }
}

fn values(fields: &[String], private: bool, asker: Asker<'_>) -> Digest {
    // The upstream also sees the subject, which the gateway adds after this is computed.
    let per_user = private || fields.iter().any(|field| field == "keygate-subject");
    let mut values = Parts::new();
    values.optional(asker.user.filter(|_| per_user).map(Digest::as_bytes));
    for field in fields {
        values.part(field);
        if let Ok(name) = HeaderName::try_from(field) {
            add_normalised(&name, asker.headers, &mut values);
        }
    }
    values.digest()
}

/// Without the differences of spelling that section 4.1 lets a cache overlook.
fn add_normalised(name: &HeaderName, headers: &HeaderMap, values: &mut Parts) {
    values.number(headers.contains_key(name).into());
    if is_credential(name) {
        values.list(headers.get_all(name));
    } else if name == ACCEPT_ENCODING || name == ACCEPT_LANGUAGE {
        // Not sorted, as upstreams take the first of equals.
        values.list(members(headers, name).map(<[u8]>::to_ascii_lowercase));
    } else {
        values.list(members(headers, name));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::headers;

    fn anonymous(headers: &HeaderMap) -> Asker<'_> {
        Asker { headers, user: None }
    }

    #[test]
    fn every_line_of_vary_counts() {
        let first = headers(&[("a", "1"), ("b", "1")]);
        let response = headers(&[("vary", "A"), ("vary", "b")]);
        let audience =
            Audience::new(anonymous(&first), &response, &Policy::default(), false, false).unwrap();
        assert!(audience.includes(anonymous(&headers(&[("b", "1"), ("a", "1"), ("c", "9")]))));
        assert!(!audience.includes(anonymous(&headers(&[("a", "1"), ("b", "2")]))));
        assert!(!audience.includes(anonymous(&headers(&[("b", "1")]))));
    }

    #[test]
    fn what_cannot_be_compared_is_refused() {
        for vary in ["*", "a, *", "a b", "X-Forwarded-For"] {
            let none = HeaderMap::new();
            let audience = Audience::new(
                anonymous(&none),
                &headers(&[("vary", vary)]),
                &Policy::default(),
                false,
                false,
            );
            assert_eq!(audience, Err(Refusal::Vary));
        }
    }

    #[test]
    fn private_or_varying_by_subject_means_one_user() {
        let none = HeaderMap::new();
        let (ann, bob) = (Parts::new().part("ann").digest(), Parts::new().part("bob").digest());
        let asker = |user| Asker { headers: &none, user: Some(user) };
        for (response, private) in
            [(HeaderMap::new(), true), (headers(&[("vary", "Keygate-Subject")]), false)]
        {
            let audience =
                Audience::new(asker(&ann), &response, &Policy::default(), private, false).unwrap();
            assert!(audience.includes(asker(&ann)));
            assert!(!audience.includes(asker(&bob)));
        }
    }
}
