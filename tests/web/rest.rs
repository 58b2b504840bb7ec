use super::*;

fn submit(api: &str, more: Value) -> String {
    let id = text(
        &request(&format!("{api}/apps/new-application"), &["--request", "POST"]).expect(200).json()
            ["application-id"],
    );
    let mut body = json!({"application-id": id, "max-app-attempts": "1", "resource": {"memory": "64", "vCores": 1}});
    body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    let reply = send_json("POST", &format!("{api}/apps"), &body).expect(202);
    assert_has(&reply.head, &[&format!("location: {api}/apps/{id}")]);
    id
}

#[test]
fn an_application_is_submitted_watched_and_killed() {
    let cluster = Cluster::start(&[]);
    let api = api(&cluster);
    let file = cluster.scratch.write("cluster/shared/a b+c", "shipped");
    let modified =
        file.metadata().unwrap().modified().unwrap().duration_since(std::time::UNIX_EPOCH).unwrap();
    let source = json!({
        "resource": format!("file://{}", file.display()).replace(' ', "%20"),
        "type": "FILE",
        "visibility": "APPLICATION",
        "timestamp": modified.as_millis() as u64,
    });
    let id = submit(
        &api,
        json!({
            "application-name": "by-rest",
            "application-tags": {"tag": "one"},
            "am-container-spec": {
                "local-resources": {"entry": [{"key": "data", "value": source}]},
                "environment": {"entry": {"key": "WORD", "value": "hello"}},
                "commands": {"command": "echo $WORD $(cat data) >'<LOG_DIR>/stdout'; sleep 600"},
            },
        }),
    );
    let logs = ["logs", &id, "-c", "1", "--file", "stdout"];
    wait_for("the AM's output", || {
        (cluster.keddah(&logs).run().stdout == "hello shipped\n").then_some(())
    });

    let app = &get(&format!("{api}/apps/{id}")).json()["app"];
    assert_eq!(
        [&app["name"], &app["state"], &app["allocatedMB"], &app["applicationTags"]],
        [&json!("by-rest"), &json!("ACCEPTED"), &json!(64), &json!("one")]
    );
    assert_has(&get(&text(&app["amContainerLogs"])).body, &["stdout"]);
    assert_eq!(get(&format!("{api}/metrics")).json()["clusterMetrics"]["allocatedMB"], 64);

    let state = format!("{api}/apps/{id}/state");
    send_json("PUT", &state, &json!({"state": "RUNNING"})).expect(400);
    wait_for("the kill", || {
        (send_json("PUT", &state, &json!({"state": "KILLED"})).status == 200).then_some(())
    });
    assert_eq!(get(&state).json(), json!({"state": "KILLED"}));
}

#[test]
fn applications_are_filtered_and_mistakes_are_named() {
    let cluster = Cluster::start(&[]);
    let api = api(&cluster);
    let (good, _) = run_job(&cluster, &["--name", "good"], "true");
    let (bad, _) = run_job(&cluster, &[], "false");
    let waiting = submit(
        &api,
        json!({"unmanaged-AM": "true", "application-type": "OTHER", "application-tags": {"tag": ["x", "y"]}}),
    );
    let ids = |query: &str| -> Vec<String> {
        let reply = get(&format!("{api}/apps?{query}")).json();
        reply["apps"]["app"].as_array().into_iter().flatten().map(|app| text(&app["id"])).collect()
    };
    assert_eq!(ids("states=finished,killed"), [bad.as_str(), &good]);
    assert_eq!(ids("finalStatus=SUCCEEDED&limit=1"), [good.as_str()]);
    assert_eq!(ids("name=good&queue=default"), [good.as_str()]);
    assert_eq!(ids("applicationTypes=other&applicationTags=y"), [waiting.as_str()]);
    assert_eq!(ids("finishedTimeBegin=1").len(), 2);
    assert_eq!(ids("user=no-one").len(), 0);

    for (route, status, message) in [
        ("apps?states=ASLEEP", 400, "ASLEEP"),
        ("apps?limit=0", 400, "limit"),
        ("apps/nonsense", 400, "not an application id"),
        ("apps/application_1_0001", 404, "application_1_0001"),
        ("nodes/nowhere:1", 404, "nowhere:1"),
    ] {
        let reply = request(&format!("{api}/{route}"), &[]).expect(status).json();
        assert_has(&text(&reply["RemoteException"]["message"]), &[message]);
    }
    assert_has(
        &send_json("POST", &format!("{api}/apps"), &json!({})).expect(400).body,
        &["application-id"],
    );
}

#[test]
fn both_daemons_serve_metrics() {
    let cluster = Cluster::start(&[]);
    run_job(&cluster, &[], "true");
    for daemon in [web(&cluster), node_web(&cluster)] {
        let reply = get(&format!("{daemon}/metrics"));
        assert_has(&reply.head, &["application/openmetrics-text"]);
        assert!(
            reply.body.contains("\nkeddah_") && reply.body.ends_with("# EOF\n"),
            "{}",
            reply.body
        );
    }
}
