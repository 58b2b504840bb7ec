//! The commands against a stock ResourceManager, with our node.

use keddah_test_support::hadoop::{Client, Hdfs, OurNm, Site, StockNm, StockRm};

use super::*;

fn keddah(client: &Client, arguments: &[&str]) -> Command {
    let mut command = client.scratch.keddah(arguments);
    command.env("HADOOP_CONF_DIR", client.conf_dir());
    command
}

fn wait_for_a_node(rm: &StockRm) {
    wait_for("a node", || rm.rest("nodes?states=RUNNING")["nodes"]["node"][0].as_object().map(drop));
}

#[test]
#[ignore = "hadoop stage"]
fn every_command_works_against_a_stock_resourcemanager() {
    let hdfs = Hdfs::start(&Site::new());
    let rm = StockRm::start(hdfs.site());
    let site = rm.site().clone().and(hdfs.site());
    let client = Client::new(User::current(), &site);
    let keddah = |arguments: &[&str]| keddah(&client, arguments);
    let mut node = OurNm::start(&site);
    wait_for_a_node(&rm);

    client.scratch.write("input", "shipped\n");
    let run = keddah(&script("-n 2 --json --file input", "cat input; echo $KEDDAH_TASK_INDEX >&2; exit $((KEDDAH_TASK_INDEX * 7))")).run().expect_code(7);
    assert_eq!(run.stderr.matches("] shipped\n").count(), 2, "{run:#?}");
    let (result, mut codes) = (run.json(), exit_codes(&run.json()));
    codes.sort_unstable();
    assert_eq!((codes, &result["containers"][0]["peak_memory_bytes"]), (vec![0, 7], &Value::Null));
    let id = result["application_id"].as_str().unwrap();
    assert_eq!(keddah(&["app", "status", id, "--json"]).run().json(), result);
    assert_has(&stdout_of(&mut keddah(&["app", "why", id])), &["the job itself", "exited with code 7", "End of stderr\n  1\n"]);
    assert_eq!(stdout_of(&mut keddah(&["logs", id, "--file", "stdout"])).matches("shipped").count(), 2);

    let sleeper = stdout_of(&mut keddah(&script("--detach --memory 512m", "sleep 600"))).trim().to_owned();
    wait_for("the task in top", || stdout_of(&mut keddah(&["top"])).contains("B of 512 MB").then_some(()));
    let queues = keddah(&["queue", "list", "--json"]).run().json();
    assert_eq!((&queues[1]["used"]["memory_mb"], &queues[1]["guaranteed"]["memory_mb"]), (&576.into(), &8192.into()));
    assert_has(&stdout_of(&mut keddah(&["node", "list"])), &[&node.id, "576 MB of 8 GB"]);
    assert_has(&keddah(&["node", "drain", &node.id]).run().expect_code(1).stderr, &["yarn rmadmin"]);
    keddah(&["app", "kill", &sleeper]).run().expect_code(0);
    assert_has(&stdout_of(&mut keddah(&["app", "list"])), &[id, "FAILED", &sleeper, "KILLED"]);

    // A stock node runs the binary that the client has put on HDFS, and gives its logs at the end.
    node.daemon.stop(nix::sys::signal::Signal::SIGTERM);
    let stock_node = StockNm::start(User::current(), &site);
    wait_for("the stock node", || rm.rest(&format!("nodes/{}", stock_node.id))["node"].as_object().map(drop));
    let quoted = keddah(&["run", "--", "printf", "%s\\n", "a  $b {{c}} \"d\""]).run().expect_code(0);
    assert_eq!(quoted.stdout, "a  $b {{c}} \"d\"\n", "{quoted:#?}");
}
