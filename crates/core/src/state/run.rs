//! An unfinished run.

use std::collections::BTreeMap;
use std::sync::Arc;

use duely_proto::store::{RunExtras, RunHead, StoredAttempt, StoredRun, StoredSignal};
use duely_proto::v1::{RunState, Trigger};
use duely_proto::{RunId, TaskId, bodies};
use prost::Message;

use super::definition::Definition;
use super::ids::TaskRef;
use super::packing::{KeptProgress, Queued, Summary};
use super::progress::{Progress, Stopping};
use super::stage::Stage;
use crate::ahead::MOST_AHEAD;
use crate::time::{Span, Time};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Run {
    pub definition: Arc<Definition>,
    pub trigger: Trigger,
    pub due: Time,
    /// Kept encoded: decoded, one parameter would cost more than all the rest of a pending run.
    extras: Option<Arc<[u8]>>,
    /// `None` until it is due, and no earlier run stands in its way.
    pub progress: Option<KeptProgress>,
    /// Never empty.
    signals: Option<Arc<Vec<StoredSignal>>>,
}

impl Run {
    pub fn new(definition: Arc<Definition>, head: &RunHead) -> Run {
        Run {
            definition,
            trigger: head.trigger(),
            due: Time(head.due_us),
            extras: head.extras.as_ref().map(|extras| extras.encode_to_vec().into()),
            progress: None,
            signals: None,
        }
    }

    /// Takes all but the head from a stored run.
    pub fn continuing(self, StoredRun { progress, signals, .. }: &StoredRun) -> Run {
        Run {
            progress: progress.as_ref().map(Progress::from_stored).map(KeptProgress::new),
            signals: (!signals.is_empty()).then(|| Arc::new(signals.clone())),
            ..self
        }
    }

    pub fn extras(&self) -> RunExtras {
        let decoded = self.extras.as_deref().and_then(|bytes| RunExtras::decode(bytes).ok());
        decoded.unwrap_or_default()
    }

    pub(super) fn edit_extras(&mut self, edit: impl FnOnce(&mut RunExtras)) {
        let mut extras = self.extras();
        edit(&mut extras);
        self.extras = Some(extras.encode_to_vec().into());
    }

    /// What it counts for in the quota on bytes.
    pub fn bytes(&self) -> u64 {
        self.extras.as_deref().map_or(0, |encoded| encoded.len() as u64)
    }

    pub fn has_body_in_input(&self) -> bool {
        self.extras.as_deref().is_some_and(bodies::has_reference)
            && bodies::has_reference(self.extras().input)
    }

    /// In the order in which they came, taken or not.
    pub fn signals(&self) -> &[StoredSignal] {
        self.signals.as_deref().map_or(&[], Vec::as_slice)
    }

    pub(super) fn add_signal(&mut self, signal: StoredSignal) {
        let signals = Arc::make_mut(self.signals.get_or_insert_default());
        signals.reserve_exact(1);
        signals.push(signal);
    }

    /// Only its id is of any use from here on.
    pub(super) fn take_signal(&mut self, position: u32) {
        let signals = self.signals.as_mut().map(Arc::make_mut);
        if let Some(signal) = signals.and_then(|signals| signals.get_mut(position as usize)) {
            (signal.taken, signal.data) = (true, String::new());
        }
    }

    /// Whether it was slowed to its namespace's submit rate, and is expected to go on after `time`.
    pub fn is_slowed_past(&self, time: Time) -> bool {
        matches!(self.trigger, Trigger::Submit | Trigger::Event)
            && Time(self.extras().asked_us) > time
    }

    /// The job's default parameters, with the run's own over them.
    pub fn params_with(&self, own: BTreeMap<String, String>) -> BTreeMap<String, String> {
        let mut params = self.definition.spec.params.clone();
        params.extend(own);
        params
    }

    pub fn stored(&self, id: RunId) -> StoredRun {
        let head = RunHead {
            id: id.0,
            job: self.definition.job.0,
            version: self.definition.version,
            trigger: self.trigger.into(),
            due_us: self.due.0,
            extras: self.extras.is_some().then(|| Box::new(self.extras())),
        };
        let progress = self.progress.as_ref().map(KeptProgress::stored);
        StoredRun { head: Some(head), progress, signals: self.signals().to_vec() }
    }

    /// `None` unless it is packed while it waits for steps.
    pub fn summary(&self) -> Option<Summary> {
        self.progress.as_ref()?.summary()
    }

    pub fn is_packed(&self) -> bool {
        self.progress.as_ref().is_some_and(KeptProgress::is_packed)
    }

    /// `None` unless its [only task](Progress::only_task) waits for a start.
    pub fn queued(&self) -> Option<Queued> {
        self.packed_queued().or_else(|| Queued::of(self.busy()?, || self.priority()))
    }

    fn packed_queued(&self) -> Option<Queued> {
        self.progress.as_ref()?.queued()
    }

    fn priority(&self) -> i32 {
        self.extras().priority.unwrap_or(self.definition.spec.priority)
    }

    /// When it needs a leader, if it has not been activated, or is packed while it waits for steps.
    pub fn timer(&self) -> Option<Time> {
        self.progress.as_ref().map_or(Some(self.due), |it| it.summary()?.deadline.if_set())
    }

    /// The most attempts that one of its tasks has had, if it is packed.
    pub fn packed_attempts(&self) -> Option<u32> {
        let waiting = self.summary().map(|it| it.most_attempts);
        waiting.or(self.packed_queued().map(|it| it.most_attempts))
    }

    /// A copy to show. Reading the run itself would leave it unpacked.
    pub fn unpacked(&self) -> Run {
        Run { progress: self.progress.as_ref().map(KeptProgress::unpacked), ..self.clone() }
    }

    /// Packs it if it waits for steps. In a backlog, it also does if it waits for a start.
    pub(super) fn pack(&mut self, is_in_backlog: bool) {
        let Some(mut progress) = self.progress.take() else { return };
        progress.pack(&self.definition, is_in_backlog.then_some(|| self.priority()));
        self.progress = Some(progress);
    }

    /// Its progress, unless that is packed.
    fn busy(&self) -> Option<&Progress> {
        self.progress.as_ref().filter(|it| !it.is_packed()).map(|it| &**it)
    }

    pub fn has_started(&self) -> bool {
        self.summary().is_some()
            || self.packed_queued().is_some_and(|it| it.has_started)
            || self.busy().is_some_and(|progress| progress.started.is_some())
    }

    pub fn is_waiting(&self) -> bool {
        self.summary().is_some() || self.busy().is_some_and(|it| it.is_waiting(&self.definition))
    }

    pub fn running(&self) -> u32 {
        self.busy().map_or(0, Progress::running)
    }

    /// Its stages with their numbers; none before it is activated.
    pub fn stages(&self) -> impl Iterator<Item = (usize, &Stage)> {
        self.progress.iter().flat_map(|progress| progress.stages.iter().enumerate())
    }

    pub fn running_tasks(&self, id: RunId) -> impl Iterator<Item = TaskRef> {
        let stages = self.busy().into_iter().flat_map(|it| it.stages.iter().enumerate());
        stages.filter(|(_, stage)| stage.running > 0).flat_map(move |(number, stage)| {
            let running = stage.open.values().filter(|task| task.attempt.is_some());
            running.map(move |task| TaskRef {
                run: id,
                task: TaskId::new(number, stage.phase, task.index),
            })
        })
    }

    pub fn stopping(&self) -> Option<&Stopping> {
        self.busy()?.stopping.as_ref()
    }

    pub fn undoing(&self) -> Option<&Stopping> {
        self.busy()?.undoing.as_ref()
    }

    /// Whether its time has yet to come, though its start may be decided.
    pub fn is_early(&self, now: Time) -> bool {
        now < self.due && (self.progress.is_none() || self.due - now <= MOST_AHEAD)
    }

    /// As users see it: a run that is stopping for good shows the state that it will end in.
    pub fn state(&self, now: Time) -> RunState {
        match self.stopping() {
            Some(_) if self.may_yet_undo() => RunState::Running,
            Some(stopping) => stopping.state,
            None if self.is_early(now) => RunState::Scheduled,
            None if self.running() > 0 => RunState::Running,
            None if self.is_waiting() => RunState::Waiting,
            // Between two tasks of a larger run, as opposed to waiting for a retry.
            None if self.busy().is_some_and(Progress::has_advanced) => RunState::Running,
            None if self.packed_queued().is_some_and(|it| it.has_advanced) => RunState::Running,
            None => RunState::Queued,
        }
    }

    /// A handler that is within its first step has none on record, so this is not known until its
    /// attempt has stopped.
    fn may_yet_undo(&self) -> bool {
        let runs_code = |(number, stage): (usize, &Stage)| {
            stage.running > 0 && self.definition.plan(number).runs_code()
        };
        self.stopping().is_some_and(|stopping| stopping.may_undo)
            && (self.busy().is_some_and(Progress::will_undo) || self.stages().any(runs_code))
    }

    /// When it ends as missed, unless it has started by then.
    pub fn expiry(&self) -> Option<Time> {
        let span = Span::of(self.definition.spec.expires?);
        if self.trigger == Trigger::Backfill || self.has_started() {
            return None;
        }
        // A run that was retried by hand gets the whole span again.
        let extras = self.extras();
        let reopened = self.progress.as_ref().map_or(Time(extras.reopened_us), |it| it.since);
        let from = Some(reopened).filter(|since| *since > self.due.max(Time(extras.asked_us)));
        (!extras.rerun).then(|| from.unwrap_or(self.due) + span)
    }

    /// When it ends as missed, unless its needs have been met by then.
    pub fn needs_deadline(&self) -> Option<Time> {
        let span = Span::of(self.definition.spec.needs_timeout?);
        let extras = self.extras();
        Some(self.due.max(Time(extras.asked_us)).max(Time(extras.reopened_us)) + span)
    }
}

/// The fencing token of a lock that the attempt holds, and since when it does.
pub(crate) fn lock_of(attempt: &StoredAttempt, name: &str) -> (u64, Time) {
    match attempt.locks.iter().find(|lock| lock.name == name) {
        Some(named) => (named.fencing_token, Time(named.since_us)),
        None => (attempt.fencing_token, Time(attempt.granted_us)),
    }
}
