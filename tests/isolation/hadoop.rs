//! Runtimes that must work behind the seccomp allowlist. Spark's own tests cover the JVM and Python.

use keddah_test_support::User;

use crate::arena::Arena;

#[test]
#[ignore = "hadoop stage"]
fn a_go_program_runs() {
    let path = std::env::var_os("PATH").unwrap();
    let gofmt = std::env::split_paths(&path)
        .map(|directory| directory.join("gofmt"))
        .find(|file| file.exists());
    let gofmt = gofmt.expect("gofmt, which scripts/setup/hadoop-go installs");
    let arena = Arena::start(User::current(), &[]);
    let script = "grep -q 'Seccomp:.2' /proc/self/status && echo 'package   main' | ./gofmt";
    arena
        .run(&["--file", gofmt.to_str().unwrap(), "--isolation", "strict"], script)
        .expect(0, &["package main\n"]);
}
