use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::frame::*;
use super::handshake::{self, Fault};
use super::lobby::Lobby;
use super::{Authenticator, Caller};
use crate::protobuf::{Message, take_delimited};
use crate::{ErrorClass, RpcError, RpcResult};

const MAX_CONNECTIONS: usize = 16_384;
const MAX_CALLS_PER_CONNECTION: usize = 64;
/// Shared by all requests over [`MAX_HANDSHAKE_FRAME`] on one port.
const LARGE_REQUEST_BUDGET: usize = 256 << 20;
/// Small, since every connection has one; a longer frame is read past it.
const READ_BUFFER: usize = 2048;
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
const FRAME_TIME: Duration = Duration::from_secs(60);
const IDLE_TIME: Duration = Duration::from_secs(600);

type Handler = dyn Fn(Arc<Caller>, Vec<u8>) -> BoxFuture<'static, RpcResult<Vec<u8>>> + Send + Sync;

pub struct Method {
    name: &'static str,
    is_long_poll: bool,
    handler: Box<Handler>,
}

impl Method {
    pub fn new(
        name: &'static str,
        is_long_poll: bool,
        handler: impl Fn(Arc<Caller>, Vec<u8>) -> BoxFuture<'static, RpcResult<Vec<u8>>>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        Self { name, is_long_poll, handler: Box::new(handler) }
    }
}

/// One protocol and its handler.
pub struct Service {
    protocol: &'static str,
    methods: Vec<Method>,
}

impl Service {
    pub(crate) fn new(protocol: &'static str, methods: Vec<Method>) -> Self {
        Self { protocol, methods }
    }
}

/// The services of one port.
pub struct Server {
    policy: Arc<dyn Authenticator>,
    services: Vec<Service>,
    large_requests: Arc<Semaphore>,
    lobby: Lobby,
}

impl Server {
    pub fn new(policy: Arc<dyn Authenticator>) -> Self {
        let large_requests = Arc::new(Semaphore::new(LARGE_REQUEST_BUDGET));
        Self { policy, services: Vec::new(), large_requests, lobby: Lobby::default() }
    }

    pub fn with(mut self, service: Service) -> Self {
        self.services.push(service);
        self
    }

    /// Serves until `shutdown`, which also closes every connection.
    pub async fn serve(self, listener: TcpListener, shutdown: CancellationToken) {
        let server = Arc::new(self);
        let full = format!("this port has its limit of {MAX_CONNECTIONS} connections; try again");
        let full = fatal_frame(ErrorClass::Retriable.with(full));
        crate::accept_connections(listener, MAX_CONNECTIONS, full, shutdown, |stream| {
            let server = server.clone();
            async move { server.converse(stream).await }
        })
        .await;
    }

    async fn converse(&self, stream: TcpStream) {
        let Ok(address) = stream.peer_addr() else { return };
        let mut stream = BufReader::with_capacity(READ_BUFFER, stream);
        // Boxed, or the task would keep room for a copy in each wrapper for as long as it lives.
        let handshake =
            in_time(HANDSHAKE_TIME, Box::pin(handshake::accept(&mut stream, &*self.policy)));
        let Some(caller) = self.lobby.hold(address.ip(), handshake).await else { return };
        let unread = std::io::Cursor::new(stream.buffer().to_vec());
        let (reader, mut writer) = stream.into_inner().into_split();
        let mut reader =
            BufReader::with_capacity(READ_BUFFER, tokio::io::AsyncReadExt::chain(unread, reader));
        let fault = match caller {
            Err(fault) => fault,
            Ok(caller) => {
                let (replies, outbox) = mpsc::channel(MAX_CALLS_PER_CONNECTION);
                tokio::select! {
                    Err(fault) = self.read_calls(&mut reader, Arc::new(caller), replies) => fault,
                    _ = write_replies(&mut writer, outbox) => return,
                }
            }
        };
        let error = match fault {
            Fault::Io(error) => return tracing::trace!(%address, "connection ended: {error}"),
            Fault::Malformed(reason) => ErrorClass::Server.with(reason),
            Fault::Refused(error) => error,
        };
        tracing::info!(%address, "closing a connection: {:?}", error.message);
        // Closing with input unread resets the connection, and the peer may lose the reason.
        let farewell = async {
            writer.write_all(&fatal_frame(error)).await?;
            writer.shutdown().await?;
            tokio::io::copy(&mut reader, &mut tokio::io::sink()).await
        };
        timeout(Duration::from_secs(1), farewell).await.ok();
    }

    async fn read_calls(
        &self,
        reader: &mut BufReader<tokio::io::Chain<std::io::Cursor<Vec<u8>>, OwnedReadHalf>>,
        caller: Arc<Caller>,
        replies: mpsc::Sender<Vec<u8>>,
    ) -> Result<std::convert::Infallible, Fault> {
        let disconnected = CancellationToken::new();
        let _on_return = disconnected.clone().drop_guard();
        loop {
            let closed = || Fault::Io(std::io::ErrorKind::BrokenPipe.into());
            let slot = replies.clone().reserve_owned().await.map_err(|_| closed())?;
            let length = in_time(IDLE_TIME, read_length(reader, MAX_REQUEST_FRAME)).await?;
            let charge = if length > MAX_HANDSHAKE_FRAME { length as u32 } else { 0 };
            let budget = self.large_requests.clone().acquire_many_owned(charge).await;
            let request = in_time(FRAME_TIME, read_body(reader, length)).await?;

            let mut input = request.as_slice();
            let call = match take_message::<RequestHeader>(&mut input)?.call {
                PING_CALL => continue,
                call @ 0.. => call,
                call => return Err(Fault::Malformed(format!("call {call} is out of place"))),
            };
            let method = self.find(&take_message(&mut input)?);
            let body = take_delimited(&mut input)?.to_vec();
            let abandon = method
                .as_ref()
                .is_ok_and(|method| method.is_long_poll)
                .then(|| disconnected.clone());
            let answer = method.map(|method| (method.handler)(caller.clone(), body));
            tokio::spawn(async move {
                let answer = async { answer?.await };
                if let Some(result) = abandon.unwrap_or_default().run_until_cancelled(answer).await
                {
                    slot.send(reply_frame(call, result));
                }
                drop(budget);
            });
        }
    }

    fn find(&self, header: &MethodHeader) -> RpcResult<&Method> {
        let MethodHeader { method, protocol, version } = header;
        let Some(service) = self.services.iter().find(|service| service.protocol == protocol)
        else {
            return Err(ErrorClass::NoSuchProtocol.with(format!("Unknown protocol: {protocol}")));
        };
        if *version != PROTOCOL_VERSION {
            let message =
                format!("{protocol} is at version {PROTOCOL_VERSION} here, not {version}");
            return Err(ErrorClass::VersionMismatch.with(message));
        }
        service.methods.iter().find(|known| known.name == method).ok_or_else(|| {
            ErrorClass::NoSuchMethod
                .with(format!("Unknown method {method} called on {protocol} protocol."))
        })
    }
}

async fn in_time<T, E: Into<Fault>>(
    limit: Duration,
    step: impl Future<Output = Result<T, E>>,
) -> Result<T, Fault> {
    timeout(limit, step).await.map_err(|elapsed| Fault::Io(elapsed.into()))?.map_err(Into::into)
}

fn fatal_frame(error: RpcError) -> Vec<u8> {
    frame(&[&ReplyHeader { call: NO_CALL, status: Status::Fatal(error) }.to_bytes()])
}

fn reply_frame(call: i32, result: RpcResult<Vec<u8>>) -> Vec<u8> {
    match result {
        Ok(body) => frame(&[&ReplyHeader { call, status: Status::Success }.to_bytes(), &body]),
        Err(error) => frame(&[&ReplyHeader { call, status: Status::Error(error) }.to_bytes()]),
    }
}

async fn write_replies(
    writer: &mut OwnedWriteHalf,
    mut outbox: mpsc::Receiver<Vec<u8>>,
) -> Result<(), Fault> {
    while let Some(reply) = outbox.recv().await {
        in_time(FRAME_TIME, writer.write_all(&reply)).await?;
    }
    Ok(())
}
