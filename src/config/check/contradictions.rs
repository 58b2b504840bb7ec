//! Settings that are each valid but cannot hold together.

use super::{Finding, Role, Severity};
use crate::config::keys::addresses::*;
use crate::config::keys::storage::*;
use crate::config::{Config, ConfigError, HostPort, RmPort};

type Rule = fn(&Config) -> Result<Option<Finding>, ConfigError>;

pub fn find(config: &Config, role: Option<Role>) -> Vec<Finding> {
    let shared: &[Rule] = &[failover_without_ids, namenode_without_address, half_an_s3_key];
    let of_node: &[Rule] = &[loopback_node_of_remote_cluster];
    let of_resourcemanager: &[Rule] = &[];
    let unless = |other, rules| if role == Some(other) { &[][..] } else { rules };
    let rules = [
        shared,
        unless(Role::ResourceManager, of_node),
        unless(Role::NodeManager, of_resourcemanager),
    ];
    let outcomes =
        rules.concat().into_iter().map(|rule| rule(config)).chain([shared_port(config, role)]);
    // A rule that cannot read a value has nothing to add to the finding about that value.
    outcomes.filter_map(|outcome| outcome.ok().flatten()).collect()
}

fn error(config: &Config, key: impl AsRef<str>, problem: String) -> Finding {
    Severity::Error.of(config.invalid(key, problem))
}

fn failover_without_ids(config: &Config) -> Result<Option<Finding>, ConfigError> {
    if !config.get(&RM_HA_ENABLED)? {
        return Ok(None);
    }
    if config.get(&RM_HA_IDS)?.is_empty() {
        return Ok(Some(error(
            config,
            &RM_HA_ENABLED,
            format!("is on, but {RM_HA_IDS} names no ResourceManager"),
        )));
    }
    let unaddressed = config
        .rm_addresses(RmPort::Tracker)
        .err()
        .filter(|error| error.key() == Some(RM_HA_IDS.name()));
    Ok(unaddressed.map(|error| Severity::Error.of(error)))
}

fn namenode_without_address(config: &Config) -> Result<Option<Finding>, ConfigError> {
    let prefix = HDFS_NAMENODES.name_for("");
    for name in config.names_under(&prefix) {
        let nameservice = &name[prefix.len()..];
        let ids = config.get_for(&HDFS_NAMENODES, nameservice)?;
        let mut address_keys =
            ids.iter().map(|id| HDFS_NAMENODE_ADDRESS.name_for(&format!("{nameservice}.{id}")));
        if let Some(missing) = address_keys.find(|key| !config.is_set(key)) {
            return Ok(Some(
                Severity::Warning.of(config
                    .invalid(name, format!("names a NameNode that has no address; set {missing}"))),
            ));
        }
    }
    Ok(None)
}

fn half_an_s3_key(config: &Config) -> Result<Option<Finding>, ConfigError> {
    let (set, missing) = match (config.get(&S3_ACCESS_KEY)?, config.get(&S3_SECRET_KEY)?) {
        (Some(_), None) => (&S3_ACCESS_KEY, &S3_SECRET_KEY),
        (None, Some(_)) => (&S3_SECRET_KEY, &S3_ACCESS_KEY),
        _ => return Ok(None),
    };
    Ok(Some(Severity::Warning.of(config.invalid(set, format!("is of no use without {missing}")))))
}

fn loopback_node_of_remote_cluster(config: &Config) -> Result<Option<Finding>, ConfigError> {
    let Some(remote) =
        config.rm_addresses(RmPort::Tracker)?.into_iter().find(|rm| !rm.is_loopback())
    else {
        return Ok(None);
    };
    let listens_on_loopback = config.nm_bind_address(&NM_ADDRESS)?.is_loopback();
    if !listens_on_loopback && !(HostPort { host: config.nm_host()?, port: 0 }).is_loopback() {
        return Ok(None);
    }
    let key = if listens_on_loopback && config.is_set(&NM_BIND_HOST) {
        NM_BIND_HOST.name()
    } else if config.is_set(&NM_ADDRESS)
        && !config
            .pairs()
            .any(|(key, value)| key == NM_ADDRESS.name() && value.contains(NM_HOSTNAME.name()))
    {
        NM_ADDRESS.name()
    } else {
        NM_HOSTNAME.name()
    };
    let problem = format!(
        "the NodeManager is on loopback, where the ResourceManager at {remote} and its \
         applications cannot reach it; set this key to the host's own name, or to 0.0.0.0"
    );
    Ok(Some(error(config, key, problem)))
}

fn shared_port(config: &Config, role: Option<Role>) -> Result<Option<Finding>, ConfigError> {
    let mut listeners = Vec::new();
    if role != Some(Role::NodeManager) {
        for port in RmPort::ALL {
            listeners.push((port.key(), config.rm_bind_address(port)?));
        }
    }
    if role != Some(Role::ResourceManager) {
        listeners.push((NM_ADDRESS.name(), config.nm_bind_address(&NM_ADDRESS)?));
        listeners.push((NM_WEB_ADDRESS.name(), config.nm_bind_address(&NM_WEB_ADDRESS)?));
    }
    // Blame a key that was set, not a default.
    listeners.sort_by_key(|(key, _)| config.is_set(key));
    let clash = listeners.iter().enumerate().find_map(|(index, (key, address))| {
        let (other, _) = listeners[..index]
            .iter()
            .find(|(_, earlier)| earlier == address && address.port != 0)?;
        Some(error(config, key, format!("{address} is also {other}; give each a port of its own")))
    });
    Ok(clash)
}
