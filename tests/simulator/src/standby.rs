//! A standby's watch over the holder of the leader key, and the check on what comes of it.

use duely_core::{
    Contact, Duty, Lapse, PING_EVERY, PING_OVERDUE, Sight, Testimony, Verdict, Vigil,
};
use duely_proto::formats;
use duely_proto::time::SECOND;
use duely_proto::wire::MasterInfo;

use crate::etcd::{self, Etcd, Lease};
use crate::world::{ETCD, JOURNAL_BROKERS, Member, Pid, World};

/// For how long after a fault a leader may still look unwell.
pub const AFTERMATH: i64 = 3 * SECOND;

pub struct Watch {
    /// Tells it from the member's earlier ones.
    began: i64,
    key: Key,
    vigil: Vigil,
    contact: Contact,
    /// It waits for a timer or an answer, and looks again then.
    is_busy: bool,
}

/// Another master's leader key, as it was read.
#[derive(Clone, Copy, PartialEq)]
pub struct Key {
    pub holder: Pid,
    pub lease: Lease,
    pub rewrites: u64,
}

#[derive(Clone, Copy)]
struct WatchId(Member, i64);

/// Some masters play the first release, which knows no challenges.
fn format_of(pid: Pid) -> u32 {
    if pid.is_multiple_of(4) { formats::FIRST } else { formats::NEWEST }
}

fn watch(world: &mut World, WatchId(member, began): WatchId) -> Option<&mut Watch> {
    world.replica(member).election.watch.as_mut().filter(|watch| watch.began == began)
}

/// Takes what a pass of the election has read.
pub fn saw_key(world: &mut World, member: Member, key: Option<Key>) {
    let began = world.now;
    match (&mut world.replica(member).election.watch, key) {
        (Some(watch), Some(key)) if watch.key.holder == key.holder => {
            if std::mem::replace(&mut watch.key, key) != key {
                watch.vigil.key_rewritten();
            }
        }
        (slot, None) => *slot = None,
        (slot, Some(key)) => {
            let holder = MasterInfo { format: format_of(key.holder), ..MasterInfo::default() };
            let (vigil, contact) = (Vigil::over(&holder), Contact::default());
            *slot = Some(Watch { began, key, vigil, contact, is_busy: false });
            ping(world, WatchId(member, began));
        }
    }
}

fn ping(world: &mut World, id: WatchId) {
    let Some(&mut Watch { key: Key { holder, .. }, contact, .. }) = watch(world, id) else {
        return;
    };
    let pid = id.0.pid;
    let hear = move |world: &mut World, lapse: Option<Lapse>| {
        let Some(watch) = watch(world, id) else { return };
        watch.contact.answers += u64::from(lapse.is_none());
        watch.contact.lapse = lapse;
        world.on(pid, PING_EVERY, move |world| ping(world, id));
        look(world, id);
    };
    world.on(pid, PING_OVERDUE, move |world| {
        if let Some(watch) = watch(world, id).filter(|watch| watch.contact == contact) {
            watch.contact.lapse.get_or_insert(Lapse::Unanswered);
            look(world, id);
        }
    });
    let there = world.transit(pid, holder);
    // When a whole machine goes down, nothing refuses.
    let is_refused = match world.masters.contains_key(&holder) {
        true => world.now < world.faults.peers_refused_until,
        false => !holder.is_multiple_of(3),
    };
    if is_refused {
        return world.on(pid, there, move |world| hear(world, Some(Lapse::Refused)));
    }
    world.on(holder, there, move |world| {
        let back = world.transit(holder, pid);
        world.on(pid, back, move |world| hear(world, None));
    });
}

fn sight(world: &mut World, id: WatchId) -> Option<Sight> {
    let (now, contact) = (world.clocks(id.0.pid).mono, watch(world, id)?.contact);
    let replica = world.replica(id.0);
    let (position, moved) = (replica.node.position().offset, replica.election.journal_moved);
    Some(Sight { now, contact, position, moved })
}

fn look(world: &mut World, id: WatchId) {
    let Some(sight) = sight(world, id) else { return };
    let Some(watch) = watch(world, id).filter(|watch| !watch.is_busy) else { return };
    let (duty, key) = (watch.vigil.look(sight), watch.key);
    watch.is_busy = duty != Duty::Rest;
    match duty {
        Duty::Rest => {}
        Duty::Wait(wait) => world.on(id.0.pid, wait, move |world| look_again(world, id)),
        Duty::Challenge => challenge(world, id, key.holder),
        Duty::Check => check(world, id, key.lease),
    }
}

fn look_again(world: &mut World, id: WatchId) {
    watch(world, id).into_iter().for_each(|watch| watch.is_busy = false);
    look(world, id);
}

fn challenge(world: &mut World, id: WatchId, holder: Pid) {
    let Member { pid, partition } = id.0;
    let rewrite = move |etcd: &mut Etcd, _| {
        let holds = etcd.leaders[partition].is_some_and(|(pid, _)| pid == holder);
        etcd.rewrites[partition] += u64::from(holds);
        holds
    };
    let meet = move |world: &mut World| {
        etcd::ask(world, holder, rewrite, move |world, met| {
            trace!(world, "master {holder} answers a challenge: {met:?}");
            if met == Some(true) {
                world.count("challenges met");
            }
        });
    };
    let put = move |world: &mut World| {
        if format_of(holder) > formats::FIRST {
            let delay = world.transit(ETCD, holder);
            world.on(holder, delay, meet);
        }
    };
    world.call((pid, ETCD), put, move |world, put| {
        let now = world.clocks(pid).mono;
        watch(world, id).into_iter().for_each(|it| it.vigil.challenged(now, put.is_none()));
        look_again(world, id);
    });
}

fn check(world: &mut World, id: WatchId, lease: Lease) {
    let Member { pid, partition } = id.0;
    let end = move |world: &mut World| world.partitions[partition].kafka.journal_end();
    let overdue = move |etcd: &mut Etcd, now| etcd.unrenewed_for(now, lease).map(|it| it > SECOND);
    world.call((pid, JOURNAL_BROKERS[partition]), end, move |world, end| {
        etcd::ask(world, pid, overdue, move |world, overdue| {
            let testimony = (end.zip(overdue.flatten()))
                .map(|(journal_end, lease_is_overdue)| Testimony { journal_end, lease_is_overdue });
            let sight = sight(world, id);
            let Some((sight, watch)) = sight.zip(watch(world, id)) else { return };
            let key = watch.key;
            if let Some(verdict) = watch.vigil.judge(sight, testimony) {
                seize(world, id.0, key, verdict);
            }
            look_again(world, id);
        });
    });
}

fn seize(world: &mut World, member: Member, key: Key, verdict: Verdict) {
    let Member { pid, partition } = member;
    let replica = world.replica(member);
    if replica.has_stopped || replica.node.hole().is_some() {
        return;
    }
    let is_healthy = is_healthy(world, key.holder, pid);
    let swap = move |world: &mut World| {
        world.etcd.expire(world.now);
        if world.etcd.anothers_key(partition, pid) == Some(key) {
            let holder = key.holder;
            check!(!is_healthy, "healthy-leader-stays", "{member} found {holder} {verdict:?}");
            trace!(world, "master {member} takes the key from {holder}, which is {verdict:?}");
            let lease = world.etcd.keep_master_alive(world.now, pid);
            world.etcd.leaders[partition] = Some((pid, lease));
            world.count(match verdict {
                Verdict::Gone => "keys taken from a leader that was gone",
                Verdict::Silent => "keys taken from a leader that was silent",
            });
        }
    };
    world.call((pid, ETCD), swap, move |world, _| crate::election::campaign(world, member));
}

/// Nothing has been wrong with the holder itself, or with its way to etcd. No fault of the standby,
/// of Kafka, or of the way between the two masters is an excuse, unless the network is slow as well.
fn is_healthy(world: &World, holder: Pid, standby: Pid) -> bool {
    let since = (world.now - AFTERMATH).max(0);
    let was_cut =
        |other| world.cut_until(holder, other).max(world.cut_until(other, holder)) > since;
    let was_apart = was_cut(standby) || world.faults.peers_refused_until > since;
    world.masters.contains_key(&holder)
        && world.processes[holder].frozen_until <= since
        && !was_cut(ETCD)
        && !(was_apart && world.faults.slow_until > since)
}
