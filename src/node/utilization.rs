//! How much of the host, and of their allocations, the containers use.

use procfs::{Current, CurrentSI, KernelStats, Meminfo};

use super::container::Samples;
use keddah_model::{MIB, Millis, Utilization, now_millis};

pub fn of_containers<'a>(live: impl Iterator<Item = &'a Samples>) -> Utilization {
    let (bytes, cores) = live.fold((0, 0.0), |(bytes, cores), samples| {
        (bytes + samples.memory_bytes(), cores + samples.cores())
    });
    let physical_mb = (bytes / MIB) as u32;
    Utilization { physical_mb, virtual_mb: physical_mb, cpu: cores as f32 }
}

#[derive(Default)]
pub struct HostMeter {
    read_at: Millis,
    busy_ms: u64,
    latest: Utilization,
}

impl HostMeter {
    /// Heartbeats can come milliseconds apart, which is too short to measure CPU over.
    pub fn read(&mut self) -> Utilization {
        let now = now_millis();
        if now - self.read_at >= 1000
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
                cpu: busy_ms.saturating_sub(self.busy_ms) as f32 / (now - self.read_at) as f32,
            };
            (self.read_at, self.busy_ms) = (now, busy_ms);
        }
        self.latest
    }
}
