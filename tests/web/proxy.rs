//! Tracking URLs.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use keddah_model::*;
use keddah_wire::*;

use super::*;

/// Redirects `/` to `/jobs/`, and otherwise answers with the request's head.
fn serve_application_page() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            let head: Vec<_> = BufReader::new(&stream)
                .lines()
                .map(Result::unwrap)
                .take_while(|line| !line.is_empty())
                .collect();
            let status = match head[0].starts_with("GET / ") {
                true => format!("302 Found\r\nLocation: http://127.0.0.1:{port}/jobs/"),
                false => "200 OK\r\nSet-Cookie: planted=1".to_owned(),
            };
            write!(
                stream,
                "HTTP/1.1 {status}\r\nConnection: close\r\n\r\n{}",
                head.join("\n").to_lowercase()
            )
            .unwrap();
        }
    });
    port
}

/// Registers an unmanaged AM, and returns the application's tracking URL.
async fn application_with_page(cluster: &Cluster, url: String) -> String {
    let login = Login { user: User::current().name, token: None };
    let client = ApplicationClient(Channel::new(
        vec![cluster.setting("yarn.resourcemanager.address")],
        login,
    ));
    let id = client.new_application(&()).await.unwrap().id;
    let submission = Submission {
        unmanaged: true,
        ..Submission::new(id, LaunchContext::default(), Resource::default())
    };
    client.submit(&submission).await.unwrap();
    let report = client.application_report(&id).await.unwrap();
    let scheduler = vec![cluster.setting("yarn.resourcemanager.scheduler.address")];
    let master = MasterClient(Channel::new(scheduler, Login::with_token(report.am_token.unwrap())));
    master
        .register_master(&RegisterMaster { tracking_url: url, ..Default::default() })
        .await
        .unwrap();
    client.application_report(&id).await.unwrap().tracking_url
}

#[tokio::test]
async fn an_applications_page_gets_neither_credentials_nor_our_origin() {
    let cluster = Cluster::start(&[]);
    let tracking_url =
        application_with_page(&cluster, format!("127.0.0.1:{}", serve_application_page())).await;
    let browser = [
        "--location",
        "--cookie",
        "",
        "--header",
        "Cookie: session=private",
        "--write-out",
        "\n%{url_effective}",
    ];
    let page = request(&tracking_url, &browser).expect(200);
    let (seen_by_application, address) = page.body.rsplit_once('\n').unwrap();
    assert!(seen_by_application.starts_with("get /jobs/ "), "{page:#?}");
    assert!(!seen_by_application.contains("cookie") && !page.head.contains("planted"), "{page:#?}");
    assert!(
        address.ends_with("/jobs/") && !address.starts_with(&(web(&cluster) + "/")),
        "{address}"
    );

    // Without the ticket, the second port sends a browser back to be checked.
    assert_has(
        &request(address, &[]).expect(307).head,
        &[&format!("location: {tracking_url}jobs/")],
    );
}

#[tokio::test]
async fn a_tracking_url_does_not_borrow_the_resourcemanagers_identity() {
    let cluster = Cluster::start(&[]);
    let containers = node_web(&cluster) + "/ws/v1/node/containers";
    get(&containers);
    let page = request(
        &application_with_page(&cluster, containers).await,
        &["--location", "--cookie", ""],
    );
    assert_has(&page.expect(403).body, &["log token"]);

    let page =
        request(&application_with_page(&cluster, "javascript://alert(1)".to_owned()).await, &[]);
    assert_has(&page.expect(307).head, &["location: /cluster/app/application_"]);
}
