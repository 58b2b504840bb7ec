//! Bytes written by hand from Hadoop's schema, so that our own encoder hides no mistake.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::*;

const SIMPLE: &[u8] = b"hrpc\x09\x00\x00";
const SASL: &[u8] = b"hrpc\x09\x00\xdf";

fn delimited(bytes: &[u8]) -> Vec<u8> {
    [&[u8::try_from(bytes.len()).unwrap()], bytes].concat()
}

fn frame(call: i8, messages: &[&[u8]]) -> Vec<u8> {
    let header = [0x08, 2, 0x10, 0, 0x18, ((call << 1) ^ (call >> 7)) as u8, 0x22, 0];
    let body: Vec<u8> =
        [header.as_slice()].iter().chain(messages).flat_map(|message| delimited(message)).collect();
    [(body.len() as u32).to_be_bytes().to_vec(), body].concat()
}

fn handshake() -> Vec<u8> {
    let user = [b"\x0a".as_slice(), &delimited(own_login().user.as_bytes())].concat();
    [SIMPLE, &frame(-3, &[&[b"\x12".as_slice(), &delimited(&user)].concat()])].concat()
}

fn allocate(call: i8, version: u8) -> Vec<u8> {
    let protocol = delimited(b"org.apache.hadoop.yarn.api.ApplicationMasterProtocolPB");
    let method = [b"\x0a\x08allocate\x12".as_slice(), &protocol, &[0x18, version]].concat();
    frame(call, &[&method, b"\x20\x04"])
}

async fn send(server: &Running, bytes: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(&server.address).await.unwrap();
    stream.write_all(bytes).await.unwrap();
    stream
}

async fn read_frame(stream: &mut TcpStream) -> Vec<u8> {
    let mut reply = vec![0; stream.read_u32().await.unwrap() as usize];
    stream.read_exact(&mut reply).await.unwrap();
    reply
}

async fn read_until_closed(mut stream: TcpStream) -> String {
    let mut reply = Vec::new();
    tokio::time::timeout(Duration::from_secs(60), stream.read_to_end(&mut reply))
        .await
        .unwrap()
        .unwrap();
    String::from_utf8_lossy(&reply).into_owned()
}

#[tokio::test]
async fn a_ping_is_not_answered_and_a_call_is() {
    let server = Running::start().await;
    let mut stream = send(&server, &[handshake(), frame(-4, &[]), allocate(7, 1)].concat()).await;
    let reply = read_frame(&mut stream).await;
    assert_eq!(reply[..7], *b"\x06\x08\x07\x10\x00\x18\x09");
    assert_eq!(reply[8..10], *b"\x10\x05");

    stream.write_all(&allocate(8, 2)).await.unwrap();
    assert!(
        String::from_utf8_lossy(&read_frame(&mut stream).await).contains("RPC$VersionMismatch")
    );
}

#[tokio::test]
async fn a_java_client_with_an_unrelated_token_goes_on_as_simple() {
    let server = Running::start().await;
    let mut stream = send(&server, &[SASL, &frame(-33, &[b"\x10\x01"])].concat()).await;
    let offer = read_frame(&mut stream).await;
    assert_eq!(offer[1..11], *b"\x08\xdf\xff\xff\xff\x0f\x10\x00\x18\x09");
    assert!(String::from_utf8_lossy(&offer).contains("SIMPLE"));

    let choice = frame(-33, &[b"\x10\x02\x22\x0a\x0a\x06SIMPLE\x12\x00"]);
    stream
        .write_all(&[&choice, &handshake()[SIMPLE.len()..], &allocate(0, 1)].concat())
        .await
        .unwrap();
    assert_eq!(read_frame(&mut stream).await[..5], *b"\x06\x08\x00\x10\x00");
}

#[tokio::test]
async fn a_malformed_or_oversized_frame_closes_that_connection_alone() {
    let server = Running::start().await;
    let mut bystander = send(&server, &handshake()).await;
    let cases: [(&[&[u8]], &str); 10] = [
        (&[b"GET / HTTP/1.1\r\n\r\n"], "Hadoop IPC port"),
        (&[b"hrpc\x08\x00\x00"], "version 9, not 8"),
        (&[b"hrpc\x09\x00\x01"], "unknown authentication"),
        (&[SIMPLE, &allocate(0, 1)], "out of order"),
        (&[SASL, &65_537u32.to_be_bytes()], "over the limit of 65536"),
        (&[&handshake(), &((32u32 << 20) + 1).to_be_bytes()], "over the limit of 33554432"),
        (&[&handshake(), &u32::MAX.to_be_bytes()], "over the limit"),
        (&[&handshake(), b"\0\0\0\0"], "varint"),
        (&[&handshake(), b"\0\0\0\x03\x7f\x01\x02"], "ends early"),
        (&[&handshake(), &handshake()[SIMPLE.len()..]], "out of place"),
    ];
    for (parts, reason) in cases {
        let reply = read_until_closed(send(&server, &parts.concat()).await).await;
        assert!(reply.contains(reason), "{reply:?} lacks {reason:?}");
        bystander.write_all(&allocate(1, 1)).await.unwrap();
        assert_eq!(read_frame(&mut bystander).await[..5], *b"\x06\x08\x01\x10\x00");
    }
}

#[tokio::test]
async fn a_peer_that_never_finishes_its_handshake_is_told_to_try_again() {
    let server =
        Running::start_with(false, |it| it.with_handshake_time(Duration::from_secs(1))).await;
    let reply = read_until_closed(send(&server, SASL).await).await;
    assert!(
        reply.contains("RetriableException") && reply.contains("the handshake took"),
        "{reply}"
    );
}

/// As a Java client on a busy host, which connects and then loads its classes.
#[tokio::test]
async fn a_handshake_may_pause_for_many_seconds() {
    let server = Running::start().await;
    let mut stream = send(&server, b"").await;
    tokio::time::sleep(Duration::from_secs(11)).await;
    stream.write_all(&[handshake(), allocate(0, 1)].concat()).await.unwrap();
    assert_eq!(read_frame(&mut stream).await[..5], *b"\x06\x08\x00\x10\x00");
}

#[tokio::test]
async fn unfinished_large_frames_delay_nobody() {
    const LARGEST: usize = 32 << 20;
    for sent in [0, LARGEST - 1] {
        let server = Running::start().await;
        let opening =
            [handshake(), (LARGEST as u32).to_be_bytes().to_vec(), vec![0; sent]].concat();
        let mut hogs = Vec::new();
        for _ in 0..8 {
            hogs.push(send(&server, &opening).await);
        }
        // Less than a frame is given to arrive.
        let client =
            MasterClient(server.channel(own_login()).with_timeout(Duration::from_secs(30)));
        let request = FinishMaster { diagnostics: "x".repeat(1 << 20), ..Default::default() };
        assert_eq!(client.finish_master(&request).await.unwrap_err().message, "1048576 bytes");
        if sent > 0 {
            let closed = hogs.into_iter().map(|hog| Box::pin(read_until_closed(hog)));
            let (reply, ..) = futures_util::future::select_all(closed).await;
            assert!(reply.contains("too slow to arrive"), "{reply}");
        }
    }
}

#[tokio::test]
async fn a_flood_of_idle_connections_displaces_only_itself() {
    use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
    let (_, most_files) = getrlimit(RLIMIT_NOFILE).unwrap();
    setrlimit(RLIMIT_NOFILE, most_files, most_files).unwrap();
    let server = Running::start().await;
    let established = server.channel(Login::with_token(server.token()));
    assert_eq!(who_am_i(&established).await.unwrap(), ATTEMPT);
    let mut idlers = Vec::new();
    for _ in 0..600 {
        idlers.push(send(&server, b"").await);
    }
    assert_eq!(who_am_i(&established).await.unwrap(), ATTEMPT);
    assert_eq!(who_am_i(&server.channel(own_login())).await.unwrap(), own_login().user);
    // Before the time for a handshake is up.
    let closed = tokio::time::timeout(Duration::from_secs(5), read_until_closed(idlers.remove(0)));
    assert_eq!(closed.await.unwrap(), "");
}
