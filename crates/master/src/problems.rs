//! What is wrong on this master now, for `duely status` and `/metrics`.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use duely_proto::v1::Level;

/// How long status tells of a loss that the master has gone on from.
const LOSS_SHOWN: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Problem {
    pub level: Level,
    /// The `cause` of its finding.
    pub cause: &'static str,
    /// What is wrong and what to do, with no capital and no full stop.
    pub text: String,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Slot(u64),
    Loss(String),
}

/// Each problem, and when it is no longer shown.
type Entries = BTreeMap<Key, (Problem, Option<Instant>)>;

/// Clones share the list.
#[derive(Clone, Default)]
pub(crate) struct Problems(Arc<Mutex<Entries>>);

impl Problems {
    /// A place for one duty's problem.
    pub fn slot(&self) -> Slot {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Slot { problems: self.clone(), id: NEXT.fetch_add(1, Relaxed) }
    }

    /// Logs that a topic has lost messages, and shows it as a warning for a while.
    pub fn report_loss(&self, topic: &str, text: String) {
        tracing::warn!("{text}");
        let problem = Problem { level: Level::Warning, cause: "lost_messages", text };
        self.lock().insert(Key::Loss(topic.into()), (problem, Some(Instant::now() + LOSS_SHOWN)));
    }

    /// The worst come first.
    pub fn list(&self) -> Vec<Problem> {
        let (mut entries, now) = (self.lock(), Instant::now());
        entries.retain(|_, (_, until)| until.is_none_or(|until| until > now));
        let mut problems: Vec<_> = entries.values().map(|(problem, _)| problem.clone()).collect();
        problems.sort_by_key(|problem| std::cmp::Reverse(problem.level));
        problems
    }

    fn lock(&self) -> MutexGuard<'_, Entries> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Holds at most one problem, which goes when the slot is dropped.
pub(crate) struct Slot {
    problems: Problems,
    id: u64,
}

impl Slot {
    /// Shows an error until it is cleared, and logs it unless it is shown already.
    pub fn error(&self, cause: &'static str, text: String) {
        let problem = Problem { level: Level::Error, cause, text };
        if self.show(problem.clone(), None).as_ref() != Some(&problem) {
            tracing::error!("{}", problem.text);
        }
    }

    /// Gives the problem that this one replaces.
    pub fn show(&self, problem: Problem, until: Option<Instant>) -> Option<Problem> {
        self.problems.lock().insert(Key::Slot(self.id), (problem, until)).map(|(old, _)| old)
    }

    pub fn clear(&self) {
        self.problems.lock().remove(&Key::Slot(self.id));
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.clear();
    }
}
