//! File systems behind one blocking interface: `file:`, `http(s):`, `hdfs:` and `s3:`.
//!
//! A daemon builds a [`Source`] or [`Settings`] from its configuration and sends it to a worker,
//! which does the reading and writing.

mod blocking;
mod destination;
mod error;
mod hdfs;
mod http;
mod local;
mod policy;
mod s3;
mod settings;
mod source;

pub use destination::{Destination, digest_in_path, upload};
pub use error::{Cause, StorageError};
pub use policy::{HostPattern, Policy, Scheme};
pub use settings::Settings;
pub use source::{Content, Reader, Source, Status, describe};

pub type Result<T> = std::result::Result<T, StorageError>;
