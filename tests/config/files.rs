use keddah_test_support::RunToEnd;

use crate::{Conf, MEMORY, site};

const HOME: &str = "yarn.nodemanager.user-home-dir";

#[test]
fn saved_files_give_the_values_of_a_clean_one() {
    let clean = site(&[(HOME, "/home/zoë"), (MEMORY, "8192")]);
    let declared =
        |encoding: &str| format!("<?xml version=\"1.0\" encoding=\"{encoding}\"?>\n{clean}");
    let utf16 = |text: String, bytes: fn(u16) -> [u8; 2]| {
        text.encode_utf16().flat_map(bytes).collect::<Vec<u8>>()
    };
    let latin1 = |text: String| text.chars().map(|c| c as u8).collect::<Vec<u8>>();
    for (form, bytes) in [
        ("byte-order mark", format!("\u{feff}{}", declared("UTF-8")).into_bytes()),
        ("CRLF", clean.replace('\n', "\r\n").into_bytes()),
        ("CR", clean.replace('\n', "\r").into_bytes()),
        ("Latin-1", latin1(declared("ISO-8859-1"))),
        ("Windows-1252", latin1(declared("windows-1252"))),
        ("UTF-16 with a stale declaration", utf16(format!("\u{feff}{}", declared("UTF-8")), u16::to_le_bytes)),
        ("UTF-16 with no mark", utf16(declared("UTF-16"), u16::to_be_bytes)),
        ("UTF-8 declared as UTF-16", declared("utf-16").into_bytes()),
        ("blank lines first", format!("\n  \n{}", declared("UTF-8")).into_bytes()),
        ("padding", clean.replace("<value>", "<value>\n\t\u{a0}").replace("</name>", " \n</name>").into_bytes()),
        ("comments and CDATA", clean.replace("8192", "<!-- all -->81<![CDATA[92]]>").into_bytes()),
        ("an entity", format!("<!DOCTYPE configuration [<!ENTITY size '8192'>]>{}", clean.replace("8192", "&size;")).into_bytes()),
        ("attributes", format!("<configuration><property name='{HOME}' value='/home/zoë'/><property name='{MEMORY}' value='8192'/></configuration>").into_bytes()),
    ] {
        let conf = Conf::of(bytes);
        assert_eq!([&conf.show(HOME)[0], &conf.show(MEMORY)[0]], ["/home/zoë", "8192"], "{form}");
    }
}

#[test]
fn broken_files_are_errors_with_their_line() {
    let clean = site(&[(HOME, "/home/zoë"), (MEMORY, "8192")]);
    let undeclared_latin1: Vec<u8> = clean.chars().map(|c| c as u8).collect();
    let replaced = |from: &str, to: &str| clean.replace(from, to).into_bytes();
    for (bytes, expected) in [
        (
            clean.bytes().flat_map(|byte| [byte, 0]).collect(),
            "yarn-site.xml:1: this line is not valid UTF-8",
        ),
        (undeclared_latin1, "yarn-site.xml:2: this line is not valid UTF-8"),
        (replaced("8192</value>", "8192"), "yarn-site.xml:3: this is not well-formed XML"),
        (replaced("8192", "a & b"), "yarn-site.xml:3: this is not well-formed XML"),
        (replaced("</configuration>", ""), "yarn-site.xml:3: this is not well-formed XML"),
        (replaced("configuration", "conf"), "yarn-site.xml:1: expected <configuration>"),
        (replaced("property", "propery"), "yarn-site.xml:2: expected <property>, found <propery>"),
        (replaced("value", "vaule"), "expected <value>, found <vaule>"),
        (replaced("</property>\n<property>", "\n"), "yarn-site.xml:3: a second <name>"),
        (
            replaced("8192</value>", "8192</value><final>yes</final>"),
            "in <final>, expected true or false",
        ),
        (Vec::new(), "yarn-site.xml:1: the file is empty"),
    ] {
        Conf::of(bytes).check_says(1, &[expected]);
    }
}

#[test]
fn a_wrong_value_names_file_line_and_key_and_stops_a_daemon() {
    let conf = Conf::of(format!(
        "\r\n{}",
        site(&[(HOME, "/"), ("yarn.scheduler.minimum-allocation-mb", "8,192")])
    ));
    let message =
        "yarn-site.xml:4: yarn.scheduler.minimum-allocation-mb: expected MB or a size such as 8g";
    conf.check_says(1, &[message, "found \"8,192\""]);
    assert!(conf.config(&["show"]).expect_code(1).stderr.contains(message));
    assert!(conf.0.keddah(&["resourcemanager"]).run().expect_code(1).stderr.contains(message));
}

#[test]
fn the_last_value_wins_unless_it_is_empty_or_an_earlier_one_is_final() {
    let fixed = site(&[(HOME, "/fixed")]).replace("</value>", "</value><final> TRUE </final>");
    let conf = Conf::of(site(&[(HOME, "/later"), (MEMORY, "1g"), (MEMORY, "2g"), (MEMORY, " ")]))
        .and("core-site.xml", fixed);
    assert_eq!(conf.show(HOME), ["/fixed", "core-site.xml:2"]);
    assert_eq!(conf.show(MEMORY), ["2g", "yarn-site.xml:4"]);
    conf.check_says(0, &["yarn-site.xml:2: yarn.nodemanager.user-home-dir: this value has no effect, because it is final at core-site.xml:2", "set again at yarn-site.xml:4", "2 warnings"]);
    let overridden = conf.config(&["show", HOME, "-D", &format!("{HOME}=/option")]).expect_code(0);
    assert!(
        overridden.stdout.starts_with(&format!("{HOME} = /option  (-D)\n")),
        "{}",
        overridden.stdout
    );
}

#[test]
fn includes_are_spliced_in_where_they_stand() {
    let including = |include: &str| {
        site(&[(MEMORY, "1g"), (HOME, "/outer")])
            .replace(
                "<configuration>",
                "<configuration xmlns:xi='http://www.w3.org/2001/XInclude'>",
            )
            .replacen("</property>", &format!("</property>{include}"), 1)
    };
    let conf = Conf::of(including("<xi:include href='parts/host.xml'/>"))
        .and("parts/host.xml", "<configuration><include href='deep.xml'/></configuration>")
        .and("parts/deep.xml", site(&[(HOME, "/inner"), (MEMORY, "2g")]));
    assert_eq!(
        [conf.show(MEMORY), conf.show(HOME)],
        [["2g", "parts/deep.xml:3"], ["/outer", "yarn-site.xml:3"]]
    );

    let fallback = format!("<xi:fallback><property name='{MEMORY}' value='3g'/></xi:fallback>");
    assert_eq!(
        Conf::of(including(&format!("<xi:include href='none.xml'>{fallback}</xi:include>")))
            .show(MEMORY)[0],
        "3g"
    );
    Conf::of(including("<xi:include href='none.xml'/>"))
        .check_says(1, &["yarn-site.xml:2: cannot include none.xml"]);
    Conf::of(including("<xi:include href='./yarn-site.xml'/>"))
        .check_says(1, &["includes this file in turn"]);
}

#[test]
fn show_expands_variables_follows_renames_and_masks_secrets() {
    let conf = Conf::of(site(&[
        ("fs.default.name", "hdfs://main"),
        ("base", "${env.HOME}"),
        (HOME, "${base}/${user.name}"),
        ("fs.s3a.secret.key", "sesame"),
        ("fs.s3a.bucket.b.secret.key", "sesame"),
        ("ssl.server.keystore.password", "sesame"),
    ]));
    assert_eq!(conf.show("fs.defaultFS"), ["hdfs://main", "yarn-site.xml:2"]);
    assert_eq!(conf.show(HOME)[0], conf.0.user.name);
    assert_eq!(conf.show("yarn.resourcemanager.address"), ["127.0.0.1:8032", "default"]);
    assert!(!conf.config(&["show"]).expect_code(0).stdout.contains("sesame"));
}

#[test]
fn a_directory_that_was_named_must_exist() {
    Conf::of(site(&[])).config(&["show", "--conf", "nowhere"]).expect_code(1);
}
