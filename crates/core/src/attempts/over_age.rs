//! Stopping the attempts that have reached their namespace's `max_attempt_age`.
//!
//! The leader enforces it and not the worker, so that it holds for attempts that already run and
//! for workers that do not know it. An attempt is first marked, in the journal, and then stopped as
//! a cancelled one is. So it keeps its lock and permits until its worker reports that it is gone.

use duely_proto::store::AttemptOverAge;
use duely_proto::store::event::Kind;
use duely_proto::wire::Outcome;

use super::age::{deadline, timed_out};
use super::running::Attempts;
use crate::context::Context;
use crate::time::Span;
use crate::workers::Workers;

/// How often the attempts are looked through while none is about to reach its age.
const LOOK_AGAIN: Span = Span::secs(1);

pub(crate) fn stop_over_age(cx: &mut Context, attempts: &mut Attempts, workers: &Workers) {
    if cx.mono() < attempts.next_age_check {
        return;
    }
    let (state, now) = (cx.state(), cx.wall());
    let bounded = (state.workers.values())
        .filter(|worker| state.directory.max_attempt_age(&worker.info.namespace).is_some());
    let on_workers = (bounded.flat_map(|worker| worker.claims.values()))
        .filter(|at| !attempts.callbacks.contains_key(at))
        .filter(|at| state.attempt(**at).is_some_and(|attempt| attempt.over_age_us == 0));
    let (mut over_age, mut next) = (Vec::new(), LOOK_AGAIN);
    for at in on_workers.chain(attempts.callbacks.keys()) {
        match deadline(state, *at) {
            Some((age, end)) if end <= now => over_age.push((*at, age)),
            Some((_, end)) => next = next.min(end - now),
            None => {}
        }
    }
    attempts.next_age_check = cx.mono() + next;
    for (at, age) in over_age {
        if attempts.callbacks.contains_key(&at) {
            // No worker will report the end of an asynchronous job.
            attempts.abort(cx, workers, at, timed_out(age, Outcome::default()));
        } else {
            let (run, task) = (at.run.0, at.task.0);
            cx.record(Kind::AttemptOverAge(AttemptOverAge { run, task, max_age_us: age.0 }));
            workers.order_kill(cx, at);
        }
    }
}
