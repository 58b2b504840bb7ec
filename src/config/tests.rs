use std::path::PathBuf;
use std::time::Duration;

use proptest::prelude::*;

use super::keys::addresses::*;
use super::keys::cache::{IDLE_TIMEOUT, TARGET_SIZE};
use super::kinds::*;
use super::*;

#[test]
fn sizes_and_times_take_units() {
    for (text, megabytes) in [
        ("8192", 8192),
        ("8g", 8192),
        ("8 GB", 8192),
        ("1.5GiB", 1536),
        ("0x400", 1024),
        ("2048k", 2),
    ] {
        assert_eq!(parse::<Megabytes>(text), Ok(megabytes), "{text}");
    }
    for text in
        ["", "8,192", "8.192", "8 192", "-5", "g", "8x", "512k", "1.2.3g", "99999999e", "8s"]
    {
        assert!(parse::<Megabytes>(text).is_err(), "{text}");
    }
    assert_eq!(parse::<Bytes>("4096"), Ok(4096));
    assert_eq!(parse::<Milliseconds>("250"), Ok(Duration::from_millis(250)));
    assert_eq!(parse::<Seconds>("250"), Ok(Duration::from_secs(250)));
    assert_eq!(parse::<Milliseconds>(" 1.5 M\n"), Ok(Duration::from_secs(90)));
    assert!(parse::<Seconds>("8g").is_err());
    assert!(parse::<u32>("8g").is_err());
}

#[test]
fn minus_one_is_unset_only_for_optional_amounts() {
    assert_eq!(parse::<Option<Megabytes>>("-1"), Ok(None));
    assert_eq!(parse::<Option<String>>("-1"), Ok(Some("-1".into())));
    assert!(parse::<Option<Megabytes>>("-2").is_err());
    assert!(parse::<Megabytes>("-1").is_err());
    assert!(parse::<Positive<Seconds>>("0s").is_err());
    assert!(parse::<Within<u32, 1, 100>>("101").is_err());
    assert_eq!(parse::<Within<Bytes, 0, 65536>>("4k"), Ok(4096));
    assert!(parse::<Within<Bytes, 0, 65536>>("1m").is_err());
}

#[test]
fn lists_paths_and_access_lists_read_as_in_hadoop() {
    let paths = parse::<Vec<PathBuf>>("\n /a/ ,file:///b\n/c,\n").unwrap();
    assert_eq!(paths, ["/a", "/b", "/c"].map(PathBuf::from));
    assert!(parse::<PathBuf>("hdfs://host/a").is_err());

    let list = |text| {
        parse::<AccessList>(text)
            .map(|list| (list.everyone, list.users.join("+"), list.groups.join("+")))
    };
    assert_eq!(list("a,b ops"), Ok((false, "a+b".into(), "ops".into())));
    assert_eq!(list(" ops"), Ok((false, "".into(), "ops".into())));
    assert_eq!(list("\n    a\n  "), Ok((false, "a".into(), "".into())));
    assert_eq!(list(" "), Ok((false, "".into(), "".into())));
    assert_eq!(list(" * "), Ok((true, "".into(), "".into())));
    assert!(list("a, b").is_err());
}

#[test]
fn variables_come_from_keys_defaults_and_the_environment() {
    let config = Config::from_pairs([
        ("site", "b"),
        ("size.b", "2g"),
        (TARGET_SIZE.name(), "${size.${site}}"),
        ("from.default", "${yarn.resourcemanager.address}"),
        ("from.environment", "${env.KEDDAH_SURELY_UNSET:-x}${env.CARGO_PKG_NAME}"),
        ("shell", "${site} ${UNDEFINED} ${site}"),
        ("loop.a", "${loop.b}"),
        ("loop.b", "${loop.c}"),
        ("loop.c", "${loop.b}${loop.b}"),
        (IDLE_TIMEOUT.name(), "${undefined}"),
    ]);
    assert_eq!(config.get(&TARGET_SIZE), Ok(2048));
    assert_eq!(config.text("from.default").unwrap(), "127.0.0.1:8032");
    assert_eq!(config.text("from.environment").unwrap(), "xkeddah-config");
    assert_eq!(config.get_named::<String>("shell").unwrap().unwrap(), "b ${UNDEFINED} ${site}");
    assert!(config.text("loop.a").unwrap_err().to_string().contains("without end"));
    assert!(
        config.get(&IDLE_TIMEOUT).unwrap_err().to_string().contains("${undefined} has no value")
    );
}

#[test]
fn addresses_default_to_loopback_and_follow_failover_ids() {
    let addresses = |config: &Config, port| {
        config.rm_addresses(port).unwrap().iter().map(HostPort::to_string).collect::<Vec<_>>()
    };
    let config = Config::default();
    assert_eq!(addresses(&config, RmPort::Client), ["127.0.0.1:8032"]);
    assert_eq!(config.nm_bind_address(&NM_WEB_ADDRESS).unwrap().to_string(), "127.0.0.1:8042");
    assert_eq!(addresses(&config.clone().with(&RM_HOSTNAME, "::1"), RmPort::Web), ["[::1]:8088"]);
    assert_eq!(
        addresses(&config.clone().with(&RM_HOSTNAME, "fd00::1"), RmPort::Web),
        ["[fd00::1]:8088"]
    );

    let config = config
        .with(&RM_HA_ENABLED, "TRUE")
        .with(&RM_HA_IDS, "a, b")
        .with("yarn.resourcemanager.hostname.a", "one")
        .with("yarn.resourcemanager.hostname.b", "two")
        .with("yarn.resourcemanager.address.b", "other:1");
    assert_eq!(addresses(&config, RmPort::Client), ["one:8032", "other:1"]);
    assert_eq!(addresses(&config, RmPort::Tracker), ["one:8031", "two:8031"]);
}

#[test]
fn a_reload_names_only_real_changes_that_it_cannot_apply() {
    let old = Config::default().with(&RM_HA_ENABLED, "false");
    let new = Config::default()
        .with(&RM_HA_ENABLED, " FALSE ")
        .with(&TARGET_SIZE, "1g")
        .with("unread", "1")
        .with(&NM_WEB_ADDRESS, "127.0.0.1:1");
    assert_eq!(old.changes_needing_restart(&new), [NM_WEB_ADDRESS.name()]);
}

fn load(bytes: &[u8]) -> Result<Config, ConfigError> {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("yarn-site.xml"), bytes).unwrap();
    Config::load(directory.path())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn what_is_written_reads_back(value in "[!-~é][ -~é\n]{0,30}") {
        let config = load(to_xml([("a.key", &value)]).as_bytes()).unwrap();
        prop_assert_eq!(config.pairs().collect::<Vec<_>>(), [("a.key", value.as_str())]);
    }

    #[test]
    fn a_damaged_file_loads_or_names_its_line(position in any::<prop::sample::Index>(), byte: u8) {
        let mut bytes = to_xml([(TARGET_SIZE.name(), "8g"), (RM_ADDRESS.name(), "${x}:1")]).into_bytes();
        *position.get_mut(&mut bytes) = byte;
        match load(&bytes) {
            Ok(config) => prop_assert!(!config.check(None).is_empty()),
            Err(error) => prop_assert!(error.to_string().contains("yarn-site.xml:"), "{}", error),
        }
    }
}
