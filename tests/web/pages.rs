use super::*;

#[test]
fn what_a_job_says_stays_text_on_every_page() {
    const MARKUP: &str = "<img src=x onerror=\"alert(1)\">";
    let cluster = Cluster::start(&[]);
    cluster.scratch.write(MARKUP, "");
    let variable = format!("NOTE={MARKUP}");
    let options =
        ["--name", MARKUP, "--env", &variable, "--env", "MY_SECRET=hunter2", "--file", MARKUP];
    let (id, task) =
        run_job(&cluster, &options, r#"echo "$NOTE" >&2; echo >"$LOG_DIRS/$NOTE"; exit 1"#);
    let (web, node) = (web(&cluster), node_web(&cluster));
    let pages = [
        format!("{web}/cluster"),
        format!("{web}/cluster/apps?q=%3Cimg"),
        format!("{web}/cluster/app/{id}"),
        format!("{node}/node/cache"),
        format!("{node}/node/container/{task}"),
        format!("{node}/node/containerlogs/{task}/anyone/stderr?start=-4096"),
        format!("{web}/cluster/app/%3Cimg"),
    ];
    for url in pages {
        let page = request(&url, &[]);
        assert_has(&page.head, &["content-type: text/html", "default-src 'none'"]);
        assert!(
            page.body.contains("&#60;img") && !page.body.contains("<img"),
            "{url}: {}",
            page.body
        );
        assert!(!page.body.contains("hunter2"), "{url}: {}", page.body);
    }
}

#[test]
fn applications_are_searched_and_paged() {
    let cluster = Cluster::start(&[]);
    let api = api(&cluster);
    for number in 1..=53 {
        let id = request(&format!("{api}/apps/new-application"), &["--request", "POST"]).json()["application-id"].clone();
        let name = if number == 7 { "Needle".to_owned() } else { format!("hay & {number}") };
        send_json(
            "POST",
            &format!("{api}/apps"),
            &json!({"application-id": id, "application-name": name, "unmanaged-AM": true}),
        )
        .expect(202);
    }
    let page = |query: &str| get(&format!("{}/cluster/apps{query}", web(&cluster))).body;
    let rows = |page: &str| page.matches("href=\"/cluster/app/").count();
    let first = page("?q=hay+%26");
    assert_has(&first, &["1 to 50 of 52", "hay &#38; 53"]);
    let second = page(&link(&first, "page=2"));
    assert_eq!((rows(&first), rows(&second)), (50, 2));
    assert_eq!(rows(&page("?q=needle&state=ACCEPTED")), 1);
    assert_eq!(rows(&page("?q=needle&state=FAILED")), 0);
}
