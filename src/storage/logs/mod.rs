//! Aggregated logs: Hadoop's file format, and where the files lie.

mod format;
mod remote;
mod tfile;

pub use format::{ContainerWriter, LogWriter, VisitLog, read_logs};
pub use remote::{PARTIAL_SUFFIX, Remote, node_file_name, read_application};
