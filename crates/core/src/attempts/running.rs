//! What a leader knows of running attempts, beyond the journal.

use std::collections::{BTreeMap, BTreeSet};

use duely_proto::store::TaskSettled;
use duely_proto::store::event::Kind;
use duely_proto::v1::{self, AttemptState, RunState};
use duely_proto::wire::{Ending, Grant, Heartbeat, Outcome};
use duely_proto::{RunId, limits};

use super::cpu::SentGrants;
use super::ending::{end_attempt, ending};
use super::pods;
use crate::context::Context;
use crate::records::attempt_record;
use crate::state::{State, TaskRef, WorkerId};
use crate::tasks::settle;
use crate::time::{Mono, Time};
use crate::words::shortened;
use crate::workers::Workers;

pub(crate) struct Attempts {
    /// The next offset of `results`, which the open batch will record.
    pub(super) next_offset: i64,
    pub(super) progress: BTreeMap<TaskRef, v1::Progress>,
    /// The asynchronous HTTP jobs that a service has accepted, and when it was last heard from.
    pub(super) callbacks: BTreeMap<TaskRef, Mono>,
    sent: SentGrants,
    pub(super) next_age_check: Mono,
}

impl Attempts {
    pub fn new(state: &State) -> Attempts {
        let (progress, callbacks) = <_>::default();
        Attempts {
            next_offset: state.results_offset,
            sent: <_>::default(),
            progress,
            callbacks,
            next_age_check: Mono::LONG_AGO,
        }
    }

    /// These grants go to their worker now.
    pub fn note_sent(&mut self, state: &State, grants: &[Grant], now: Time) {
        self.sent.note(state, grants, now);
    }

    pub fn next_offset(&self) -> i64 {
        self.next_offset
    }

    pub fn rewind(&mut self, cx: &mut Context, offset: i64) {
        self.next_offset = offset;
        cx.record(Kind::ResultsRead(offset));
    }

    /// Puts in the open batch how far `results` has been read, so that both count or neither.
    pub fn record_offset(&self, cx: &mut Context) {
        if self.next_offset != cx.state().results_offset {
            cx.record(Kind::ResultsRead(self.next_offset));
        }
    }

    pub fn progress(&self, at: TaskRef) -> Option<&v1::Progress> {
        self.progress.get(&at)
    }

    /// The tasks whose attempts have reported any.
    pub fn with_progress(&self) -> impl Iterator<Item = TaskRef> {
        self.progress.keys().copied()
    }

    /// When the service of an asynchronous job was last heard from.
    pub fn callback_heard(&self, at: TaskRef) -> Option<Mono> {
        self.callbacks.get(&at).copied()
    }

    /// Takes up the asynchronous jobs of a run that an earlier leader left.
    pub fn inherit(&mut self, cx: &Context, id: RunId) {
        let running = cx.state().runs.get(&id).into_iter().flat_map(|run| run.running_tasks(id));
        self.callbacks
            .extend(running.filter(|at| is_accepted(cx.state(), *at)).map(|at| (at, cx.mono())));
    }

    pub fn take_heartbeat(&mut self, cx: &mut Context, worker: WorkerId, beat: &Heartbeat) {
        self.take_back_unlisted(cx, worker, &beat.claims, beat.last_claim);
        let claims = &cx.state().workers[&worker].claims;
        for report in &beat.progress {
            if let Some((at, progress)) = claims.get(&report.claim).zip(report.progress.as_ref())
                && !self.callbacks.contains_key(at)
            {
                let message = shortened(&progress.message, limits::TEXT);
                self.progress.insert(*at, v1::Progress { message, ..*progress });
            }
        }
    }

    /// A worker lists each attempt that it started until its end is confirmed. So one that it does
    /// not list, though it has made that claim, never started.
    pub fn take_back_unlisted(
        &mut self,
        cx: &mut Context,
        worker: WorkerId,
        listed: &[u64],
        last_claim: u64,
    ) {
        let listed: BTreeSet<&u64> = listed.iter().collect();
        for (claim, at) in cx.state().workers[&worker].claims.clone().range(..=last_claim) {
            if !listed.contains(claim) {
                self.end(cx, *at, ending(Ending::HandedBack, "its worker gave it up"));
            }
        }
    }

    /// Ends the task's running attempt, and decides whether there will be another.
    pub fn end(&mut self, cx: &mut Context, at: TaskRef, outcome: Outcome) {
        self.callbacks.remove(&at);
        end_attempt(cx, at, outcome, self.progress.remove(&at), self.sent.take(at));
    }

    /// Ends an attempt without waiting for word from its worker, and has that worker stop it.
    /// It leaves no pod: either an operator gives that up, or its output is what was refused.
    pub fn abort(&mut self, cx: &mut Context, workers: &Workers, at: TaskRef, outcome: Outcome) {
        workers.order_kill(cx, at);
        self.end(cx, at, Outcome { pod_ended: true, ..outcome });
    }

    /// Has the attempts of a stopping run stopped.
    pub fn stop_run(
        &mut self,
        cx: &mut Context,
        workers: &Workers,
        id: RunId,
        waits_for_workers: bool,
    ) {
        let Some(run) = cx.state().runs.get(&id) else { return };
        for at in run.running_tasks(id).collect::<Vec<_>>() {
            // No worker will report the end of an asynchronous job.
            match waits_for_workers && !is_accepted(cx.state(), at) {
                true => workers.order_kill(cx, at),
                false => self.abort(cx, workers, at, ending(Ending::Killed, "")),
            }
        }
        if !waits_for_workers {
            pods::give_up_all(cx, id);
        }
    }

    /// Gives a task the state that an operator says, and stops its attempt if it has one.
    pub fn mark(
        &mut self,
        cx: &mut Context,
        workers: &Workers,
        at: TaskRef,
        state: RunState,
        reason: String,
    ) {
        workers.order_kill(cx, at);
        self.callbacks.remove(&at);
        self.progress.remove(&at);
        self.sent.take(at);
        let attempt = attempt_record(cx.state(), at).map(|attempt| v1::Attempt {
            state: AttemptState::Cancelled.into(),
            ended: Some(cx.wall().timestamp()),
            error: reason.clone(),
            ..attempt
        });
        settle(cx, at, state, TaskSettled { attempt, reason, ..TaskSettled::default() });
    }
}

fn is_accepted(state: &State, at: TaskRef) -> bool {
    state.attempt(at).is_some_and(|attempt| attempt.accepted_us != 0)
}
