//! How the configuration names the places that jobs may fetch from.

use serde::{Deserialize, Serialize};

use crate::kinds::{self, Host, choices};
use crate::{HostPort, Kind};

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

    fn parse(text: &str) -> Result<Self, String> {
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
    pub fn covers(&self, named_host: &str, named_port: Option<u16>) -> bool {
        match self {
            Self::Any => true,
            Self::Within(domain) => named_host.ends_with(domain),
            Self::Exactly { host, port } => {
                host == named_host && (port.is_none() || *port == named_port)
            }
        }
    }
}
