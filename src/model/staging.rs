//! Files that a client ships through our ResourceManager. Digests are SHA-256 in lower-case hex.

use super::ApplicationId;

/// The most bytes that one upload or download call carries.
pub const STAGING_CHUNK: usize = 1 << 20;

/// One piece of an upload. Pieces come in order, and the first call of an upload has no bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StageChunk {
    /// The application that will use the file; it need not have been submitted yet.
    pub application: ApplicationId,
    pub digest: String,
    pub size: u64,
    pub offset: u64,
    pub bytes: Vec<u8>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StageProgress {
    /// Where the next piece starts.
    pub received: u64,
    /// The whole file is held for this user and matches its digest.
    pub complete: bool,
}

/// Asks for up to [`STAGING_CHUNK`] bytes; none come back at the end of the file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StagedRead {
    pub application: ApplicationId,
    pub digest: String,
    pub offset: u64,
}
