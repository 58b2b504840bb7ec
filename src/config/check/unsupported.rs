//! Values that ask for something that keddah cannot do.

use super::{Finding, Role, Severity};
use crate::Config;
use crate::keys::addresses::RM_HA_ENABLED;

struct Rule {
    key: &'static str,
    /// Takes each item of the value, in lower case.
    is_honoured: fn(&str) -> bool,
    /// `None` is both daemons.
    role: Option<Role>,
    severity: Severity,
    /// Follows "cannot honour VALUE: ".
    consequence: &'static str,
}

/// Security that was asked for and is not given is an error; the rest only warns.
const RULES: &[Rule] = &[
    Rule {
        key: "hadoop.security.authentication",
        is_honoured: |value| value == "simple",
        role: None,
        severity: Severity::Error,
        consequence: "keddah does not support Kerberos; keep Hadoop's own daemons on this cluster",
    },
    Rule {
        key: "yarn.http.policy",
        is_honoured: |value| value == "http_only",
        role: None,
        severity: Severity::Error,
        consequence: "keddah serves plain HTTP; set HTTP_ONLY, and put a TLS proxy in front",
    },
    Rule {
        key: "hadoop.rpc.protection",
        is_honoured: |value| value == "authentication",
        role: None,
        severity: Severity::Warning,
        consequence: "keddah neither signs nor encrypts calls, and peers that insist will fail",
    },
    Rule {
        key: "hadoop.security.authorization",
        is_honoured: |value| value == "false",
        role: None,
        severity: Severity::Warning,
        consequence: "keddah does not read hadoop-policy.xml",
    },
    Rule {
        key: "yarn.nodemanager.aux-services",
        is_honoured: |value| value == "mapreduce_shuffle",
        role: Some(Role::NodeManager),
        severity: Severity::Warning,
        consequence: "keddah cannot load Java auxiliary services, so containers that need this one fail to start",
    },
    Rule {
        key: "yarn.nodemanager.runtime.linux.allowed-runtimes",
        is_honoured: |value| value == "default",
        role: Some(Role::NodeManager),
        severity: Severity::Warning,
        consequence: "keddah runs containers as isolated processes, not from images",
    },
];

pub fn find(config: &Config, role: Option<Role>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for rule in
        RULES.iter().filter(|rule| role.is_none() || rule.role.is_none() || rule.role == role)
    {
        let values = config.get_named::<Vec<String>>(rule.key).ok().flatten().unwrap_or_default();
        for value in values.iter().filter(|value| !(rule.is_honoured)(&value.to_lowercase())) {
            let problem = format!("cannot honour {value:?}: {}", rule.consequence);
            findings.push(rule.severity.of(config.invalid(rule.key, problem)));
        }
    }
    if role != Some(Role::NodeManager) && config.get(&RM_HA_ENABLED) == Ok(true) {
        let severity = if role.is_some() { Severity::Error } else { Severity::Note };
        let problem = "keddah's NodeManager and clients fail over between stock ResourceManagers, but its own ResourceManager runs alone";
        findings.push(severity.of(config.invalid(&RM_HA_ENABLED, problem)));
    }
    findings
}
