//! Real Hadoop and Spark on loopback, for the hadoop stage. `scripts/setup/hadoop-*` installs them.

mod hdfs;
mod http;
mod java;
mod ours;
mod site;
mod spark;
mod yarn;

pub use hdfs::Hdfs;
pub use http::{get_json, get_text};
pub use java::{Client, FAST_JVM, classpath, hadoop_version, java_home, test_cache};
pub use ours::{OurNm, OurRm};
pub use site::Site;
pub use yarn::{StockNm, StockRm};
