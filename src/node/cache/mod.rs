//! The versioned cache of localized resources.

pub fn run_worker() -> anyhow::Result<()> {
    anyhow::bail!("this worker is not built yet")
}
