//! Time for deadlines. The wall clock can be stepped, so it only names instants to people and peers.

use std::ops::{Add, Sub};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use crate::{Millis, now_millis};

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

/// An instant on this process's monotonic clock, in whole milliseconds. The span between two is a
/// [`Duration`]. It means nothing to another process, and so cannot be stored or sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Moment(i64);

impl Moment {
    pub const ORIGIN: Self = Self(0);
    pub const NEVER: Self = Self(i64::MAX);

    pub fn now() -> Self {
        Self::default() + ORIGIN.elapsed()
    }
}

/// A span as it is shown or sent.
pub fn whole_millis(span: Duration) -> i64 {
    span.as_millis().try_into().unwrap_or(i64::MAX)
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(whole_millis(span)))
    }
}

/// Zero if `earlier` is not.
impl Sub for Moment {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).max(0) as u64)
    }
}

/// Both clocks, read together. The pure cores are given this, and read no clock themselves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Now {
    pub moment: Moment,
    pub wall: Millis,
}

impl Now {
    pub fn read() -> Self {
        Self { moment: Moment::now(), wall: now_millis() }
    }

    /// For an instant that was stored or came from a peer. Convert it once, and keep the moment.
    pub fn moment_of(self, wall: Millis) -> Moment {
        Moment(self.moment.0.saturating_add(wall.saturating_sub(self.wall)))
    }

    /// What the wall clock will show at `moment`, or showed, unless it is stepped in between.
    pub fn wall_of(self, moment: Moment) -> Millis {
        self.wall.saturating_add(moment.0.saturating_sub(self.moment.0))
    }

    /// Of two readings of wall clocks, the one whose clock is ahead.
    pub fn or_ahead(self, other: Self) -> Self {
        if other.wall > self.wall_of(other.moment) { other } else { self }
    }
}

impl Add<Duration> for Now {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self { moment: self.moment + span, wall: self.wall.saturating_add(whole_millis(span)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_never_wrap_or_run_backwards() {
        let now = Now { moment: Moment::default(), wall: 5000 };
        assert_eq!(now.moment - now.moment_of(3000), Duration::from_secs(2));
        assert_eq!(now.moment - now.moment_of(7000), Duration::ZERO);
        assert_eq!(now.moment_of(7000) + Duration::MAX, Moment::NEVER);
        assert!(now.moment_of(Millis::MIN) < now.moment);
    }
}
