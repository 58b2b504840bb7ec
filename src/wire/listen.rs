use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

/// Runs `serve` for each connection, at most `limit` at once, and ends them all at `shutdown`.
pub async fn accept_connections<F: Future<Output = ()> + Send + 'static>(
    listener: TcpListener,
    limit: usize,
    shutdown: CancellationToken,
    serve: impl Fn(TcpStream) -> F,
) {
    let slots = Arc::new(Semaphore::new(limit));
    let accept = async {
        while let Ok(slot) = slots.clone().acquire_owned().await {
            match listener.accept().await {
                Ok((stream, _)) => {
                    stream.set_nodelay(true).ok();
                    let connection = shutdown.clone().run_until_cancelled_owned(serve(stream));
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
