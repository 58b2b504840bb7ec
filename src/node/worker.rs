//! Workers: short-lived processes that touch users' bytes, so that the NodeManager need not.

use std::io;

use futures_util::future::BoxFuture;
use tokio::net::UnixStream;

use keddah_model::ApplicationId;

pub use keddah_executor_protocol::WorkerTask;

/// Whom a worker runs as, and which of the node's directories it can see.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WorkerScope {
    /// As the NodeManager's account. Can write the PUBLIC cache.
    Public,
    /// As the account that runs `user`'s containers. Can write their PRIVATE cache.
    User { user: String },
    /// As `User`, with the application's directories and logs as well.
    Application { user: String, application: ApplicationId },
}

pub trait SpawnWorker: Send + Sync {
    /// Starts `keddah worker TASK` with an empty environment, once the scope's directories exist.
    /// The stream is its standard input and output; dropping the stream kills it.
    fn spawn(&self, task: WorkerTask, scope: WorkerScope) -> BoxFuture<'_, io::Result<UnixStream>>;
}
