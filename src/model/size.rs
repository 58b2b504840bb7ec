pub const MIB: u64 = 1 << 20;

/// A size as Hadoop prints it in diagnostics, where Spark looks for it with a pattern.
pub fn human_bytes(bytes: u64) -> String {
    // Stops at GB because Spark's pattern knows no larger unit.
    let units = [(1 << 30, "GB"), (1 << 20, "MB"), (1 << 10, "KB")];
    match units.into_iter().find(|(unit, _)| bytes >= *unit) {
        None => format!("{bytes}B"),
        Some((unit, name)) if bytes.is_multiple_of(unit) => format!("{} {name}", bytes / unit),
        Some((unit, name)) => format!("{:.1} {name}", bytes as f64 / unit as f64),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_as_hadoop_prints_them() {
        assert_eq!(human_bytes(1000), "1000B");
        assert_eq!(human_bytes(512 * MIB), "512 MB");
        assert_eq!(human_bytes(1024 * MIB), "1 GB");
        assert_eq!(human_bytes(1126 * MIB), "1.1 GB");
        assert_eq!(human_bytes(2 << 40), "2048 GB");
    }
}
