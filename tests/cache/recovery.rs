//! Kills and restarts.

use std::fs;

use serde_json::{Value, json};

use keddah_model::*;
use keddah_store::Change;

use crate::harness::*;
use crate::servers::ScriptedServer;

/// The first download stops half way.
fn server_that_stalls_once() -> ScriptedServer {
    ScriptedServer::start(|request| {
        request.begin(200, "", 1 << 20);
        let content = noise(1 << 20);
        request.send(&content[..1 << 19]);
        if request.earlier == 0 { request.hang() } else { request.send(&content[1 << 19..]) }
    })
}

async fn half_is_written(host: &Host) {
    let is_half = |partial: &std::path::PathBuf| {
        fs::metadata(partial.join("data")).is_ok_and(|file| file.len() > 0)
    };
    eventually("half is written", || host.directories().iter().any(is_half)).await;
}

#[tokio::test]
async fn a_worker_killed_half_way_leaves_no_partial_entry() {
    let (server, node) = (server_that_stalls_once(), Node::start(&[]));
    let resource = at(&format!("{}/data", server.url), 1);
    let kill = async {
        half_is_written(&node.host).await;
        node.host.workers.lock().unwrap()[0].kill().unwrap();
    };
    let (lease, ()) = tokio::join!(node.get(&resource), kill);
    assert!(fs::read(lease.path()).unwrap() == noise(1 << 20));
    node.wait_for_directories(1).await;
}

#[tokio::test]
async fn a_restart_keeps_entries_and_leases_and_clears_the_rest() {
    let (server, host) = (server_that_stalls_once(), Host::new(1));
    let node = host.start(&[]);
    let [kept, held, vanished] = ["kept", "held", "vanished"].map(|name| node.file(name, name));
    let kept = scoped(&kept, Visibility::Public);
    node.get(&kept).await;
    node.get(&kept).await;
    let held_path = node.get(&held).await.path().to_owned();
    fs::remove_dir_all(node.get(&vanished).await.path().parent().unwrap()).unwrap();
    let interrupted = at(&format!("{}/data", server.url), 1);
    tokio::select! {
        _ = node.get(&interrupted) => panic!("half a file was localized"),
        () = async { half_is_written(&host).await; node.cache.stop().await } => {}
    }
    // What a kill between the rename and the record leaves.
    let unrecorded = host.scratch.write("disk0/filecache/77/kept", "never recorded");
    std::os::unix::fs::chown(unrecorded.parent().unwrap(), Some(host.scratch.user.uid), None)
        .unwrap();
    // What a run leaves whose clock was far ahead.
    let ahead = host.scratch.write("disk0/filecache/9000000000000000_tmp/kept", "half");
    std::os::unix::fs::chown(ahead.parent().unwrap(), Some(host.scratch.user.uid), None).unwrap();
    assert_eq!(host.directories().len(), 5);

    let node = host.open(&[]);
    let lease = node.cache.retake(&held_path).unwrap();
    assert!(node.cache.retake(&unrecorded).is_none());
    node.cache.start();
    node.wait_for_directories(2).await;
    let again = node.get(&kept).await;
    assert!(again.was_hit() && text(again.path()) == "kept");
    assert_eq!(node.cache.list().iter().map(|entry| entry.hits).collect::<Vec<_>>(), [2, 0]);

    drop(again);
    node.cache.evict_from(&host.local_dirs[0], u64::MAX).await;
    assert_eq!((host.directories().len(), text(lease.path())), (1, "held".into()));
    assert!(fs::read(node.get(&interrupted).await.path()).unwrap() == noise(1 << 20));
}

#[tokio::test]
async fn after_a_reboot_only_entries_that_reached_the_disk_are_trusted() {
    let host = Host::new(1);
    let node = host.start(&[]);
    let resources = ["flushed", "unflushed"].map(|name| node.file(name, name));
    for resource in &resources {
        node.get(resource).await;
    }
    node.cache.stop().await;
    let store = host.store();
    for (mut record, boot) in store
        .all::<Value>("cache")
        .unwrap()
        .into_iter()
        .zip([Value::Null, json!("an earlier boot")])
    {
        assert!(record["unflushed_in"].is_string());
        record["unflushed_in"] = boot;
        store.apply([Change::put("cache", &record["number"], &record)]).unwrap();
    }
    let node = host.start(&[]);
    node.wait_for_directories(1).await;
    assert!(node.get(&resources[0]).await.was_hit());
    assert!(!node.get(&resources[1]).await.was_hit());
}

#[tokio::test]
async fn an_entry_deleted_by_hand_is_fetched_again() {
    let node = Node::start(&[]);
    let resource = node.file("data", "x");
    fs::remove_file(node.get(&resource).await.path()).unwrap();
    let lease = node.get(&resource).await;
    assert!(!lease.was_hit() && text(lease.path()) == "x");
    node.wait_for_directories(1).await;
}

#[tokio::test]
async fn an_entry_that_was_emptied_cut_short_or_changed_is_fetched_again() {
    let node = Node::start(&[]);
    let resource = node.file("data", "whole");
    for harmed in ["", "who", "WHOLE"] {
        let path = node.get(&resource).await.path().to_owned();
        fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
        fs::write(&path, harmed).unwrap();
        // Two writes within one tick of the kernel's clock would bear the same time.
        fs::File::open(&path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        let lease = node.get(&resource).await;
        assert!(!lease.was_hit() && text(lease.path()) == "whole", "{harmed:?}");
    }
    assert!(node.get(&resource).await.was_hit());
}
