//! Direct workers' streams, each with a real session on the master that holds it. A stream keeps its
//! order, and loses its tail when it breaks.

use duely_core::{DIRECT_WORKERS, LinkId};
use duely_gateway::{Effect, End, Input, LEASE_TTL, LockKey, Session, link_hello};
use duely_ledger::DirectInput;
use duely_proto::direct::{FromWorker, Hello};
use duely_proto::time::MILLI;
use duely_proto::wire;

use crate::etcd::{self, Etcd, Lease};
use crate::world::{Member, NAMESPACES, Pid, World};
use crate::{direct, links, workload};

/// How often a gateway looks at who leads.
const LOOK: i64 = 150 * MILLI;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StreamId(usize);

pub struct Stream {
    master: Pid,
    worker: Member,
    hello: wire::Hello,
    /// From the hello's arrival until the gateway ends the stream.
    session: Option<Session>,
    /// With the epoch in which it was opened.
    link: Option<(LinkId, u64)>,
    /// When the last message sent each way arrives.
    up_by: i64,
    down_by: i64,
}

fn stream(world: &mut World, id: StreamId) -> &mut Stream {
    &mut world.streams[id.0]
}

/// The worker reaches any master, as through a load balancer.
pub fn connect(world: &mut World, worker: Member, hello: Hello) {
    let Some(master) = world.rng.any(world.masters.keys().copied()) else {
        let (stream, delay) = (hello.stream, world.latency());
        let closed = DirectInput::Closed { stream, refused: false };
        return world.on(worker.pid, delay, move |world| direct::give(world, worker, closed));
    };
    let (id, hello) = (StreamId(world.streams.len()), link_hello(hello).expect("it is valid"));
    let info = hello.worker.clone().unwrap_or_default();
    world.streams.push(Stream {
        master,
        worker,
        hello,
        session: None,
        link: None,
        up_by: 0,
        down_by: 0,
    });
    world.direct(worker).stream = Some(id);
    upstream(world, id, move |world| {
        stream(world, id).session = Some(Session::new(world.clocks(master).mono, &info));
        follow_leader(world, id);
    });
}

/// Runs an event at the gateway, after all that the worker sent before.
fn upstream(world: &mut World, id: StreamId, event: impl FnOnce(&mut World) + 'static) {
    let Stream { master, worker, up_by, .. } = *stream(world, id);
    let at = up_by.max(world.now + world.transit(worker.pid, master));
    stream(world, id).up_by = at;
    world.on(master, at - world.now, event);
}

fn downstream(world: &mut World, id: StreamId, event: impl FnOnce(&mut World) + 'static) {
    let Stream { master, worker, down_by, .. } = *stream(world, id);
    let at = down_by.max(world.now + world.transit(master, worker.pid));
    stream(world, id).down_by = at;
    world.on(worker.pid, at - world.now, move |world| {
        if world.direct(worker).stream == Some(id) {
            event(world);
        }
    });
}

pub fn send_to_gateway(world: &mut World, id: StreamId, message: FromWorker) {
    upstream(world, id, move |world| {
        trace!(world, "{} to its gateway {}: {message:?}", world.streams[id.0].worker, id.0);
        give_all(world, id, message.messages.into_iter().map(Input::Worker));
    });
}

/// The worker's end is gone. The gateway does not always find out.
pub fn hang_up(world: &mut World, id: StreamId) {
    if world.rng.percent(80) {
        upstream(world, id, move |world| end(world, id, false));
    }
}

/// The master has died, and with it its ends of these streams and of their links.
pub fn close_all(world: &mut World, master: Pid) {
    for id in (0..world.streams.len()).map(StreamId) {
        if stream(world, id).master == master {
            end(world, id, false);
        }
    }
}

pub fn has_link(world: &World, id: StreamId, link: LinkId) -> bool {
    world.streams[id.0].link.is_some_and(|(own, _)| own == link)
}

pub fn end(world: &mut World, id: StreamId, refused: bool) {
    let Stream { worker, session, link, hello, .. } = stream(world, id);
    let (worker, closed) = (*worker, DirectInput::Closed { stream: hello.stream, refused });
    *session = None;
    link.take().into_iter().for_each(|(link, _)| links::hang_up(world, link));
    downstream(world, id, move |world| {
        world.direct(worker).stream = None;
        direct::give(world, worker, closed);
    });
}

/// Opens the link once a leader can be reached, and ends the stream when the leader changes.
fn follow_leader(world: &mut World, id: StreamId) {
    let Stream { master, worker, link, session: Some(_), .. } = *stream(world, id) else { return };
    let partition = worker.partition;
    let node = world.node(Member { pid: master, partition });
    let (epoch, named) = (node.position().epoch, node.last_leader().map(|it| it.id as Pid));
    let leaders = world.replicas(partition).filter(|(_, replica)| replica.leadership.is_some());
    let leader = leaders.map(|(member, _)| member).find(|member| Some(member.pid) == named);
    match (link, leader) {
        (Some((_, opened_in)), _) if opened_in != epoch => return end(world, id, false),
        (None, Some(leader)) => {
            if world.node(leader).state().format() < DIRECT_WORKERS {
                workload::list_masters(world, leader);
            }
            let hello = stream(world, id).hello.clone();
            let link = links::open(world, leader, worker, Some((master, id)), hello);
            stream(world, id).link = Some((link, epoch));
        }
        _ => {}
    }
    world.on(master, LOOK, move |world| follow_leader(world, id));
    give_all(world, id, []);
}

pub fn give_all(world: &mut World, id: StreamId, inputs: impl IntoIterator<Item = Input>) {
    let Stream { master, worker, link, .. } = *stream(world, id);
    let (now, number) = (world.clocks(master).mono, stream(world, id).hello.stream);
    let Some(session) = &mut stream(world, id).session else { return };
    inputs.into_iter().for_each(|input| session.step(now, input));
    let (lease, namespace) = (Etcd::lease_of(worker), NAMESPACES[worker.partition]);
    for effect in session.flush(now) {
        if !matches!(effect, Effect::ToLeader(_)) {
            trace!(world, "gateway {} of {worker} on {master}: {effect:?}", id.0);
        }
        match effect {
            Effect::ToWorker(_)
                if world.now < world.faults.links_break_until && world.rng.percent(10) =>
            {
                return end(world, id, false);
            }
            Effect::ToWorker(message) => {
                downstream(world, id, move |world| direct::receive(world, worker, number, message));
            }
            Effect::ToLeader(message) => {
                link.into_iter()
                    .for_each(|(link, _)| links::send_to_master(world, link, message.clone()));
            }
            Effect::Log(_) => unreachable!("no handler logs"),
            Effect::Renew { check_keys } => renew(world, id, check_keys),
            Effect::Lock { id: lock, key: LockKey { name, owner } } => {
                let take = move |etcd: &mut Etcd, _| etcd.try_lock((namespace, name), lease, owner);
                call(world, id, take, move |world, result| {
                    let result = result.and_then(|taken| taken);
                    give_all(world, id, [Input::Locked { id: lock, result }]);
                });
            }
            Effect::Unlock(LockKey { name, owner }) => {
                etcd::unlock(world, master, ((namespace, name), lease, owner), |_| {});
            }
            Effect::Revoke => call(world, id, move |etcd, _| etcd.revoke(lease), |_, _| {}),
            Effect::End(why) => end(world, id, matches!(why, End::Invalid(_))),
        }
    }
}

fn call<T: 'static>(
    world: &mut World,
    id: StreamId,
    serve: impl FnOnce(&mut Etcd, i64) -> T + 'static,
    answer: impl FnOnce(&mut World, Result<T, String>) + 'static,
) {
    let master = stream(world, id).master;
    etcd::ask(world, master, serve, |world, reply| {
        answer(world, reply.ok_or_else(|| "etcd is unreachable".into()));
    });
}

/// In separate calls, as a master makes them, so that anything can come between.
fn renew(world: &mut World, id: StreamId, check_keys: bool) {
    let lease = Etcd::lease_of(stream(world, id).worker);
    call(
        world,
        id,
        move |etcd, now| etcd.renew(now, lease),
        move |world, alive| match alive {
            Ok(true) if check_keys => list_keys(world, id, lease),
            Ok(false) => {
                let grant = move |etcd: &mut Etcd, now| etcd.grant_as(lease, now, LEASE_TTL);
                call(world, id, grant, move |world, granted| match granted {
                    Ok(()) => list_keys(world, id, lease),
                    Err(cause) => give_all(world, id, [Input::Renewed(Err(cause))]),
                });
            }
            other => give_all(world, id, [Input::Renewed(other.map(|_| Vec::new()))]),
        },
    );
}

fn list_keys(world: &mut World, id: StreamId, lease: Lease) {
    let worker = stream(world, id).worker;
    let list = move |etcd: &mut Etcd, _| {
        etcd.put_worker(worker, lease)?;
        let own = etcd.locks.iter().filter(|(_, (under, _))| *under == lease);
        Ok(own
            .map(|((_, name), (_, owner))| LockKey { name: name.clone(), owner: owner.clone() })
            .collect())
    };
    call(world, id, list, move |world, keys| {
        give_all(world, id, [Input::Renewed(keys.and_then(|keys| keys))]);
    });
}
