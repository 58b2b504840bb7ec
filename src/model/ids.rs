use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// Packed, which takes a quarter off a container id; a ResourceManager holds millions of those.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(Rust, packed(4))]
pub struct ApplicationId {
    /// When the ResourceManager that issued the id started.
    pub cluster_timestamp: i64,
    pub id: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AttemptId {
    pub application: ApplicationId,
    pub attempt: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ContainerId {
    pub attempt: AttemptId,
    /// The ResourceManager's restart epoch above a 40-bit sequence number.
    pub id: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId {
    pub host: String,
    pub port: u16,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not {kind} id; one looks like {example}")]
pub struct InvalidId {
    text: String,
    kind: &'static str,
    example: &'static str,
}

const SEQUENCE_BITS: u32 = 40;

impl ContainerId {
    pub fn new(attempt: AttemptId, epoch: i64, sequence: i64) -> Self {
        let id = epoch << SEQUENCE_BITS | sequence;
        Self { attempt, id }
    }

    pub fn application(&self) -> ApplicationId {
        self.attempt.application
    }

    pub fn epoch(&self) -> i64 {
        self.id >> SEQUENCE_BITS
    }

    pub fn sequence(&self) -> i64 {
        self.id & ((1 << SEQUENCE_BITS) - 1)
    }
}

impl fmt::Display for ApplicationId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { cluster_timestamp, id } = *self;
        write!(f, "application_{cluster_timestamp}_{id:04}")
    }
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let ApplicationId { cluster_timestamp, id } = self.application;
        write!(f, "appattempt_{cluster_timestamp}_{id:04}_{:06}", self.attempt)
    }
}

impl fmt::Display for ContainerId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("container_")?;
        if self.epoch() > 0 {
            write!(f, "e{:02}_", self.epoch())?;
        }
        let ApplicationId { cluster_timestamp, id } = self.application();
        let (attempt, sequence) = (self.attempt.attempt, self.sequence());
        write!(f, "{cluster_timestamp}_{id:04}_{attempt:02}_{sequence:06}")
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// Exactly `N` runs of digits separated by underscores.
fn numbers<const N: usize>(text: &str) -> Option<[i64; N]> {
    let number = |part: &str| {
        let digits = part.bytes().all(|byte| byte.is_ascii_digit());
        part.parse().ok().filter(|_| digits)
    };
    let numbers: Option<Vec<i64>> = text.split('_').map(number).collect();
    numbers?.try_into().ok()
}

fn attempt_from(cluster_timestamp: i64, id: i64, attempt: i64) -> Option<AttemptId> {
    let application = ApplicationId { cluster_timestamp, id: id.try_into().ok()? };
    Some(AttemptId { application, attempt: attempt.try_into().ok()? })
}

fn parse_application(text: &str) -> Option<ApplicationId> {
    let [cluster_timestamp, id] = numbers(text.strip_prefix("application_")?)?;
    Some(ApplicationId { cluster_timestamp, id: id.try_into().ok()? })
}

fn parse_attempt(text: &str) -> Option<AttemptId> {
    let [timestamp, id, attempt] = numbers(text.strip_prefix("appattempt_")?)?;
    attempt_from(timestamp, id, attempt)
}

fn parse_container(text: &str) -> Option<ContainerId> {
    let text = text.strip_prefix("container_")?;
    let [epoch, timestamp, id, attempt, sequence] = match text.strip_prefix('e') {
        Some(with_epoch) => numbers(with_epoch)?,
        None => numbers(&format!("0_{text}"))?,
    };
    let fits = epoch < 1 << (63 - SEQUENCE_BITS) && sequence < 1 << SEQUENCE_BITS;
    let attempt = attempt_from(timestamp, id, attempt)?;
    fits.then(|| ContainerId::new(attempt, epoch, sequence))
}

fn parse_node(text: &str) -> Option<NodeId> {
    let (host, port) = text.rsplit_once(':').filter(|(host, _)| !host.is_empty())?;
    Some(NodeId { host: host.to_owned(), port: port.parse().ok()? })
}

/// Ids are parsed, stored and shown in Hadoop's text form.
macro_rules! textual_id {
    ($id:ty, $parse:ident, $kind:literal, $example:literal) => {
        impl FromStr for $id {
            type Err = InvalidId;

            fn from_str(text: &str) -> Result<Self, InvalidId> {
                $parse(text).ok_or_else(|| InvalidId {
                    text: text.to_owned(),
                    kind: $kind,
                    example: $example,
                })
            }
        }

        impl Serialize for $id {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $id {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
            }
        }
    };
}

textual_id!(ApplicationId, parse_application, "an application", "application_1700000000000_0001");
textual_id!(AttemptId, parse_attempt, "an attempt", "appattempt_1700000000000_0001_000001");
textual_id!(ContainerId, parse_container, "a container", "container_1700000000000_0001_01_000002");
textual_id!(NodeId, parse_node, "a node", "worker1:8041");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_round_trip_through_hadoops_text() {
        for text in ["container_17_0001_01_000002", "container_e03_17_12345_100_1234567"] {
            assert_eq!(text.parse::<ContainerId>().unwrap().to_string(), text);
        }
        let container: ContainerId = "container_e03_17_0004_02_000009".parse().unwrap();
        assert_eq!((container.epoch(), container.sequence()), (3, 9));
        assert_eq!(container.attempt, "appattempt_17_0004_000002".parse().unwrap());
        assert_eq!(container.application(), "application_17_0004".parse().unwrap());
    }

    #[test]
    fn malformed_ids_are_refused() {
        for text in ["", "container_1_2_3", "container_1_2_3_+4", "container_1_2_3_1099511627776"] {
            assert!(text.parse::<ContainerId>().is_err(), "{text}");
        }
        assert!("application_1_99999999999".parse::<ApplicationId>().is_err());
        assert!(":80".parse::<NodeId>().is_err());
    }
}
