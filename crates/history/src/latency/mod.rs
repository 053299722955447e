//! How late attempts were over the last hour, and where the time went. It lives in memory only.
//!
//! Attempts are filed under their own end times, so reading an old journal adds nothing recent.

mod report;
mod row;
mod segments;
mod slot;
mod totals;

use std::collections::BTreeMap;
use std::sync::Arc;

use duely_proto::or_default;
use duely_proto::time::{Micros, SECOND};
use duely_proto::v1::{Attempt, AttemptState, Event, StepKind, StepState};

pub(crate) use report::Question;
pub use segments::SEGMENTS;
pub(crate) use segments::Spans;
pub use totals::{BOUNDS_US, Buckets, NamespaceTotals, QueueTotals, StepTotals};

use report::Window;
use slot::Slot;

/// The length of a recent slot.
const FINE: i64 = 10 * SECOND;
/// The length of an older slot, and the age at which recent ones are merged into it.
const COARSE: i64 = 300 * SECOND;
const HORIZON: i64 = 3600 * SECOND;
/// How many of a namespace's queues have totals of their own.
const QUEUES: usize = 200;
/// Stands for the names that there is no room for. No real name has brackets.
const OTHER: &str = "(other)";

fn round_down(time: i64, step: i64) -> i64 {
    time - time.rem_euclid(step)
}

/// The attempts that ended in one interval.
#[derive(Clone, Copy, Default)]
struct Activity {
    succeeded: u32,
    failed: u32,
    started: u32,
    /// Of [`Spans::parts`].
    sums: [f64; 5],
}

/// Slots are keyed by their starts. A query shares them, and so copies nothing under the lock.
#[derive(Default)]
struct Namespace {
    fine: BTreeMap<i64, Arc<Slot>>,
    coarse: BTreeMap<i64, Arc<Slot>>,
    activity: BTreeMap<i64, Activity>,
    totals: BTreeMap<String, QueueTotals>,
    own_totals: NamespaceTotals,
}

impl Namespace {
    fn totals(&mut self, queue: &str) -> &mut QueueTotals {
        let queue = or_default(queue);
        let fits = self.totals.len() < QUEUES || self.totals.contains_key(queue);
        named(&mut self.totals, if fits { queue } else { OTHER })
    }

    fn age(&mut self, now: i64) {
        let recent = self.fine.split_off(&(now - COARSE - 2 * FINE));
        for (time, slot) in std::mem::replace(&mut self.fine, recent) {
            Arc::make_mut(self.coarse.entry(round_down(time, COARSE)).or_default()).merge(&slot);
        }
        self.coarse = self.coarse.split_off(&(now - HORIZON - COARSE));
        self.activity = self.activity.split_off(&(now - HORIZON - COARSE));
    }
}

/// Like `entry`, without making a key for a name that is known.
fn named<'a, T: Default>(map: &'a mut BTreeMap<String, T>, name: &str) -> &'a mut T {
    if !map.contains_key(name) {
        map.insert(name.into(), T::default());
    }
    map.get_mut(name).expect("it was just inserted")
}

pub(crate) struct Latency {
    namespaces: BTreeMap<String, Namespace>,
    steps: StepTotals,
    /// Totals leave out what was journalled before this.
    since: i64,
    aged: i64,
}

impl Latency {
    pub fn new(now: i64) -> Latency {
        Latency { namespaces: BTreeMap::new(), steps: StepTotals::new(), since: now, aged: now }
    }

    /// `time` is when the end was journalled.
    pub fn attempt_ended(&mut self, attempt: &Attempt, time: i64, now: i64) {
        if now.abs_diff(self.aged) >= FINE as u64 {
            self.namespaces.values_mut().for_each(|namespace| namespace.age(now));
            self.aged = now;
        }
        let ended = attempt.ended.map_or(time, |ended| ended.micros()).min(now);
        if ended < now - HORIZON && time < self.since {
            return;
        }
        let namespace = named(&mut self.namespaces, or_default(&attempt.namespace));
        let spans = Spans::of(attempt);
        if time >= self.since {
            let totals = namespace.totals(&attempt.queue);
            totals.attempts[attempt.state() as usize] += 1;
            spans.inspect(|spans| totals.record(spans));
        }
        if ended < now - HORIZON {
            return;
        }
        let activity = namespace.activity.entry(round_down(ended, FINE)).or_default();
        match attempt.state() {
            AttemptState::Succeeded => activity.succeeded += 1,
            AttemptState::Suspended => {}
            _ => activity.failed += 1,
        }
        let Some(spans) = spans else { return };
        activity.started += 1;
        activity.sums.iter_mut().zip(spans.parts()).for_each(|(sum, span)| *sum += span as f64);
        let slot = match ended < now - COARSE - 2 * FINE {
            true => namespace.coarse.entry(round_down(ended, COARSE)),
            false => namespace.fine.entry(round_down(ended, FINE)),
        };
        Arc::make_mut(slot.or_default()).record(attempt, &spans);
    }

    pub fn run_ended(&mut self, namespace: &str, queue: &str, state: i32, time: i64) {
        if time >= self.since {
            let totals = named(&mut self.namespaces, or_default(namespace)).totals(queue);
            if let Some(count) = totals.runs.get_mut(state as usize) {
                *count += 1;
            }
        }
    }

    pub fn step_put(&mut self, kind: i32, state: i32, time: i64) {
        if let (Ok(kind), Ok(state)) = (StepKind::try_from(kind), StepState::try_from(state))
            && state.is_final()
            && time >= self.since
        {
            *self.steps.entry((kind, state)).or_default() += 1;
        }
    }

    pub fn event_taken(&mut self, event: &Event, time: i64) {
        if time >= self.since {
            named(&mut self.namespaces, or_default(&event.namespace)).own_totals.record(event);
        }
    }

    pub fn run_late(&mut self, namespace: &str, time: i64) {
        if time >= self.since {
            named(&mut self.namespaces, or_default(namespace)).own_totals.late_runs += 1;
        }
    }

    pub fn namespace_totals(&self, namespace: &str) -> NamespaceTotals {
        self.namespaces.get(namespace).map(|it| it.own_totals).unwrap_or_default()
    }

    pub fn step_totals(&self) -> StepTotals {
        self.steps.clone()
    }

    pub fn rename_job(&mut self, namespace: &str, from: &str, to: &str) {
        let Some(Namespace { fine, coarse, .. }) = self.namespaces.get_mut(namespace) else {
            return;
        };
        for slot in fine.values_mut().chain(coarse.values_mut()) {
            Arc::make_mut(slot).rename_job(from, to);
        }
    }

    pub fn forget(&mut self, namespace: &str) {
        self.namespaces.remove(namespace);
    }

    /// The slots that reach into the question's window.
    pub fn window(&self, question: &Question) -> Window {
        let Some(namespace) = self.namespaces.get(&question.namespace) else {
            return Window::default();
        };
        let from = question.from;
        // What was merged is older than this, however far its slot reaches.
        let merged_before = self.aged - COARSE - FINE;
        let coarse =
            namespace.coarse.range(round_down(from, COARSE)..).filter(|_| from < merged_before);
        let slots = namespace.fine.range(round_down(from, FINE)..).chain(coarse);
        let activity = namespace.activity.range(from - 60 * SECOND..);
        Window {
            slots: slots.map(|(_, slot)| slot.clone()).collect(),
            activity: activity.map(|(time, activity)| (*time, *activity)).collect(),
        }
    }

    pub fn totals(&self) -> Vec<QueueTotals> {
        let all = self.namespaces.iter().flat_map(|(namespace, Namespace { totals, .. })| {
            totals.iter().map(|(queue, totals)| QueueTotals {
                namespace: namespace.clone(),
                queue: queue.clone(),
                ..totals.clone()
            })
        });
        all.collect()
    }
}
