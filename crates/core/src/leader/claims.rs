//! Answering claims: the only way that an attempt starts.

use duely_proto::store::event::Kind;
use duely_proto::store::{AttemptStarted, StoredAttempt};
use duely_proto::time::Micros;
use duely_proto::v1::Mode;
use duely_proto::wire::{Answers, AttemptRef, Claim, Ending, Grant, ItemRange, Phase, to_worker};
use prost::Message;
use rand::RngExt;

use super::Leader;
use super::attempts::ending;
use super::links::send;
use crate::state::{TaskRef, WorkerId};
use crate::view;

/// Grants go out in messages of about this size.
const ANSWER_BYTES: usize = 1 << 20;

impl Leader {
    pub(super) fn take_claims(&mut self, id: WorkerId, claims: Vec<Claim>) {
        let queue = self.queue_served_by(id);
        let mut answers = Answers::default();
        for claim in claims {
            match claim.ticket.filter(|ticket| ticket.epoch == self.epoch) {
                Some(ticket) => self.line.queues[queue].tickets.redeem(ticket.number),
                None => self.peers.entry(id).or_default().offered.clear(),
            }
            let worker = &self.state.workers[&id];
            let waiting = &mut self.peers.entry(id).or_default().claims;
            // A claim is repeated when its answer may have been lost, and must get the same one.
            if let Some(at) = worker.claims.get(&claim.id).copied() {
                self.outbox.touch(self.now);
                if self.state.runs[&at.run].verdict().is_none() {
                    answers.grants.extend(self.grant_if_due(at));
                    continue;
                }
                self.end_attempt(at, ending(Ending::HandedBack, ""));
                answers.refused.push(claim.id);
            } else if claim.id <= worker.last_claim {
                answers.refused.push(claim.id);
            } else if waiting.back().is_none_or(|last| last.id < claim.id) {
                waiting.push_back(claim);
            }
        }
        self.answer(id, answers);
    }

    /// Gives each waiting claim a task, or refuses it.
    pub(super) fn serve_claims(&mut self) {
        let mut claimants: Vec<_> = self
            .peers
            .iter()
            .filter(|(_, peer)| !peer.claims.is_empty())
            .map(|(id, _)| *id)
            .collect();
        // Whoever has waited longest for an answer should not always come last.
        claimants.sort_by_key(|id| {
            self.peers[id].claims.front().and_then(|claim| claim.ticket).map(|t| t.number)
        });
        for id in claimants {
            let (queue, draining) = (self.queue_served_by(id), self.state.workers[&id].draining);
            let claims = std::mem::take(&mut self.peers.entry(id).or_default().claims);
            let (mut answers, mut exhausted) = (Answers::default(), draining);
            for claim in claims {
                if let Some(at) = (!exhausted).then(|| self.choose(id, claim.fast_only)).flatten() {
                    self.start_attempt(at, id, &claim);
                    answers.grants.extend(self.grant_if_due(at));
                    continue;
                }
                exhausted |= !claim.fast_only;
                self.line.queues[queue].tickets.passed_over(claim.ticket.is_some());
                answers.refused.push(claim.id);
            }
            self.answer(id, answers);
        }
    }

    fn grant_if_due(&mut self, at: TaskRef) -> Option<Grant> {
        if self.hold(at) { None } else { self.grant(at) }
    }

    pub(super) fn answer(&mut self, id: WorkerId, answers: Answers) {
        self.send_answers(id, answers, false);
    }

    /// They wait for the open batch, unless all that they rest on `is_committed`.
    pub(super) fn send_answers(&mut self, id: WorkerId, mut answers: Answers, is_committed: bool) {
        let Some(link) = self.peers.get(&id).and_then(|peer| peer.link) else { return };
        while !(answers.grants.is_empty() && answers.refused.is_empty()) {
            let mut size = 0;
            let fits = |grant: &&Grant| {
                let before = size;
                size += grant.encoded_len();
                before < ANSWER_BYTES
            };
            let grants = answers.grants.split_off(answers.grants.iter().take_while(fits).count());
            let mut part =
                std::mem::replace(&mut answers, Answers { grants, ..Answers::default() });
            part.floor = self.floor_for(id);
            let effect = send(link, to_worker::Kind::Answers(part));
            match is_committed {
                true => self.outbox.immediate.push(effect),
                false => self.outbox.after_commit(self.now, effect),
            }
        }
    }

    fn start_attempt(&mut self, at: TaskRef, worker: WorkerId, claim: &Claim) {
        let Some(start) = self.take_ready(at) else { return };
        let now = if start.is_ahead { start.offered.max(self.now.wall) } else { self.now.wall };
        // The claim's dispatch event need not be the one that went out for this task, but it took
        // as long as that one would have. An offer on the link is timed by its round trip.
        let transit = match claim.ticket {
            Some(_) => claim.transit_us,
            None => self.now.mono - self.peers[&worker].offered_at,
        };
        let attempt = StoredAttempt {
            worker: worker.0,
            claim: claim.id,
            secret: self.rng.random::<[u8; 16]>().to_vec(),
            fencing_token: if start.has_lock { self.state.last_fencing_token + 1 } else { 0 },
            offered_us: start.offered.min(now),
            received_us: start.offered.saturating_add(transit.max(0)).min(now),
            granted_us: now,
            held_us: start.held,
            via_topic: claim.ticket.is_some(),
            ..StoredAttempt::default()
        };
        let fresh = self.state.stage_of(at).map(|(_, stage)| stage.fresh);
        self.record(Kind::AttemptStarted(AttemptStarted {
            run: at.run.0,
            task: at.task.0,
            attempt: Some(attempt),
        }));
        self.seat_window(at.run, at.task.stage(), fresh);
    }

    /// All that a worker needs to run the task's current attempt.
    pub(super) fn grant(&self, at: TaskRef) -> Option<Grant> {
        let ((run, stage), task) = self.state.stage_of(at).zip(self.state.task(at))?;
        let (attempt, progress) = (task.attempt.as_deref()?, run.progress.as_deref()?);
        let (spec, plan, extras) =
            (&run.definition.spec, run.definition.plan(at.task.stage()), run.extras());
        let (phase, index) = (at.task.phase(), at.task.index());
        let is_split_up = matches!(stage.mode, Mode::Sharded | Mode::Broadcast);
        let kept = || self.state.jobs.get(&run.definition.job)?.state.as_deref();
        Some(Grant {
            claim: attempt.claim,
            attempt: Some(AttemptRef {
                run: at.run.0,
                task: at.task.0,
                secret: attempt.secret.clone(),
            }),
            job: spec.name.clone(),
            task_name: stage.task_name(at.task),
            task_key: view::task_key(self.state.identity, at),
            number: task.attempts,
            action: plan.action.cloned(),
            params: run.params_with(extras.params),
            input: match phase {
                Phase::Map | Phase::Reduce => String::new(),
                _ if plan.after.is_empty() => extras.input,
                _ => progress.step_input(&run.definition, at.task.stage()).ok()?,
            },
            due_us: run.due,
            granted_us: attempt.granted_us,
            timeout_us: plan.timeout,
            stall_timeout_us: spec.stall_timeout.micros(),
            lost_after_us: spec.lost_after_us(),
            secrets: spec.secrets.clone(),
            shard: if is_split_up { index } else { 0 },
            shards: if is_split_up { stage.tasks } else { 1 },
            phase: phase.into(),
            items: (phase == Phase::Map).then(|| ItemRange {
                list: stage.list,
                first: index * stage.batch,
                count: stage.items_of(index),
                batched: stage.batch > 1,
            }),
            lock: self.line.lock_of(at).unwrap_or_default().into(),
            fencing_token: attempt.fencing_token,
            state: spec
                .stateful
                .then(|| progress.job_state.as_deref().or_else(kept).unwrap_or_default().into()),
            checkpoint: task.checkpoint.clone(),
            memory: spec.memory,
            traceparent: extras.traceparent,
            step: plan.name.into(),
            follow_up: extras.definition.is_some(),
            offered_us: attempt.offered_us,
            received_us: attempt.received_us,
        })
    }
}
