//! A worker of either kind, as its handlers and the faults see it.

use std::collections::BTreeMap;

use duely_ledger::{DirectInput, Input, Load};
use duely_proto::direct::StepReport;
use duely_proto::v1::Progress;
use duely_proto::wire::{Outcome, Report, WorkerInfo};
use duely_proto::{POD_ACTION, formats};

use crate::consuming::{self, Consuming};
use crate::direct::{self, Direct};
use crate::handlers::Handler;
use crate::jobs::QUEUES;
use crate::kafka;
use crate::pods::Follower;
use crate::world::{Member, NAMESPACES, World};

pub struct Worker {
    pub info: WorkerInfo,
    /// Among its partition's workers. It decides its name, kind, queue and abilities across restarts.
    pub index: usize,
    pub queue: usize,
    /// The newest that it knows.
    pub format: u32,
    pub handlers: BTreeMap<u64, Handler>,
    /// Its attempts at pods, by claim like `handlers`.
    pub followers: BTreeMap<u64, Follower>,
    pub is_draining: bool,
    pub kind: Kind,
}

pub enum Kind {
    Consuming(Box<Consuming>),
    Direct(Box<Direct>),
}

impl Worker {
    pub fn is_direct(&self) -> bool {
        matches!(self.kind, Kind::Direct(_))
    }

    /// What it holds or owes. A direct worker's standing claims are neither.
    pub fn load(&self) -> Load {
        match &self.kind {
            Kind::Consuming(it) => it.ledger.load(),
            Kind::Direct(it) => Load { asked: 0, ..it.ledger.load() },
        }
    }
}

impl World {
    pub fn worker(&mut self, member: Member) -> &mut Worker {
        self.workers.get_mut(&member).expect("it is running")
    }

    pub fn consuming(&mut self, member: Member) -> &mut Consuming {
        match &mut self.worker(member).kind {
            Kind::Consuming(consuming) => consuming,
            Kind::Direct(_) => unreachable!("worker {member} is direct"),
        }
    }

    pub fn direct(&mut self, member: Member) -> &mut Direct {
        match &mut self.worker(member).kind {
            Kind::Direct(direct) => direct,
            Kind::Consuming(_) => unreachable!("worker {member} is not direct"),
        }
    }

    pub fn workers_of(&self, partition: usize) -> impl Iterator<Item = (&Member, &Worker)> {
        self.workers.iter().filter(move |(member, _)| member.partition == partition)
    }
}

/// Workers 0 and 1 serve one queue each and can run anything. The others lack something, and
/// worker 2 may be of the first release until the faults end.
pub fn start(world: &mut World, partition: usize, index: usize) {
    let (member, queue) = (Member { pid: world.spawn(), partition }, usize::from(index == 1));
    let fast_slots = u32::from(world.rng.percent(30));
    let handlers = ["http", "handler:work", "handler:rare", "handler:workflow", POD_ACTION];
    let handlers = &handlers[..if index == 2 { 2 } else { 5 }];
    let is_old = index == 2 && !world.scenario.direct[index] && world.is_faulty();
    let format = if is_old { formats::FIRST } else { formats::NEWEST };
    let mut info = WorkerInfo {
        id: member.pid as u64,
        name: format!("w{index}"),
        namespace: NAMESPACES[partition].into(),
        queue: QUEUES[queue].into(),
        slots: world.rng.between(2, 5) + fast_slots,
        fast_slots,
        handlers: handlers.iter().map(|&name| name.into()).collect(),
        labels: (index != 3).then(|| ("disk".into(), "ssd".into())).into_iter().collect(),
        secrets: (index < 3).then(|| "TOKEN".into()).into_iter().collect(),
        direct: world.scenario.direct[index],
        ..WorkerInfo::default()
    };
    let (kind, begin): (_, fn(&mut World, Member)) = match info.direct {
        true => (Kind::Direct(Direct::new(world, member, &mut info).into()), direct::run),
        false => (Kind::Consuming(Consuming::new(world, &mut info).into()), consuming::begin),
    };
    trace!(world, "worker {member} starts: {info:?}");
    let (handlers, followers, is_draining) = <_>::default();
    let worker = Worker { info, index, queue, format, handlers, followers, is_draining, kind };
    world.workers.insert(member, worker);
    begin(world, member);
}

/// Ends a worker with its handlers, and starts another in its place a little later.
pub fn restart(world: &mut World, member: Member) {
    let Worker { index, queue, handlers, followers, kind, .. } =
        world.workers.remove(&member).expect("it is running");
    world.kill(member.pid);
    let seen = &mut world.oracle(member.partition).handlers;
    handlers.values().for_each(|handler| seen.died(handler.secret));
    followers.values().for_each(|follower| seen.died(follower.secret));
    match kind {
        Kind::Consuming(it) => it.die(world, member, queue),
        Kind::Direct(it) => it.die(world),
    }
    let pause = world.rng.millis(50, 4_000);
    world.after(pause, move |world| start(world, member.partition, index));
}

/// Gives the worker whichever of the two inputs is of its kind.
fn give(world: &mut World, member: Member, consuming: Input, direct: DirectInput) {
    match world.worker(member).is_direct() {
        true => direct::give(world, member, direct),
        false => consuming::give(world, member, consuming),
    }
}

pub fn drain(world: &mut World, member: Member) {
    give(world, member, Input::Drain, DirectInput::Drain);
}

pub fn starve(world: &mut World, member: Member, why: &str) {
    give(world, member, Input::Starved(why.into()), DirectInput::Starved(why.into()));
}

pub fn report_progress(world: &mut World, member: Member, claim: u64, progress: Progress) {
    let Progress { fraction, message } = progress.clone();
    let direct = DirectInput::Progress(duely_proto::direct::Progress { claim, fraction, message });
    give(world, member, Input::Progress { claim, progress }, direct);
}

pub fn report_step(world: &mut World, member: Member, claim: u64, report: StepReport) {
    let is_direct = world.worker(member).is_direct();
    world.count(if is_direct {
        "step reports of direct workers"
    } else {
        "step reports of consuming workers"
    });
    let direct = DirectInput::Step { claim, report: report.clone() };
    give(world, member, Input::Step { claim, report }, direct);
}

/// `started_us` is on the worker's clock.
pub fn report_accepted(world: &mut World, member: Member, claim: u64, started_us: i64) {
    let direct = DirectInput::Accepted { claim, started_us };
    give(world, member, Input::Accepted { claim, started_us }, direct);
}

pub fn report_end(world: &mut World, member: Member, claim: u64, outcome: Outcome) {
    match world.worker(member).is_direct() {
        true => direct::report_end(world, member, claim, outcome),
        false => consuming::give(world, member, Input::Ended { claim, outcome }),
    }
}

/// Reports a checkpoint or items. `delivered` runs once items may be followed by more.
pub fn report(
    world: &mut World,
    (member, claim): (Member, u64),
    report: Report,
    delivered: impl FnOnce(&mut World) + 'static,
) {
    match world.worker(member).is_direct() {
        true => direct::report(world, member, claim, report, Box::new(delivered)),
        false => kafka::publish_reports(world, member, vec![report], delivered),
    }
}
