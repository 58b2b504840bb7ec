//! Keys of localization.

use crate::kinds::{Megabytes, Milliseconds, Positive, Seconds, Within};
use crate::{HostPattern, Scheme};

keys! {
    /// The size to which the PUBLIC and PRIVATE caches of all disks together are trimmed. Entries
    /// in use always stay.
    TARGET_SIZE: Megabytes = "yarn.nodemanager.localizer.cache.target-size-mb", "10240", reload;
    /// How many downloads run at once from one server. One that has been silent for a second
    /// does not count.
    DOWNLOADS_PER_SERVER: Positive<usize> = "yarn.nodemanager.localizer.fetch.thread-count", "4", reload;
    /// How many downloads run at once in all, silent ones included. One server gets at most half.
    MAX_DOWNLOADS: Positive<usize> = "keddah.localizer.max-downloads", "64", reload;
    /// An attempt that makes no progress for this long fails. Commands and log uploads wait as
    /// long for a silent file system.
    IDLE_TIMEOUT: Positive<Seconds> = "keddah.localizer.idle-timeout", "60s", reload;
    /// A download fails after this long, all attempts included.
    TIMEOUT: Positive<Seconds> = "keddah.localizer.timeout", "1h", reload;
    /// How often a download is tried when its error may pass, such as a broken connection.
    ATTEMPTS: Within<u32, 1, 20> = "keddah.localizer.attempts", "3", reload;
    /// The pause before the second attempt. It doubles for each later one.
    RETRY_DELAY: Milliseconds = "keddah.localizer.retry-delay", "500ms", reload;
    /// The most that one resource may hold, packed or unpacked.
    MAX_SIZE: Positive<Megabytes> = "keddah.localizer.max-resource-size", "64g", reload;
    /// The most files, directories and links that one resource may hold.
    MAX_FILES: Positive<u64> = "keddah.localizer.max-resource-files", "1000000", reload;
    /// The schemes that jobs may name. Files that `keddah run` stages are always allowed.
    ALLOWED_SCHEMES: Vec<Scheme> = "keddah.localizer.allowed-schemes", "file,hdfs,http,https,s3,s3a", reload;
    /// The hosts, nameservices and buckets that jobs may name or be redirected to.
    ALLOWED_HOSTS: Vec<HostPattern> = "keddah.localizer.allowed-hosts", "*", reload;
}
