//! The one place where errors become responses (RFC 9457).

use http::header::{ALLOW, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderName, HeaderValue, StatusCode};

use super::Response;
use crate::identity::Denial;
use crate::upstream::Failure;

#[derive(Debug)]
pub struct Problem {
    status: StatusCode,
    detail: String,
    header: Option<(HeaderName, &'static str)>,
}

impl Problem {
    pub fn new(status: StatusCode, detail: impl ToString) -> Self {
        Self { status, detail: detail.to_string(), header: None }
    }

    pub fn bad_request(detail: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    pub fn unavailable(detail: impl ToString) -> Self {
        Self {
            header: Some((RETRY_AFTER, "1")),
            ..Self::new(StatusCode::SERVICE_UNAVAILABLE, detail)
        }
    }

    pub fn wrong_method(allowed: &'static str) -> Self {
        Self {
            header: Some((ALLOW, allowed)),
            ..Self::new(StatusCode::METHOD_NOT_ALLOWED, format!("use {allowed}"))
        }
    }

    pub fn into_response(self) -> Response {
        let body = serde_json::json!({
            "title": self.status.canonical_reason(),
            "status": self.status.as_u16(),
            "detail": self.detail,
        });
        let mut response =
            super::text(self.status, "application/problem+json", format!("{body}\n"));
        if let Some((name, value)) = self.header {
            response.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        response
    }
}

impl From<Denial> for Problem {
    fn from(denial: Denial) -> Self {
        // RFC 6750 section 3.1 wants no error code where no credentials were given.
        let challenge = match denial {
            Denial::NoKeys => return Self::unavailable(denial),
            Denial::NoToken => "Bearer",
            Denial::Invalid(_) => "Bearer error=\"invalid_token\"",
        };
        Self {
            header: Some((WWW_AUTHENTICATE, challenge)),
            ..Self::new(StatusCode::UNAUTHORIZED, denial)
        }
    }
}

impl From<Failure> for Problem {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Overloaded => Self::unavailable(failure),
            Failure::Timeout => Self::new(StatusCode::GATEWAY_TIMEOUT, failure),
            Failure::Unreachable | Failure::Broken => Self::new(StatusCode::BAD_GATEWAY, failure),
        }
    }
}
