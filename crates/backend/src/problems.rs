//! What is wrong although the services answer: a topic that cannot be read, too few replicas.
//!
//! Whatever retries in the background reports here, so that no failure repeats unseen.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::health::Monitor;
use crate::lock;

/// How long a problem is shown after its last report. Whoever retries reports it again sooner.
const SHOWN_FOR: Duration = Duration::from_secs(30);
/// A problem is shown at least this long, so that one that comes and goes is seen.
const SHOWN_AT_LEAST: Duration = Duration::from_secs(3);
/// Longer than Kafka takes to replace a broker that has died.
const GRACE: Duration = Duration::from_secs(15);
const UNTIL_RESOLVED: Duration = Duration::from_secs(10 * 365 * 86_400);

/// What kind of thing is wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum ProblemKind {
    /// A reader cannot advance.
    Read,
    /// Writes fail.
    Write,
    /// A topic cannot be created or made safe.
    Create,
    /// A worker cannot join its consumer group, or commit to it.
    Group,
    /// A topic has partitions that nothing reads.
    Partitions,
    /// A topic has too few replicas, or too few of them are in sync.
    Replicas,
    /// A topic's setting is not what Duely needs.
    Settings,
    /// Old records cannot be removed.
    Trim,
    /// The token command fails.
    Token,
    /// etcd refuses a request.
    Etcd,
    /// The journal lacks a committed record. Only a master reports this kind and those below.
    JournalDamaged,
    /// A topic has been deleted.
    TopicMissing,
    /// A topic was made anew, and only the operator can say where to read on.
    TopicReplaced,
    /// A topic has lost messages, and work has gone on without them.
    LostMessages,
    /// The last snapshot failed, so the journal is not trimmed.
    SnapshotFailed,
    /// Alerts do not reach their webhook.
    AlertsUndelivered,
    /// Finished runs do not reach their topic.
    FinishedTopic,
    /// The identity provider cannot be used, so nobody can sign in.
    IdentityProvider,
    /// A token's or a certificate's file has changed and cannot be used, so the old one stays.
    CredentialFile,
    /// A call keeps failing, for a cause that no other problem gives.
    Retrying,
}

impl ProblemKind {
    /// Every kind, with its label in metrics.
    pub const ALL: &[(Self, &str)] = &[
        (Self::Read, "read"),
        (Self::Write, "write"),
        (Self::Create, "create"),
        (Self::Group, "group"),
        (Self::Partitions, "partitions"),
        (Self::Replicas, "replicas"),
        (Self::Settings, "settings"),
        (Self::Trim, "trim"),
        (Self::Token, "token"),
        (Self::Etcd, "etcd"),
        (Self::JournalDamaged, "journal_damaged"),
        (Self::TopicMissing, "topic_missing"),
        (Self::TopicReplaced, "topic_replaced"),
        (Self::LostMessages, "lost_messages"),
        (Self::SnapshotFailed, "snapshot_failed"),
        (Self::AlertsUndelivered, "alerts_undelivered"),
        (Self::FinishedTopic, "finished_topic"),
        (Self::IdentityProvider, "identity_provider"),
        (Self::CredentialFile, "credential_file"),
        (Self::Retrying, "retrying"),
    ];

    /// Whether the back end finds this kind by itself, in any program.
    pub fn is_of_backend(self) -> bool {
        self < Self::JournalDamaged
    }
}

/// One thing that is wrong.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Problem {
    /// Its kind.
    pub kind: ProblemKind,
    /// What it is about: a topic, or else an operation.
    pub subject: String,
    /// Whether it stops or loses work. Otherwise it is a warning.
    pub is_error: bool,
    /// What is wrong and why, with no final stop.
    pub message: String,
}

impl Problem {
    /// A problem that stops or loses work.
    pub fn error(kind: ProblemKind, subject: &str, message: impl ToString) -> Self {
        Self { kind, subject: subject.into(), is_error: true, message: message.to_string() }
    }

    /// A problem with which work goes on.
    pub fn warning(kind: ProblemKind, subject: &str, message: impl ToString) -> Self {
        Self { is_error: false, ..Self::error(kind, subject, message) }
    }
}

/// What is wrong now: at most one problem of each kind for each subject. Each is logged when it is
/// first shown. Clones share them.
#[derive(Clone, Default)]
pub struct Problems {
    entries: Arc<Mutex<BTreeMap<ProblemKind, BTreeMap<String, Entry>>>>,
    monitor: Option<Arc<Monitor>>,
}

struct Entry {
    problem: Problem,
    first_report: Instant,
    last_report: Instant,
    expires: Instant,
    is_shown: bool,
}

impl Problems {
    /// These ignore failures during an outage, which `monitor` already reports.
    pub(crate) fn beside(monitor: Arc<Monitor>) -> Self {
        Self { entries: Arc::default(), monitor: Some(monitor) }
    }

    /// Shows the problem for a short time, or until it is resolved.
    pub fn report(&self, problem: Problem) {
        self.report_for(problem, SHOWN_FOR);
    }

    /// The same, for a problem that is not looked at again soon.
    pub fn report_for(&self, problem: Problem, time: Duration) {
        self.record(problem, Duration::ZERO, time, Instant::now());
    }

    /// The same, for a problem that stays until it is resolved.
    pub fn report_until_resolved(&self, problem: Problem) {
        self.report_for(problem, UNTIL_RESOLVED);
    }

    /// For a failure that may pass by itself: it is shown once it has repeated for a while.
    /// It is over if it does not repeat within `interval`.
    pub fn report_if_repeated(&self, problem: Problem, interval: Duration) {
        if self.in_outage() {
            self.resolve(problem.kind, &problem.subject);
        } else {
            self.record(problem, GRACE, interval, Instant::now());
        }
    }

    /// The same, for a call that is made again at once.
    pub(crate) fn report_if_lasting(&self, problem: Problem) {
        self.report_if_repeated(problem, GRACE);
    }

    pub(crate) fn in_outage(&self) -> bool {
        self.monitor.as_ref().is_some_and(|monitor| !monitor.is_clear())
    }

    fn record(&self, problem: Problem, grace: Duration, time: Duration, now: Instant) {
        let mut entries = lock(&self.entries);
        let entries = entries.entry(problem.kind).or_default();
        let known = entries.get(&problem.subject).filter(|entry| entry.expires > now);
        let (first_report, was_shown) =
            known.map_or((now, false), |e| (e.first_report, e.is_shown));
        let is_shown = was_shown || now - first_report >= grace;
        match (is_shown && !was_shown, problem.is_error) {
            (true, true) => tracing::error!("{}", problem.message),
            (true, false) => tracing::warn!("{}", problem.message),
            (false, _) => {}
        }
        let subject = problem.subject.clone();
        let entry =
            Entry { problem, first_report, last_report: now, expires: now + time, is_shown };
        entries.insert(subject, entry);
    }

    /// Ends a problem, if there is one. It is cheap enough to call after every success.
    pub fn resolve(&self, kind: ProblemKind, subject: &str) {
        if let Some(entry) = lock(&self.entries).get_mut(&kind).and_then(|e| e.get_mut(subject)) {
            let least = if entry.is_shown { SHOWN_AT_LEAST } else { Duration::ZERO };
            entry.expires = entry.last_report + least;
        }
    }

    /// The problems to show, by kind and subject.
    pub fn current(&self) -> Vec<Problem> {
        self.at(Instant::now())
    }

    fn at(&self, now: Instant) -> Vec<Problem> {
        let mut entries = lock(&self.entries);
        entries.values_mut().for_each(|entries| entries.retain(|_, entry| entry.expires > now));
        let shown = entries.values().flat_map(BTreeMap::values).filter(|entry| entry.is_shown);
        shown.map(|entry| entry.problem.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_is_shown_once_it_has_lasted_and_until_soon_after_it_ends() {
        let (problems, start) = (Problems::default(), Instant::now());
        let second = |n| start + Duration::from_secs(n);
        let fail_at = |n| {
            problems.record(Problem::error(ProblemKind::Read, "t", "no"), GRACE, GRACE, second(n));
            problems.at(second(n)).len()
        };
        // Failures far apart are not one that lasts.
        assert_eq!([0, 20, 30, 35].map(fail_at), [0, 0, 0, 1]);
        problems.resolve(ProblemKind::Read, "t");
        assert_eq!([37, 38].map(|n| problems.at(second(n)).len()), [1, 0]);
    }
}
