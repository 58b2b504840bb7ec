//! Sharing, bounds, deadlines and retries.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier, Mutex};

use futures_util::future::join_all;
use keddah_model::*;

use crate::harness::*;
use crate::servers::{FileServer, ScriptedServer};

#[tokio::test]
async fn two_hundred_requests_share_one_download_from_a_real_server() {
    let node = Node::start(&[]);
    node.python("import tarfile; open('file', 'w').write('x'); t = tarfile.open('a.tgz', 'w:gz'); t.add('file'); t.close()");
    let server = FileServer::start(&node.host.scratch);
    let timestamp = local(&node.host.scratch.join("a.tgz")).timestamp;
    let resource = archive(at(&format!("{}/a.tgz", server.url), timestamp));
    let leases = join_all((0..200).map(|_| node.get(&resource))).await;
    assert!(leases.iter().all(|lease| text(lease.path().join("file")) == "x"));
    assert_eq!(leases.iter().filter(|lease| !lease.was_hit()).count(), 1);
    assert_eq!(server.downloads("/a.tgz"), 1);
}

#[tokio::test]
async fn ending_the_first_waiter_does_not_fail_the_rest() {
    let node = Node::start(&[]);
    let content = noise(3 * STAGING_CHUNK);
    let resource = node.stage(1, "data", &content);
    node.stage(2, "data", &content);
    let gate = node.host.staging_gate.write().await;
    let second = async {
        eventually("the first has begun", || node.host.directories().len() == 1).await;
        node.get_as("alice", 2, &resource).await
    };
    let first = async {
        tokio::select! {
            _ = node.get(&resource) => panic!("the download got past the gate"),
            () = eventually("both wait", || node.cache.list().iter().any(|entry| entry.containers == 2)) => {}
        }
        node.host.staged.lock().unwrap().retain(|(reader, _), _| *reader != application(1));
        drop(gate);
    };
    let ((), lease) = tokio::join!(first, second);
    assert!(std::fs::read(lease.unwrap().path()).unwrap() == content);
    assert_eq!(node.host.workers.lock().unwrap().len(), 1);
}

#[tokio::test]
async fn a_download_that_nobody_wants_ends_and_leaves_nothing() {
    let gone = Arc::new(AtomicUsize::new(0));
    let server = ScriptedServer::start({
        let gone = gone.clone();
        move |request| {
            request.begin(200, "", 1 << 20);
            request.send([0; 1000]);
            request.hang();
            gone.fetch_add(1, SeqCst);
        }
    });
    let node = Node::start(&[]);
    let resource = at(&format!("{}/data", server.url), 0);
    let shows_progress = || {
        node.cache
            .list()
            .iter()
            .any(|entry| entry.state == CacheEntryState::Downloading && entry.bytes == 1000)
    };
    tokio::select! {
        _ = node.get(&resource) => panic!("half a file was localized"),
        () = eventually("progress shows", shows_progress) => {}
    }
    eventually("the connection is closed", || gone.load(SeqCst) == 1).await;
    node.wait_for_directories(0).await;

    let of_application = scoped(&resource, Visibility::Application);
    let forget = async {
        eventually("progress shows", shows_progress).await;
        node.cache.forget_application(application(1)).await;
        assert_eq!(node.host.directories().len(), 0);
    };
    tokio::join!(node.refuses(&of_application, &["its application has ended"]), forget);
}

#[tokio::test]
async fn passing_errors_are_retried_and_lasting_ones_are_not() {
    let server = ScriptedServer::start(|request| match (request.path.as_str(), request.earlier) {
        ("/missing", _) => request.answer(404, "", ""),
        ("/down", _) | ("/flaky", 0) => request.answer(503, "", ""),
        ("/flaky", 1) | ("/cut.tgz", _) => {
            request.begin(200, "", 100);
            request.send("part");
        }
        _ => request.answer(200, "", "whole"),
    });
    let node = Node::start(&[]);
    let resource = |name: &str| at(&format!("{}/{name}", server.url), 0);
    assert_eq!(text(node.get(&resource("flaky")).await.path()), "whole");
    node.refuses(&resource("missing"), &["404 Not Found", "Check the path"]).await;
    node.refuses(&resource("down"), &["503", "tried 3 times"]).await;
    node.refuses(&archive(resource("cut.tgz")), &["tried 3 times"]).await;
    assert_eq!(["/flaky", "/missing", "/down"].map(|path| server.downloads(path)), [3, 1, 3]);

    node.refuses(&resource("missing"), &["404"]).await;
    assert_eq!(server.downloads("/missing"), 2, "a failure must not be cached");
    node.wait_for_directories(1).await;
}

#[tokio::test]
async fn silent_and_endless_sources_meet_their_deadlines() {
    let server = ScriptedServer::start(|request| request.hang());
    let resource = at(&format!("{}/data", server.url), 0);
    let node = Node::start(&[
        ("keddah.localizer.idle-timeout", "300ms"),
        ("keddah.localizer.attempts", "2"),
    ]);
    node.refuses(&resource, &["nothing arrived for 300ms", "tried 2 times"]).await;
    node.cache.reload(&config(&[("keddah.localizer.timeout", "300ms")])).unwrap();
    node.refuses(&resource, &["not complete after 300ms", "keddah.localizer.timeout"]).await;
    node.wait_for_directories(0).await;
}

#[tokio::test]
async fn sources_that_hang_hold_up_no_other() {
    let server = ScriptedServer::start(|request| match request.path.as_str() {
        "/fine" => request.answer(200, "", "fine"),
        _ => request.hang(),
    });
    let node = Node::start(&[("keddah.localizer.idle-timeout", "1h")]);
    let hanging: Vec<_> =
        (0..6).map(|index| at(&format!("{}/hang{index}", server.url), 0)).collect();
    let others = async {
        eventually("all places are taken", || server.downloads("/hang") >= 4).await;
        node.get(&node.file("data", "x")).await;
        node.get(&at(&format!("{}/fine", server.url), 0)).await;
    };
    tokio::select! {
        _ = join_all(hanging.iter().map(|resource| node.get(resource))) => panic!("nothing was sent"),
        () = others => {}
    }
}

#[tokio::test]
async fn downloads_run_in_parallel_up_to_the_bound() {
    let (pair, open_and_peak) = (Barrier::new(2), Arc::new(Mutex::new((0, 0))));
    let server = ScriptedServer::start({
        let counts = open_and_peak.clone();
        move |request| {
            let count = |change: i32| {
                let mut counts = counts.lock().unwrap();
                *counts = (counts.0 + change, counts.1.max(counts.0 + change));
            };
            count(1);
            pair.wait();
            std::thread::sleep(std::time::Duration::from_millis(100));
            count(-1);
            request.answer(200, "", "x");
        }
    });
    let node = Node::start(&[("keddah.localizer.max-downloads", "4")]);
    let resources: Vec<_> = (0..8).map(|index| at(&format!("{}/{index}", server.url), 0)).collect();
    join_all(resources.iter().map(|resource| node.get(resource))).await;
    assert_eq!(open_and_peak.lock().unwrap().1, 2);
}

#[tokio::test]
async fn s3_asks_a_metadata_service_only_when_an_admin_names_it() {
    let server = ScriptedServer::start(|request| {
        match request.path.as_str() {
        "/latest/api/token" => request.answer(200, "", "token"),
        "/latest/meta-data/iam/security-credentials/" => request.answer(200, "", "role"),
        "/latest/meta-data/iam/security-credentials/role" => request.answer(
            200,
            "",
            r#"{"AccessKeyId":"ofinstance","SecretAccessKey":"s","Token":"t","Expiration":"2999-01-01T00:00:00Z"}"#,
        ),
        _ => {
            let signer = if request.headers.contains("credential=ofinstance/") { "instance" } else { "other" };
            request.answer(200, "ETag: \"1\"\r\nLast-Modified: Thu, 01 Jan 1970 00:00:01 GMT\r\n", signer);
        }
    }
    });
    let endpoint = ("fs.s3a.endpoint", server.url.as_str());
    let node = Node::start(&[endpoint]);
    let resource = at("s3a://bucket/key", 1000);
    node.refuses(&resource, &["no credentials for S3", "fs.s3a.access.key"]).await;
    assert_eq!(node.host.workers.lock().unwrap().len(), 0, "nothing may be asked at all");

    node.cache
        .reload(&config(&[endpoint, ("keddah.s3.instance-metadata-url", &server.url)]))
        .unwrap();
    assert_eq!(text(node.get(&resource).await.path()), "instance");
}
