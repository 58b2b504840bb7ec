//! How much of the host is in use.

use std::time::Duration;

use keddah_model::{MIB, Moment, Utilization};
use procfs::{Current, CurrentSI, KernelStats, Meminfo};

#[derive(Default)]
pub struct HostMeter {
    read_at: Option<Moment>,
    busy_ms: u64,
    latest: Utilization,
}

impl HostMeter {
    /// Heartbeats can come milliseconds apart, which is too short to measure CPU over.
    pub fn read(&mut self) -> Utilization {
        let now = Moment::now();
        let span = self.read_at.map_or(Duration::MAX, |read_at| now - read_at);
        if span >= Duration::from_secs(1)
            && let (Ok(memory), Ok(kernel)) = (Meminfo::current(), KernelStats::current())
        {
            let busy_ms =
                kernel.total.user_ms() + kernel.total.nice_ms() + kernel.total.system_ms();
            let used =
                memory.mem_total.saturating_sub(memory.mem_available.unwrap_or(memory.mem_free));
            self.latest = Utilization {
                physical_mb: (used / MIB) as u32,
                virtual_mb: ((used + memory.swap_total.saturating_sub(memory.swap_free)) / MIB)
                    as u32,
                cpu: busy_ms.saturating_sub(self.busy_ms) as f32 / span.as_millis() as f32,
            };
            (self.read_at, self.busy_ms) = (Some(now), busy_ms);
        }
        self.latest
    }
}
