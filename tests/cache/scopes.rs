//! Who gets which file, and where it lies.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;

use keddah_model::Visibility::{Application, Private, Public};
use keddah_node::cache::hidden_staging_advice;

use crate::harness::*;
use crate::servers::ScriptedServer;

#[tokio::test]
async fn each_scope_has_hadoops_layout_modes_and_sharing() {
    let node = Node::start(&[]);
    node.host.scratch.write("tree/sub/file", "x");
    let tree = local(&node.host.scratch.join("tree"));
    for (visibility, root, modes, hits) in [
        (Public, "filecache", [0o755, 0o555], [true, true]),
        (Private, "usercache/alice/filecache", [0o700, 0o500], [true, false]),
        (
            Application,
            "usercache/alice/appcache/application_1_0001/filecache",
            [0o700, 0o500],
            [false, false],
        ),
    ] {
        let resource = scoped(&tree, visibility);
        let lease = node.get(&resource).await;
        let numbered = lease.path().parent().unwrap();
        assert_eq!(numbered.parent().unwrap(), node.host.local_dirs[0].join(root));
        assert_eq!(mode(numbered), 0o755);
        assert_eq!([mode(lease.path().join("sub")), mode(lease.path().join("sub/file"))], modes);
        assert_eq!(text(lease.path().join("sub/file")), "x");
        let other_application = node.get_as("alice", 2, &resource).await.unwrap().was_hit();
        let other_user = node.get_as("bob", 3, &resource).await.unwrap().was_hit();
        assert_eq!([other_application, other_user], hits, "{visibility:?}");
    }
    node.cache.forget_application(application(1)).await;
    assert_eq!(node.cache.list().iter().filter(|entry| entry.visibility == Application).count(), 2);
}

#[tokio::test]
async fn public_needs_everyone_to_reach_and_read_it() {
    let node = Node::start(&[]);
    let scratch = &node.host.scratch;
    set_mode(&scratch.write("closed", "x"), 0o640);
    set_mode(&scratch.write("tree/closed", "x"), 0o600);
    let behind = scratch.write("home/open", "x");
    std::os::unix::fs::chown(scratch.join("home"), Some(scratch.user.uid), None).unwrap();
    set_mode(&scratch.join("home"), 0o700);
    symlink(&behind, scratch.join("link")).unwrap();
    fs::create_dir(scratch.join("links")).unwrap();
    symlink(&behind, scratch.join("links/link")).unwrap();

    for (name, reason) in [
        ("closed", "closed has mode 0640"),
        ("tree", "tree/closed has mode 0600"),
        ("home/open", "home has mode 0700"),
        ("link", "home has mode 0700"),
        ("links", "home has mode 0700"),
    ] {
        let resource = local(&scratch.join(name));
        let wording = "is not publicly accessible and as such cannot be part of the public cache.";
        node.refuses(&scoped(&resource, Public), &[wording, reason]).await;
        node.get(&resource).await;
    }
}

#[tokio::test]
async fn a_file_that_the_account_cannot_read_is_refused_with_advice() {
    let node = Node::start(&[]);
    let account = &node.host.scratch.user.name;
    for (name, advice) in [
        ("secret", format!("It is read as the account {account}")),
        (
            ".sparkStaging/application_1_0001/conf.zip",
            format!("containers run as {account}. Stage on HDFS"),
        ),
    ] {
        let resource = node.file(name, "x");
        set_mode(&node.host.scratch.join(name), 0);
        node.refuses(&resource, &["Permission denied", &advice]).await;
    }
    node.refuses(&at("/no/such/file", 1), &["No such file", "must exist on every node"]).await;
}

#[tokio::test]
async fn only_ordinary_files_are_sources() {
    let node = Node::start(&[]);
    let pipe = node.host.scratch.join("pipe");
    nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::all()).unwrap();
    for path in [pipe.to_str().unwrap(), "/dev/zero", "/proc/self/status"] {
        node.refuses(&at(path, 1), &["not an ordinary file"]).await;
    }
    let through_proc = format!("/proc/self/root{}", node.host.scratch.write("data", "x").display());
    node.refuses(&local(through_proc.as_ref()), &["symbolic links"]).await;
    node.refuses(&at("/tmp/..", 1), &["must end in the name"]).await;
    node.refuses(&at("ftp://127.0.0.1/a", 1), &["\"ftp\" is not supported"]).await;

    fs::create_dir(node.host.scratch.join("cycle")).unwrap();
    symlink(".", node.host.scratch.join("cycle/again")).unwrap();
    node.refuses(&local(&node.host.scratch.join("cycle")), &["symbolic links"]).await;
}

#[tokio::test]
async fn admins_limit_schemes_and_hosts_for_hits_and_redirects_too() {
    let elsewhere = ScriptedServer::start(|request| request.answer(200, "", "far"));
    let location = format!("Location: {}/a\r\n", elsewhere.url);
    let allowed = ScriptedServer::start(move |request| match request.path.as_str() {
        "/near" => request.answer(200, "", "near"),
        _ => request.answer(302, &location, ""),
    });
    let node = Node::start(&[]);
    let file = node.file("data", "x");
    node.get(&file).await;
    assert_eq!(text(node.get(&at(&format!("{}/moved", allowed.url), 0)).await.path()), "far");

    let limits = [
        ("keddah.localizer.allowed-schemes", "http"),
        ("keddah.localizer.allowed-hosts", &allowed.url["http://".len()..]),
    ];
    node.cache.reload(&config(&limits)).unwrap();
    node.refuses(&file, &["does not allow the scheme file", "keddah.localizer.allowed-schemes"])
        .await;
    for url in [format!("{}/b", elsewhere.url), format!("{}/moved-too", allowed.url)] {
        node.refuses(&at(&url, 0), &["does not allow the host", "keddah.localizer.allowed-hosts"])
            .await;
    }
    assert_eq!(text(node.get(&at(&format!("{}/near", allowed.url), 0)).await.path()), "near");
    assert_eq!(elsewhere.downloads("/"), 1);
}

#[tokio::test]
async fn a_login_in_a_url_is_sent_but_never_shown_or_made_public() {
    let server = ScriptedServer::start(|request| {
        let status =
            if request.headers.contains("authorization: basic bwu6c2vzyw1l") { 200 } else { 401 };
        request.answer(status, "", request.path.clone());
    });
    let node = Node::start(&[]);
    let url = format!("{}/a%20b%3F%25", server.url);
    node.refuses(&at(&url, 0), &["401"]).await;
    let with_login = at(&url.replace("//", "//me:sesame@"), 0);
    assert_eq!(text(node.get(&with_login).await.path()), "/a%20b%3F%25");
    assert!(!format!("{:?}", node.cache.list()).contains("sesame"));
    node.refuses(&scoped(&with_login, Public), &["not publicly accessible", "login"]).await;
}

#[test]
fn hidden_staging_is_explained_only_when_it_is_hidden() {
    let advice = |url: &str| {
        let resources = BTreeMap::from([("link".to_owned(), at(url, 1))]);
        hidden_staging_advice(&resources, |path| path.starts_with("/tmp"))
    };
    assert_says(
        &advice("/tmp/me/.sparkStaging/app/a.zip").unwrap(),
        &["/tmp/me/.sparkStaging is hidden"],
    );
    assert_eq!(advice("/home/me/.sparkStaging/app/a.zip"), None);
    assert_eq!(advice("hdfs://main/tmp/.sparkStaging/app/a.zip"), None);
    assert_eq!(advice("/tmp/a.zip"), None);
}
