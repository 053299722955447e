//! Starting on time by deciding ahead of time.
//!
//! A plain run is made ready a little before it is due. Its offer, its claim and the commit of its
//! start all come before the instant, and the leader then holds the grant until its own clock
//! reaches it. Only a message on the link is left for afterwards. Until then the worker knows
//! nothing of the run, so a cancel can still take it back.

use std::collections::BTreeMap;

use duely_proto::RunId;
use duely_proto::time::MILLI;
use duely_proto::v1::Mode;
use duely_proto::wire::{Answers, Ending};

use super::Leader;
use super::attempts::ending;
use crate::state::{Definition, TaskRef, WorkerId};

/// Runs that are due within one step of this grid share their dispatch events and their commit.
const GRID: i64 = 20 * MILLI;
/// The least time from there to the instant: room for two hops through Kafka and a slow moment.
const LEAD: i64 = 30 * MILLI;
/// Nothing is decided further ahead than this, in microseconds.
pub const FORESIGHT: i64 = LEAD + GRID;
/// Grants that fall due closer together than this share a message.
const RELEASE_GAP: i64 = MILLI / 2;

/// A grant that waits for its task's time.
struct Held {
    worker: WorkerId,
    claim: u64,
    /// It may go once this many batches are committed.
    batches: u64,
}

#[derive(Default)]
pub(crate) struct Ahead {
    /// By the time at which each may go.
    held: BTreeMap<(i64, TaskRef), Held>,
    /// On the monotonic clock.
    next_release: i64,
    /// The leader is acting as of a time that has yet to come.
    pub is_acting: bool,
}

/// The highest rank among a queue's runs that are nearly due and cannot go ahead.
#[derive(Clone, Copy, Default)]
pub(crate) struct Rival {
    rank: (bool, i32),
    until: i64,
}

/// Whether its one task is ready the moment that it is due, whatever else is running.
fn is_plain(definition: &Definition) -> bool {
    let (spec, plan) = (&definition.spec, definition.plan(0));
    let is_gated = !(spec.lock.is_empty() && spec.limit.is_empty())
        || spec.concurrency > 0
        || spec.per_worker > 0
        || spec.rate.is_some()
        || spec.stateful;
    !is_gated && spec.steps.is_empty() && plan.mode == Mode::Single && plan.placement.is_none()
}

/// When to consider a run for going ahead. Rivals are seen a step before those that they hold back.
pub(super) fn look_at(definition: &Definition, due: i64) -> i64 {
    let lead = if is_plain(definition) { LEAD } else { LEAD + GRID };
    due.saturating_sub(lead).div_euclid(GRID) * GRID
}

impl Leader {
    /// Whether a run that is nearly due may be made ready now. It must not take the slot of one that
    /// outranks it and has to wait for its time.
    pub(super) fn may_go_ahead(&mut self, definition: &Definition, due: i64) -> bool {
        let (now, queue) = (self.now.wall, definition.plan(0).queue);
        let Some(job) = self.state.jobs.get(&definition.job) else { return false };
        let is_plain = is_plain(definition) && is_plain(&job.current());
        let is_paused = job.pause_note.is_some()
            || self.state.queue_pause(&definition.namespace, queue).is_some();
        let Some(queue) = self.line.queue_named(&definition.namespace, queue) else { return false };
        let rank = (definition.is_fast(), definition.spec.priority);
        let rival = &mut self.line.queues[queue].rival;
        let is_outranked = rival.until >= now && rival.rank > rank;
        if !is_plain && !is_outranked {
            *rival = Rival { rank, until: due.max(rival.until) };
        }
        is_plain && !is_paused && !is_outranked && due.saturating_sub(now) <= FORESIGHT
    }

    /// Does what would be done at `time`.
    pub(super) fn as_of(&mut self, time: i64, act: impl FnOnce(&mut Leader)) {
        let now = self.now;
        self.outbox.batch_time(now);
        self.outbox.touch(now);
        (self.now.wall, self.ahead.is_acting) = (time.max(now.wall), true);
        act(self);
        (self.now, self.ahead.is_acting) = (now, false);
    }

    /// Keeps back the grant of an attempt that is on record as starting later. False if it is due.
    pub(super) fn hold(&mut self, at: TaskRef) -> bool {
        let later = self.state.attempt(at).filter(|attempt| attempt.granted_us > self.now.wall);
        let Some(attempt) = later else { return false };
        let batches = self.outbox.hurry(self.now);
        let held = Held { worker: WorkerId(attempt.worker), claim: attempt.claim, batches };
        self.ahead.held.insert((attempt.granted_us, at), held);
        true
    }

    /// When a grant is next to go, on the monotonic clock.
    pub(super) fn next_release(&self, now: crate::Now) -> Option<i64> {
        let ((time, _), _) = self.ahead.held.first_key_value()?;
        Some(now.mono.saturating_add(time.saturating_sub(now.wall)).max(self.ahead.next_release))
    }

    /// Lets the grants go whose time has come.
    pub(super) fn release_grants(&mut self) {
        if self.next_release(self.now).is_none_or(|at| at > self.now.mono) {
            return;
        }
        self.ahead.next_release = self.now.mono + RELEASE_GAP;
        let mut answers = BTreeMap::<(WorkerId, bool), Answers>::new();
        while let Some(first) = self.ahead.held.first_entry()
            && first.key().0 <= self.now.wall
        {
            let ((_, at), held) = first.remove_entry();
            if self.stands(at, &held) && self.state.runs[&at.run].verdict().is_none() {
                let is_committed = held.batches <= self.outbox.committed;
                answers
                    .entry((held.worker, is_committed))
                    .or_default()
                    .grants
                    .extend(self.grant(at));
            } else {
                self.take_grant_back(at, &held);
            }
        }
        for ((worker, is_committed), answers) in answers {
            self.send_answers(worker, answers, is_committed);
        }
    }

    /// Takes back the run's grants that have not gone, so that it counts as unstarted.
    pub(super) fn recall(&mut self, run: RunId) {
        for at in self.line.tasks_of(run) {
            let key = self.state.attempt(at).map(|attempt| (attempt.granted_us, at));
            if let Some(held) = key.and_then(|key| self.ahead.held.remove(&key)) {
                self.take_grant_back(at, &held);
            }
        }
    }

    /// After the clock has stepped back, frees the slots that would wait for it to catch up.
    pub(super) fn recall_distant(&mut self) {
        while let Some(last) = self.ahead.held.last_entry()
            && last.key().0 > self.now.wall + FORESIGHT
        {
            let ((_, at), held) = last.remove_entry();
            self.take_grant_back(at, &held);
        }
    }

    /// The worker repeats its claims on its next link.
    pub(super) fn forget_grants(&mut self, worker: WorkerId) {
        self.ahead.held.retain(|_, held| held.worker != worker);
    }

    fn stands(&self, at: TaskRef, held: &Held) -> bool {
        let attempt = self.state.attempt(at);
        attempt
            .is_some_and(|attempt| (attempt.worker, attempt.claim) == (held.worker.0, held.claim))
    }

    fn take_grant_back(&mut self, at: TaskRef, held: &Held) {
        if self.stands(at, held) {
            self.end_attempt(at, ending(Ending::HandedBack, ""));
        }
        self.answer(held.worker, Answers { refused: vec![held.claim], ..Answers::default() });
    }
}
