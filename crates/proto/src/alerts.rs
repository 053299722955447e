//! What the messages about alerts mean.

use crate::v1::{AlertKind, AlertRoute, AlertService};

/// The route that a master's flag gives every namespace. No stored route can have this name.
pub const FLAG_ROUTE: &str = "--alert-webhook";
/// How many letters and digits a routing key of PagerDuty has.
pub const ROUTING_KEY_LENGTH: usize = 32;
/// PagerDuty's severities, from the worst.
pub const SEVERITIES: [&str; 4] = ["critical", "error", "warning", "info"];

impl AlertKind {
    /// Those that can fire.
    pub const ALL: [AlertKind; 8] = [
        Self::RunFailed,
        Self::RunMissed,
        Self::Deadline,
        Self::SelfPaused,
        Self::LongRunning,
        Self::Late,
        Self::NoWorker,
        Self::ClockSkew,
    ];

    pub fn word(self) -> &'static str {
        match self {
            Self::Unspecified => "unknown",
            Self::RunFailed => "run_failed",
            Self::RunMissed => "run_missed",
            Self::Deadline => "deadline",
            Self::SelfPaused => "self_paused",
            Self::LongRunning => "long_running",
            Self::Late => "late",
            Self::NoWorker => "no_worker",
            Self::ClockSkew => "clock_skew",
            Self::Test => "test",
        }
    }

    /// Reads a kind as people type it.
    pub fn parse(text: &str) -> Result<AlertKind, String> {
        let word = text.trim().to_ascii_lowercase().replace('-', "_");
        let found = Self::ALL.into_iter().find(|kind| kind.word() == word);
        found.ok_or_else(|| format!("expected one of {}", Self::ALL.map(Self::word).join(", ")))
    }

    /// What its subject is: a `job`, a `queue`, a `worker` or a `route`.
    pub fn subject(self) -> &'static str {
        match self {
            Self::Late | Self::NoWorker => "queue",
            Self::ClockSkew => "worker",
            Self::Test => "route",
            _ => "job",
        }
    }

    /// Whether what became of a run raises it, rather than a look at the present.
    pub fn is_of_a_run(self) -> bool {
        matches!(self, Self::RunFailed | Self::RunMissed | Self::Deadline)
    }
}

impl AlertService {
    pub fn word(self) -> &'static str {
        match self {
            Self::Unspecified => "unknown",
            Self::Slack => "slack",
            Self::Pagerduty => "pagerduty",
            Self::Webhook => "webhook",
        }
    }
}

impl AlertRoute {
    /// Which alerts it takes, in words.
    pub fn filter(&self) -> String {
        let kinds = Vec::from_iter(self.kinds().map(AlertKind::word));
        let kinds = if kinds.is_empty() { "every alert".into() } else { kinds.join(", ") };
        let labels = Vec::from_iter(self.labels.iter().map(|(key, it)| format!("{key}={it}")));
        if labels.is_empty() {
            kinds
        } else {
            format!("{kinds} of jobs with {}", labels.join(", "))
        }
    }
}
