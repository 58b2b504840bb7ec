//! What processes cost, as the kernel counts it.

use std::fs;
use std::time::Duration;

fn megabytes(pid: u32, file: &str, field: &str) -> f64 {
    // A process may end while it is being read.
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
    let value = text.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
    value.map_or(0.0, |kilobytes| kilobytes.parse::<f64>().unwrap() / 1024.0)
}

/// Resident memory, with shared pages divided among those who share them, and page tables.
pub fn memory_mb(pids: &[u32]) -> f64 {
    let of =
        |pid: &u32| megabytes(*pid, "smaps_rollup", "Pss:") + megabytes(*pid, "status", "VmPTE:");
    pids.iter().map(of).sum()
}

pub fn peak_resident_mb(pid: u32) -> f64 {
    megabytes(pid, "status", "VmHWM:")
}

/// To the nanosecond, which `/proc/PID/stat` is not.
pub fn cpu_time(pids: &[u32]) -> Duration {
    let of = |pid: &u32| {
        let clock = nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(*pid as i32));
        Duration::from(clock.unwrap().now().unwrap())
    };
    pids.iter().map(of).sum()
}

/// Of the children that it has waited for, to the clock tick.
pub fn reaped_cpu_time(pid: u32) -> Duration {
    let stat = procfs::process::Process::new(pid as i32).unwrap().stat().unwrap();
    Duration::from_secs((stat.cutime + stat.cstime) as u64) / procfs::ticks_per_second() as u32
}

pub fn command_line(pid: u32) -> String {
    fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default().replace('\0', " ")
}
