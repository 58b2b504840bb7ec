//! Room on the disks.

use std::fs;
use std::path::PathBuf;

use keddah_model::*;
use keddah_test_support::SmallDisk;

use crate::harness::*;

const TARGET: &str = "yarn.nodemanager.localizer.cache.target-size-mb";

fn megabyte(node: &Node, name: &str) -> LocalResource {
    node.file(name, vec![0; 1_000_000])
}

fn names(node: &Node) -> Vec<String> {
    node.cache.list().iter().map(|entry| entry.url.rsplit('/').next().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn the_least_recently_used_goes_first_and_never_one_in_use() {
    let node = Node::start(&[(TARGET, "3")]);
    let [held, old, used_again, new] =
        ["held", "old", "used-again", "new"].map(|name| megabyte(&node, name));
    let lease = node.get(&held).await;
    for resource in [&used_again, &scoped(&old, Visibility::Public), &used_again, &new] {
        node.get(resource).await;
    }
    assert_eq!(names(&node), ["held", "used-again", "new"]);
    node.wait_for_directories(3).await;

    node.cache.reload(&config(&[(TARGET, "0")])).unwrap();
    node.wait_for_directories(1).await;
    assert!(lease.path().exists());
    drop(lease);
    node.wait_for_directories(0).await;
}

#[tokio::test]
async fn pressure_on_one_disk_evicts_only_there() {
    let node = Host::new(2).start(&[]);
    let [first, second] = [0, 1].map(|disk| node.host.local_dirs[disk].clone());
    node.cache.set_good_dirs(vec![second]);
    node.get(&megabyte(&node, "elsewhere")).await;
    node.cache.set_good_dirs(vec![first.clone()]);
    let _held = node.get(&megabyte(&node, "held")).await;
    for name in ["old", "new"] {
        node.get(&megabyte(&node, name)).await;
    }
    assert!(node.cache.evict_from(&first, 1).await >= 1_000_000);
    assert_eq!(names(&node), ["elsewhere", "held", "new"]);
    node.cache.evict_from(&first, u64::MAX).await;
    assert_eq!((names(&node).len(), node.host.directories().len()), (2, 2));

    node.cache.set_good_dirs(Vec::new());
    node.refuses(&megabyte(&node, "more"), &["no usable local directory"]).await;
}

#[tokio::test]
async fn a_full_disk_evicts_or_fails_cleanly() {
    let host = Host::new(1);
    let Some(_disk) = SmallDisk::at(&host.local_dirs[0], 4) else { return };
    let node = host.start(&[]);
    let [first, second] = ["first", "second"].map(|name| node.file(name, noise(3 << 20)));
    let held = node.get(&first).await;
    node.refuses(&second, &["No space left on device", "Free some space"]).await;
    assert_eq!(host.directories().len(), 1);

    drop(held);
    assert!(fs::read(node.get(&second).await.path()).unwrap() == noise(3 << 20));
    assert_eq!(names(&node), ["second"]);
}

#[tokio::test]
async fn new_entries_go_to_the_disk_with_the_most_room() {
    let host = Host::new(2);
    let Some(_disks) =
        SmallDisk::at(&host.local_dirs[0], 9).zip(SmallDisk::at(&host.local_dirs[1], 8))
    else {
        return;
    };
    let node = host.start(&[]);
    for (index, disk) in [0, 1, 0, 1].into_iter().enumerate() {
        let lease = node.get(&node.file(&index.to_string(), vec![1; 2 << 20])).await;
        assert!(lease.path().starts_with(&host.local_dirs[disk]), "{}", lease.path().display());
    }
}

#[tokio::test]
async fn a_disk_that_cannot_be_written_costs_no_download() {
    let node = Host::new(2).start(&[]);
    node.get(&node.file("makes the directories", "x")).await;
    let roots: Vec<PathBuf> =
        node.host.local_dirs.iter().map(|dir| dir.join("usercache/alice/filecache")).collect();
    for (broken, sound) in [(0, 1), (1, 0)] {
        set_mode(&roots[broken], 0o555);
        set_mode(&roots[sound], 0o755);
        assert!(
            node.get(&node.file(&broken.to_string(), "x")).await.path().starts_with(&roots[sound])
        );
    }
    set_mode(&roots[0], 0o555);
    node.refuses(&node.file("nowhere", "x"), &["the node cannot write to", "check that disk"])
        .await;
    roots.iter().for_each(|root| set_mode(root, 0o755));
}
