use keddah_model::{Millis, human_duration};

/// One quantity over a container's life, against its limit. Positions are in percent from the top left.
pub struct Chart {
    pub(super) description: String,
    pub(super) line: String,
    pub(super) area: String,
    pub(super) grid: Vec<(f64, String)>,
    pub(super) limit_y: f64,
    pub(super) limit_label: String,
    pub(super) kill_y: Option<f64>,
    pub(super) duration: String,
}

impl Chart {
    /// `points` are in order, with times since the start; a kill is marked at the last.
    pub fn new(
        points: &[(Millis, f64)],
        (limit_name, limit): (&str, f64),
        was_killed: bool,
        format: impl Fn(f64) -> String,
    ) -> Self {
        let (duration, last) = points.last().copied().unwrap_or_default();
        let highest = points.iter().map(|(_, value)| *value).fold(0.0, f64::max);
        let top = highest.max(limit).max(f64::MIN_POSITIVE) * 1.2;
        let x = |at: Millis| (at * 10_000 / duration.max(1)) as f64 / 100.0;
        let y = |value: f64| (10_000.0 * (1.0 - value / top)).round() / 100.0;
        let line: Vec<_> =
            points.iter().map(|(at, value)| format!("{},{}", x(*at), y(*value))).collect();
        let (line, left) = (line.join(" "), points.first().map_or(0.0, |(at, _)| x(*at)));
        let limit_label = format!("{limit_name} {}", format(limit));
        // The second line goes where it does not crowd the limit's.
        let level = if highest > limit * 1.5 { highest } else { limit / 2.0 };
        Self {
            description: format!(
                "At most {} in {}; {limit_label}",
                format(highest),
                human_duration(duration)
            ),
            area: format!("{left},100 {line} 100,100"),
            line,
            grid: vec![(100.0, String::new()), (y(level), format(level))],
            limit_y: y(limit),
            limit_label,
            kill_y: was_killed.then(|| y(last)),
            duration: human_duration(duration),
        }
    }
}
