//! Signals and approvals. Some come at random times, and some are aimed at a wait or its timeout.

use duely_core::{Command, Refusal, RefusalKind, Reply, signal_after_end};
use duely_proto::RunId;
use duely_proto::store::StoredStep;
use duely_proto::v1::submit_message::Kind;
use duely_proto::v1::{DecideRequest, Role, SendSignalRequest, Signal};

use super::SIGNALS;
use crate::clients::{self, Expecting};
use crate::oracle::{approvals, signals};
use crate::world::World;
use crate::{bodies, workload};

/// Those who submit and approve. Any approval can be given without its run's submitter.
pub const PEOPLE: [(&str, Role); 5] = [
    ("admin-a", Role::Admin),
    ("admin-b", Role::Admin),
    ("admin-c", Role::Admin),
    ("operator-a", Role::Operator),
    ("operator-b", Role::Operator),
];

/// Sends signals to runs that may not wait for them yet, or ever.
pub fn signal_regularly(world: &mut World, partition: usize) {
    if !world.is_faulty() {
        return;
    }
    let pause = world.rng.millis(0, 2 * world.scenario.client_pause);
    world.after(pause, move |world| signal_regularly(world, partition));
    let (run, name) = (workload::any_unfinished(world, partition), world.rng.of(&SIGNALS));
    signal(world, partition, run, name);
}

/// A step has begun to wait.
pub fn aim_at(world: &mut World, partition: usize, run: RunId, step: StoredStep) {
    if world.is_faulty() && world.rng.percent(8) {
        let delay = world.rng.millis(0, 150);
        world.after(delay, move |world| workload::cancel_run(world, partition, run));
    }
    let Some(wait) = step.wait.as_deref() else { return };
    for _ in 0..world.rng.of(&[0, 1, 1, 2]) + wait.approval.iter().map(|it| it.count).sum::<u32>() {
        let delay = match world.any_leader(partition) {
            Some(leader) if step.until_us != 0 && world.rng.percent(40) => {
                world.count("answers that race a timeout");
                step.until_us - world.clocks(leader.pid).wall - world.rng.millis(0, 4)
            }
            _ => world.rng.millis(0, 300),
        };
        let step = step.clone();
        world.after(delay, move |world| answer(world, partition, run, &step));
    }
}

/// Gives the step one signal or one person's decision.
pub fn answer(world: &mut World, partition: usize, run: RunId, step: &StoredStep) {
    let Some(wait) = step.wait.as_deref() else { return };
    let name =
        world.rng.any(&wait.signals).filter(|_| wait.approval.is_none() || world.rng.percent(40));
    match name {
        Some(name) => signal(world, partition, run, name),
        None if wait.approval.is_some() => decide(world, partition, run, step),
        None => {}
    }
}

/// A signal that has an id is sent up to three times, in either way.
fn signal(world: &mut World, partition: usize, run: RunId, name: &str) {
    let has_id = world.rng.percent(75);
    let id = if has_id { format!("id-{}", world.clients.next_number()) } else { String::new() };
    let is_empty = has_id && world.rng.percent(15);
    let data = if is_empty { String::new() } else { bodies::any_value(world, "signal") };
    let signal = Signal { name: name.into(), data, id, ..Signal::default() };
    let signal = match world.oracle(partition).key_of(run.0).filter(|_| world.rng.percent(60)) {
        Some(key) => Signal { job: key.job, key: key.key, ..signal },
        None => Signal { run: run.to_string(), ..signal },
    };
    signals::made(world.oracle(partition), &signal);
    for _ in 0..if has_id { world.rng.of(&[0, 1, 2]) } else { 0 } {
        let (most, signal) = (world.rng.of(&[5, 500]), signal.clone());
        let delay = world.rng.millis(0, most);
        world.after(delay, move |world| send(world, partition, signal));
    }
    send(world, partition, signal);
}

fn send(world: &mut World, partition: usize, signal: Signal) {
    if world.partitions[partition].progress.is_done {
        return;
    } else if world.rng.percent(30) {
        world.count("signals by the submit topic");
        return workload::publish(world, partition, Some(Kind::Signal(signal)));
    }
    let namespace = workload::namespace(partition);
    let request = SendSignalRequest { namespace: namespace.clone(), signal: Some(signal.clone()) };
    let take_reply = move |world: &mut World, reply: Result<Reply, Refusal>| {
        let oracle = world.oracle(partition);
        let reply = reply.and_then(|reply| match reply {
            Reply::Signalled(response) => Ok(response),
            Reply::NotUnfinished(run) => {
                signal_after_end(&namespace, run, oracle.in_history(run.0), &signal)
            }
            other => unreachable!("a signal is answered with {other:?}"),
        });
        match reply {
            Ok(response) => signals::acknowledged(oracle, &signal, &response),
            Err(refusal) if refusal.kind == RefusalKind::Unknown => {}
            Err(_) => signals::refused(oracle, &signal),
        }
    };
    let expecting = Expecting::Then(Box::new(take_reply));
    clients::request_expecting(world, partition, Command::Signal(request), expecting);
}

/// Anyone tries, whether they may or not. The note tells their decision from all others.
fn decide(world: &mut World, partition: usize, run: RunId, step: &StoredStep) {
    let ((actor, role), approves) = (world.rng.of(&PEOPLE), world.rng.percent(88));
    let note = format!("note {}", world.clients.next_number());
    let pending = duely_core::list_approvals(world.oracle(partition).committed(), &{
        let (namespace, page) = (workload::namespace(partition), run.0.to_string());
        duely_proto::v1::ListApprovalsRequest { namespace, page, limit: 1 }
    });
    let own = pending.approvals.into_iter().filter(|it| it.run == run.to_string());
    let mut rows = own.flat_map(|it| it.step);
    let row = rows.find(|row| row.task_number == step.task && row.name.ends_with(&step.name));
    let request = DecideRequest {
        namespace: workload::namespace(partition),
        id: run.to_string(),
        step: row.map(|row| row.name).unwrap_or_default(),
        note: note.clone(),
    };
    approvals::made(world.oracle(partition), &note, (run.0, actor, role), approves);
    let take_reply = move |world: &mut World, reply: Result<Reply, Refusal>| {
        approvals::answered(world.oracle(partition), &note, reply.err().map(|it| it.kind));
    };
    let (command, expecting) =
        (Command::Decide { request, approves, role }, Expecting::Then(Box::new(take_reply)));
    clients::request_as(world, partition, Some(actor), command, expecting);
}
