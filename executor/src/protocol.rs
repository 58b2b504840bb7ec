//! What the NodeManager may ask of the executor.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkerTask {
    /// `keddah worker cache`
    Cache,
    /// `keddah worker logs`
    Logs,
}
