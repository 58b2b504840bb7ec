//! Through `keddah run` and a one-host cluster.

use std::process::Stdio;
use std::sync::{Arc, RwLock};

use keddah_test_support::hadoop::Site;
use keddah_test_support::{Cluster, Daemon, RunToEnd, Scratch, User, is_root, skip, wait_until};
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::harness::{assert_says, noise, set_mode, set_time, sha256};
use crate::servers::ScriptedServer;

/// The entries whose URL ends with `name`.
fn entries(cluster: &Cluster, name: &str) -> Vec<Value> {
    let listed = cluster.keddah(&["cache", "list", "--json"]).run().expect_code(0).json();
    let named = |entry: &&Value| entry["url"].as_str().unwrap().ends_with(name);
    listed.as_array().unwrap().iter().filter(named).cloned().collect()
}

fn shell(scratch: &Scratch, script: &str) {
    scratch.command_as(&scratch.user, "bash").args(["-ec", script]).run().expect_code(0);
}

#[test]
fn a_packed_virtual_environment_runs_from_the_cache() {
    let cluster = Cluster::start(&[]);
    shell(
        &cluster.scratch,
        "/usr/bin/python3 -m venv --without-pip made
         echo 'answer = 42' > $(echo made/lib/*/site-packages)/only_here.py
         tar czf env.tar.gz -C made . && rm -r made",
    );
    let program =
        "import only_here, os; print(only_here.answer, os.path.realpath(only_here.__file__))";
    let run = || {
        cluster
            .keddah(&["run", "--archive", "env.tar.gz#env", "--", "env/bin/python", "-c", program])
            .run()
            .expect_code(0)
    };
    let (first, second) = (run(), run());
    let [entry] = &entries(&cluster, "env.tar.gz")[..] else { panic!("there should be one entry") };
    assert!(
        first.stdout.starts_with(&format!("42 {}/lib/", entry["path"].as_str().unwrap())),
        "{first:?}"
    );
    assert_eq!(first.stdout, second.stdout);

    let digest = sha256(&std::fs::read(cluster.scratch.join("env.tar.gz")).unwrap());
    assert_eq!((entry["sha256"].as_str(), entry["hits"].as_u64()), (Some(&*digest), Some(1)));
    let table = cluster.keddah(&["cache", "list"]).run().expect_code(0).stdout;
    assert_says(
        &table,
        &["env.tar.gz (staged)", &digest[..12], &cluster.scratch.user.name, "PRIVATE"],
    );
}

#[test]
fn a_changed_file_is_never_stale_even_with_the_same_size_and_time() {
    let cluster = Cluster::start(&[]);
    let link = "d ir/$(touch x) `y` \"'\\*";
    for content in ["one", "two", "one"] {
        set_time(&cluster.scratch.write("data", content), 1000);
        let run =
            cluster.keddah(&["run", "--file", &format!("data#{link}"), "--", "cat", link]).run();
        assert_eq!(run.expect_code(0).stdout, content);
    }
    let hits: Vec<Value> =
        entries(&cluster, "/data").iter().map(|entry| entry["hits"].clone()).collect();
    assert_eq!(hits, [1, 0]);
}

#[test]
fn two_hundred_containers_cause_one_download() {
    let room =
        ["-Dyarn.nodemanager.resource.memory-mb=16g", "-Dyarn.nodemanager.resource.cpu-vcores=201"];
    let cluster = Cluster::start(&room);
    shell(&cluster.scratch, "echo unpacked > file && tar czf a.tar.gz file");
    let archive = std::fs::read(cluster.scratch.join("a.tar.gz")).unwrap();
    let gate = Arc::new(RwLock::new(()));
    let server = ScriptedServer::start({
        let gate = gate.clone();
        move |request| {
            let _open = (request.method == "GET").then(|| gate.read());
            request.answer(200, "Last-Modified: Fri, 31 Jan 2025 08:00:00 GMT\r\n", &archive);
        }
    });

    let closed = gate.write().unwrap();
    let source = format!("{}/a.tar.gz#a", server.url);
    let mut run = cluster.keddah(&[
        "run",
        "-n",
        "200",
        "--memory",
        "32m",
        "--archive",
        &source,
        "--",
        "cat",
        "a/file",
    ]);
    let run = run.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().unwrap();
    wait_until("all wait at once", || {
        entries(&cluster, "a.tar.gz").iter().any(|entry| entry["containers"] == 200)
    });
    drop(closed);
    let output = run.wait_with_output().unwrap();
    assert!(output.status.success());
    assert_eq!(String::from_utf8_lossy(&output.stdout).matches("unpacked").count(), 200);
    assert_eq!(server.downloads("/"), 1);
}

/// Sends half of a megabyte to the first who asks, and all of it to later ones.
fn server_that_stalls_once() -> ScriptedServer {
    ScriptedServer::start(|request| {
        if request.method == "HEAD" || request.earlier > 0 {
            return request.answer(
                200,
                "Last-Modified: Fri, 31 Jan 2025 08:00:00 GMT\r\n",
                noise(1 << 20),
            );
        }
        request.begin(200, "", 1 << 20);
        request.send(noise(1 << 19));
        request.hang();
    })
}

#[test]
fn a_hanging_source_shows_progress_and_delays_neither_others_nor_its_kill() {
    let (cluster, server) =
        (Cluster::start(&["-Dkeddah.localizer.idle-timeout=1h"]), server_that_stalls_once());
    let on_terminal = "import fcntl, os, pty, struct, sys, termios
pid, terminal = pty.fork()
if pid == 0:
    fcntl.ioctl(0, termios.TIOCSWINSZ, struct.pack('4H', 24, 160, 0, 0))
    os.execv(sys.argv[1], sys.argv[1:])
try:
    while shown := os.read(terminal, 4096):
        os.write(1, shown)
except OSError:
    os.waitpid(pid, 0)";
    let mut run = cluster.scratch.command_as(&cluster.scratch.user, "/usr/bin/python3");
    run.env("HADOOP_CONF_DIR", cluster.conf_dir()).env("TERM", "xterm");
    run.args([
        "-c",
        on_terminal,
        "./keddah",
        "run",
        "--file",
        &format!("{}/big.bin", server.url),
        "--",
        "true",
    ]);
    let mut run = Daemon::start(&mut run, &cluster.scratch.join("terminal.log"));
    run.wait_until("progress shows", |run| {
        run.log().contains("big.bin") && run.log().contains("512")
    });

    cluster.scratch.write("data", "fine");
    assert_eq!(
        cluster.keddah(&["run", "--file", "data", "--", "cat", "data"]).run().expect_code(0).stdout,
        "fine"
    );
    let application = entries(&cluster, "big.bin")[0]["applications"][0].clone();
    cluster.keddah(&["app", "kill", application.as_str().unwrap()]).run().expect_code(0);
    wait_until("the download has ended", || {
        entries(&cluster, "big.bin").is_empty() && run.exit_code().is_some()
    });
}

fn start_service(cluster: &Cluster) -> Daemon {
    let (scratch, log) = (&cluster.scratch, cluster.scratch.join("service.log"));
    let site = Site::new()
        .set("yarn.nodemanager.resource.memory-mb", 4096)
        .set("yarn.nodemanager.webapp.address", "127.0.0.1:0")
        .set("yarn.nodemanager.local-dirs", scratch.join("local").display())
        .set("yarn.nodemanager.log-dirs", scratch.join("logs").display())
        .set("yarn.nodemanager.disk-health-checker.enable", false)
        .set("yarn.nodemanager.recovery.supervised", false)
        .set("keddah.isolation.profile", "basic")
        .set("keddah.cgroups.mode", "poll");
    std::fs::write(&log, "").unwrap();
    let mut node = Daemon::start(cluster.keddah(&["nodemanager"]).args(site.arguments()), &log);
    node.wait_until("it has registered", |node| node.log().contains("registered as"));
    node
}

#[test]
fn after_a_kill_the_cache_is_kept_and_half_a_download_is_not() {
    let server = server_that_stalls_once();
    // A one-host cluster's own node keeps nothing, so it gets no room, and a service joins it.
    let cluster = Cluster::start(&["-D", "yarn.nodemanager.resource.memory-mb=16"]);
    let mut node = start_service(&cluster);
    cluster.scratch.write("data", "kept");
    let shipped = ["run", "--file", "data", "--", "cat", "data"];
    cluster.keddah(&shipped).run().expect_code(0);
    let kept = entries(&cluster, "/data")[0]["path"].clone();
    let url = format!("{}/big.bin", server.url);
    cluster.keddah(&["run", "--detach", "--file", &url, "--", "true"]).run().expect_code(0);
    wait_until("half has come", || {
        entries(&cluster, "big.bin").iter().any(|entry| entry["bytes"] == 1 << 19)
    });
    node.stop(Signal::SIGKILL);

    let _node = start_service(&cluster);
    assert_eq!(cluster.keddah(&shipped).run().expect_code(0).stdout, "kept");
    assert_eq!(entries(&cluster, "/data")[0]["path"], kept);
    let summed = cluster.keddah(&["run", "--file", &url, "--", "sha256sum", "big.bin"]).run();
    assert!(summed.expect_code(0).stdout.starts_with(&sha256(&noise(1 << 20))));
    let caches = std::path::Path::new(kept.as_str().unwrap()).ancestors().nth(2).unwrap();
    wait_until("the half is gone", || std::fs::read_dir(caches).unwrap().count() == 2);
}

#[test]
fn staging_that_containers_cannot_use_is_explained() {
    if !is_root() {
        return skip("containers run as another account, and have their own /tmp, under root");
    }
    let cluster = Cluster::start_in(Scratch::within("/tmp".as_ref(), User::current()), &[]);
    let staged = cluster.scratch.write(".sparkStaging/application_1_0001/conf.zip", "x");
    let url = format!("file:{}", staged.display());
    let run = || {
        cluster
            .keddah(&["run", "--json", "--file", &url, "--", "cat", staged.to_str().unwrap()])
            .run()
    };

    set_mode(staged.parent().unwrap(), 0o700);
    assert_says(
        &run().expect_code(125).stderr,
        &["for root alone", "containers run as nobody", "Stage on HDFS"],
    );
    set_mode(staged.parent().unwrap(), 0o755);
    assert_says(
        &run().expect_code(1).stdout,
        &[".sparkStaging is hidden from its containers", "DIR/shared"],
    );
}

#[test]
fn a_job_cannot_name_another_applications_files() {
    if !is_root() {
        return skip("hiding directories from a worker needs root");
    }
    let cluster = Cluster::start(&[]);
    let writer = "echo private > secret; echo $PWD/secret > $0; exec sleep 600";
    let told = cluster.shared_dir().join("told");
    cluster
        .keddah(&["run", "--detach", "--", "sh", "-c", writer, told.to_str().unwrap()])
        .run()
        .expect_code(0);
    wait_until("the path is told", || {
        std::fs::read_to_string(&told).is_ok_and(|path| path.ends_with('\n'))
    });
    let url = format!("file:{}", std::fs::read_to_string(&told).unwrap().trim());
    let refused =
        cluster.keddah(&["run", "--file", &url, "--", "cat", "secret"]).run().expect_code(125);
    assert_says(&refused.stderr, &["Failed to download resource", "No such file"]);
}
