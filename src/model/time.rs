use std::time::{SystemTime, UNIX_EPOCH};

/// Milliseconds since the Unix epoch, Hadoop's unit for every instant.
pub type Millis = i64;

pub fn now_millis() -> Millis {
    let elapsed = SystemTime::now().duration_since(UNIX_EPOCH);
    elapsed.map_or(0, |elapsed| elapsed.as_millis() as Millis)
}

/// An instant as Hadoop prints it, such as `2025-01-31T08:00:00.123+0000`.
pub fn hadoop_timestamp(instant: Millis) -> String {
    let instant = jiff::Timestamp::from_millisecond(instant).unwrap_or(jiff::Timestamp::MAX);
    instant.strftime("%Y-%m-%dT%H:%M:%S%.3f+0000").to_string()
}
