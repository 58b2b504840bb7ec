use serde_json::json;

use super::*;
use crate::model::ContainerId;

/// A row of format 1, with no two fields alike.
fn row(sequence: u32) -> serde_json::Value {
    json!({
        "id": format!("container_e03_17_0004_02_{sequence:06}"), "node": "worker1:8041",
        "node_http_port": 8042, "resource": {"memory_mb": 512, "vcores": 5, "custom": {"gpu": 6}},
        "priority": 7, "request_id": 8, "label": "fast", "version": 9, "is_master": true,
        "created_at": 10, "phase": "OnNode", "delivered": false,
        "stop": {"at": 11, "code": -102, "diagnostics": "preempted"},
        "end": {"at": 12, "code": 13, "diagnostics": "a \"quoted\",\n] text"},
        "usage": {"peak_memory_bytes": 14, "cpu_seconds": 1.5, "throttled_seconds": null, "limits_hit": ["logs"]},
    })
}

fn record(sequence: u32) -> ContainerRecord {
    serde_json::from_value(row(sequence)).unwrap()
}

fn put(sequence: u32) -> Write {
    Write::Container(record(sequence).id, Some(Box::new(record(sequence))))
}

/// One run, which stores `writes`. Returns the containers that it found.
async fn run(directory: &Path, writes: Vec<Write>) -> Vec<ContainerRecord> {
    let (mut journal, saved) = Journal::open(directory).unwrap();
    let (mark, mut progress) = (journal.append(writes), journal.progress.clone());
    progress.wait_for(|progress| progress.stored >= mark).await.unwrap();
    drop(journal);
    progress.wait_for(|_| false).await.ok();
    saved.containers.into_values().collect()
}

#[tokio::test]
async fn the_last_entry_of_a_container_counts() {
    let directory = tempfile::tempdir().unwrap();
    let changed = ContainerRecord { delivered: true, stop: None, usage: None, ..record(2) };
    run(directory.path(), vec![put(1), put(2), put(3)]).await;
    let change = Write::Container(changed.id, Some(Box::new(changed.clone())));
    run(directory.path(), vec![change, Write::Container(record(1).id, None)]).await;
    assert_eq!(run(directory.path(), Vec::new()).await, [changed, record(3)]);
}

#[tokio::test]
async fn the_end_of_a_sweep_drops_only_what_came_before_its_beginning() {
    let directory = tempfile::tempdir().unwrap();
    run(directory.path(), vec![put(1)]).await;
    run(directory.path(), vec![put(2), Write::EndOfSweep, put(3)]).await;
    let twice = vec![put(4), Write::EndOfSweep, put(5), Write::EndOfSweep, put(6)];
    assert_eq!(run(directory.path(), twice).await, [2, 3].map(record));
    assert_eq!(run(directory.path(), Vec::new()).await, [5, 6].map(record));
}

#[tokio::test]
async fn containers_of_format_1_open_whole_and_once() {
    let directory = tempfile::tempdir().unwrap();
    let old = rusqlite::Connection::open(directory.path().join("resourcemanager.db")).unwrap();
    let schema =
        "CREATE TABLE records (kind TEXT NOT NULL, key TEXT NOT NULL, record TEXT NOT NULL,
        PRIMARY KEY (kind, key)) WITHOUT ROWID; PRAGMA user_version = 1";
    old.execute_batch(schema).unwrap();
    for row in [1, 2].map(row) {
        let values = (row["id"].as_str(), row.to_string());
        old.execute("INSERT INTO records VALUES ('container', ?, ?)", values).unwrap();
    }
    drop(old);
    let first: ContainerId = "container_e03_17_0004_02_000001".parse().unwrap();
    let found = run(directory.path(), vec![Write::Container(first, None)]).await;
    assert_eq!(found, [1, 2].map(record));
    assert_eq!(run(directory.path(), Vec::new()).await, [record(2)]);
}
