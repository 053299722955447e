//! Letting tasks, and their handlers' named locks, through the gates.

use duely_proto::v1::RunState;
use duely_proto::wire;

use super::{Status, Tasks, give_up};
use crate::context::{Change, Context};
use crate::gates::GateKey;
use crate::queues::Queues;
use crate::state::{TaskRef, Worker, WorkerId};
use crate::time::Time;
use crate::workers::Workers;

impl Tasks {
    /// Moves the task's limit, if that is adaptive and this end of an attempt calls for it.
    pub fn limit_tried(&mut self, cx: &mut Context, attempt: (TaskRef, Time), was_throttled: bool) {
        self.rounds.take(cx, (&self.entries, &self.gates), attempt, was_throttled);
    }

    /// Takes a worker's list of the named locks that its attempts hold or wait for.
    pub fn take_locks(
        &mut self,
        cx: &mut Context,
        queues: &mut Queues,
        workers: &Workers,
        worker: WorkerId,
        list: &wire::NamedLocks,
    ) {
        let claims = cx.state().workers[&worker].claims.clone();
        let listed = list.locks.iter().map(|lock| lock.id).collect();
        for at in claims.values() {
            self.named_locks.release_unlisted(cx, &mut self.gates, *at, (&listed, list.as_of));
        }
        for lock in &list.locks {
            let Some(at) = claims.get(&lock.claim) else { continue };
            let awaited = self.named_locks.take_listed(cx, &mut self.gates, workers, *at, lock);
            // A holder that has not started may be waiting for this very handler's slot.
            let holders = awaited.and_then(|key| self.gates.usage(&key)).map(|it| &it.holders);
            let unstarted =
                holders.into_iter().flatten().filter(|at| cx.state().attempt(**at).is_none());
            let unstarted = unstarted.copied().collect();
            self.reconsider(cx, queues, workers, unstarted);
        }
    }

    /// A left pod keeps its lock until it gets a slot, so handlers that wait for that lock must not
    /// fill every slot that it could have.
    pub fn make_room_for_pods(&mut self, cx: &mut Context, workers: &Workers) {
        let is_shut_out = |holder: TaskRef| {
            let Some(entry) = self.entries.get(&holder).filter(|it| it.awaits_adoption()) else {
                return false;
            };
            let (definition, class) = (&entry.definition, &entry.class);
            let is_full = |worker: &Worker| {
                let kept = if class.fast { 0 } else { worker.info.fast_slots };
                let waiting = worker.claims.values().filter(|at| self.named_locks.waits(**at));
                waiting.count() as u32 + kept >= worker.info.slots
            };
            let queue = definition.plan(holder.task.stage()).queue;
            let mut able = workers.able(cx.state(), &definition.namespace, queue, class).peekable();
            able.peek().is_some() && able.all(|(worker, _)| is_full(worker))
        };
        if let Some(wait) = self.named_locks.last_wait_for(&self.gates, is_shut_out) {
            self.named_locks.refuse_for_pod(cx, &mut self.gates, workers, wait);
        }
    }

    pub fn forget_idle_keys(&mut self, cx: &mut Context) {
        self.gates.forget_idle_keys(cx);
        self.known_traits.keep_at_most(self.entries.len());
    }

    pub fn refill_gates(&mut self, cx: &Context) {
        self.gates.refill(cx.wall());
    }

    /// See [`Gates::confirm`].
    pub fn confirm_permits(&mut self, cx: &mut Context, workers: &Workers, lined_up: Time) {
        self.gates.confirm(cx, workers, lined_up);
    }

    /// Whether the task's start was decided ahead, on a permit that another should have had first.
    pub fn has_overtaken(&self, cx: &Context, at: TaskRef) -> bool {
        self.entries.get(&at).zip(cx.state().attempt(at)).is_some_and(|(entry, attempt)| {
            Time(attempt.granted_us) == entry.rank.since
                && !entry.has_left_pod
                && self.gates.is_owed(&entry.gates, entry.rank)
        })
    }

    /// Lets waiters through wherever there is room. If it announces a change, call it again.
    pub fn open_gates(&mut self, cx: &mut Context, queues: &mut Queues, workers: &Workers) {
        let mut crowded = Vec::new();
        loop {
            if let Some((key, holders)) = self.gates.next_crowded(cx, workers) {
                let (started, ready): (Vec<_>, _) =
                    holders.into_iter().partition(|at| cx.state().attempt(*at).is_some());
                self.reconsider(cx, queues, workers, ready);
                if started.is_empty() {
                    self.gates.look_again(vec![key]);
                } else {
                    cx.announce(Change::PermitsWanted(started));
                    crowded.push(key);
                }
                continue;
            }
            let Some((key, passed)) = self.gates.open_next(cx, workers) else { break };
            for at in passed {
                let Some(entry) = self.entries.get_mut(&at) else { continue };
                if entry.status == Status::Running {
                    self.named_locks.grant(cx, &mut self.gates, workers, at, &key);
                    continue;
                }
                entry.passed += 1;
                if entry.queued_in != self.passes {
                    (entry.was_held, entry.offered) = (true, Time::UNSET);
                }
                self.move_on(cx, queues, at);
            }
        }
        self.gates.look_again(crowded);
        self.passes = self.passes.wrapping_add(1);
    }

    /// The task's timer has gone off.
    pub fn wake(&mut self, cx: &mut Context, queues: &mut Queues, workers: &Workers, at: TaskRef) {
        // A lock that has just come free is not waited for in vain. But tasks that fall due
        // together must all be in line before one passes.
        if self.entries.get(&at).is_some_and(|entry| entry.status != Status::Backoff) {
            self.open_gates(cx, queues, workers);
        }
        let Some(entry) = self.entries.get(&at) else { return };
        if entry.status == Status::Backoff {
            self.reconsider(cx, queues, workers, vec![at]);
        } else if entry.status == Status::LockHeldOutside {
            self.move_on(cx, queues, at);
        } else if let Some(gate) = entry.gate().map(GateKey::gate)
            && let Some(timeout) = gate.timeout(&entry.definition)
        {
            let (kind, name) = gate.shared_as().unwrap_or_default();
            give_up(
                cx,
                at,
                RunState::Failed,
                format!("{kind} {name} was not free within {timeout}"),
            );
        }
    }
}
