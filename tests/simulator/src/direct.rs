//! A direct worker: a real ledger, and what the program around it does with its effects.

use std::collections::BTreeMap;

use duely_ledger::{
    AttemptTimers, DirectConfig, DirectEffect, DirectInput, DirectLedger, direct_outcome,
};
use duely_proto::AttemptToken;
use duely_proto::direct::{self, FromWorker, Hello, Start, ToWorker};
use duely_proto::direct::{server_message, worker_message};
use duely_proto::wire::{Ending, Grant, ItemRange, Outcome, Report, WorkerInfo, report};

use crate::gateway::{self, StreamId};
use crate::handlers::{self, KILL_GRACE};
use crate::oracle::{self, Secret, secret_of};
use crate::worker;
use crate::workflows::handler::take_news;
use crate::world::{Member, World};
use crate::{deploys, named_locks};

type Continuation = Box<dyn FnOnce(&mut World)>;

pub struct Direct {
    pub ledger: DirectLedger,
    hello: Hello,
    pub stream: Option<StreamId>,
    /// The attempt of each claim that has had a start.
    secrets: BTreeMap<u64, Secret>,
    /// The claim of each outcome that was sent, by the report's id.
    outcomes: BTreeMap<u64, u64>,
    /// What each split does once its items are committed.
    after_items: BTreeMap<u64, Continuation>,
}

impl Direct {
    pub fn new(world: &mut World, member: Member, info: &mut WorkerInfo) -> Direct {
        world.count("direct workers");
        // It has no way to measure its clock, so the leader must.
        world.processes[member.pid].skew = world.rng.of(&[0, 0, -3_000_000, 40_000_000]);
        let (slots, fast_slots) = (info.slots, info.fast_slots);
        let (drain_timeout, seed) = (world.rng.millis(100, 2_000), member.pid as u64);
        let config = DirectConfig { slots, fast_slots, drain_timeout, seed, ..<_>::default() };
        let declaration = deploys::declaration(world, info);
        let (handlers, actions): (Vec<_>, _) =
            info.handlers.iter().cloned().partition(|name| name.starts_with("handler:"));
        let WorkerInfo { id, name, namespace, queue, labels, secrets, version, .. } = info.clone();
        let hello = Hello {
            id,
            stream: 0,
            name,
            namespace,
            queue,
            slots,
            fast_slots,
            handlers: handlers.iter().map(|name| name.replacen("handler:", "", 1)).collect(),
            actions,
            labels,
            secrets,
            version,
            declaration,
            pods_fault: String::new(),
            handler_slots: (crate::guards::caps(info, duely_proto::formats::NEWEST).iter())
                .map(|(handler, slots)| format!("{handler}={slots},"))
                .collect(),
            resizable: true,
        };
        let (stream, secrets, outcomes, after_items) = <_>::default();
        Direct { ledger: DirectLedger::new(config), hello, stream, secrets, outcomes, after_items }
    }

    pub fn die(self, world: &mut World) {
        self.stream.into_iter().for_each(|stream| gateway::hang_up(world, stream));
    }
}

pub fn give(world: &mut World, member: Member, input: DirectInput) {
    let now = world.clocks(member.pid).mono;
    world.direct(member).ledger.step(now, input);
    world.run_soon(member, run);
}

pub fn receive(world: &mut World, member: Member, stream: u64, message: ToWorker) {
    for kind in message.messages.iter().flat_map(|message| &message.kind) {
        let Direct { secrets, outcomes, .. } = world.direct(member);
        if let server_message::Kind::Committed(id) = kind
            && let Some(&secret) = outcomes.get(id).and_then(|claim| secrets.get(claim))
        {
            oracle::handlers::outcome_committed(world.oracle(member.partition), secret);
        }
    }
    give(world, member, DirectInput::Received { stream, message });
}

/// One pass of the worker's loop.
pub fn run(world: &mut World, member: Member) {
    let (now, fast_slots) = (world.clocks(member.pid), world.worker(member).info.fast_slots);
    let ledger = &mut world.direct(member).ledger;
    let most = crate::guards::most_held(ledger.load(), ledger.slots(), fast_slots);
    let (effects, wake, load) =
        (ledger.flush(now.mono, now.wall), ledger.next_wake(), ledger.load());
    check!(load.asked + load.running <= most, "bounded", "worker {member} has {load:?}");
    for effect in effects {
        if !matches!(effect, DirectEffect::Send(_) | DirectEffect::Start(_)) {
            trace!(world, "worker {member}: {effect:?}");
        }
        match effect {
            DirectEffect::Open { stream } => {
                let slots = world.direct(member).ledger.slots();
                let hello = Hello { stream, slots, ..world.direct(member).hello.clone() };
                gateway::connect(world, member, hello);
            }
            DirectEffect::Send(message) => send(world, member, message),
            DirectEffect::Close => {
                world
                    .direct(member)
                    .stream
                    .take()
                    .into_iter()
                    .for_each(|it| gateway::hang_up(world, it));
            }
            DirectEffect::Start(it) => start(world, member, *it),
            DirectEffect::Stop { claim, ending } => stop(world, member, claim, ending),
            DirectEffect::ItemsCommitted { claim } => {
                world
                    .direct(member)
                    .after_items
                    .remove(&claim)
                    .into_iter()
                    .for_each(|go| go(world));
            }
            DirectEffect::Locked { claim, handle, result } => {
                named_locks::take_answer(world, (member, claim), handle, result);
            }
            DirectEffect::Step { claim, record } => {
                world.on(member.pid, 0, move |world| take_news(world, (member, claim), record));
            }
            DirectEffect::Draining => world.worker(member).is_draining = true,
            DirectEffect::Drained { .. } => return worker::restart(world, member),
            DirectEffect::Refused => panic!("[no-fatal] worker {member} is refused for good"),
        }
    }
    world.wake(member, wake.saturating_sub(now.mono).min(i64::MAX / 2), run);
}

fn send(world: &mut World, member: Member, message: FromWorker) {
    let direct = world.direct(member);
    for kind in message.messages.iter().flat_map(|message| &message.kind) {
        if let worker_message::Kind::Report(report) = kind
            && matches!(report.kind, Some(direct::report::Kind::Outcome(_)))
        {
            direct.outcomes.insert(report.id, report.claim);
        }
    }
    direct
        .stream
        .into_iter()
        .for_each(|stream| gateway::send_to_gateway(world, stream, message.clone()));
}

fn start(world: &mut World, member: Member, start: Start) {
    let attempt = AttemptToken::decode(&start.token).expect("the gateway wrote it");
    let now = world.clocks(member.pid).mono;
    let direct = world.direct(member);
    direct.secrets.insert(start.claim, secret_of(&attempt.secret));
    let mut timers = AttemptTimers::direct(&start, KILL_GRACE);
    timers.start_before(now, direct.ledger.liveness().deadline(&start));
    let range = |direct::ItemRange { list, first, count, batched }| ItemRange {
        list,
        first,
        count,
        batched,
    };
    let grant = Grant {
        claim: start.claim,
        attempt: Some(attempt),
        job: start.job,
        task_name: start.task,
        task_key: start.task_key,
        number: start.attempt_number,
        action: start.action,
        input: start.input,
        input_reference: start.input_reference,
        has_steps: start.has_steps,
        cancelled: start.cancelled,
        pod_attempt: start.pod_attempt,
        adopts: start.adopts,
        timeout_us: start.timeout_us,
        stall_timeout_us: start.stall_timeout_us,
        phase: start.phase,
        items: start.items.map(range),
        lock: start.lock,
        fencing_token: start.fencing_token,
        state: start.state,
        ..Grant::default()
    };
    handlers::start(world, member, grant, timers);
}

fn stop(world: &mut World, member: Member, claim: u64, ending: direct::Ending) {
    let secret = world.direct(member).secrets[&claim];
    if ending == direct::Ending::Lost && world.faults.spare_direct_workers() {
        oracle::handlers::check_is_overruled(world.oracle(member.partition), secret);
    }
    let ending =
        Ending::try_from(i32::from(ending)).expect("those of a stop have the same numbers");
    handlers::stop(world, member, claim, ending);
}

pub fn report(world: &mut World, member: Member, claim: u64, report: Report, then: Continuation) {
    let input = match report.kind {
        Some(report::Kind::Checkpoint(checkpoint)) => DirectInput::Checkpoint { claim, checkpoint },
        Some(report::Kind::Items(it)) => {
            world.direct(member).after_items.insert(claim, then);
            DirectInput::Items { claim, items: direct::Items { first: it.first, items: it.items } }
        }
        other => unreachable!("a handler does not report {other:?}"),
    };
    give(world, member, input);
}

pub fn report_end(world: &mut World, member: Member, claim: u64, mut outcome: Outcome) {
    let now = world.clocks(member.pid).mono;
    if let Some(checkpoint) = outcome.checkpoint.take() {
        world.direct(member).ledger.step(now, DirectInput::Checkpoint { claim, checkpoint });
    }
    give(world, member, DirectInput::Ended { claim, outcome: direct_outcome(outcome) });
}
