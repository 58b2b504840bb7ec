use std::time::{SystemTime, UNIX_EPOCH};

/// Milliseconds since the Unix epoch, Hadoop's unit for every instant.
pub type Millis = i64;

pub fn now_millis() -> Millis {
    let elapsed = SystemTime::now().duration_since(UNIX_EPOCH);
    elapsed.map_or(0, |elapsed| elapsed.as_millis() as Millis)
}
