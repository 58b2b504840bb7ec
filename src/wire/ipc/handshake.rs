//! Both sides of what precedes the first call: preamble, SASL and connection context.

use std::io;

use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::digest::{self, Exchange};
use super::frame::*;
use super::{Authenticator, Caller, Login, Proof, TokenBearer};
use crate::protobuf::{Malformed, Message};
use crate::{ErrorClass, Peer, RpcError};

pub type Stream = BufReader<TcpStream>;

/// Why a connection ends.
pub enum Fault {
    Io(io::Error),
    Malformed(String),
    Refused(RpcError),
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::InvalidData => Self::Malformed(error.to_string()),
            _ => Self::Io(error),
        }
    }
}

impl From<Malformed> for Fault {
    fn from(error: Malformed) -> Self {
        Self::Malformed(error.to_string())
    }
}

impl From<RpcError> for Fault {
    fn from(error: RpcError) -> Self {
        Self::Refused(error)
    }
}

fn out_of_order<T>() -> Result<T, Fault> {
    Err(Fault::Malformed("the handshake is out of order".to_owned()))
}

async fn read_request<T: Message>(stream: &mut Stream, call: i32) -> Result<T, Fault> {
    let frame = read_frame(stream, MAX_HANDSHAKE_FRAME).await?;
    let mut input = frame.as_slice();
    if take_message::<RequestHeader>(&mut input)?.call != call {
        return out_of_order();
    }
    Ok(take_message(&mut input)?)
}

async fn reply(stream: &mut Stream, sasl: Sasl) -> io::Result<()> {
    let header = ReplyHeader { call: SASL_CALL, status: Status::Success };
    stream.write_all(&frame(&[&header.to_bytes(), &sasl.to_bytes()])).await
}

pub async fn accept(stream: &mut Stream, policy: &dyn Authenticator) -> Result<Caller, Fault> {
    let mut preamble = [0; 7];
    stream.read_exact(&mut preamble).await?;
    let [magic @ .., version, _service_class, auth] = preamble;
    if &magic != MAGIC {
        return Err(Fault::Malformed("this is a Hadoop IPC port".to_owned()));
    }
    if version != IPC_VERSION {
        let message = format!("this server speaks IPC version {IPC_VERSION}, not {version}");
        return Err(ErrorClass::VersionMismatch.with(message).into());
    }
    let peer = Peer::of(stream.get_ref()).await?;
    let bearer = match auth {
        AUTH_NONE => None,
        AUTH_SASL => accept_sasl(stream, policy, &peer).await?,
        _ => return Err(Fault::Malformed(format!("unknown authentication protocol {auth}"))),
    };
    let claimed = read_request::<ConnectionContext>(stream, CONTEXT_CALL).await?.user;
    let (user, proof) = match (bearer, claimed) {
        (Some(bearer), _) => (bearer.user, bearer.proof),
        (None, Some(user)) if !user.is_empty() => {
            policy.allow_simple(&peer)?;
            policy.allow_claim(&peer, &user)?;
            (user, Proof::Simple)
        }
        (None, _) => {
            return Err(ErrorClass::AccessControl.with("no token and no user name").into());
        }
    };
    Ok(Caller { user, proof, peer })
}

/// `None` if the client chose SIMPLE.
async fn accept_sasl(
    stream: &mut Stream,
    policy: &dyn Authenticator,
    peer: &Peer,
) -> Result<Option<TokenBearer>, Fault> {
    if read_request::<Sasl>(stream, SASL_CALL).await?.state != SaslState::Negotiate {
        return out_of_order();
    }
    let nonce = digest::nonce();
    let mut methods = vec![SaslMethod {
        name: TOKEN_METHOD.to_owned(),
        mechanism: digest::MECHANISM.to_owned(),
        protocol: Some(String::new()),
        server_id: Some(digest::REALM.to_owned()),
        challenge: Some(digest::challenge(&nonce)),
    }];
    if policy.allow_simple(peer).is_ok() {
        methods.push(SaslMethod { name: SIMPLE_METHOD.to_owned(), ..SaslMethod::default() });
    }
    reply(stream, Sasl { state: SaslState::Negotiate, token: None, methods }).await?;

    let choice = read_request::<Sasl>(stream, SASL_CALL).await?;
    match (choice.state, choice.methods.first().map(|method| method.name.as_str())) {
        (SaslState::Initiate, Some(SIMPLE_METHOD)) => Ok(None),
        (SaslState::Initiate, Some(TOKEN_METHOD)) => {
            let (exchange, digest) =
                Exchange::read_answer(&choice.token.unwrap_or_default(), nonce)?;
            let bearer = policy.token_bearer(&exchange.identifier)?;
            let token = Some(exchange.check_client(&bearer.password, &digest)?);
            reply(stream, Sasl { state: SaslState::Success, token, methods: Vec::new() }).await?;
            Ok(Some(bearer))
        }
        _ => out_of_order(),
    }
}

fn request(call: i32, client_id: &[u8], body: &impl Message) -> Vec<u8> {
    frame(&[&RequestHeader { call, client_id: client_id.to_vec() }.to_bytes(), &body.to_bytes()])
}

async fn converse(stream: &mut Stream, sasl: Sasl) -> Result<Sasl, Fault> {
    stream.write_all(&request(SASL_CALL, &[], &sasl)).await?;
    let frame = read_frame(stream, MAX_HANDSHAKE_FRAME).await?;
    let mut input = frame.as_slice();
    match take_message::<ReplyHeader>(&mut input)?.status {
        Status::Success => Ok(take_message(&mut input)?),
        Status::Error(error) | Status::Fatal(error) => Err(error.into()),
    }
}

pub async fn open(
    stream: &mut Stream,
    login: &Login,
    protocol: &str,
    client_id: &[u8],
) -> Result<(), Fault> {
    let auth = if login.token.is_some() { AUTH_SASL } else { AUTH_NONE };
    stream.write_all(&[MAGIC.as_slice(), &[IPC_VERSION, 0, auth]].concat()).await?;
    let used_token = match &login.token {
        Some(token) => open_sasl(stream, token).await?,
        None => false,
    };
    let user = (!used_token).then(|| login.user.clone());
    let context = ConnectionContext { user, protocol: protocol.to_owned() };
    Ok(stream.write_all(&request(CONTEXT_CALL, client_id, &context)).await?)
}

/// False if the port takes no tokens, as a stock ResourceManager's client port without Kerberos.
async fn open_sasl(stream: &mut Stream, token: &keddah_model::Token) -> Result<bool, Fault> {
    let offer =
        converse(stream, Sasl { state: SaslState::Negotiate, token: None, methods: Vec::new() })
            .await?;
    if offer.state == SaslState::Success {
        return Ok(false);
    }
    let offered = |name| offer.methods.iter().find(|method| method.name == name).cloned();
    let initiate =
        |method, token| Sasl { state: SaslState::Initiate, token, methods: vec![method] };
    if let Some(mut method) =
        offered(TOKEN_METHOD).filter(|method| method.mechanism == digest::MECHANISM)
    {
        let challenge = method.challenge.take().unwrap_or_default();
        let (exchange, answer) = Exchange::answer(&challenge, token, digest::nonce())?;
        let outcome = converse(stream, initiate(method, Some(answer))).await?;
        exchange.check_server(token, &outcome.token.unwrap_or_default())?;
        return Ok(true);
    }
    if let Some(method) = offered(SIMPLE_METHOD) {
        stream.write_all(&request(SASL_CALL, &[], &initiate(method, None))).await?;
        return Ok(false);
    }
    let message = "the server accepts neither DIGEST-MD5 tokens nor SIMPLE; keddah has no Kerberos";
    Err(ErrorClass::AccessControl.with(message).into())
}
