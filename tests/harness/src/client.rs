//! An HTTP client that sends targets and headers just as they are given.

use std::error::Error;
use std::net::SocketAddr;
use std::pin::Pin;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::PATIENCE;

type Fallible<T> = Result<T, Box<dyn Error + Send + Sync>>;

#[derive(Clone)]
pub struct Client {
    pub address: SocketAddr,
    pool: legacy::Client<HttpConnector, Full<Bytes>>,
}

/// A request being built. Awaiting it sends it.
pub struct Call {
    pool: legacy::Client<HttpConnector, Full<Bytes>>,
    request: http::request::Builder,
    body: Bytes,
}

#[derive(Debug, Default)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub latency: Duration,
}

impl Client {
    /// Sent unless a call names another, so that all nodes see one site, as behind a load balancer.
    pub const HOST: &str = "api.test";

    pub fn new(address: SocketAddr) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        Self { address, pool: legacy::Client::builder(TokioExecutor::new()).build(connector) }
    }

    pub fn get(&self, target: &str) -> Call {
        self.call("GET", target)
    }

    pub fn post(&self, target: &str) -> Call {
        self.call("POST", target)
    }

    pub fn put(&self, target: &str) -> Call {
        self.call("PUT", target)
    }

    pub fn call(&self, method: &str, target: &str) -> Call {
        let uri = format!("http://{}{target}", self.address);
        let request = Request::builder().method(method).uri(uri);
        Call { pool: self.pool.clone(), request, body: Bytes::new() }
    }

    /// Writes `bytes` to a new connection, and reads until the server closes it.
    pub async fn raw(&self, bytes: impl AsRef<[u8]>) -> String {
        let mut stream = TcpStream::connect(self.address).await.expect("a connection");
        let mut received = Vec::new();
        // A server that refuses a request may reset the connection; what it said still counts.
        let _ = stream.write_all(bytes.as_ref()).await;
        let read = tokio::time::timeout(PATIENCE, stream.read_to_end(&mut received)).await;
        assert!(read.is_ok(), "the server kept the connection open");
        String::from_utf8_lossy(&received).into_owned()
    }
}

impl Call {
    pub fn header(self, name: &str, value: impl AsRef<[u8]>) -> Self {
        Self { request: self.request.header(name, value.as_ref()), ..self }
    }

    pub fn bearer(self, token: &str) -> Self {
        self.header("authorization", format!("Bearer {token}"))
    }

    pub fn body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    /// Sends it from a task of its own.
    pub fn spawn(self) -> tokio::task::JoinHandle<Reply> {
        tokio::spawn(self.into_future())
    }

    /// Returns once the head of the response has arrived.
    pub async fn open(self) -> Fallible<Response<Incoming>> {
        let mut request = self.request.body(Full::new(self.body))?;
        request.headers_mut().entry("host").or_insert(Client::HOST.parse()?);
        Ok(tokio::time::timeout(PATIENCE, self.pool.request(request)).await??)
    }

    pub async fn try_send(self) -> Fallible<Reply> {
        let sent = Instant::now();
        let (head, body) = self.open().await?.into_parts();
        let body = tokio::time::timeout(PATIENCE, body.collect()).await??.to_bytes();
        let status = head.status.as_u16();
        Ok(Reply { status, headers: head.headers, body, latency: sent.elapsed() })
    }
}

impl IntoFuture for Call {
    type Output = Reply;
    type IntoFuture = Pin<Box<dyn Future<Output = Reply> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async { self.try_send().await.expect("a whole response") })
    }
}

impl Reply {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).and_then(|value| value.to_str().ok())
    }

    /// The gateway's member of `Cache-Status`, without the gateway's name.
    pub fn cache_status(&self) -> &str {
        let last = self.headers.get_all("cache-status").iter().next_back();
        let member = last.and_then(|value| value.to_str().ok()?.strip_prefix("keygate; "));
        member.unwrap_or_else(|| panic!("no Cache-Status from keygate: {self:?}"))
    }

    pub fn is_hit(&self) -> bool {
        self.cache_status().starts_with("hit")
    }
}
