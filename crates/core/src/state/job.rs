//! A job: its versions, how far its schedule has come, and its unfinished runs.

use std::sync::Arc;

use duely_proto::RunId;
use duely_proto::store::Skips;
use imbl::OrdSet;

use super::definition::Definition;
use super::ids::Name;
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
    /// Where an `every` schedule counts from.
    pub anchor: Time,
    /// Every instant up to this one is accounted for.
    pub cursor: Time,
    /// When the last leader to look expected its next run; unset for never.
    pub next_due: Time,
    pub skips: Option<Box<Skips>>,
    /// What a stateful job's last success left.
    pub state: Option<Name>,
    /// Kept only while the job has a rate.
    pub last_start: Time,
    pub last_end: Time,
    pub tally: Tally,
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
