//! What attempts do: work, fail, hang, write items and checkpoints, or go on in a service.

use duely_core::Command;
use duely_ledger::Input;
use duely_proto::AttemptToken;
use duely_proto::v1::{CompleteAttemptRequest, HeartbeatAttemptRequest, Progress, action};
use duely_proto::wire::{AttemptRef, Ending, Grant, Items, Outcome, Phase, Report, report};

use crate::oracle::{Secret, secret_of};
use crate::world::{DAWN, Pid, World};

pub struct Handler {
    pub secret: Secret,
    attempt: AttemptRef,
    lost_after: i64,
    started: i64,
    /// The first reason to stop that it was given.
    stop: Option<Ending>,
}

/// An item of a split. It names its attempt, so that the lists of two attempts cannot be confused.
pub fn item(secret: Secret, index: u32) -> String {
    format!(r#"{{"k":"k{}","of":"{:x}","n":{index}}}"#, index % 3, secret as u32)
}

/// The result of an attempt that succeeds.
pub fn result(secret: Secret) -> String {
    format!("{}", secret as u32)
}

impl World {
    pub fn start_handler(&mut self, pid: Pid, grant: Grant) {
        let (claim, attempt) = (grant.claim, grant.attempt.clone().unwrap_or_default());
        let (secret, lost_after) = (secret_of(&attempt.secret), grant.lost_after_us);
        let deadline =
            self.workers[&pid].ledger.liveness().deadline(lost_after, !grant.lock.is_empty());
        if self.clocks(pid).mono >= deadline {
            let outcome = Outcome { ending: Ending::HandedBack.into(), ..Outcome::default() };
            return self
                .on(pid, 0, move |world| world.inform(pid, Input::Ended { claim, outcome }));
        }
        trace!(self, "worker {pid} starts r-{} {} #{}", attempt.run, grant.task_name, grant.number);
        self.oracle.handler_started(pid, &grant);
        let handler = Handler { secret, attempt, lost_after, started: DAWN + self.now, stop: None };
        self.worker(pid).handlers.insert(claim, handler);

        let is_long = self.now < self.weather.calm_from && self.dice.percent(20);
        let takes = if is_long { self.dice.millis(500, 5_000) } else { self.dice.millis(0, 120) };
        let action = grant.action.as_ref().and_then(|action| action.kind.as_ref());
        if matches!(action, Some(action::Kind::Http(http)) if http.r#async) {
            return self.on(pid, takes / 20, move |world| world.hand_to_service(pid, claim));
        }
        let (takes, mut outcome) = self.fate(&grant, secret, takes);
        if grant.phase() == Phase::Split {
            outcome.items = self.dice.between(0, 6);
            return self.on(pid, takes, move |world| world.write_items(pid, claim, 0, outcome));
        }
        if is_long {
            self.on(pid, takes / 2, move |world| world.report_progress(pid, claim));
        }
        self.on(pid, takes, move |world| world.end_handler(pid, claim, outcome));
    }

    fn fate(&mut self, grant: &Grant, secret: Secret, takes: i64) -> (i64, Outcome) {
        let ending = |ending: Ending| Outcome { ending: ending.into(), ..Outcome::default() };
        if (1..takes).contains(&grant.timeout_us) {
            return (grant.timeout_us, ending(Ending::TimedOut));
        } else if (1..takes).contains(&grant.stall_timeout_us) {
            return (grant.stall_timeout_us, ending(Ending::Stalled));
        } else if self.dice.percent(82) {
            let state = grant.state.is_some().then(|| result(secret));
            return (takes, Outcome { result: result(secret), state, ..ending(Ending::Succeeded) });
        }
        let failure = Outcome {
            error: "it went wrong".into(),
            exit_code: Some(1),
            no_retry: self.dice.percent(20),
            retry_after_us: self.dice.of(&[0, 0, 0, 300_000]),
            checkpoint: self.dice.percent(30).then(|| result(secret)),
            ..ending(Ending::Failed)
        };
        (takes, failure)
    }

    fn report_progress(&mut self, pid: Pid, claim: u64) {
        let Some(handler) = self.workers[&pid].handlers.get(&claim) else { return };
        let kind = Some(report::Kind::Checkpoint(result(handler.secret)));
        self.publish_reports(
            pid,
            vec![Report { attempt: Some(handler.attempt.clone()), kind }],
            |_| {},
        );
        let progress = Progress { fraction: 0.5, message: "half".into() };
        self.inform(pid, Input::Progress { claim, progress });
    }

    /// Each chunk is delivered before the next is sent, and all of them before the outcome.
    fn write_items(&mut self, pid: Pid, claim: u64, first: u32, outcome: Outcome) {
        let Some(handler) = self.workers[&pid].handlers.get(&claim) else { return };
        if first == outcome.items {
            return self.end_handler(pid, claim, outcome);
        }
        let end = outcome.items.min(first + self.dice.between(1, 3));
        let items =
            Items { first, items: (first..end).map(|at| item(handler.secret, at)).collect() };
        let (attempt, kind) = (Some(handler.attempt.clone()), Some(report::Kind::Items(items)));
        self.publish_reports(pid, vec![Report { attempt, kind }], move |world| {
            let pause = world.dice.millis(0, 60);
            world.on(pid, pause, move |world| world.write_items(pid, claim, end, outcome));
        });
    }

    pub fn stop_handler(&mut self, pid: Pid, claim: u64, ending: Ending) {
        let Some(handler) = self.worker(pid).handlers.get_mut(&claim) else { return };
        handler.stop.get_or_insert(ending);
        let grace = if ending == Ending::Lost {
            self.dice.millis(0, 100)
        } else {
            self.dice.millis(0, 700)
        };
        self.on(pid, grace, move |world| world.end_handler(pid, claim, Outcome::default()));
    }

    fn end_handler(&mut self, pid: Pid, claim: u64, mut outcome: Outcome) {
        let mono = self.clocks(pid).mono;
        let worker = self.worker(pid);
        let Some(handler) = worker.handlers.remove(&claim) else { return };
        let safe_for = worker.ledger.liveness().deadline(handler.lost_after, false) - mono;
        if let Some(ending) = handler.stop {
            outcome = Outcome { ending: ending.into(), ..Outcome::default() };
        }
        (outcome.started_us, outcome.ended_us) = (handler.started, DAWN + self.now);
        self.oracle.handler_ended(handler.secret, &outcome, self.now + safe_for);
        self.inform(pid, Input::Ended { claim, outcome });
    }

    /// The service answers 202. It then completes the attempt with its token, or goes silent.
    fn hand_to_service(&mut self, pid: Pid, claim: u64) {
        let Some(handler) = self.worker(pid).handlers.remove(&claim) else { return };
        self.oracle.handler_accepted(handler.secret);
        let (token, takes) = (AttemptToken::encode(&handler.attempt), self.dice.millis(0, 900));
        let beat = HeartbeatAttemptRequest {
            token: token.clone(),
            progress: Some(Progress::default()),
            checkpoint: self.dice.percent(50).then(|| "1".into()),
        };
        self.after(takes / 2, |world| world.request(Command::HeartbeatAttempt(beat)));
        let error = if self.dice.percent(20) { "the service failed" } else { "" }.into();
        let done = CompleteAttemptRequest {
            token,
            error,
            result: result(handler.secret),
            ..<_>::default()
        };
        if self.dice.percent(92) {
            self.after(takes, |world| world.request(Command::CompleteAttempt(done)));
        }
        self.inform(pid, Input::Accepted { claim, started_us: handler.started });
    }
}
