use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use keddah_test_support::{User, is_root, skip};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use super::*;

#[tokio::test]
async fn the_kernel_names_the_owner_of_another_process_socket() {
    let user = User::ordinary();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let script =
        format!("exec 3<>/dev/tcp/127.0.0.1/{}; read -r", listener.local_addr().unwrap().port());
    let mut command = Command::new("bash");
    command.args(["-c", &script]).current_dir("/").stdin(Stdio::piped());
    if is_root() {
        command.uid(user.uid).gid(user.gid);
    }
    let mut child = command.spawn().unwrap();
    let (mut stream, _) = listener.accept().await.unwrap();
    assert_eq!(
        Peer::of(&stream).await.unwrap().local,
        Some(LocalUser { uid: user.uid, name: user.name })
    );

    // The kernel shows a socket that has been closed as root's.
    child.wait().unwrap();
    assert_eq!(stream.read(&mut [0]).await.unwrap(), 0);
    assert_eq!(Peer::of(&stream).await.unwrap().local, None);
}

/// Java connects to IPv4 addresses from such sockets.
#[tokio::test]
async fn an_ipv6_socket_with_a_mapped_address_is_identified() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let Ok(_client) =
        TcpStream::connect(("::ffff:127.0.0.1", listener.local_addr().unwrap().port())).await
    else {
        return skip("this host has no IPv6");
    };
    let (stream, _) = listener.accept().await.unwrap();
    assert_eq!(Peer::of(&stream).await.unwrap().local.unwrap().name, own_login().user);
}
