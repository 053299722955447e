//! Idempotency keys.

use duely_proto::RunId;
use duely_proto::store::StoredKey;
use imbl::{OrdMap, OrdSet};

use super::ids::{JobId, Name};
use crate::time::Time;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Key {
    /// `None` for a key that was cancelled before it was submitted.
    pub run: Option<RunId>,
    /// Set once the run has ended.
    pub started: bool,
    /// Unset while the run is unfinished.
    pub expires: Time,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Keys {
    by_name: OrdMap<(JobId, Name), Key>,
    expiries: OrdSet<(Time, JobId, Name)>,
    cancelled: u64,
}

impl Keys {
    pub fn get(&self, job: JobId, name: &str) -> Option<Key> {
        self.by_name.get(&(job, name.into())).copied()
    }

    /// How many were cancelled before they were submitted.
    pub fn cancelled(&self) -> u64 {
        self.cancelled
    }

    /// The earliest first.
    pub fn expiries(&self) -> impl Iterator<Item = Time> {
        self.expiries.iter().map(|(expires, ..)| *expires)
    }

    /// The keys that expire up to this time, the earliest first.
    pub fn expiring(&self, until: Time) -> impl Iterator<Item = &(Time, JobId, Name)> {
        self.expiries.iter().take_while(move |(expires, ..)| *expires <= until)
    }

    pub fn stored(&self) -> impl Iterator<Item = StoredKey> {
        self.by_name.iter().map(|((job, name), key)| StoredKey {
            job: job.0,
            key: name.to_string(),
            run: key.run.map_or(0, |run| run.0),
            started: key.started,
            expires_us: key.expires.0,
        })
    }

    pub fn put(&mut self, stored: &StoredKey) {
        let (job, name) = (JobId(stored.job), Name::from(stored.key.as_str()));
        let run = (stored.run != 0).then_some(RunId(stored.run));
        let key = Key { run, started: stored.started, expires: Time(stored.expires_us) };
        if let Some(old) = self.by_name.insert((job, name.clone()), key) {
            self.expiries.remove(&(old.expires, job, name.clone()));
            self.cancelled -= u64::from(old.run.is_none());
        }
        self.cancelled += u64::from(run.is_none());
        if let Some(expires) = key.expires.if_set() {
            self.expiries.insert((expires, job, name));
        }
    }

    pub fn expire(&mut self, until: Time) {
        while self.expiries().next().is_some_and(|expires| expires <= until)
            && let Some((_, job, name)) = self.expiries.remove_min()
        {
            let old = self.by_name.remove(&(job, name));
            self.cancelled -= u64::from(old.is_some_and(|old| old.run.is_none()));
        }
    }
}
