//! A peer that holds more connections than a port has.

use std::io::{Read, Write};
use std::net::TcpStream;

use keddah_test_support::{free_port, skip};
use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};

use super::*;

const MORE_THAN_FIT: usize = 4200;

#[test]
fn idle_and_slow_connections_lock_nobody_out_and_do_not_flood_the_log() {
    let (_, most_files) = getrlimit(RLIMIT_NOFILE).unwrap();
    if most_files < 2 * MORE_THAN_FIT as u64 {
        return skip("this process may not open enough files");
    }
    setrlimit(RLIMIT_NOFILE, most_files, most_files).unwrap();
    let proxy_port = free_port();
    let cluster = Cluster::start(&[&format!("-Dkeddah.resourcemanager.proxy-port={proxy_port}")]);
    let ports = [
        (web(&cluster), "/ws/v1/cluster/info", 200),
        (node_web(&cluster), "/ws/v1/node/info", 200),
        (format!("http://127.0.0.1:{proxy_port}"), "/", 404),
    ];
    for (origin, path, status) in &ports {
        let connect = |number| {
            let mut stream = TcpStream::connect(origin.trim_start_matches("http://")).unwrap();
            stream.write_all(if number % 2 == 0 { b"" } else { b"GET / HT" }).unwrap();
            stream
        };
        let mut held: Vec<_> = (0..MORE_THAN_FIT).map(connect).collect();
        request(&format!("{origin}{path}"), &[]).expect(*status);
        assert_eq!(held[0].read(&mut [0]).unwrap(), 0);
    }
    assert!(cluster.daemon.log().matches("closing a connection").count() <= 40 * ports.len());
}
