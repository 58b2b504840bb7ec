use keddah_test_support::hadoop::{Client, test_cache};
use keddah_test_support::{Cluster, RunToEnd, Scratch, User};

use super::jobs::{application_in, check_spark, spark};

#[test]
#[ignore = "hadoop stage"]
fn an_ordinary_user_runs_spark_on_a_one_host_cluster() {
    let visible = format!("keddah.isolation.read-only-paths={}", test_cache().display());
    let memory = "yarn.nodemanager.resource.memory-mb=4096";
    let arguments = ["-D", &visible, "-D", memory];
    let cluster = Cluster::start_in(Scratch::of(User::ordinary()), &arguments);
    let client = Client::with_conf_dir(User::ordinary(), cluster.conf_dir());
    let staging_dir = format!("file://{}", cluster.shared_dir().display());

    check_spark(&spark(&client, "client", &staging_dir, &[]).stdout);

    let id = application_in(&spark(&client, "cluster", &staging_dir, &[]).stderr);
    check_spark(&cluster.keddah(&["logs", &id]).run().expect_code(0).stdout);
}
