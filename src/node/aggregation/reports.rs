//! The latest status of each application's uploads, until the ResourceManager has heard it.

use std::collections::BTreeMap;
use std::time::Duration;

use keddah_model::{ApplicationId, LogAggregationReport, Moment};

/// A ResourceManager that restarts forgets what it heard, so registration repeats recent reports.
const REPEAT_FOR: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Reports(BTreeMap<ApplicationId, Entry>);

struct Entry {
    report: LogAggregationReport,
    delivered_at: Option<Moment>,
}

impl Reports {
    pub fn add(&mut self, report: LogAggregationReport) {
        self.0.insert(report.application, Entry { report, delivered_at: None });
    }

    pub fn undelivered(&self) -> Vec<LogAggregationReport> {
        let waiting = self.0.values().filter(|entry| entry.delivered_at.is_none());
        waiting.map(|entry| entry.report.clone()).collect()
    }

    pub fn recent(&self) -> Vec<LogAggregationReport> {
        self.0.values().map(|entry| entry.report.clone()).collect()
    }

    pub fn acknowledge(&mut self, sent: &[LogAggregationReport], now: Moment) {
        for report in sent {
            let entry = self.0.get_mut(&report.application);
            if let Some(entry) = entry.filter(|entry| entry.report == *report) {
                entry.delivered_at = Some(now);
            }
        }
        self.0.retain(|_, entry| entry.delivered_at.is_none_or(|at| now - at < REPEAT_FOR));
    }
}
