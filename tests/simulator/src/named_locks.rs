//! Handlers that take named locks, in any order, so that some would deadlock.

use std::collections::BTreeMap;

use duely_ledger::DirectInput;
use duely_proto::wire::Outcome;

use crate::handlers::{self, HandlerId, working};
use crate::jobs::LOCKS;
use crate::world::World;
use crate::{direct, oracle};

/// What a handler has asked for, by handle, and how it ends once it has had all its answers.
#[derive(Default)]
pub struct LockPlan {
    names: BTreeMap<u64, &'static str>,
    unanswered: usize,
    outcome: Outcome,
}

pub fn begin(world: &mut World, id: HandlerId, outcome: Outcome) {
    let Some(handler) = working(world, id) else { return };
    handler.locks.outcome = outcome;
    // Some ask for two at once, as an async handler can.
    for _ in 0..world.rng.of(&[1, 1, 1, 2]) {
        ask(world, id);
    }
}

fn ask(world: &mut World, id @ (member, claim): HandlerId) {
    let name = world.rng.of(&LOCKS[..3]);
    let Some(plan) = working(world, id).map(|handler| &mut handler.locks) else { return };
    let handle = plan.names.len() as u64;
    plan.names.insert(handle, name);
    plan.unanswered += 1;
    let input = DirectInput::Lock { claim, handle, name: name.into() };
    world.on(member.pid, 0, move |world| direct::give(world, member, input));
}

pub fn take_answer(
    world: &mut World,
    id @ (member, claim): HandlerId,
    handle: u64,
    result: Result<u64, String>,
) {
    let Some(handler) = working(world, id) else { return };
    let (secret, name) = (handler.secret, handler.locks.names[&handle]);
    match &result {
        Ok(token) => oracle::locks::taken(world.oracle(member.partition), secret, name, *token),
        Err(cause) if cause.contains("deadlock") => world.count("deadlocks refused"),
        Err(cause) => check!(cause.contains("already"), "lock-queue", "{name}: {cause}"),
    }
    let holds_for = world.rng.of(&[5, 100, 300, 1_500]);
    let holds_for = world.rng.millis(0, holds_for);
    world.on(member.pid, holds_for, move |world| {
        let (asks_again, releases) = (world.rng.percent(50), world.rng.percent(25));
        if working(world, id).is_some() && releases && result.is_ok() {
            oracle::locks::released(world.oracle(member.partition), secret, name);
            direct::give(world, member, DirectInput::Unlock { claim, handle });
        }
        if asks_again && world.workers.contains_key(&member) {
            ask(world, id);
        }
        let pause = world.rng.millis(0, 50);
        world.on(member.pid, pause, move |world| {
            let Some(plan) = working(world, id).map(|handler| &mut handler.locks) else { return };
            plan.unanswered -= 1;
            if plan.unanswered == 0 {
                let outcome = std::mem::take(&mut plan.outcome);
                handlers::exit(world, id, outcome);
            }
        });
    });
}
