//! Which schemes and hosts jobs may name.

use serde::{Deserialize, Serialize};

use super::{Cause, Result};
use crate::config::keys::cache::{ALLOWED_HOSTS, ALLOWED_SCHEMES};
use crate::config::kinds::{self, Host};
use crate::config::{Config, ConfigError, HostPort, Kind, choices};
use crate::model::ResourceUrl;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scheme {
    File,
    Hdfs,
    Http,
    Https,
    S3,
    S3a,
}

choices!(Scheme {
    "file" => File, "hdfs" => Hdfs, "http" => Http, "https" => Https, "s3" => S3, "s3a" => S3a,
});

impl Scheme {
    pub(super) fn named(name: &str) -> Result<Self> {
        Self::parse(name).map_err(|_| {
            Cause::Other
                .with(format!("the scheme {name:?} is not supported; use {}", Self::describe()))
        })
    }

    fn default_port(self) -> Option<u16> {
        match self {
            Self::Http => Some(80),
            Self::Https => Some(443),
            Self::Hdfs => Some(super::hdfs::DEFAULT_PORT),
            Self::File | Self::S3 | Self::S3a => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HostPattern {
    Any,
    /// Holds the domain with its leading dot.
    Within(String),
    Exactly {
        host: String,
        port: Option<u16>,
    },
}

impl Kind for HostPattern {
    type Value = Self;

    fn describe() -> String {
        "host, host:port, `*.domain` or `*`".into()
    }

    fn parse(text: &str) -> std::result::Result<Self, String> {
        let lower = text.to_ascii_lowercase();
        let pattern = match lower.strip_prefix('*') {
            Some("") => Some(Self::Any),
            Some(domain) => {
                Host::parse(domain).ok().filter(|_| domain.starts_with('.')).map(Self::Within)
            }
            None => HostPort::parse(&lower, 0).map(|HostPort { host, port }| Self::Exactly {
                host,
                port: (port != 0).then_some(port),
            }),
        };
        pattern.ok_or_else(|| kinds::expected::<Self>(text))
    }
}

impl HostPattern {
    fn covers(&self, named_host: &str, named_port: Option<u16>) -> bool {
        match self {
            Self::Any => true,
            Self::Within(domain) => named_host.ends_with(domain),
            Self::Exactly { host, port } => {
                host == named_host && (port.is_none() || *port == named_port)
            }
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Policy {
    schemes: Vec<Scheme>,
    hosts: Vec<HostPattern>,
}

impl Policy {
    pub fn from_config(config: &Config) -> std::result::Result<Self, ConfigError> {
        Ok(Self { schemes: config.get(&ALLOWED_SCHEMES)?, hosts: config.get(&ALLOWED_HOSTS)? })
    }

    pub fn admit(&self, url: &ResourceUrl) -> Result<()> {
        self.admit_parts(&url.scheme, url.host.as_deref(), url.port)
    }

    pub(super) fn admit_parts(
        &self,
        name: &str,
        host: Option<&str>,
        port: Option<u16>,
    ) -> Result<()> {
        let refusal = |what: String, key: &str| {
            let advice = format!("use another source, or ask an admin to add it to {key}");
            Err(Cause::Other.with(format!("this node does not allow {what}; {advice}")))
        };
        let scheme = Scheme::named(name)?;
        if !self.schemes.contains(&scheme) {
            return refusal(format!("the scheme {name}"), ALLOWED_SCHEMES.name());
        }
        if scheme == Scheme::File {
            return Ok(());
        }
        let host = host_name(host)?.to_ascii_lowercase();
        if !self.hosts.iter().any(|pattern| pattern.covers(&host, port.or(scheme.default_port()))) {
            let port = port.map(|port| format!(":{port}")).unwrap_or_default();
            return refusal(format!("the host {host}{port}"), ALLOWED_HOSTS.name());
        }
        Ok(())
    }
}

/// Refuses characters that would make a URL built from `host` lead elsewhere.
pub(super) fn host_name(host: Option<&str>) -> Result<String> {
    Host::parse(host.unwrap_or_default())
        .map_err(|problem| Cause::Other.with(format!("in the URL, {problem}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_match_whole_names_domains_and_ports() {
        let config = Config::default().with(&ALLOWED_HOSTS, "*.corp.test, Repo:443, [::1]");
        let policy = Policy::from_config(&config).unwrap();
        let admits = |scheme, host, port| policy.admit_parts(scheme, Some(host), port).is_ok();
        assert!(admits("http", "a.CORP.test", Some(81)));
        assert!(admits("https", "repo", None));
        assert!(admits("http", "[::1]", None));
        assert!(!admits("http", "repo", None));
        for host in ["evilcorp.test", "a.corp.test.evil", "evil/.corp.test", "evil#.corp.test", ""]
        {
            assert!(!admits("http", host, None), "{host}");
        }
    }
}
