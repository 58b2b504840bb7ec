//! The cache never serves the wrong bytes.

use std::fs;

use keddah_model::*;
use keddah_storage::{self as storage, Settings};

use crate::harness::*;
use crate::servers::{FileServer, ScriptedServer};

#[tokio::test]
async fn a_new_timestamp_is_a_new_entry_and_the_old_one_stays_for_its_holders() {
    let node = Node::start(&[]);
    let path = node.host.scratch.write("data", "old");
    set_time(&path, 1000);
    let old = local(&path);
    let first = node.get(&old).await;
    fs::write(&path, "new").unwrap();
    let second = node.get(&local(&path)).await;
    assert_eq!([text(first.path()), text(second.path())], ["old", "new"]);
    assert!(!first.was_hit() && !second.was_hit());

    fs::remove_file(&path).unwrap();
    let again = node.get(&old).await;
    assert!(again.was_hit() && again.path() == first.path());
    let listed = node.cache.list();
    let summary: Vec<_> = listed
        .iter()
        .map(|entry| (entry.sha256.clone().unwrap(), entry.bytes, entry.hits, entry.containers))
        .collect();
    assert_eq!(summary, [(sha256(b"old"), 3, 1, 2), (sha256(b"new"), 3, 0, 1)]);
}

#[tokio::test]
async fn a_source_with_another_timestamp_fails_with_both_values() {
    let node = Node::start(&[]);
    let path = node.host.scratch.write("data", "x");
    set_time(&path, 1_738_310_400_123);
    let stale = LocalResource { timestamp: 1_738_310_400_122, ..local(&path) };
    let wording = format!(
        "Resource file:{} changed on src filesystem - expected: \"2025-01-31T08:00:00.122+0000\", \
         was: \"2025-01-31T08:00:00.123+0000\", current time: \"",
        path.display()
    );
    node.refuses(&stale, &[&wording]).await;

    let server = FileServer::start(&node.host.scratch);
    let url = format!("{}/data", server.url);
    assert_eq!(text(node.get(&at(&url, 1_738_310_400_123)).await.path()), "x");
    node.refuses(
        &at(&url, 1_738_310_399_000),
        &["changed on src filesystem", "07:59:59", "08:00:00"],
    )
    .await;
    node.wait_for_directories(1).await;
}

#[tokio::test]
async fn a_web_source_that_changes_during_the_download_is_refused() {
    let server = ScriptedServer::start(|request| {
        let second = if request.method == "GET" { 0 } else { 7 };
        request.answer(
            200,
            &format!("Last-Modified: Fri, 31 Jan 2025 08:00:0{second} GMT\r\n"),
            "x",
        );
    });
    let node = Node::start(&[]);
    let resource = at(&format!("{}/data", server.url), 1_738_310_400_000);
    node.refuses(&resource, &["changed on src filesystem", "08:00:00.000", "08:00:07.000"]).await;
    node.wait_for_directories(0).await;
}

#[tokio::test]
async fn a_file_that_changes_during_the_copy_is_refused() {
    let node = Node::start(&[]);
    let path = node.host.scratch.write("data", "");
    let file = fs::File::options().write(true).open(&path).unwrap();
    file.set_len(2 << 30).unwrap();
    set_time(&path, 1000);
    let change = async {
        let is_copying =
            || node.host.directories().iter().any(|partial| partial.join("data").exists());
        eventually("the copy has begun", is_copying).await;
        file.set_len(1).unwrap();
    };
    let resource = local(&path);
    tokio::join!(
        change,
        node.refuses(&resource, &["changed on src filesystem", "1970-01-01T00:00:01.000"])
    );
    node.wait_for_directories(0).await;
}

#[tokio::test]
async fn a_web_address_without_a_timestamp_is_reused_within_one_application_only() {
    let server =
        ScriptedServer::start(|request| request.answer(200, "", request.earlier.to_string()));
    let node = Node::start(&[]);
    let resource = at(&format!("{}/latest", server.url), 0);
    for (application, expected) in [(1, "0"), (1, "0"), (2, "1")] {
        assert_eq!(
            text(node.get_as("alice", application, &resource).await.unwrap().path()),
            expected
        );
    }
}

#[tokio::test]
async fn a_digest_is_a_hit_for_its_user_alone_and_is_verified() {
    let node = Node::start(&[]);
    let content = noise(3 * STAGING_CHUNK + 17);
    let resource = node.stage(1, "data", &content);
    assert!(fs::read(node.get(&resource).await.path()).unwrap() == content);
    let later = LocalResource { timestamp: 99, ..resource.clone() };
    assert!(node.get_as("alice", 2, &later).await.unwrap().was_hit());

    assert_says(&node.get_as("bob", 3, &resource).await.err().unwrap(), &["not staged"]);
    node.refuses(&scoped(&resource, Visibility::Public), &["not publicly accessible"]).await;
    assert!(!node.get(&scoped(&resource, Visibility::Application)).await.was_hit());

    let promised = node.stage(1, "other", b"promised");
    node.host
        .staged
        .lock()
        .unwrap()
        .insert((application(1), sha256(b"promised")), b"replaced".into());
    node.refuses(&promised, &[&sha256(b"promised"), &sha256(b"replaced")]).await;
    assert_eq!(text(node.get(&node.stage(1, "empty", b"")).await.path()), "");
    node.wait_for_directories(3).await;
}

#[tokio::test]
async fn a_path_that_holds_a_digest_is_versioned_by_content() {
    let node = Node::start(&[]);
    let name = |directory: &str| format!("{directory}/keddah-sha256-{}/data", sha256(b"right"));
    node.refuses(&node.file(&name("a"), "wrong"), &[&sha256(b"wrong")]).await;
    let directory = node.host.scratch.join(format!("keddah-sha256-{}/data", sha256(b"")));
    fs::create_dir_all(&directory).unwrap();
    node.refuses(&local(&directory), &["it is a directory"]).await;
    assert!(!node.get(&node.file(&name("b"), "right")).await.was_hit());
    assert!(node.get(&node.file(&name("c"), "right")).await.was_hit());
}

#[test]
fn a_destination_gets_exact_modes() {
    let host = Host::new(0);
    let settings = Settings::from_config(&config(&[])).unwrap();
    let destination =
        storage::Destination::connect(&settings, "alice", &settings.locate("/").unwrap()).unwrap();
    let path = |name: &str| host.scratch.join(name).into_os_string().into_string().unwrap();
    destination.make_dirs(&path("a/b"), 0o1777).unwrap();
    let mut upload = destination.create(&path("a/b/c.tmp"), 0o660).unwrap();
    upload.write_all(b"log").unwrap();
    upload.finish().unwrap();
    destination.rename(&path("a/b/c.tmp"), &path("a/b/c")).unwrap();
    assert_eq!([mode(path("a")), mode(path("a/b")), mode(path("a/b/c"))], [0o1777, 0o1777, 0o660]);
    assert_eq!(text(path("a/b/c")), "log");
}

#[tokio::test]
async fn the_nodes_binary_is_one_public_entry_whatever_the_request_says() {
    let node = Node::start(&[]);
    let resource = LocalResource { url: ResourceUrl::node_binary(), ..at("/x", 1) };
    let first = node.get(&resource).await;
    let second = node.get_as("bob", 2, &LocalResource { timestamp: 2, ..resource }).await.unwrap();
    assert!(second.was_hit() && first.path() == second.path());
    assert!(fs::read(first.path()).unwrap() == fs::read(node.host.scratch.join("keddah")).unwrap());
    assert_eq!(mode(first.path()), 0o555);
}
