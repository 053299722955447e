//! The one way in which a subject touches anything outside itself.

mod alerts;
mod changes;
mod outbox;
mod timers;
mod trouble;
mod watches;

use std::collections::{BTreeMap, VecDeque};

pub(crate) use changes::{Change, EndedRun};
use duely_proto::RunId;
use duely_proto::fence::Position;
use duely_proto::store::event::Kind;
use duely_proto::v1::AuditEntry;
use duely_proto::wire::{ToWorker, to_worker};
pub(crate) use outbox::{BatchNumber, Deferred, Outbox};
use rand_chacha::ChaCha12Rng;
use timers::Timers;
pub(crate) use timers::{Timer, TimerHandle};
pub(crate) use trouble::{Trouble, meaning_of};

use crate::io::{Config, Effect, LinkId, Notice, RequestId};
use crate::state::{JobId, Name, State, apply, pack_again};
use crate::time::{Clocks, Mono, Span, Time};

/// A watch that begins while more tasks run leaves their attempts to history.
const FEW_TASKS: usize = 64;

/// A subject reads the state and the time here. It can record an event, set a timer, send something
/// now or after the commit, and announce a change to the other subjects.
pub(crate) struct Context {
    config: Config,
    epoch: u64,
    state: State,
    now: Clocks,
    rng: ChaCha12Rng,
    outbox: Outbox,
    timers: Timers,
    changes: VecDeque<Change>,
    noticed: trouble::Noticed,
    watches: watches::Watches,
    /// How often each namespace's definitions have changed under this leader.
    edits: BTreeMap<Name, u64>,
}

impl Context {
    pub fn new(
        config: Config,
        at: Position,
        state: State,
        rng: ChaCha12Rng,
        now: Clocks,
    ) -> Context {
        let (outbox, timers) = (Outbox::new(at.offset), Timers::new(now.wall));
        Context {
            config,
            epoch: state.epoch(at.epoch),
            state,
            now,
            rng,
            outbox,
            timers,
            changes: VecDeque::new(),
            noticed: <_>::default(),
            watches: <_>::default(),
            edits: BTreeMap::new(),
        }
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// It includes every event recorded so far, committed or not.
    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn now(&self) -> Clocks {
        self.now
    }

    pub fn wall(&self) -> Time {
        self.now.wall
    }

    pub fn mono(&self) -> Mono {
        self.now.mono
    }

    pub fn rng(&mut self) -> &mut ChaCha12Rng {
        &mut self.rng
    }

    /// Applies the event at once, so that the next decision sees it, and adds it to the open batch.
    pub fn record(&mut self, event: Kind) {
        if let Some(namespace) = edited_namespace(&self.state, &event) {
            *self.edits.entry(namespace).or_default() += 1;
        }
        apply(&mut self.state, self.outbox.batch_time(self.now), &event);
        let answers = self.watches.see(&event);
        self.outbox.push(self.now, event);
        answers.into_iter().for_each(|answer| self.send_after_commit(answer));
    }

    /// Has a caller told when the run's end is committed, or when it has waited this long.
    pub fn watch_run(&mut self, id: RequestId, (namespace, run): (&str, RunId), wait: Span) {
        match self.state.run_in(namespace, run).map(|run| run.unpacked()) {
            Some(found) if !found.state(self.now.wall).is_final() => {
                let is_detached = |at| self.state.attempt(at).is_some_and(|it| it.accepted_us != 0);
                let needs_history = found.running_tasks(run).take(FEW_TASKS).any(is_detached)
                    || found.running() as usize > FEW_TASKS
                    || found.progress.is_some_and(|it| it.most_attempts > 0);
                self.watches.add(run, (id, self.now.mono + wait), needs_history);
            }
            _ => self.send_now(Effect::WatchEnded { id, run: None }),
        }
    }

    pub fn expire_watches(&mut self) {
        self.watches.expire(self.now.mono).into_iter().for_each(|answer| self.send_now(answer));
    }

    /// Changes whenever a job or a calendar of the namespace is put, renamed or deleted.
    pub fn edits(&self, namespace: &str) -> u64 {
        self.edits.get(namespace).copied().unwrap_or(0)
    }

    /// Frees the memory that reading a packed run has taken.
    pub fn pack_again(&mut self, run: RunId) {
        pack_again(&mut self.state, run);
    }

    pub fn audit(
        &mut self,
        actor: &str,
        namespace: &str,
        action: &str,
        subject: &str,
        detail: String,
    ) {
        self.record(Kind::Audit(AuditEntry {
            time: Some(self.now.wall.timestamp()),
            actor: actor.into(),
            namespace: namespace.into(),
            action: action.into(),
            subject: subject.into(),
            detail,
        }));
    }

    /// The other subjects hear of it before the leader takes its next input or timer.
    pub fn announce(&mut self, change: Change) {
        self.changes.push_back(change);
    }

    /// A timer of the fast lane goes off before any other that is due.
    pub fn set_timer(&mut self, is_fast: bool, at: Time, timer: Timer) -> TimerHandle {
        self.timers.set(is_fast, at, timer)
    }

    /// A timer that has gone off is ignored.
    pub fn cancel_timer(&mut self, handle: Option<TimerHandle>) {
        handle.into_iter().for_each(|handle| self.timers.cancel(handle));
    }

    /// For an effect that is harmless even if nothing decided so far is ever committed.
    pub fn send_now(&mut self, effect: Effect) {
        self.outbox.send_now(effect);
    }

    pub fn notice(&mut self, notice: Notice) {
        self.send_now(Effect::Notice(notice));
    }

    /// Holds an effect until all that is decided so far is committed.
    pub fn send_after_commit(&mut self, effect: impl Into<Deferred>) {
        self.outbox.send_after_commit(self.now, effect.into());
    }

    /// Holds an effect until a record written from now on is committed, which proves that this
    /// master still led at this moment.
    pub fn send_after_next_record(&mut self, effect: impl Into<Deferred>) {
        self.outbox.send_after_next_record(self.now, effect.into());
    }

    /// Has the open batch written, even if it holds no event.
    pub fn write_soon(&mut self) {
        self.outbox.write_soon(self.now);
    }

    /// Has the open batch written without waiting for more events.
    pub fn write_now(&mut self) -> BatchNumber {
        self.outbox.write_now(self.now)
    }

    pub fn outbox(&self) -> &Outbox {
        &self.outbox
    }

    // The rest is for the leader, which drives the subjects.

    pub fn set_clocks(&mut self, now: Clocks) {
        self.now = now;
    }

    pub fn outbox_mut(&mut self) -> &mut Outbox {
        &mut self.outbox
    }

    pub fn announced(&self) -> impl Iterator<Item = &Change> {
        self.changes.iter()
    }

    pub fn next_change(&mut self) -> Option<Change> {
        self.changes.pop_front()
    }

    /// Keeps a lane's later timers from going off, until this is called again.
    pub fn hold_timers_after(&mut self, is_fast: bool, time: Option<Time>) {
        self.timers.horizons[usize::from(is_fast)] = time;
    }

    pub fn next_due_timer(&mut self) -> Option<Timer> {
        self.timers.pop_due(self.now.wall)
    }

    pub fn next_timer_at(&self) -> Option<Time> {
        self.timers.next_wake()
    }
}

fn edited_namespace(state: &State, event: &Kind) -> Option<Name> {
    Some(match event {
        Kind::JobPut(put) => state.shared_name(&put.namespace),
        Kind::JobsRenamed(renamed) => state.shared_name(&renamed.namespace),
        Kind::CalendarPut(stored) => state.shared_name(&stored.namespace),
        Kind::CalendarDeleted(named) => state.shared_name(&named.namespace),
        Kind::JobDeleted(id) => state.jobs.get(&JobId(*id))?.latest().namespace.clone(),
        Kind::ApplyFinished(_) => state.applying.as_ref()?.namespace.clone(),
        _ => return None,
    })
}

/// The effect that sends a message to a worker.
pub(crate) fn to_worker(link: LinkId, kind: to_worker::Kind) -> Effect {
    Effect::Send { link, message: ToWorker { kind: Some(kind) } }
}

#[cfg(test)]
impl Context {
    /// An empty partition, for testing a subject alone.
    pub fn empty() -> Context {
        let rng = rand::SeedableRng::seed_from_u64(1);
        let now = Clocks { wall: Time(1_700_000_000_000_000), mono: Mono(0) };
        Context::new(Config::default(), Position::default(), State::new(0), rng, now)
    }

    pub fn pass(&mut self, span: crate::time::Span) {
        self.now = Clocks { wall: self.now.wall + span, mono: self.now.mono + span };
    }

    /// Records the one job of a job file.
    pub fn put_job(&mut self, id: u32, yaml: &str) {
        let version = Some(crate::state::Definition::parse(id, yaml).to_version());
        let put = duely_proto::store::JobPut {
            id,
            namespace: "default".into(),
            version,
            ..<_>::default()
        };
        self.record(Kind::JobPut(Box::new(put)));
    }
}
