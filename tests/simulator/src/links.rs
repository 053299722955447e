//! The streams from workers to masters. Each keeps its order, and loses its tail when it breaks.

use duely_core::LinkId;
use duely_ledger::Input;
use duely_proto::time::SECOND;
use duely_proto::wire::{FromWorker, Hello, ToWorker, from_worker};

use crate::world::{ETCD, Member, World};
use crate::{isolation, master, worker};

/// A worker gives up a link that has been quiet for this long.
const QUIET: i64 = 2 * SECOND;

#[derive(Clone, Copy)]
pub struct Link {
    master: Member,
    worker: Member,
    open_at_master: bool,
    /// When the last message sent each way arrives.
    up_by: i64,
    down_by: i64,
    heard: i64,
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
    let (id, master, heard) =
        (LinkId(world.links.len() as u64), Member { pid, partition }, world.now);
    world.links.push(Link { master, worker, open_at_master: true, up_by: 0, down_by: 0, heard });
    world.worker(worker).link = Some(id);
    let hello = Hello { worker: Some(world.worker(worker).info.clone()), stream: id.0 + 1 };
    send_to_master(world, id, FromWorker { kind: Some(from_worker::Kind::Hello(hello)) });
    watch(world, id);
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
    } else if world.worker(worker).link == Some(id) {
        world.on(worker.pid, left, move |world| watch(world, id));
    }
}

/// Runs an event at the master, after all that the worker sent before.
fn upstream(world: &mut World, id: LinkId, event: impl FnOnce(&mut World) + 'static) {
    let Link { master, worker, up_by, .. } = *link(world, id);
    let at = up_by.max(world.now + world.transit(worker.pid, master.pid));
    link(world, id).up_by = at;
    world.on(master.pid, at - world.now, move |world| {
        if link(world, id).open_at_master {
            event(world);
        }
    });
}

fn downstream(world: &mut World, id: LinkId, event: impl FnOnce(&mut World) + 'static) {
    let Link { master, worker, down_by, .. } = *link(world, id);
    let at = down_by.max(world.now + world.transit(master.pid, worker.pid));
    link(world, id).down_by = at;
    world.on(worker.pid, at - world.now, move |world| {
        if world.worker(worker).link == Some(id) {
            link(world, id).heard = world.now;
            event(world);
        }
    });
}

pub fn send_to_master(world: &mut World, id: LinkId, message: FromWorker) {
    let Link { master, worker, .. } = *link(world, id);
    upstream(world, id, move |world| {
        trace!(world, "{worker} to {master}: {:?}", message.kind);
        master::give(world, master, duely_core::Input::Link { link: id, message });
    });
}

pub fn send_to_worker(world: &mut World, id: LinkId, message: ToWorker) {
    let Link { master, worker, open_at_master, .. } = *link(world, id);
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
        worker::give(world, worker, Input::Link(message));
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
    let worker = link(world, id).worker;
    if world.worker(worker).link.take_if(|link| *link == id).is_some() {
        trace!(world, "worker {worker} has lost its link");
        hang_up(world, id);
        reconnect(world, worker);
        worker::give(world, worker, Input::Unlinked);
    }
}

/// The worker's end is gone. The master does not always find out.
pub fn hang_up(world: &mut World, id: LinkId) {
    if world.rng.percent(80) {
        upstream(world, id, move |world| close_at_master(world, id));
    }
}
