//! The outcome of an inspection.

use std::fmt;

use serde::Serialize;

use crate::text::printable;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Pass,
    /// Worth knowing.
    Info,
    /// The host departs from the recommended tuning.
    Warn,
    /// The broker cannot run safely.
    Fail,
    /// A source was absent, unreadable or nonsense.
    Unknown,
    /// The check does not apply.
    Skip,
}

impl Status {
    /// Whether one such finding makes a host unfit.
    pub fn is_unfit(self, strict: bool) -> bool {
        self == Self::Fail || (strict && self == Self::Warn)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Pass => "pass",
            Self::Info => "info",
            Self::Warn => "warn",
            Self::Fail => "fail",
            Self::Unknown => "unknown",
            Self::Skip => "skip",
        })
    }
}

/// The result of one check. It displays as one line, fit for a log.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub id: &'static str,
    /// The data directory, for a check that is made once for each.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    pub status: Status,
    /// The value observed, or why there is none.
    pub found: String,
    pub wanted: String,
    pub why: &'static str,
    /// Empty when there is nothing to do.
    pub fix: String,
    #[serde(skip)]
    pub(crate) group: &'static str,
    #[serde(skip)]
    pub(crate) is_sysctl: bool,
    #[serde(skip)]
    pub(crate) settings: Vec<Setting>,
}

/// A line for `sysctl.d`.
#[derive(Clone, Debug)]
pub(crate) struct Setting {
    pub key: &'static str,
    pub value: String,
    /// What to know before applying it.
    pub cautions: Vec<String>,
}

impl fmt::Display for Finding {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { id, found, wanted, fix, .. } = self;
        let path = self.path.as_ref().map(|path| format!(" ({path})")).unwrap_or_default();
        let fix = if fix.is_empty() { String::new() } else { format!("; fix: {fix}") };
        formatter.write_str(&printable(&format!("{id}{path}: found {found}; wanted {wanted}{fix}")))
    }
}

/// The results of all checks. It serializes as `{"checks": [...]}`.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub checks: Vec<Finding>,
}

impl Report {
    /// Whether no check failed and, if `strict`, none warned.
    pub fn is_fit(&self, strict: bool) -> bool {
        !self.checks.iter().any(|finding| finding.status.is_unfit(strict))
    }
}
