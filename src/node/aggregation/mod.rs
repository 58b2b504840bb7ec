//! Log aggregation in Hadoop's format and layout.

pub fn run_worker() -> anyhow::Result<()> {
    anyhow::bail!("this worker is not built yet")
}
