//! A job: its versions, how far its schedule has come, and its unfinished runs.

use std::sync::Arc;

use duely_proto::RunId;
use duely_proto::store::{Skips, StoredTopic};
use duely_proto::v1::KeyLimit;
use imbl::{OrdMap, OrdSet};

use super::definition::Definition;
use super::ids::Name;
use super::run::Run;
use super::version::{Spec, Version};
use crate::time::Time;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Job {
    pub owner: String,
    /// The owner is an application, whose code declares the job.
    pub is_declared: bool,
    /// Oldest first, and never empty.
    pub versions: Vec<Arc<Version>>,
    pub pause_note: Option<String>,
    /// Its `pause_after_failures` has paused it, and nobody has resumed it since.
    pub self_paused: bool,
    /// Counted only while it has `pause_after_failures`.
    pub failures_in_a_row: u32,
    /// Where an `every` schedule counts from.
    pub anchor: Time,
    pub first_cursor: Cursor,
    /// Of its schedules after the first.
    pub more_cursors: Vec<Cursor>,
    /// When the last leader to look expected its next run; unset for never.
    pub next_due: Time,
    pub key_limits: OrdMap<Name, KeyLimit>,
    /// Set while its trigger is a Kafka topic.
    pub topic: Option<Box<StoredTopic>>,
    /// What a stateful job's last success left.
    pub state: Option<Name>,
    /// Kept only while the job has a rate.
    pub last_start: Time,
    pub last_end: Time,
    pub tally: Tally,
}

/// How far one schedule has come.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Cursor {
    /// Every instant up to this one is accounted for.
    pub at: Time,
    pub skips: Option<Box<Skips>>,
}

impl Cursor {
    pub fn new(at_us: i64, skips: Option<Skips>) -> Cursor {
        Cursor { at: Time(at_us), skips: skips.map(Box::new) }
    }
}

/// A job's unfinished runs, counted.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Tally {
    pub pending: u64,
    /// Activated runs, but for backfills.
    pub active: OrdSet<RunId>,
    pub backfills: OrdSet<RunId>,
    /// Of the active runs, the schedule's own that have not started.
    pub unstarted: u64,
    pub running: u64,
    pub waiting: u64,
}

impl Tally {
    pub fn activated(&self) -> u64 {
        (self.active.len() + self.backfills.len()) as u64
    }
}

impl Job {
    pub fn cursor(&self, schedule: usize) -> &Cursor {
        let later = schedule.checked_sub(1).and_then(|at| self.more_cursors.get(at));
        later.unwrap_or(&self.first_cursor)
    }

    pub(super) fn set_cursor(&mut self, schedule: usize, cursor: Cursor) {
        match schedule.checked_sub(1) {
            None => self.first_cursor = cursor,
            Some(at) => {
                self.more_cursors.get_mut(at).into_iter().for_each(|it| *it = cursor.clone())
            }
        }
    }

    /// Has this many schedules count from `time`, or from whatever any of them has reached.
    pub(super) fn reschedule(&mut self, time: Time, schedules: usize) {
        let reached =
            self.more_cursors.iter().fold(self.first_cursor.at, |most, it| most.max(it.at));
        (self.anchor, self.first_cursor) = (time, Cursor { at: reached.max(time), skips: None });
        self.more_cursors = vec![self.first_cursor.clone(); schedules.saturating_sub(1)];
    }

    /// `topic` is the one that its new version names, if any.
    pub(super) fn follow_topic(&mut self, topic: Option<&str>, time: Time) {
        if self.topic.as_ref().map(|it| it.name.as_str()) != topic {
            let new =
                |name: &str| StoredTopic { name: name.into(), since_us: time.0, ..<_>::default() };
            self.topic = topic.map(new).map(Box::new);
        }
    }

    /// With no note, it is resumed.
    pub(super) fn set_pause(&mut self, note: Option<String>, by_itself: bool) {
        self.self_paused = note.is_some() && (by_itself || self.self_paused);
        if note.is_none() {
            self.failures_in_a_row = 0;
        }
        self.pause_note = note;
    }

    pub(super) fn set_key_limit(&mut self, limit: &KeyLimit) {
        match limit.concurrency.is_some() || limit.rate.is_some() {
            true => self.key_limits.insert(limit.key.as_str().into(), limit.clone()),
            false => self.key_limits.remove(limit.key.as_str()),
        };
    }

    /// Whether the run's failure counts towards `pause_after_failures`.
    pub fn counts_failure_of(&self, run: &Run) -> bool {
        self.spec().pause_after_failures > 0 && !run.extras().ends_again
    }

    pub fn latest(&self) -> &Version {
        self.versions.last().expect("a job has a version")
    }

    /// Changes with each version, and is never that of a later job of the same name.
    pub fn revision(&self) -> String {
        format!("{}.{}", self.latest().job.0, self.latest().number)
    }

    pub fn current(&self) -> Arc<Definition> {
        self.latest().definition()
    }

    pub fn spec(&self) -> Spec {
        Spec(self.current())
    }

    pub fn version(&self, number: u32) -> Option<Arc<Definition>> {
        Some(self.versions.iter().rfind(|version| version.number == number)?.definition())
    }
}
