//! A signal reaches its run once, and one step takes it at most.

use std::collections::{BTreeMap, BTreeSet};

use duely_proto::RunId;
use duely_proto::store::{SignalAdded, StoredStep};
use duely_proto::v1::{SendSignalResponse, Signal, StepKind, StepState};

use super::Oracle;
use super::waits::winner;

/// What became of each signal, by its id and its data. One of these at least is its own.
#[derive(Default)]
pub struct Signals(BTreeMap<(String, String), Fate>);

#[derive(Debug, Default)]
struct Fate {
    signal: Signal,
    /// One that is repeated by key may find that another run has the key by then.
    runs: BTreeSet<u64>,
    /// The runs for which its sender was told that it was new.
    acknowledged: BTreeSet<u64>,
    is_refused: bool,
}

impl Signals {
    fn fate(&mut self, id: &str, data: &str) -> &mut Fate {
        let fate = self.0.get_mut(&(id.into(), data.into()));
        fate.unwrap_or_else(|| panic!("[signal-once] nobody sent {data:?} with the id {id:?}"))
    }

    /// Whether a message on `submit` has had one effect. A repeat may be rejected after the end.
    pub(super) fn is_accounted(&self, signal: &Signal, is_rejected: bool) -> bool {
        let fate = self.0.get(&(signal.id.clone(), signal.data.clone()));
        match fate.is_some_and(|fate| !fate.runs.is_empty()) {
            true => !is_rejected || !signal.id.is_empty(),
            false => is_rejected,
        }
    }
}

pub fn made(oracle: &mut Oracle, signal: &Signal) {
    let fate = Fate { signal: signal.clone(), ..Fate::default() };
    oracle.signals.0.insert((signal.id.clone(), signal.data.clone()), fate);
}

pub fn acknowledged(oracle: &mut Oracle, signal: &Signal, told: &SendSignalResponse) {
    let run = RunId::parse(&told.run).map_or(0, |id| id.0);
    let fate = oracle.signals.fate(&signal.id, &signal.data);
    check!(fate.runs.contains(&run), "acknowledged-is-kept", "{told:?} is said of {fate:?}");
    let is_true =
        if told.duplicate { !signal.id.is_empty() } else { fate.acknowledged.insert(run) };
    check!(is_true, "signal-once", "{told:?} is said of {fate:?}");
    oracle.count(if told.duplicate {
        "signals told to be duplicates"
    } else {
        "signals acknowledged"
    });
}

/// Only a signal without an id is sent just once.
pub fn refused(oracle: &mut Oracle, signal: &Signal) {
    let fate = oracle.signals.fate(&signal.id, &signal.data);
    fate.is_refused = signal.id.is_empty();
    check!(!fate.is_refused || fate.runs.is_empty(), "refused-is-undone", "{fate:?}");
}

pub(super) fn added(oracle: &mut Oracle, SignalAdded { run: id, signal }: SignalAdded) {
    let stored = signal.expect("the event has a signal");
    let data = oracle.bodies.expand(id, &stored.data);
    let run = oracle.unfinished_run(id);
    let (job, key) = (run.spec.name.clone(), run.key.clone());
    run.signals.push(stored.clone());
    let fate = oracle.signals.fate(&stored.id, &data);
    let Signal { run, name, .. } = &fate.signal;
    let is_by_key = run.is_empty();
    let is_its_run = match is_by_key {
        true => (&fate.signal.job, &fate.signal.key) == (&job, &key),
        false => *run == RunId(id).to_string(),
    };
    let is_new = !fate.runs.contains(&id) && (fate.runs.is_empty() || !stored.id.is_empty());
    let is_sound = is_its_run && is_new && *name == stored.name && !stored.taken;
    check!(is_sound, "signal-once", "r-{id} gets {stored:?}, which is {fate:?}");
    check!(!fate.is_refused, "refused-is-undone", "r-{id} gets {fate:?}");
    fate.runs.insert(id);
    oracle.count(if is_by_key { "signals by key" } else { "signals by run" });
}

/// A step that a signal has ended has taken the oldest that it waits for. No other step takes one,
/// and none times out while there is one to take.
pub(super) fn step_changed(oracle: &mut Oracle, id: u64, step: &StoredStep, taken: Option<u32>) {
    let run = oracle.unfinished_run(id);
    let is_awaited = |name: &String| step.wait.iter().any(|wait| wait.signals.contains(name));
    let oldest = run.signals.iter().position(|signal| !signal.taken && is_awaited(&signal.name));
    let (taken, signals) = (taken.map(|at| at as usize), &mut run.signals);
    let is_sound = match (step.state(), winner(step)) {
        (StepState::Succeeded, StepKind::Signal) => {
            taken == oldest && taken.is_some_and(|at| signals[at].data == step.value)
        }
        (StepState::TimedOut, StepKind::Signal | StepKind::Unspecified) => {
            taken.or(oldest).is_none()
        }
        _ => taken.is_none(),
    };
    check!(is_sound, "signal-once", "r-{id}: {step:?} takes {taken:?} of {signals:?}");
    let Some(signal) = taken.map(|at| &mut signals[at]) else { return };
    signal.taken = true;
    let was_waiting = run.steps.waiting().any(|it| it.number == step.number);
    oracle.count(if was_waiting { "signals that ended a wait" } else { "signals that came early" });
}
