use std::path::{Component, Path};

use keddah_executor_protocol::{Control, Removal, Request};

use super::{Target, texts};

/// Whether it stays beneath the directory that it is joined to.
fn is_confined(name: &str) -> bool {
    !name.is_empty()
        && Path::new(name).components().all(|part| matches!(part, Component::Normal(_)))
}

pub const REQUESTS: Target = Target {
    name: "executor-requests",
    samples: || {
        texts(&[
            r#"{"launch":{"container":"container_e01_1_2_3_4","user":"ann","local_dirs":[0],"log_dir":0,
            "links":[["a/b","/c"]],"profile":"basic","host_network":true,"limits":{"memory_bytes":1,
            "swap_bytes":0,"address_space_bytes":null,"vcores":1,"millicores":null,"processes":1,
            "open_files":1,"core_bytes":0,"log_bytes":null,"scratch_bytes":null,"grace_ms":0,"kill_wait_ms":5}}}"#,
            r#"{"remove":{"container":["ann","container_1_2_3_4"]}}"#,
            r#"{"remove":{"application":["ann","application_1_2"]}}"#,
            r#"{"forget":"container_1_2_3_4"}"#,
            r#"{"signal":"quit"}"#,
        ])
    },
    run: |input| {
        let _ = serde_json::from_slice::<Control>(input);
        let names = match serde_json::from_slice(input) {
            Ok(Request::Launch(launch)) => {
                assert!(launch.links.iter().all(|(link, _)| is_confined(link)));
                let application = launch.container.application();
                vec![launch.user.to_string(), launch.container.to_string(), application.to_string()]
            }
            Ok(Request::Remove(Removal::Container(user, container))) => {
                vec![user.to_string(), container.to_string(), container.application().to_string()]
            }
            Ok(Request::Remove(Removal::Application(user, application))) => {
                vec![user.to_string(), application.to_string()]
            }
            Ok(Request::Attach(container) | Request::Forget(container)) => {
                vec![container.to_string()]
            }
            _ => Vec::new(),
        };
        assert!(
            names.iter().all(|name| is_confined(name) && !name.contains(['/', '\0'])),
            "{names:?}"
        );
    },
};

pub const POLICY: Target = Target {
    name: "executor-policy",
    samples: || {
        let packaged = include_str!("../../../packaging/etc/container-executor.cfg");
        let settings = packaged.lines().filter(|line| !line.starts_with("# "));
        let settings: Vec<_> = settings.map(|line| line.trim_start_matches('#')).collect();
        vec![settings.join("\n").replace("=keddah", "=daemon").into_bytes()]
    },
    run: |input| {
        if let Ok(policy) = keddah_executor::parse_policy(&String::from_utf8_lossy(input)) {
            assert!(
                policy.local_dirs.iter().chain(&policy.log_dirs).all(|path| path.is_absolute())
            );
        }
    },
};
