//! Leases, and the leader key, the roster and the locks under them.

use std::collections::BTreeMap;

use crate::world::{ETCD, Pid, World};

pub type Lease = u64;

#[derive(Default)]
pub struct Etcd {
    /// When each ends, and its length.
    leases: BTreeMap<Lease, (i64, i64)>,
    last_lease: Lease,
    pub leader: Option<(Pid, Lease)>,
    pub roster: BTreeMap<Pid, Lease>,
    /// Each with its holder's lease and claim.
    pub locks: BTreeMap<String, (Lease, u64)>,
}

impl Etcd {
    pub fn grant(&mut self, now: i64, ttl: i64) -> Lease {
        self.last_lease += 1;
        self.leases.insert(self.last_lease, (now + ttl, ttl));
        self.last_lease
    }

    pub fn renew(&mut self, now: i64, lease: Lease) -> bool {
        self.leases.get_mut(&lease).map(|(ends, ttl)| *ends = (now + *ttl).max(*ends)).is_some()
    }

    /// As a newly elected etcd leader does: every lease starts again, with a little extra.
    pub fn extend_all(&mut self, from: i64) {
        self.leases.values_mut().for_each(|(ends, ttl)| *ends = (from + *ttl).max(*ends));
    }

    pub fn revoke(&mut self, lease: Lease) {
        self.leases.remove(&lease);
        self.leader.take_if(|(_, under)| *under == lease);
        self.roster.retain(|_, under| *under != lease);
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

    pub fn try_lock(&mut self, key: &str, lease: Lease, claim: u64) -> Result<(), String> {
        if !self.leases.contains_key(&lease) {
            return Err("the lease is gone".into());
        }
        match *self.locks.entry(key.into()).or_insert((lease, claim)) {
            holder if holder == (lease, claim) => Ok(()),
            (lease, _) => Err(format!("held under lease {lease}")),
        }
    }
}

impl World {
    pub fn ask_etcd<T: 'static>(
        &mut self,
        pid: Pid,
        serve: impl FnOnce(&mut Etcd, i64) -> T + 'static,
        answer: impl FnOnce(&mut World, Option<T>) + 'static,
    ) {
        let serve = |world: &mut World| {
            world.etcd.expire(world.now);
            serve(&mut world.etcd, world.now)
        };
        self.call((pid, ETCD), serve, answer);
    }
}
