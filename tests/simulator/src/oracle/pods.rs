//! The pods that really run, checked against the journal: one for a task, under that task's lock,
//! permits and token, and none left behind.

use std::collections::BTreeMap;

use duely_proto::store::TaskSettled;
use duely_proto::v1::AttemptState;
use duely_proto::wire::Ending;

use super::attempts::Attempt;
use super::handlers::is_just_wiped;
use super::{Oracle, Secret};
use crate::kubernetes::Uid;

/// A run's id and a task's.
type TaskKey = (u64, u64);

#[derive(Default)]
pub struct Pods {
    /// The tasks that the journal holds to have a Job, with the attempt that was to create it.
    kept: BTreeMap<TaskKey, Secret>,
    /// The Jobs whose pods run, with that attempt. Those that a mark has given up are left out.
    live: BTreeMap<Uid, Secret>,
    /// The Jobs that have finished and are still there, until the journal has their end.
    finished: BTreeMap<TaskKey, Uid>,
}

impl Pods {
    /// The attempt whose Job the task's next attempt must adopt.
    pub(super) fn creator(&self, task: TaskKey) -> Option<Secret> {
        self.kept.get(&task).copied()
    }

    pub(super) fn keep(&mut self, task: TaskKey, creator: Secret) {
        self.kept.insert(task, creator);
    }

    pub fn leftovers(&self) -> impl Iterator<Item = String> {
        self.kept.keys().map(|task| format!("the Job of {task:?}"))
    }
}

fn task_of(attempt: &Attempt) -> TaskKey {
    (attempt.run, attempt.task)
}

/// The creators of the pods that run.
fn live(oracle: &Oracle) -> impl Iterator<Item = &Attempt> {
    oracle.pods.live.values().map(|secret| &oracle.attempts[secret])
}

/// The creators of the pods that run with no attempt, which still hold their locks and permits.
pub(super) fn unattended(oracle: &Oracle) -> impl Iterator<Item = &Attempt> {
    live(oracle).filter(|it| {
        oracle.runs[&it.run].tasks.get(&it.task).is_none_or(|task| task.running.is_none())
    })
}

pub(super) fn check_lock_is_free(oracle: &Oracle, lock: &str) {
    let holder = live(oracle).find(|it| it.lock == lock);
    check!(holder.is_none(), "pod-excludes", "{lock} is granted while the pod of {holder:?} runs");
}

/// An attempt goes on record that must adopt the Job of `creator`.
pub(super) fn adopted(oracle: &mut Oracle, new: &Attempt, creator: Secret) {
    let old = &oracle.attempts[&creator];
    let is_same = (&new.lock, new.token) == (&old.lock, old.token);
    check!(is_same, "pod-keeps-token", "{new:?} adopts the pod of {old:?}");
    if oracle.pods.finished.contains_key(&task_of(new)) {
        oracle.count("pods adopted after their end");
    } else if oracle.pods.live.values().any(|it| *it == creator) {
        oracle.count(match (new.deletes_pod, new.lock.is_empty()) {
            (true, _) => "running pods adopted to be deleted",
            (false, true) => "running pods adopted",
            (false, false) => "running pods adopted under a lock",
        });
    }
}

/// An attempt asks for a Job, and finds one of that name that has started.
pub fn name_is_taken(oracle: &mut Oracle, by: Secret) {
    let attempt = &oracle.attempts[&by];
    let is_excused = attempt.recorded.is_some() || is_just_wiped(oracle);
    check!(is_excused, "pod-once", "{attempt:?} is given the name of an earlier Job");
}

pub fn started(oracle: &mut Oracle, uid: Uid, by: Secret) {
    let attempt = &oracle.attempts[&by];
    let (task, creator) = (task_of(attempt), attempt.adopts.unwrap_or(by));
    if oracle.pods.creator(task) != Some(creator) {
        let is_excused = oracle.marked.contains(&attempt.run) || is_just_wiped(oracle);
        check!(is_excused, "pod-once", "{attempt:?} starts a pod that its task has let go");
        return;
    }
    let other = live(oracle).find(|it| task_of(it) == task);
    check!(other.is_none(), "pod-once", "{attempt:?} starts a pod beside that of {other:?}");
    let has_run = oracle.pods.finished.contains_key(&task);
    check!(!has_run, "pod-once", "{attempt:?} runs a Job again whose end is not on record");
    oracle.pods.live.insert(uid, creator);
    oracle.count("pods");
}

pub fn finished(oracle: &mut Oracle, uid: Uid) {
    if let Some(creator) = oracle.pods.live.remove(&uid) {
        oracle.pods.finished.insert(task_of(&oracle.attempts[&creator]), uid);
    }
}

pub fn gone(oracle: &mut Oracle, uid: Uid) {
    oracle.pods.live.remove(&uid);
    oracle.pods.finished.retain(|_, finished| *finished != uid);
}

/// A worker deletes the Job of an attempt that it has stopped.
pub fn deletes(oracle: &mut Oracle, secret: Secret, stopped_as: Option<Ending>) {
    let attempt = &oracle.attempts[&secret];
    let is_wanted = oracle.pods.creator(task_of(attempt)) == attempt.adopts.or(Some(secret))
        && !oracle.runs[&attempt.run].stopping
        && !attempt.is_over_age;
    let is_fair = stopped_as != Some(Ending::Killed) || !is_wanted || is_just_wiped(oracle);
    check!(is_fair, "pod-is-spared", "{attempt:?} deletes a pod that nobody has cancelled");
}

/// Whether the journal says that the task's next attempt must adopt a Job.
pub(super) fn is_left(event: &TaskSettled) -> bool {
    event.waiting.as_ref().and_then(|waiting| waiting.pod).is_some_and(|pod| !pod.is_gone)
}

/// `is_given_up` says that an operator has marked the task or its run.
pub(super) fn task_settled(oracle: &mut Oracle, event: &TaskSettled, is_given_up: bool) {
    let task = (event.run, event.task);
    if is_left(event) {
        check!(oracle.pods.kept.contains_key(&task), "true-outcome", "{event:?} has had no pod");
        return;
    }
    let Some(creator) = oracle.pods.kept.remove(&task) else { return };
    if oracle.pods.live.values().any(|it| *it == creator) {
        let is_excused = is_given_up || is_just_wiped(oracle);
        check!(is_excused, "pod-ends-first", "{event:?} lets go of a pod that runs");
        oracle.pods.live.retain(|_, it| *it != creator);
        oracle.count("running pods given up");
    }
    let state = event.attempt.as_ref().map(|attempt| attempt.state());
    let is_unread = matches!(state, None | Some(AttemptState::Lost | AttemptState::Interrupted));
    if !is_unread || is_given_up || is_just_wiped(oracle) {
        oracle.pods.finished.remove(&task);
    }
}

pub(super) fn check_run_has_none(oracle: &Oracle, run: u64) {
    let pod = live(oracle).find(|it| it.run == run);
    check!(pod.is_none(), "pod-ends-first", "r-{run} ends or undoes while the pod of {pod:?} runs");
    let left = oracle.pods.kept.range((run, 0)..=(run, u64::MAX)).next();
    check!(left.is_none(), "pod-ends-first", "r-{run} ends or undoes, and leaves {left:?}");
}
