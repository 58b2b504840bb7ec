//! Each mistake ends with one message that names it.

use keddah_test_support::{free_port, is_root, skip};

use super::*;

#[track_caller]
fn assert_refused(command: &mut Command, code: i32, parts: &[&str]) {
    let finished = command.run().expect_code(code);
    let [message] = messages(&finished)[..] else { panic!("not one message: {finished:#?}") };
    assert_has(message, parts);
    assert_eq!(finished.stdout, "");
}

#[test]
fn a_command_that_does_not_exist() {
    let parts = ["\"no-such-program\" was not found", "--file"];
    assert_refused(
        &mut scratch().keddah(&["run", "-n", "3", "--", "no-such-program"]),
        127,
        &parts,
    );
}

#[test]
fn files_that_cannot_be_shipped() {
    let scratch = scratch();
    scratch.write("a", "text");
    scratch.write("a.tar.gz", "not an archive at all");
    let cases = [
        ("--file absent.txt", "cannot read absent.txt: No such file"),
        ("--file /dev/null", "not a regular file"),
        ("--file a#../a", "cannot be a name in the work directory"),
        ("--file a --file a.tar.gz#a", "two files would be named \"a\""),
        ("--archive a.tar.gz", "a.tar.gz"),
        ("--detach", "keddah local"),
    ];
    for (options, message) in cases {
        assert_refused(&mut scratch.keddah(&script(options, "true")), 125, &[message]);
    }
}

#[test]
fn files_over_the_staging_limit_are_refused_unread() {
    let cluster = Cluster::start(&["-Dkeddah.resourcemanager.staging-user-limit=1m"]);
    // Reading it would take hours.
    std::fs::File::create(cluster.scratch.join("vast")).unwrap().set_len(1 << 42).unwrap();
    let mut noise = fastrand::Rng::with_seed(1);
    for name in ["tree/a", "tree/deep/b"] {
        cluster.scratch.write(name, Vec::from_iter((0..700_000).map(|_| noise.u8(..))));
    }
    for options in ["--file vast", "--file tree", "--file tree/a --file tree/deep/b"] {
        let parts = ["for this job", "staging-user-limit"];
        assert_refused(&mut cluster.keddah(&script(options, "true")), 125, &parts);
    }
    stdout_of(&mut cluster.keddah(&script("--file tree/a --file tree/a#again", "cmp a again")));
}

#[test]
fn an_unreachable_resourcemanager() {
    let (scratch, address) = (scratch(), format!("127.0.0.1:{}", free_port()));
    let key = format!("-Dyarn.resourcemanager.address={address}");
    let parts = ["cannot reach the ResourceManager", &address, "--conf"];
    assert_refused(&mut scratch.keddah(&script(&key, "true")), 125, &parts);
    for command in [
        ["app", "list"],
        ["node", "list"],
        ["queue", "list"],
        ["top", "--once"],
        ["logs", "application_1_0001"],
    ] {
        assert_refused(scratch.keddah(&command).arg(&key), 1, &parts);
    }
}

#[test]
fn a_request_that_can_never_run() {
    let cluster = Cluster::start(&[
        "-Dyarn.nodemanager.resource.memory-mb=1024",
        "-Dyarn.nodemanager.resource.cpu-vcores=2",
    ]);
    let cases = [
        (
            "--memory 2g",
            "2048 MB, 1 vcore is larger than any node (the largest has 1024 MB, 2 vcores)",
        ),
        ("--vcores 3", "larger than any node"),
        ("--memory 1g", "does not fit beside its ApplicationMaster"),
        ("--queue nowhere", "nowhere"),
    ];
    for (options, message) in cases {
        assert_refused(&mut cluster.keddah(&script(options, "true")), 125, &[message]);
    }
    assert_refused(
        &mut cluster.keddah(&["app", "why", "application_1_0001"]),
        1,
        &["application_1_0001", "keddah app list"],
    );
}

#[test]
fn another_local_user_under_any_name() {
    if !is_root() {
        return skip("acting as two users needs root");
    }
    let cluster = Cluster::start(&[]);
    let mut command = cluster.keddah_as(&User::ordinary(), &script("", "true"));
    assert_refused(&mut command, 125, &[&User::ordinary().name]);
    assert_refused(command.env("HADOOP_USER_NAME", "root"), 125, &[&User::ordinary().name]);
    assert_eq!(cluster.keddah(&["app", "list", "--json"]).run().json(), serde_json::json!([]));
}
