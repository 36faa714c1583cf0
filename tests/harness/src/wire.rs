//! A TCP link that can be made slow, silent or cut.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Condition {
    Clear,
    /// Everything arrives this much later, each way.
    Slow(Duration),
    /// Connections stay open, and what is sent arrives only when the silence ends.
    Silent,
    Cut,
}

pub struct Wire {
    pub address: SocketAddr,
    condition: watch::Sender<Condition>,
    _relay: AbortOnDropHandle<()>,
}

impl Wire {
    pub async fn to(server: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free port");
        let address = listener.local_addr().expect("a bound address");
        let (condition, watched) = watch::channel(Condition::Clear);
        let relay = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                connections.spawn(relay(client, server, watched.clone()));
            }
        });
        Self { address, condition, _relay: AbortOnDropHandle::new(relay) }
    }

    pub fn set(&self, condition: Condition) {
        self.condition.send_replace(condition);
    }
}

async fn relay(
    client: TcpStream,
    server: SocketAddr,
    mut condition: watch::Receiver<Condition>,
) -> std::io::Result<()> {
    let server = TcpStream::connect(server).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) =
        (client.into_split(), server.into_split());
    let outward = carry(from_client, to_server, condition.clone());
    let homeward = carry(from_server, to_client, condition.clone());
    tokio::select! {
        biased;
        _ = condition.wait_for(|condition| *condition == Condition::Cut) => {}
        () = outward => {}
        () = homeward => {}
    }
    Ok(())
}

async fn carry(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    mut condition: watch::Receiver<Condition>,
) {
    let (queue, mut queued) = mpsc::channel(1024);
    let reading = async move {
        let mut buffer = vec![0; 16 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            if queue.send((Instant::now(), buffer[..length].to_vec())).await.is_err() {
                break;
            }
        }
    };
    let writing = async move {
        while let Some((sent, bytes)) = queued.recv().await {
            let speaking = condition.wait_for(|condition| *condition != Condition::Silent);
            if let Ok(Condition::Slow(delay)) = speaking.await.map(|condition| *condition) {
                tokio::time::sleep_until(sent + delay).await;
            }
            if to.write_all(&bytes).await.is_err() {
                break;
            }
        }
    };
    tokio::join!(reading, writing);
}
