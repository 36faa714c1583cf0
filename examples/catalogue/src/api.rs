//! The HTTP interface.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, LOCATION, WWW_AUTHENTICATE};
use http::{HeaderValue, Request, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use serde_json::{Value, json};

use crate::store::{Details, Product, Store};
use crate::user::{Tokens, User};

const MAX_BODY_BYTES: usize = 64 << 10;

type Response = http::Response<Full<Bytes>>;

pub struct Api {
    pub store: Store,
    pub tokens: Tokens,
}

enum Failure {
    Unauthenticated,
    NotManager,
    NotFound,
    Invalid(String),
    Internal(String),
}

impl Api {
    pub async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Response {
        self.try_answer(request).await.unwrap_or_else(Failure::into_response)
    }

    async fn try_answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response, Failure> {
        let (head, body) = request.into_parts();
        let user = self.tokens.bearer(&head.headers).ok_or(Failure::Unauthenticated)?;
        if !head.method.is_safe() && !user.is_manager() {
            return Err(Failure::NotManager);
        }
        let body = Limited::new(body, MAX_BODY_BYTES).collect().await;
        let body = body.map_err(|error| Failure::Invalid(error.to_string()))?.to_bytes();
        // SQLite blocks.
        let route = move || self.route(&user, head.method.as_str(), head.uri.path(), &body);
        let routed = tokio::task::spawn_blocking(route).await;
        routed.map_err(|error| Failure::Internal(error.to_string()))?
    }

    fn route(
        &self,
        user: &User,
        method: &str,
        path: &str,
        body: &[u8],
    ) -> Result<Response, Failure> {
        let (store, tenant) = (&self.store, &user.tenant);
        let found = |product: Option<Product>| {
            Ok(reply(StatusCode::OK, view(user, &product.ok_or(Failure::NotFound)?)))
        };
        match (method, &path.split('/').skip(1).collect::<Vec<_>>()[..]) {
            ("GET" | "HEAD", ["me"]) => Ok(reply(StatusCode::OK, json!(user))),
            ("GET" | "HEAD", ["products"]) => {
                let products = store.list(tenant)?;
                Ok(reply(StatusCode::OK, products.iter().map(|each| view(user, each)).collect()))
            }
            ("POST", ["products"]) => {
                let product = store.create(tenant, details(body)?)?;
                let location = format!("/products/{}", product.id).parse().expect("plain ASCII");
                let mut response = reply(StatusCode::CREATED, view(user, &product));
                response.headers_mut().insert(LOCATION, location);
                Ok(response)
            }
            ("GET" | "HEAD", ["products", id]) => found(store.read(tenant, product_id(id)?)?),
            ("PUT", ["products", id]) => {
                found(store.update(tenant, product_id(id)?, details(body)?)?)
            }
            ("DELETE", ["products", id]) if store.delete(tenant, product_id(id)?)? => {
                let mut response = Response::default();
                *response.status_mut() = StatusCode::NO_CONTENT;
                Ok(response)
            }
            _ => Err(Failure::NotFound),
        }
    }
}

/// A product has one URL: `01` and `+1` do not name product 1.
fn product_id(segment: &str) -> Result<i64, Failure> {
    segment.parse().ok().filter(|id: &i64| id.to_string() == segment).ok_or(Failure::NotFound)
}

fn details(body: &[u8]) -> Result<Details, Failure> {
    serde_json::from_slice(body).map_err(|error| Failure::Invalid(error.to_string()))
}

fn view(user: &User, Product { id, details }: &Product) -> Value {
    let mut view = json!({ "id": id, "name": details.name, "price": details.price });
    if user.is_manager() {
        view["cost"] = json!(details.cost);
    }
    view
}

fn reply(status: StatusCode, body: Value) -> Response {
    let mut response = Response::new(format!("{body}\n").into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

impl Failure {
    fn into_response(self) -> Response {
        let error = |status, message: &str| reply(status, json!({ "error": message }));
        match self {
            Self::Unauthenticated => {
                let mut response = error(StatusCode::UNAUTHORIZED, "a valid token is required");
                response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
                response
            }
            Self::NotManager => error(StatusCode::FORBIDDEN, "only a manager may write"),
            Self::NotFound => error(StatusCode::NOT_FOUND, "not found"),
            Self::Invalid(reason) => error(StatusCode::BAD_REQUEST, &reason),
            Self::Internal(cause) => {
                eprintln!("a request failed: {cause}");
                error(StatusCode::INTERNAL_SERVER_ERROR, "internal error")
            }
        }
    }
}

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Self {
        Self::Internal(error.to_string())
    }
}
