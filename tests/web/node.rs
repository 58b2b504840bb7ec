use super::*;

#[test]
fn a_running_container_shows_in_hadoops_routes() {
    let cluster = Cluster::start(&[]);
    let node = node_web(&cluster) + "/ws/v1/node";
    let (id, task) =
        run_job(&cluster, &["--detach", "--memory", "96m"], "printf 0123456789; sleep 600");
    let stdout = format!("{node}/containers/{task}/logs/stdout");
    wait_for("output", || request(&stdout, &[]).body.contains("LogLength:10\n").then_some(()));
    assert_has(
        &get(&format!("{stdout}?size=3")).body,
        &["LogContents:\n012End of LogType:stdout.This log"],
    );
    assert_has(
        &get(&format!("{node}/containerlogs/{task}/stdout?size=-3")).body,
        &["LogContents:\n789End"],
    );

    request(&stdout, &["--request", "OPTIONS"]).expect(200);
    assert_eq!(get(&format!("{node}/info")).json()["nodeInfo"]["nodeHealthy"], true);
    assert_eq!(get(&format!("{node}/apps/{id}")).json()["app"]["containerids"][1], task);
    assert_eq!(get(&format!("{node}/apps?user=no-one")).json()["apps"]["app"], json!([]));
    let container = &get(&format!("{node}/containers")).json()["containers"]["container"][1];
    assert_eq!(
        [&container["id"], &container["state"], &container["totalMemoryNeededMB"]],
        [&json!(task), &json!("RUNNING"), &json!(96)]
    );
    assert_has(&get(&text(&container["containerLogsLink"])).body, &[&task, "Launch script"]);
    assert_has(
        &get(&format!("{node}/containers/{task}/logs")).body,
        &[r#""fileName":"stdout","fileSize":"10""#],
    );
}

#[test]
fn only_the_jobs_own_plain_files_are_served_as_logs() {
    let cluster = Cluster::start(&[]);
    let secret = cluster.scratch.write("secret", "the secret");
    let script = format!(
        "cd $LOG_DIRS; echo fine >'a b'; ln -s {} link; mkfifo fifo; mkdir directory",
        secret.display()
    );
    let (id, task) = run_job(&cluster, &[], &script);
    let node = node_web(&cluster);
    let logs = format!("{node}/ws/v1/node/containers/{task}/logs");
    let mut refused = vec!["link", "fifo", "directory", "..%2F..%2F..%2F..%2F..%2F..%2Fsecret"];
    if is_root() {
        std::fs::hard_link(&secret, cluster.dir().join(format!("nodes/1/logs/{id}/{task}/hard")))
            .unwrap();
        refused.push("hard");
    }
    assert_has(&get(&format!("{logs}/a%20b")).body, &["fine"]);
    let listed = get(&logs).body;
    for name in refused {
        request(&format!("{logs}/{name}"), &[]).expect(403);
        assert!(!listed.contains(&format!("\"{name}\"")));
        assert_eq!(
            get(&format!("{node}/ws/v1/keddah/containers/{task}/logs?files={name}")).body,
            ""
        );
    }
    let pieces =
        get(&format!("{node}/ws/v1/keddah/containers/{task}/logs?files=absent/a%20b&offsets=0/-3"));
    assert_eq!(pieces.body, "1 2 3\nne\n");
}
