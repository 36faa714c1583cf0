//! An upstream that answers with a closure, counts its calls, and can be held at a gate.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::eventually;

type AnswerBody = UnsyncBoxBody<Bytes, std::io::Error>;

pub struct Upstream {
    pub address: SocketAddr,
    calls: Arc<AtomicUsize>,
    _server: AbortOnDropHandle<()>,
}

/// A request as the upstream saw it.
#[derive(Debug)]
pub struct Seen {
    /// Counts from 1.
    pub number: usize,
    pub method: String,
    pub target: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

pub struct Answer {
    head: http::response::Builder,
    body: AnswerBody,
    gate: Option<Gate>,
    delay: Duration,
}

/// Holds answers back until it is opened.
#[derive(Clone, Default)]
pub struct Gate {
    arrivals: Arc<AtomicUsize>,
    opened: CancellationToken,
}

impl Upstream {
    pub async fn start(answer: impl Fn(&Seen) -> Answer + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free port");
        let address = listener.local_addr().expect("a bound address");
        let calls = Arc::new(AtomicUsize::new(0));
        let (counted, answer) = (calls.clone(), Arc::new(answer));
        let service = hyper::service::service_fn(move |request: Request<Incoming>| {
            let (number, answer) = (counted.fetch_add(1, SeqCst) + 1, answer.clone());
            async move {
                let seen = Seen::read(number, request).await?;
                Ok::<_, hyper::Error>(answer(&seen).deliver().await)
            }
        });
        let server = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                let _ = stream.set_nodelay(true);
                let stream = TokioIo::new(stream);
                connections.spawn(http1::Builder::new().serve_connection(stream, service.clone()));
            }
        });
        Self { address, calls, _server: AbortOnDropHandle::new(server) }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn calls(&self) -> usize {
        self.calls.load(SeqCst)
    }
}

impl Seen {
    async fn read(number: usize, request: Request<Incoming>) -> hyper::Result<Self> {
        let (head, body) = request.into_parts();
        let (method, target) = (head.method.to_string(), head.uri.to_string());
        let body = body.collect().await?.to_bytes();
        Ok(Self { number, method, target, headers: head.headers, body })
    }

    /// Empty if absent.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    pub fn path(&self) -> &str {
        self.target.split('?').next().unwrap_or_default()
    }

    pub fn is_read(&self) -> bool {
        matches!(self.method.as_str(), "GET" | "HEAD")
    }
}

impl Answer {
    pub fn ok(body: impl Into<Bytes>) -> Self {
        Self::streamed(Full::new(body.into()).map_err(|never: Infallible| match never {}))
    }

    pub fn streamed(
        body: impl Body<Data = Bytes, Error = std::io::Error> + Send + 'static,
    ) -> Self {
        Self {
            head: Response::builder(),
            body: body.boxed_unsync(),
            gate: None,
            delay: Duration::ZERO,
        }
    }

    pub fn status(self, status: u16) -> Self {
        Self { head: self.head.status(status), ..self }
    }

    pub fn header(self, name: &str, value: impl AsRef<[u8]>) -> Self {
        Self { head: self.head.header(name, value.as_ref()), ..self }
    }

    pub fn cache_control(self, directives: &str) -> Self {
        self.header("cache-control", directives)
    }

    /// The answer is settled now, and sent once `gate` opens.
    pub fn held_at(self, gate: &Gate) -> Self {
        Self { gate: Some(gate.clone()), ..self }
    }

    /// The answer is settled now, and sent later.
    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    async fn deliver(self) -> Response<AnswerBody> {
        if !self.delay.is_zero() {
            tokio::time::sleep(self.delay).await;
        }
        if let Some(gate) = self.gate {
            gate.arrivals.fetch_add(1, SeqCst);
            gate.opened.cancelled().await;
        }
        self.head.body(self.body).expect("a valid answer")
    }
}

impl Gate {
    pub async fn reached_by(&self, count: usize) {
        let what = format!("{count} requests reach the gate");
        eventually(&what, async || self.arrivals.load(SeqCst) >= count).await;
    }

    pub fn open(&self) {
        self.opened.cancel();
    }
}
