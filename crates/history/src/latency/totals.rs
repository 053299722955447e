//! Counts that only rise, for metrics.

use std::collections::BTreeMap;

use duely_proto::v1::{Event, EventEffect, StepKind, StepState};

use super::segments::{SEGMENTS, Spans};

/// The upper bounds of [`Buckets`], in microseconds.
pub const BOUNDS_US: [u64; 14] = [
    1_000,
    2_500,
    5_000,
    10_000,
    25_000,
    100_000,
    250_000,
    1_000_000,
    5_000_000,
    15_000_000,
    60_000_000,
    300_000_000,
    1_800_000_000,
    7_200_000_000,
];

/// A histogram with fixed bounds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Buckets {
    /// The values up to each of [`BOUNDS_US`] and above the one before; then those above all.
    pub counts: [u64; BOUNDS_US.len() + 1],
    pub sum_us: u64,
}

/// What one queue has done.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct QueueTotals {
    pub namespace: String,
    pub queue: String,
    /// Runs that ended, by the number of their `RunState`.
    pub runs: [u64; 9],
    /// Attempts that ended, by the number of their `AttemptState`.
    pub attempts: [u64; 10],
    /// In the order of [`SEGMENTS`].
    pub segments: [Buckets; SEGMENTS.len()],
}

/// How many steps have ended, by their kind and state.
pub type StepTotals = BTreeMap<(StepKind, StepState), u64>;

/// What has come of one namespace's events and deadlines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct NamespaceTotals {
    /// An event counts once for each job that it could trigger, by what it came to there.
    pub started: u64,
    pub joined: u64,
    pub filtered: u64,
    pub errors: u64,
    pub refused: u64,
    /// Events that could not be read, and those that no job listens to.
    pub unreadable: u64,
    pub unmatched: u64,
    /// Runs that had not succeeded by their deadlines.
    pub late_runs: u64,
}

impl NamespaceTotals {
    pub(super) fn record(&mut self, event: &Event) {
        if !event.error.is_empty() {
            self.unreadable += 1;
        } else if event.outcomes.is_empty() {
            self.unmatched += 1;
        }
        for outcome in &event.outcomes {
            match outcome.effect() {
                EventEffect::Started => self.started += 1,
                EventEffect::Joined => self.joined += 1,
                EventEffect::Filtered => self.filtered += 1,
                EventEffect::Refused => self.refused += 1,
                EventEffect::Error | EventEffect::Unspecified => self.errors += 1,
            }
        }
    }
}

impl QueueTotals {
    pub(super) fn record(&mut self, spans: &Spans) {
        for (segment, value) in spans.iter() {
            let buckets = &mut self.segments[segment];
            buckets.counts[BOUNDS_US.partition_point(|bound| *bound < value)] += 1;
            buckets.sum_us = buckets.sum_us.saturating_add(value);
        }
    }
}
