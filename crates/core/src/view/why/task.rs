//! Why a task waits, or how its attempt is doing.

use duely_proto::v1::Explanation;

use super::maintenance::explain_maintenance;
use super::pods::{pod_trouble, with_left_pod};
use super::workers::{Waiter, explain_workers, shut_out};
use crate::gates::{GateKey, Wait};
use crate::state::{TaskRef, WorkerId};
use crate::tasks::{Entry, LockStep, NamedLock, Pause, Status};
use crate::time::{Span, Time};
use crate::turns::Line;
use crate::view::sources::View;
use crate::words::{because, count, span, with_note};

/// How many runs or tasks are looked at, to find the one that explains a wait best.
pub(super) const MOST_WEIGHED: usize = 256;

pub(super) fn explain_entry(view: &View, entry: &Entry) -> Explanation {
    match entry.status {
        Status::Running => explain_attempt(view, entry.rank.at),
        _ => with_left_pod(entry, explain_waiting(view, entry)),
    }
}

fn explain_waiting(view: &View, entry: &Entry) -> Explanation {
    let (at, definition) = (entry.rank.at, &entry.definition);
    let plan = definition.plan(at.task.stage());
    let waiting = view.state.stage_of(at).map(|(_, stage)| stage.waiting(at.task.index()));
    let (waiting, attempts) = waiting.unwrap_or_default();
    if let Some(key) = entry.gate() {
        return explain_gate(view, entry, key, entry.entered);
    }
    match entry.status {
        Status::Backoff => {
            let error = view.state.task(at).map_or("", |task| &task.error);
            let wait = span(entry.rank.since - view.now.wall);
            let note = with_note(error);
            let sentence = match entry.awaits_adoption() {
                true => format!("Attempt {attempts} left it{note}; the next starts in {wait}."),
                false => format!(
                    "Attempt {attempts} failed{note}; after its backoff, the next starts in {wait}."
                ),
            };
            because("backoff", sentence, format!("See `duely logs {}`.", at.run))
        }
        Status::Paused(Pause::Job(_)) => {
            let note =
                view.state.jobs.get(&definition.job).and_then(|job| job.pause_note.as_deref());
            let sentence = format!("Its job is paused{}.", with_note(note.unwrap_or_default()));
            because("paused", sentence, format!("Run `duely job resume {}`.", definition.spec.name))
        }
        Status::Paused(Pause::Queue(_)) => {
            let note = view
                .state
                .queue_pause(&definition.namespace, plan.queue)
                .map_or("", String::as_str);
            let sentence = format!("Queue {} is paused{}.", plan.queue, with_note(note));
            because("queue_paused", sentence, format!("Run `duely queue resume {}`.", plan.queue))
        }
        Status::Paused(Pause::Maintenance(_)) => {
            explain_maintenance(view.state, &definition.namespace).unwrap_or_default()
        }
        _ if !waiting.lock_holder.is_empty() => {
            let key = entry.lock().unwrap_or_default();
            let sentence = format!(
                "It waits for lock {key}, which could not be taken in etcd: {}.",
                waiting.lock_holder
            );
            because(
                "lock",
                sentence,
                "Find the program that holds the key, with `etcdctl get --prefix`.",
            )
        }
        _ => explain_workers(
            view,
            &definition.namespace,
            plan.queue,
            &entry.class,
            Waiter::Task(entry),
        ),
    }
}

fn explain_gate(view: &View, entry: &Entry, key: &GateKey, since: Time) -> Explanation {
    let (gates, now) = (view.tasks.gates(), view.now.wall);
    let usage = gates.usage(key);
    let holders =
        || usage.into_iter().flat_map(|it| &it.holders).filter_map(|at| view.tasks.get(*at));
    // A permit that is held by a task which cannot start is not the real cause.
    if !key.gate().is_exclusive()
        && holders().take(MOST_WEIGHED).all(|holder| !holder.is_under_way())
        && let Some(deeper) = holders().next().map(|holder| explain_entry(view, holder))
        && deeper.cause != "dispatching"
    {
        return deeper;
    }
    key.gate().explain(&Wait {
        state: view.state,
        now,
        definition: &entry.definition,
        waited: now - since,
        is_running: entry.status == Status::Running,
        capacity: gates.capacity(view.state, view.workers, key, now),
        first_holder: holders().next().map(|holder| holder.rank.at),
        waiters: count(usage.map_or(0, |usage| usage.waiters.len()), "task"),
    })
}

/// Why a handler does not have a lock that it has asked for, if it does not.
fn explain_lock(view: &View, at: TaskRef, lock: &NamedLock) -> Option<Explanation> {
    match lock.step {
        LockStep::Waiting => Some(explain_gate(view, view.tasks.get(at)?, &lock.key, lock.since)),
        LockStep::Granted if view.now.wall - lock.since >= Span::secs(1) => Some(because(
            "lock",
            format!("It waits for lock {}, which could not be taken in etcd.", lock.name),
            "The worker's log says who holds the key.",
        )),
        LockStep::Granted | LockStep::Held => None,
    }
}

pub(super) fn explain_attempt(view: &View, at: TaskRef) -> Explanation {
    let Some((task, attempt)) = view.state.task(at).zip(view.state.attempt(at)) else {
        return <_>::default();
    };
    let (worker, age) =
        (view.state.worker_name(attempt), span(view.now.wall - Time(attempt.granted_us)));
    if let Some(heard) = view.attempts.callback_heard(at) {
        let heard = span(view.now.mono - heard);
        return because(
            "callback",
            format!("The service accepted it {age} ago, and was last heard from {heard} ago."),
            "",
        );
    }
    let silent = view
        .workers
        .session(WorkerId(attempt.worker))
        .filter(|session| session.is_silent(view.now.mono));
    let Some(session) = silent else {
        let running =
            format!("Attempt {} has been running on worker {worker} for {age}.", task.attempts);
        if attempt.over_age_us != 0 {
            let most = Span(attempt.over_age_us);
            let sentence = format!(
                "{running} It has reached its namespace's max_attempt_age of {most}, and is being \
                 stopped."
            );
            return because("over_age", sentence, "If it does not end, see that worker's log.");
        }
        if let Some(trouble) = pod_trouble(view, at) {
            let sentence = format!("{running} It is {trouble}.");
            return because("pod", sentence, "See `kubectl describe` for that Job and its pod.");
        }
        return match view.tasks.named_locks(at).find_map(|lock| explain_lock(view, at, lock)) {
            Some(why) => Explanation { sentence: format!("{running} {}", why.sentence), ..why },
            None => because("running", running, ""),
        };
    };
    if !session.refusal.is_empty() {
        return shut_out(&worker, &session.refusal);
    }
    let lost_after = span(view.state.runs[&at.run].definition.lost_after());
    let (outlook, advice) = match view.liveness.is_in_etcd(WorkerId(attempt.worker), view.now.mono)
    {
        None => (
            "etcd is unreachable, so whether it is alive is unknown and the attempt is not \
             replaced"
                .into(),
            "Restore etcd, or end the run with `duely mark`.",
        ),
        Some(true) => (
            "it is still in etcd, so the attempt may be running".into(),
            "See its log: it may be cut off from the leader, or refused for its token.",
        ),
        Some(false) => {
            (format!("the attempt counts as lost after {lost_after}"), "Check that worker.")
        }
    };
    because(
        "silent_worker",
        format!(
            "Its worker {worker} has been silent for {}; {outlook}.",
            span(view.now.mono - session.heard)
        ),
        advice,
    )
}
