use serde::{Deserialize, Serialize};

use super::ApplicationId;

hadoop_enum!(LogAggregationStatus {
    Disabled = "DISABLED",
    NotStarted = "NOT_START",
    Running = "RUNNING",
    Succeeded = "SUCCEEDED",
    Failed = "FAILED",
    TimedOut = "TIME_OUT",
    RunningWithFailure = "RUNNING_WITH_FAILURE",
});

/// Which of an application's log files are uploaded. Patterns are Java regular expressions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogAggregationContext {
    pub include: Option<String>,
    pub exclude: Option<String>,
    pub rolled_include: Option<String>,
    pub rolled_exclude: Option<String>,
    pub policy_class: Option<String>,
    pub policy_parameters: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogAggregationReport {
    pub application: ApplicationId,
    pub status: LogAggregationStatus,
    pub diagnostics: String,
}
