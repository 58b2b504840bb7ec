//! Every parser that keddah wrote, as a function that must survive any bytes. For `tests/fuzz` and
//! `scripts/fuzz`.

mod config;
mod executor;
mod node;
mod wire;

pub struct Target {
    pub name: &'static str,
    /// Valid inputs, to start from.
    pub samples: fn() -> Vec<Vec<u8>>,
    /// Panics only if it has found a fault.
    pub run: fn(&[u8]),
}

pub const TARGETS: [Target; 12] = [
    wire::FRAMES,
    wire::MESSAGES,
    wire::SASL,
    wire::CREDENTIALS,
    executor::REQUESTS,
    executor::POLICY,
    node::SHUFFLE_REQUESTS,
    node::SHUFFLE_INDEXES,
    node::AGGREGATED_LOGS,
    config::SITE_FILES,
    config::FAIR_FILES,
    crate::rm::fuzz::CALLS,
];

thread_local! {
    /// For the parsers that read files.
    static DIRECTORY: tempfile::TempDir = tempfile::tempdir().unwrap();
}

fn texts(samples: &[&str]) -> Vec<Vec<u8>> {
    samples.iter().map(|sample| sample.as_bytes().to_vec()).collect()
}
