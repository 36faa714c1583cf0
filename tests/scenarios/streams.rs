//! Bodies that are long, slow or broken.

use bytes::Bytes;
use http_body_util::channel::Sender;
use http_body_util::{BodyExt, Channel};
use parking_lot::Mutex;

use crate::setup::*;

/// Streams its first response from the sender, and answers "later" from then on.
async fn streaming(
    header: (&'static str, &'static str),
) -> (Upstream, Sender<Bytes, std::io::Error>) {
    let (sender, body) = Channel::new(1);
    let body = Mutex::new(Some(body));
    let answer = move |_: &Seen| match body.lock().take() {
        Some(body) => Answer::streamed(body).header(header.0, header.1),
        None => Answer::ok("later"),
    };
    (Upstream::start(answer).await, sender)
}

#[tokio::test]
async fn an_event_arrives_before_its_stream_ends() {
    let (upstream, mut events) = streaming(("content-type", "text/event-stream")).await;
    let gateway = gateway(&upstream, PUBLIC).await;
    events.send_data("data: 1\n\n".into()).await.unwrap();
    let mut stream = gateway.get("/").header("accept", "*/*").open().await.unwrap();
    assert_eq!(stream.headers()["cache-status"], "keygate; fwd=uri-miss; detail=stream");
    assert_eq!(stream.frame().await.unwrap().unwrap().into_data().unwrap(), "data: 1\n\n");
}

#[tokio::test]
async fn a_slow_body_streams_to_its_client_and_is_stored() {
    let (upstream, mut body) = streaming(("x-any", "")).await;
    let gateway = gateway(&upstream, PUBLIC).await;
    body.send_data("first ".into()).await.unwrap();
    let mut stream = gateway.get("/").open().await.unwrap();
    assert_eq!(stream.frame().await.unwrap().unwrap().into_data().unwrap(), "first ");
    body.send_data("second".into()).await.unwrap();
    drop(body);
    assert_eq!(stream.collect().await.unwrap().to_bytes(), "second");
    let hit = gateway.get("/").await;
    assert_eq!((hit.text().as_str(), hit.cache_status()), ("first second", L1));
}

#[tokio::test]
async fn a_first_client_that_stops_reading_holds_nobody_up() {
    const CHUNKS: usize = 32;
    let (upstream, mut body) = streaming(("x-any", "")).await;
    let gateway = gateway(&upstream, &PUBLIC.replace("ttl: 1h", "ttl: 1h, max_body: 64MiB")).await;
    let _unread = gateway.get("/").open().await.unwrap();
    let calls: Vec<_> = (0..5).map(|_| gateway.get("/").spawn()).collect();
    waiters(&gateway, 5).await;
    for _ in 0..CHUNKS {
        body.send_data(vec![7; 1 << 20].into()).await.unwrap();
    }
    drop(body);
    assert!(all(calls).await.iter().all(|reply| reply.body.len() == CHUNKS << 20));
    assert_eq!(upstream.calls(), 1);
}

#[tokio::test]
async fn a_body_over_max_body_arrives_whole_and_is_not_stored() {
    let (upstream, mut body) = streaming(("x-any", "")).await;
    let gateway = gateway(&upstream, &PUBLIC.replace("ttl: 1h", "ttl: 1h, max_body: 100KiB")).await;
    let call = gateway.get("/").spawn();
    let chunks: Vec<_> = (0..64).map(|index| vec![index; 50_000]).collect();
    for chunk in &chunks {
        body.send_data(chunk.clone().into()).await.unwrap();
    }
    drop(body);
    assert!(call.await.unwrap().body == chunks.concat());
    assert_eq!(gateway.get("/").await.text(), "later");
}

#[tokio::test]
async fn a_body_that_breaks_off_fails_its_client_and_is_not_stored() {
    for header in [("content-length", "1000"), ("x-any", "")] {
        let (upstream, mut body) = streaming(header).await;
        let gateway = gateway(&upstream, PUBLIC).await;
        body.send_data(vec![7; 100].into()).await.unwrap();
        let stream = gateway.get("/").open().await.unwrap();
        body.abort(std::io::ErrorKind::BrokenPipe.into());
        assert!(stream.collect().await.is_err(), "{header:?}");
        assert_eq!(gateway.get("/").await.text(), "later");
    }
}

#[tokio::test]
async fn a_body_that_stalls_is_given_up() {
    let (upstream, _silent) = streaming(("x-any", "")).await;
    let gateway = start(&config_with(&upstream, "timeout: 1s", PUBLIC)).await;
    let stream = gateway.get("/").open().await.unwrap();
    assert!(tokio::time::timeout(PATIENCE, stream.collect()).await.unwrap().is_err());
}
