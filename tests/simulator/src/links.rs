//! The links to masters, from workers and gateways. Each keeps its order, and loses its tail when
//! it breaks.

use duely_core::LinkId;
use duely_ledger::Input;
use duely_proto::time::SECOND;
use duely_proto::wire::{FromWorker, Hello, ToWorker, from_worker, report};
use prost::Message;

use crate::gateway::{self, StreamId};
use crate::world::{ETCD, Member, Pid, World};
use crate::{StepMessage, consuming, isolation, master};

/// A worker gives up a link that has been quiet for this long.
const QUIET: i64 = 2 * SECOND;

#[derive(Clone, Copy)]
pub struct Link {
    master: Member,
    worker: Member,
    /// For a direct worker: the master that opened it, and the stream that it is for.
    gateway: Option<(Pid, StreamId)>,
    open_at_master: bool,
    /// When the last message sent each way arrives.
    up_by: i64,
    down_by: i64,
    heard: i64,
}

impl Link {
    /// The process at its other end.
    fn opener(&self) -> Pid {
        self.gateway.map_or(self.worker.pid, |(pid, _)| pid)
    }
}

fn link(world: &mut World, id: LinkId) -> &mut Link {
    &mut world.links[id.0 as usize]
}

/// A worker asks etcd who leads, or else tries any master.
pub fn connect(world: &mut World, worker: Member) {
    let wrong = isolation::misroute(world, worker.partition, "links to the wrong partition");
    let partition = wrong.unwrap_or(worker.partition);
    let named = world.etcd.leaders[partition].filter(|_| world.blocked(worker.pid, ETCD) == 0);
    let named = named.map(|(pid, _)| pid).filter(|_| world.rng.percent(85));
    let pid = named.or_else(|| world.rng.any(world.masters.keys().copied()));
    let Some(pid) = pid.filter(|pid| world.masters.contains_key(pid)) else {
        return reconnect(world, worker);
    };
    let (stream, slots) = (world.links.len() as u64 + 1, world.consuming(worker).ledger.slots());
    let info = duely_proto::wire::WorkerInfo { slots, ..world.worker(worker).info.clone() };
    let format = world.worker(worker).format;
    let (handler_slots, resizable) =
        (crate::guards::caps(&info, format), format >= duely_proto::formats::GUARDS);
    let hello =
        Hello { worker: Some(info), stream, declaration: None, format, handler_slots, resizable };
    let id = open(world, Member { pid, partition }, worker, None, hello);
    world.consuming(worker).link = Some(id);
    watch(world, id);
}

pub fn open(
    world: &mut World,
    master: Member,
    worker: Member,
    gateway: Option<(Pid, StreamId)>,
    hello: Hello,
) -> LinkId {
    let (id, heard, (up_by, down_by)) = (LinkId(world.links.len() as u64), world.now, (0, 0));
    world.links.push(Link { master, worker, gateway, open_at_master: true, up_by, down_by, heard });
    world.hellos.push(hello.clone());
    send_to_master(world, id, FromWorker { kind: Some(from_worker::Kind::Hello(hello)) });
    id
}

fn reconnect(world: &mut World, worker: Member) {
    let pause = world.rng.millis(20, 400);
    world.on(worker.pid, pause, move |world| connect(world, worker));
}

fn watch(world: &mut World, id: LinkId) {
    let Link { worker, heard, .. } = *link(world, id);
    let left = heard + QUIET - world.now;
    if left <= 0 {
        close_at_worker(world, id);
    } else if world.consuming(worker).link == Some(id) {
        world.on(worker.pid, left, move |world| watch(world, id));
    }
}

/// Runs an event at the master, after all that the worker sent before.
fn upstream(world: &mut World, id: LinkId, event: impl FnOnce(&mut World) + 'static) {
    let this @ Link { master, up_by, .. } = *link(world, id);
    let at = up_by.max(world.now + world.transit(this.opener(), master.pid));
    link(world, id).up_by = at;
    world.on(master.pid, at - world.now, move |world| {
        if link(world, id).open_at_master {
            event(world);
        }
    });
}

fn downstream(world: &mut World, id: LinkId, event: impl FnOnce(&mut World) + 'static) {
    let this @ Link { master, worker, down_by, .. } = *link(world, id);
    let at = down_by.max(world.now + world.transit(master.pid, this.opener()));
    link(world, id).down_by = at;
    world.on(this.opener(), at - world.now, move |world| {
        let is_current = match this.gateway {
            Some((_, stream)) => gateway::has_link(world, stream, id),
            None => world.consuming(worker).link == Some(id),
        };
        if is_current {
            link(world, id).heard = world.now;
            event(world);
        }
    });
}

fn has_steps(message: &FromWorker) -> bool {
    let Some(from_worker::Kind::Reports(list)) = &message.kind else { return false };
    let mut reports = list.reports.iter().flat_map(|it| &it.report);
    reports.any(|report| matches!(report.kind, Some(report::Kind::Step(_))))
}

pub fn send_to_master(world: &mut World, id: LinkId, message: FromWorker) {
    let Link { master, worker, .. } = *link(world, id);
    if has_steps(&message) {
        let (own, hello) =
            (&mut world.partitions[worker.partition], world.hellos[id.0 as usize].clone());
        let (journal_end, message) = (own.kafka.journal.len(), message.encode_to_vec());
        own.step_messages.push(StepMessage { journal_end, hello, message });
    }
    upstream(world, id, move |world| {
        trace!(world, "{worker} to {master}: {:?}", message.kind);
        master::give(world, master, duely_core::Input::Link { link: id, message });
    });
}

pub fn send_to_worker(world: &mut World, id: LinkId, message: ToWorker) {
    let Link { master, worker, gateway, open_at_master, .. } = *link(world, id);
    let is_own = master.partition == worker.partition;
    check!(is_own, "no-crossover", "{master} sends {message:?} to worker {worker}");
    if !open_at_master {
        return;
    }
    // A stream that breaks as an answer is on its way makes the worker repeat its claims.
    if world.now < world.faults.links_break_until && world.rng.percent(20) {
        return close_at_master(world, id);
    }
    downstream(world, id, move |world| {
        trace!(world, "{master} to {worker}: {:?}", message.kind);
        match gateway {
            Some((_, it)) => gateway::give_all(world, it, [duely_gateway::Input::Leader(message)]),
            None => consuming::give(world, worker, Input::Link(message)),
        }
    });
}

pub fn close_at_master(world: &mut World, id: LinkId) {
    let master = link(world, id).master;
    if std::mem::take(&mut link(world, id).open_at_master) {
        master::give_later(world, master, 0, duely_core::Input::LinkClosed(id));
        downstream(world, id, move |world| close_at_worker(world, id));
    }
}

pub fn close_all(world: &mut World, master: Member) {
    for id in (0..world.links.len() as u64).map(LinkId) {
        if link(world, id).master == master {
            close_at_master(world, id);
        }
    }
}

fn close_at_worker(world: &mut World, id: LinkId) {
    let Link { worker, gateway, .. } = *link(world, id);
    if let Some((_, stream)) = gateway {
        gateway::end(world, stream, false);
    } else if world.consuming(worker).link.take_if(|link| *link == id).is_some() {
        trace!(world, "worker {worker} has lost its link");
        hang_up(world, id);
        reconnect(world, worker);
        consuming::give(world, worker, Input::Unlinked);
    }
}

/// The worker's end is gone. The master does not always find out.
pub fn hang_up(world: &mut World, id: LinkId) {
    if world.rng.percent(80) {
        upstream(world, id, move |world| close_at_master(world, id));
    }
}
