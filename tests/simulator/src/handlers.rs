//! What attempts do: work, fail, hang, write items and checkpoints, or go on in a service.

use duely_core::Command;
use duely_ledger::{AttemptTimers, Input, TimerAction};
use duely_proto::AttemptToken;
use duely_proto::time::MILLI;
use duely_proto::v1::{CompleteAttemptRequest, HeartbeatAttemptRequest, Progress, action};
use duely_proto::wire::{AttemptRef, Ending, Grant, Items, Outcome, Phase, Report, report};

use crate::oracle::{Secret, secret_of};
use crate::world::{DAWN, Pid, World};

const KILL_GRACE: i64 = 500 * MILLI;

pub struct Handler {
    pub secret: Secret,
    attempt: AttemptRef,
    lost_after: i64,
    started: i64,
    timers: AttemptTimers,
    /// When it last reported progress, on its worker's clock.
    last_activity: i64,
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
        let (now, mut timers) = (self.clocks(pid).mono, AttemptTimers::new(&grant, KILL_GRACE));
        if !timers.start(now, self.workers[&pid].ledger.liveness()) {
            let ending = timers.ending().unwrap_or_default().into();
            let outcome = Outcome { ending, ..Outcome::default() };
            return self
                .on(pid, 0, move |world| world.inform(pid, Input::Ended { claim, outcome }));
        }
        trace!(self, "worker {pid} starts r-{} {} #{}", attempt.run, grant.task_name, grant.number);
        self.oracle.handler_started(pid, &grant);
        let started = DAWN + self.now;
        let handler = Handler { secret, attempt, lost_after, started, timers, last_activity: now };
        self.worker(pid).handlers.insert(claim, handler);
        self.follow_timers(pid, claim);

        let is_long = self.now < self.weather.calm_from && self.dice.percent(20);
        let takes = if is_long { self.dice.millis(500, 5_000) } else { self.dice.millis(0, 120) };
        let action = grant.action.as_ref().and_then(|action| action.kind.as_ref());
        if matches!(action, Some(action::Kind::Http(http)) if http.r#async) {
            return self.on(pid, takes / 20, move |world| world.hand_to_service(pid, claim));
        }
        let mut outcome = self.own_outcome(&grant, secret);
        if grant.phase() == Phase::Split {
            outcome.items = self.dice.between(0, 6);
            return self.on(pid, takes, move |world| world.write_items(pid, claim, 0, outcome));
        }
        if is_long {
            self.on(pid, takes / 2, move |world| world.report_progress(pid, claim));
        }
        self.on(pid, takes, move |world| world.end_handler(pid, claim, outcome));
    }

    /// How the handler ends if nothing stops it.
    fn own_outcome(&mut self, grant: &Grant, secret: Secret) -> Outcome {
        let ending = |ending: Ending| Outcome { ending: ending.into(), ..Outcome::default() };
        if self.dice.percent(82) {
            let state = grant.state.is_some().then(|| result(secret));
            return Outcome { result: result(secret), state, ..ending(Ending::Succeeded) };
        }
        Outcome {
            error: "it went wrong".into(),
            exit_code: Some(1),
            no_retry: self.dice.percent(20),
            retry_after_us: self.dice.of(&[0, 0, 0, 300_000]),
            checkpoint: self.dice.percent(30).then(|| result(secret)),
            ..ending(Ending::Failed)
        }
    }

    fn report_progress(&mut self, pid: Pid, claim: u64) {
        let now = self.clocks(pid).mono;
        let Some(handler) = self.worker(pid).handlers.get_mut(&claim) else { return };
        handler.last_activity = now;
        let kind = Some(report::Kind::Checkpoint(result(handler.secret)));
        let report = Report { attempt: Some(handler.attempt.clone()), kind };
        self.publish_reports(pid, vec![report], |_| {});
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
        let now = self.clocks(pid).mono;
        let Some(handler) = self.worker(pid).handlers.get_mut(&claim) else { return };
        handler.timers.stop(now, ending);
        self.clean_up(pid, claim);
        self.follow_timers(pid, claim);
    }

    /// A handler that is asked to end takes its time, which may be longer than its grace.
    fn clean_up(&mut self, pid: Pid, claim: u64) {
        let takes = self.dice.millis(0, 700);
        self.on(pid, takes, move |world| world.end_handler(pid, claim, Outcome::default()));
    }

    fn follow_timers(&mut self, pid: Pid, claim: u64) {
        let now = self.clocks(pid).mono;
        let Some(handler) = self.worker(pid).handlers.get_mut(&claim) else { return };
        let action = handler.timers.poll(now, handler.last_activity);
        if let Some(wake) = handler.timers.next_wake(handler.last_activity) {
            self.on(pid, wake - now, move |world| world.follow_timers(pid, claim));
        }
        match action {
            Some(TimerAction::Stop) => self.clean_up(pid, claim),
            Some(TimerAction::Kill | TimerAction::Abandon) => {
                self.end_handler(pid, claim, Outcome::default());
            }
            None => {}
        }
    }

    fn end_handler(&mut self, pid: Pid, claim: u64, mut outcome: Outcome) {
        let mono = self.clocks(pid).mono;
        let worker = self.worker(pid);
        let Some(handler) = worker.handlers.remove(&claim) else { return };
        let safe_for = worker.ledger.liveness().deadline(handler.lost_after, false) - mono;
        if let Some(ending) = handler.timers.ending() {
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
