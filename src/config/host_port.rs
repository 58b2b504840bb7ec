//! An address as the configuration writes it.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

/// Shown as `host:port`, which is also a form that sockets accept.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPort {
    /// An IPv6 address has no brackets here.
    pub host: String,
    pub port: u16,
}

pub(super) fn host(text: &str) -> Option<String> {
    let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    let is_name = |text: &str| {
        !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
    };
    (bare.parse::<Ipv6Addr>().is_ok() || is_name(text)).then(|| bare.to_owned())
}

impl HostPort {
    pub fn parse(text: &str, default_port: u16) -> Option<Self> {
        // Hadoop takes the authority of a URL too, and web addresses are often written so.
        let text = text.split_once("://").map_or(text, |(_, rest)| rest.trim_end_matches('/'));
        let with_port = || {
            let (name, port) = text.rsplit_once(':')?;
            Some(Self { host: host(name)?, port: port.parse().ok()? })
        };
        with_port().or_else(|| Some(Self { host: host(text)?, port: default_port }))
    }

    /// Judged by the text alone; no name is looked up.
    pub fn is_loopback(&self) -> bool {
        self.host.eq_ignore_ascii_case("localhost")
            || self.host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    }

    /// `0.0.0.0` or `::`.
    pub fn is_wildcard(&self) -> bool {
        self.host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified())
    }

    pub fn on_host(self, host: Option<String>) -> Self {
        Self { host: host.unwrap_or(self.host), ..self }
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]:{}", self.host, self.port),
            false => write!(f, "{}:{}", self.host, self.port),
        }
    }
}
