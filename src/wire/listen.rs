use std::sync::Arc;
use std::time::Duration;

use rustix::net::SendFlags;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

/// Runs `serve` for each connection, at most `limit` at once, and ends them all at `shutdown`.
/// One too many is sent `refusal` and closed.
pub async fn accept_connections<F: Future<Output = ()> + Send + 'static>(
    listener: TcpListener,
    limit: usize,
    refusal: Vec<u8>,
    shutdown: CancellationToken,
    serve: impl Fn(TcpStream) -> F,
) {
    let slots = Arc::new(Semaphore::new(limit));
    let accept = async {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => {
                    let Ok(slot) = slots.clone().try_acquire_owned() else {
                        let _ = rustix::net::send(&stream, &refusal, SendFlags::NOSIGNAL);
                        continue;
                    };
                    stream.set_nodelay(true).ok();
                    // Boxed, or the task would have room for it twice in each wrapper.
                    let connection =
                        shutdown.clone().run_until_cancelled_owned(Box::pin(serve(stream)));
                    tokio::spawn(async move {
                        connection.await;
                        drop(slot);
                    });
                }
                Err(error) => {
                    // Usually out of descriptors, which trying again at once would not mend.
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(200)).await;
                }
            }
        }
    };
    shutdown.run_until_cancelled(accept).await;
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;

    use super::*;

    #[tokio::test]
    async fn one_connection_too_many_is_refused_at_once() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let hold = |mut stream: TcpStream| async move { _ = stream.read_u8().await };
        tokio::spawn(accept_connections(listener, 1, b"full".into(), Default::default(), hold));
        let _admitted = TcpStream::connect(address).await.unwrap();
        let mut answer = String::new();
        TcpStream::connect(address).await.unwrap().read_to_string(&mut answer).await.unwrap();
        assert_eq!(answer, "full");
    }
}
