use super::{DIRECTORY, Target, texts};
use keddah_config::{Config, keys, to_xml};
use keddah_rm::check_queues;

fn load(name: &str, bytes: &[u8]) -> Option<Config> {
    let directory = DIRECTORY.with(|directory| directory.path().join(name));
    std::fs::create_dir_all(&directory).unwrap();
    std::fs::write(directory.join(name), bytes).unwrap();
    Config::load(&directory).ok()
}

pub const SITE_FILES: Target = Target {
    name: "site-files",
    samples: || {
        let defaults =
            keys::declarations().map(|key| to_xml([(key.name, key.default)]).into_bytes());
        let queues = [
            "queues=a,b",
            "a.capacity=40",
            "b.capacity=60",
            "a.maximum-capacity=[memory=8g]",
            "b.acl_submit_applications=ann ops",
        ];
        let queues = queues.iter().filter_map(|setting| setting.split_once('='));
        let queues = to_xml(
            queues.map(|(key, value)| (format!("yarn.scheduler.capacity.root.{key}"), value)),
        );
        let features = r#"<?xml version="1.0" encoding="ISO-8859-1"?><!DOCTYPE c [<!ENTITY e "8g">]>
            <configuration xmlns:xi="http://www.w3.org/2001/XInclude"><property name="a" value="${b}"/>
            <property><name>b</name><value>&e;${env.X:-1}</value><final>true</final></property>
            <xi:include href="absent.xml"><xi:fallback/></xi:include></configuration>"#;
        defaults.chain(texts(&[&queues, features])).collect()
    },
    run: |input| {
        if let Some(config) = load("yarn-site.xml", input) {
            config.check(None);
            config.names_under("").for_each(|name| drop(config.text(name)));
            let _ = check_queues(&config);
        }
    },
};

pub const FAIR_FILES: Target = Target {
    name: "fair-files",
    samples: || {
        texts(&[
            r#"<allocations><queue name="a"><weight>2.5</weight><minResources>1024 mb, 1 vcores</minResources>
            <maxResources>50% cpu, 25% memory</maxResources><maxRunningApps>3</maxRunningApps><maxAMShare>0.5</maxAMShare>
            <queue name="b"><schedulingPolicy>drf</schedulingPolicy><aclSubmitApps>ann ops</aclSubmitApps>
            <maxResources>vcores=2, memory-mb=512</maxResources></queue></queue>
            <queueMaxAppsDefault>9</queueMaxAppsDefault></allocations>"#,
        ])
    },
    run: |input| {
        let class = "org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.FairScheduler";
        let config = load("fair-scheduler.xml", input).unwrap();
        let _ = check_queues(&config.with("yarn.resourcemanager.scheduler.class", class));
    },
};
