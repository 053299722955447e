//! A worker's attempt at a pod: it creates or adopts the Job, follows it, and deletes it.

use duely_ledger::{AttemptTimers, TimerAction};
use duely_proto::RunId;
use duely_proto::wire::{Ending, Grant, Outcome};

use crate::handlers::{self, HandlerId};
use crate::kubernetes::{self, Job, JobName, Stage};
use crate::oracle::{self, Secret};
use crate::world::{KUBERNETES, World};
use crate::{faults, worker};

pub struct Follower {
    pub secret: Secret,
    name: JobName,
    grant: Grant,
    timers: AttemptTimers,
    /// On its worker's wall clock.
    started: i64,
    /// It knows that the Job has been there.
    has_found_job: bool,
    /// It goes up when the attempt is stopped, which drops the call that is under way.
    turn: u32,
}

fn follower(world: &mut World, (member, claim): HandlerId) -> Option<&mut Follower> {
    world.worker(member).followers.get_mut(&claim)
}

pub fn begin(
    world: &mut World,
    id: HandlerId,
    secret: Secret,
    grant: Grant,
    timers: AttemptTimers,
) {
    let (member, claim) = id;
    let name = (member.partition, format!("{}-{}", grant.task_key, grant.pod_attempt));
    let (started, is_cancelled) = (world.clocks(member.pid).wall, grant.cancelled);
    faults::aim_at_pod(world, member, RunId(grant.attempt.as_ref().map_or(0, |it| it.run)));
    let worker = world.worker(member);
    let follower = Follower { secret, name, grant, timers, started, has_found_job: false, turn: 0 };
    worker.followers.insert(claim, follower);
    let is_direct = worker.is_direct();
    world.count(if is_direct { "pods on direct workers" } else { "pods on consuming workers" });
    if is_cancelled {
        return stop(world, id, Ending::Killed);
    }
    follow_timers(world, id);
    go_on(world, id);
}

pub fn stop(world: &mut World, id @ (member, _): HandlerId, ending: Ending) {
    let now = world.clocks(member.pid).mono;
    let Some(it) = follower(world, id) else { return };
    it.timers.stop(now, ending);
    it.turn += 1;
    // A drained or lost worker leaves the Job to another.
    let leaves = ending == Ending::Lost || it.timers.ending() == Some(Ending::Interrupted);
    world.on(member.pid, 0, move |world| match leaves {
        true => end(world, id, Outcome::default()),
        false => {
            follow_timers(world, id);
            go_on(world, id);
        }
    });
}

/// A pod writes nothing, so it stalls by the clock alone. It is never abandoned.
fn follow_timers(world: &mut World, id @ (member, _): HandlerId) {
    let now = world.clocks(member.pid).mono;
    let Some(it) = follower(world, id) else { return };
    let (action, wake) = (it.timers.poll(now, 0), it.timers.next_wake(0));
    if action == Some(TimerAction::Stop) {
        let ending = it.timers.ending().expect("it is stopped");
        world.count("pods timed out or stalled");
        stop(world, id, ending);
    } else if let Some(wake) = wake {
        world.on(member.pid, wake - now, move |world| follow_timers(world, id));
    }
}

/// Calls the API, and then `answer` unless the attempt has been stopped since. With no answer, it
/// goes on after a pause.
fn call<T: 'static>(
    world: &mut World,
    id @ (member, _): HandlerId,
    serve: impl FnOnce(&mut World) -> T + 'static,
    answer: impl FnOnce(&mut World, T) + 'static,
) {
    let Some(turn) = follower(world, id).map(|it| it.turn) else { return };
    world.call((member.pid, KUBERNETES), serve, move |world, reply| match reply {
        _ if follower(world, id).is_none_or(|it| it.turn != turn) => {}
        Some(reply) => answer(world, reply),
        None => {
            world.count("calls that Kubernetes left unanswered");
            pause(world, id);
        }
    });
}

fn pause(world: &mut World, id @ (member, _): HandlerId) {
    let Some(turn) = follower(world, id).map(|it| it.turn) else { return };
    let span = world.rng.millis(20, 300);
    world.on(member.pid, span, move |world| {
        if follower(world, id).is_some_and(|it| it.turn == turn) {
            go_on(world, id);
        }
    });
}

fn go_on(world: &mut World, id @ (member, _): HandlerId) {
    let is_draining = world.worker(member).is_draining;
    let Some(it) = follower(world, id) else { return };
    let (name, secret, timeout) = (it.name.clone(), it.secret, it.grant.timeout_us);
    if is_draining && it.timers.is_killed() {
        world.count("deletions left by a drain");
        end(world, id, Outcome::default());
    } else if it.has_found_job || it.grant.adopts || it.timers.ending().is_some() {
        let look = move |world: &mut World| kubernetes::look(world, &name);
        call(world, id, look, move |world, job| take_sight(world, id, job));
    } else {
        let create = move |world: &mut World| kubernetes::create(world, &name, secret, timeout);
        call(world, id, create, move |world, ()| {
            follower(world, id).into_iter().for_each(|it| it.has_found_job = true);
            go_on(world, id);
        });
    }
}

fn take_sight(world: &mut World, id @ (member, _): HandlerId, job: Option<Job>) {
    let Some(it) = follower(world, id) else { return };
    let (name, secret, stopped_as) = (it.name.clone(), it.secret, it.timers.ending());
    let over =
        |ending: Ending| Outcome { ending: ending.into(), pod_ended: true, ..<_>::default() };
    let Some(Job { uid, stage, .. }) = job else {
        let (ending, what) = match stopped_as {
            Some(ending) => (ending, "Jobs seen to go after a stop"),
            None if it.has_found_job => (Ending::Failed, "Jobs deleted under their worker"),
            None => (Ending::Lost, "adopters that found no Job"),
        };
        world.count(what);
        return end(world, id, over(ending));
    };
    it.has_found_job |= stage != Stage::Going;
    let then = move |world: &mut World, ()| pause(world, id);
    match stage {
        Stage::Going => pause(world, id),
        _ if stopped_as.is_some() => {
            oracle::pods::deletes(world.oracle(member.partition), secret, stopped_as);
            call(world, id, move |world| kubernetes::delete(world, name), then);
        }
        Stage::Pending => {
            call(world, id, move |world| kubernetes::supply(world, name, uid, secret), then);
        }
        Stage::Running => pause(world, id),
        Stage::Finished(outcome) => end(world, id, Outcome { pod_ended: true, ..*outcome }),
    }
}

fn end(world: &mut World, (member, claim): HandlerId, mut outcome: Outcome) {
    let Some(it) = world.worker(member).followers.remove(&claim) else { return };
    it.timers.ending().into_iter().for_each(|ending| outcome.set_ending(ending));
    (outcome.started_us, outcome.ended_us) = (it.started, world.clocks(member.pid).wall);
    let safe_until = handlers::safe_until(world, member, it.grant.lost_after_us);
    oracle::handlers::ended(world.oracle(member.partition), it.secret, &outcome, safe_until);
    worker::report_end(world, member, claim, outcome);
}
