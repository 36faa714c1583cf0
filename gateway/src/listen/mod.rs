//! Accepting connections, and draining them on shutdown.

mod inbound;
mod socket;

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::respond::Response;
pub use inbound::{Inbound, Peer};
use socket::Socket;

/// For a request's head, and between requests. It outlasts a cloud load balancer's 60 s.
const IDLE_TIMEOUT: Duration = Duration::from_secs(75);
/// For a request's head, and for what waits to be sent.
const BUFFER_BYTES: usize = 128 << 10;
const BACKLOG: u32 = 4096;

pub trait Handler: Send + Sync + 'static {
    fn trusts(&self, _address: IpAddr) -> bool {
        false
    }

    fn handle(
        self: &Arc<Self>,
        request: http::Request<Incoming>,
        peer: Peer,
    ) -> impl Future<Output = Response> + Send;
}

pub fn bind(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Accepts until `stop`. Each connection then ends after its current request.
pub async fn serve(
    listener: TcpListener,
    handler: Arc<impl Handler>,
    tasks: TaskTracker,
    stop: CancellationToken,
) {
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((stream, address)) => {
                let address = address.ip().to_canonical();
                let peer = Peer { address, trusted: handler.trusts(address), scheme: "http" };
                tasks.spawn(converse(stream, peer, handler.clone(), stop.clone()));
            }
            Err(error) => {
                // Mostly a lack of file descriptors, which trying again at once would not mend.
                tracing::warn!(%error, "could not accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn converse(
    stream: TcpStream,
    peer: Peer,
    handler: Arc<impl Handler>,
    stop: CancellationToken,
) {
    let handler = &handler;
    let service = hyper::service::service_fn(move |request| async move {
        Ok::<_, Infallible>(handler.handle(request, peer).await)
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT)
        .max_buf_size(BUFFER_BYTES)
        .serve_connection(TokioIo::new(Socket::new(stream)), service);
    let mut connection = std::pin::pin!(connection);
    let ended = tokio::select! {
        biased;
        ended = connection.as_mut() => ended,
        // Every request polls this, and a task's handle is far cheaper to poll than the token.
        _ = AbortOnDropHandle::new(tokio::spawn(stop.cancelled_owned())) => {
            connection.as_mut().graceful_shutdown();
            connection.await
        }
    };
    if let Err(error) = ended {
        tracing::debug!(%error, "a connection ended badly");
    }
}
