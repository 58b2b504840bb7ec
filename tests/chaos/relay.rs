//! Stands between a node and its ResourceManager, and loses what it is told to.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;

#[derive(Default)]
pub struct Relay {
    requests_to_lose: AtomicUsize,
    replies_to_lose: AtomicUsize,
}

impl Relay {
    /// Also returns its own address.
    pub fn to(destination: String, runtime: &Runtime) -> (Arc<Self>, String) {
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let (relay, address) = (Arc::<Self>::default(), listener.local_addr().unwrap().to_string());
        let shared = relay.clone();
        runtime.spawn(async move {
            while let Ok((node, _)) = listener.accept().await {
                if let Ok(rm) = TcpStream::connect(&destination).await {
                    tokio::spawn(shared.clone().join(node, rm));
                }
            }
        });
        (relay, address)
    }

    async fn join(self: Arc<Self>, mut node: TcpStream, mut rm: TcpStream) {
        let _ = (node.set_nodelay(true), rm.set_nodelay(true));
        let ((from_node, to_node), (from_rm, to_rm)) = (node.split(), rm.split());
        tokio::select! {
            () = pass(from_node, to_rm, &self.requests_to_lose) => {}
            () = pass(from_rm, to_node, &self.replies_to_lose) => {}
        }
    }

    pub fn lose_requests(&self, count: usize) {
        self.requests_to_lose.store(count, Relaxed);
    }

    pub fn lose_replies(&self, count: usize) {
        self.replies_to_lose.store(count, Relaxed);
    }
}

/// A loss ends the connection, as it would in the end on a real network.
async fn pass(mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, to_lose: &AtomicUsize) {
    let mut buffer = vec![0; 1 << 16];
    while let Ok(count @ 1..) = from.read(&mut buffer).await {
        let is_lost = to_lose.try_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok();
        if is_lost || to.write_all(&buffer[..count]).await.is_err() {
            return;
        }
    }
}
