//! The version of both programs. `scripts/package` writes a packager's own into the linked files.

const MARK: &str = "keddah-version=";
/// The spaces are room for a longer one.
static STAMP: &str = concat!(
    "keddah-version=",
    env!("CARGO_PKG_VERSION"),
    "                                                "
);

pub fn version() -> &'static str {
    // Or else the compiler would trim it now, and leave no room.
    std::hint::black_box(STAMP)[MARK.len()..].trim_end()
}
