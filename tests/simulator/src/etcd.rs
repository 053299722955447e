//! Leases, and the keys under them: of masters, leaders, workers and locks.

use std::collections::BTreeMap;

use duely_proto::time::SECOND;

use crate::standby::Key;
use crate::world::{ETCD, MOST_PARTITIONS, Member, Pid, World};

const MASTER_TTL: i64 = 2 * SECOND;

pub type Lease = u64;
/// A namespace, and a lock's name in it.
pub type LockKey = (&'static str, String);

#[derive(Default)]
pub struct Etcd {
    /// When each ends, and its length.
    leases: BTreeMap<Lease, (i64, i64)>,
    last_lease: Lease,
    /// A master has one lease, for all of its partitions.
    masters: BTreeMap<Pid, Lease>,
    pub leaders: [Option<(Pid, Lease)>; MOST_PARTITIONS],
    /// Stands for each leader key's revision: it rises whenever a holder writes the key.
    pub rewrites: [u64; MOST_PARTITIONS],
    pub workers: BTreeMap<Member, Lease>,
    /// Each with its holder's lease and name.
    pub locks: BTreeMap<LockKey, (Lease, String)>,
}

impl Etcd {
    pub fn grant(&mut self, now: i64, ttl: i64) -> Lease {
        self.last_lease += 1;
        self.leases.insert(self.last_lease, (now + ttl, ttl));
        self.last_lease
    }

    /// A direct worker's, whichever master grants it.
    pub fn lease_of(worker: Member) -> Lease {
        (1 << 32) + worker.pid as Lease
    }

    pub fn grant_as(&mut self, lease: Lease, now: i64, ttl: i64) {
        self.leases.entry(lease).or_insert((now + ttl, ttl));
    }

    pub fn put_worker(&mut self, worker: Member, lease: Lease) -> Result<(), String> {
        self.check_lease(lease)?;
        self.workers.insert(worker, lease);
        Ok(())
    }

    fn check_lease(&self, lease: Lease) -> Result<(), String> {
        self.leases.contains_key(&lease).then_some(()).ok_or_else(|| "the lease is gone".into())
    }

    pub fn renew(&mut self, now: i64, lease: Lease) -> bool {
        self.leases.get_mut(&lease).map(|(ends, ttl)| *ends = (now + *ttl).max(*ends)).is_some()
    }

    pub fn unrenewed_for(&self, now: i64, lease: Lease) -> Option<i64> {
        self.leases.get(&lease).map(|(ends, ttl)| now - (ends - ttl))
    }

    pub fn anothers_key(&self, partition: usize, pid: Pid) -> Option<Key> {
        let (holder, lease) = self.leaders[partition].filter(|(holder, _)| *holder != pid)?;
        Some(Key { holder, lease, rewrites: self.rewrites[partition] })
    }

    /// Renews a master's lease, or replaces it if it has ended.
    pub fn keep_master_alive(&mut self, now: i64, pid: Pid) -> Lease {
        let renewed = self.masters.get(&pid).copied().filter(|lease| self.renew(now, *lease));
        let lease = renewed.unwrap_or_else(|| self.grant(now, MASTER_TTL));
        self.masters.insert(pid, lease);
        lease
    }

    /// How many more leader keys a master holds than the live one that holds fewest.
    pub fn lead_over_least_loaded(&self, pid: Pid) -> usize {
        let load = |pid: &Pid| self.leaders.iter().flatten().filter(|key| key.0 == *pid).count();
        load(&pid).saturating_sub(self.masters.keys().map(load).min().unwrap_or(0))
    }

    pub fn roster_of(&self, partition: usize) -> Vec<u64> {
        let workers = self.workers.keys().filter(|worker| worker.partition == partition);
        workers.map(|worker| worker.pid as u64).collect()
    }

    /// As a newly elected etcd leader does: every lease starts again, with a little extra.
    pub fn extend_all(&mut self, from: i64) {
        self.leases.values_mut().for_each(|(ends, ttl)| *ends = (from + *ttl).max(*ends));
    }

    pub fn revoke(&mut self, lease: Lease) {
        self.leases.remove(&lease);
        self.masters.retain(|_, under| *under != lease);
        self.leaders = self.leaders.map(|key| key.filter(|(_, under)| *under != lease));
        self.workers.retain(|_, under| *under != lease);
        self.locks.retain(|_, (under, _)| *under != lease);
    }

    pub fn expire(&mut self, now: i64) {
        while let Some((&lease, _)) = self.leases.iter().find(|(_, (ends, _))| *ends <= now) {
            self.revoke(lease);
        }
    }

    pub fn wipe(&mut self) {
        *self = Etcd { last_lease: self.last_lease, ..Etcd::default() };
    }

    pub fn try_lock(&mut self, key: LockKey, lease: Lease, owner: String) -> Result<(), String> {
        self.check_lease(lease)?;
        match self.locks.entry(key).or_insert((lease, owner.clone())) {
            holder if *holder == (lease, owner) => Ok(()),
            (lease, _) => Err(format!("held under lease {lease}")),
        }
    }
}

/// Goes on trying for as long as the process lives. `tried` runs after the first try.
pub fn unlock(
    world: &mut World,
    pid: Pid,
    held: (LockKey, Lease, String),
    tried: impl FnOnce(&mut World) + 'static,
) {
    let (key, lease, owner) = held.clone();
    let delete = move |etcd: &mut Etcd, _| {
        etcd.locks.retain(|name, holder| (name, holder.0, &holder.1) != (&key, lease, &owner));
    };
    ask(world, pid, delete, move |world, done| {
        if done.is_none() {
            world.on(pid, SECOND / 2, move |world| {
                unlock(world, pid, held, nothing as fn(&mut World))
            });
        }
        tried(world);
    });
}

fn nothing(_: &mut World) {}

pub fn ask<T: 'static>(
    world: &mut World,
    pid: Pid,
    serve: impl FnOnce(&mut Etcd, i64) -> T + 'static,
    answer: impl FnOnce(&mut World, Option<T>) + 'static,
) {
    let serve = |world: &mut World| {
        world.etcd.expire(world.now);
        serve(&mut world.etcd, world.now)
    };
    world.call((pid, ETCD), serve, answer);
}
