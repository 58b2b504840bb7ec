//! Servers that accept a connection and say nothing.

use std::net::TcpListener;

use keddah_test_support::Daemon;
use nix::sys::signal::Signal;

use super::*;

#[test]
fn a_silent_source_is_given_up_and_ctrl_c_works_meanwhile() {
    let (cluster, server) = (Cluster::start(&[]), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = server.local_addr().unwrap();
    server.set_nonblocking(true).unwrap();
    let s3 = format!(
        "s3a://bucket/a -Dfs.s3a.endpoint=http://{address} -Dfs.s3a.access.key=id -Dfs.s3a.secret.key=word"
    );
    let sources = ["http", "https", "hdfs"].map(|scheme| format!("{scheme}://{address}/a"));
    for source in sources.iter().chain([&s3]) {
        let options = format!("--file {source}");
        let mut run = Daemon::start(
            &mut cluster.keddah(&script(&options, "true")),
            &cluster.scratch.join("run.log"),
        );
        let _held = wait_for("a connection", || server.accept().ok());
        assert_eq!(run.stop(Signal::SIGINT), 130);

        let impatient = format!("{options} -Dkeddah.localizer.idle-timeout=1s");
        let finished = cluster.keddah(&script(&impatient, "true")).run().expect_code(125);
        assert_has(&finished.stderr, &["/a: nothing arrived for 1s"]);
        while server.accept().is_ok() {}
    }
}

#[test]
fn silent_aggregated_logs_are_given_up() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let cluster = Cluster::start(&["-Dyarn.log-aggregation-enable=true"]);
    let id = detach(&cluster, "", "sleep 600");
    let remote = format!(
        "-Dyarn.nodemanager.remote-app-log-dir=hdfs://{}/logs",
        server.local_addr().unwrap()
    );
    let mut logs = cluster.keddah(&["logs", &id, &remote, "-Dkeddah.localizer.idle-timeout=1s"]);
    assert_has(&logs.run().expect_code(1).stderr, &["nothing arrived for 1s"]);
}
