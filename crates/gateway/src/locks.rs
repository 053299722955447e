//! The worker's lock keys in etcd.
//!
//! A key is deleted only on the worker's word that it has let go: an outcome, or a heartbeat that
//! no longer lists the lock. The worker never takes that word back, so a master that lags behind it
//! cannot release a lock which a handler relies on. The exception is a key that was taken ahead for a
//! claim which the leader then refuses, since that claim has had no start and will get none.

use std::collections::{BTreeMap, BTreeSet};

use duely_proto::direct::{Heartbeat, LockAnswer, Start};

use crate::outbox::Outbox;
use crate::{Effect, LockKey};

/// What goes to the worker once a key is taken.
#[derive(Debug)]
pub(crate) enum Purpose {
    Start(Box<Start>),
    Answer(LockAnswer),
    /// Nothing yet: the grant waits for its time.
    Ahead,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    /// It waits for a fresh lease, or for its next try.
    Wanted,
    Taking,
    /// It is in etcd, ahead of its grant.
    Ready,
    /// The worker has been told that it holds the lock.
    Held,
    /// It may be in etcd, and nobody relies on it.
    Stray,
}

#[derive(Debug)]
struct Lock {
    name: String,
    claim: u64,
    step: Step,
    purpose: Option<Purpose>,
    has_failed: bool,
}

impl Lock {
    fn is_ahead(&self) -> bool {
        matches!(self.purpose, Some(Purpose::Ahead))
    }
}

#[derive(Debug)]
pub(crate) struct Locks {
    /// How the owner of each of this worker's keys begins.
    holder: String,
    by_id: BTreeMap<u64, Lock>,
    /// Those that were in etcd when the renewal under way began.
    expected: Vec<u64>,
}

impl Locks {
    pub fn new(holder: String) -> Locks {
        Locks { holder, by_id: BTreeMap::new(), expected: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    fn key(&self, id: u64, lock: &Lock) -> LockKey {
        LockKey { name: lock.name.clone(), owner: format!("{} #{}.{id}", self.holder, lock.claim) }
    }

    fn entry(&mut self, id: u64, claim: u64, name: &str) -> &mut Lock {
        let (name, step) = (name.into(), Step::Stray);
        self.by_id.entry(id).or_insert(Lock { name, claim, step, purpose: None, has_failed: false })
    }

    /// Has the key taken by the next [`Locks::take_wanted`], unless that is under way or done.
    pub fn want(&mut self, id: u64, claim: u64, name: &str, purpose: Purpose) {
        let lock = self.entry(id, claim, name);
        match lock.step {
            Step::Stray | Step::Ready => (lock.step, lock.purpose) = (Step::Wanted, Some(purpose)),
            Step::Wanted | Step::Taking if lock.is_ahead() => lock.purpose = Some(purpose),
            _ => {}
        }
    }

    /// Gives a key that was taken ahead to the claim's start. False if there is none.
    pub fn hand_over(&mut self, claim: u64) -> bool {
        let ready = self.by_id.get_mut(&claim).filter(|lock| lock.step == Step::Ready);
        ready.map(|lock| (lock.step, lock.purpose) = (Step::Held, None)).is_some()
    }

    /// The leader has refused the claim, so a key that was taken ahead for it must make way.
    pub fn give_up_ahead(&mut self, outbox: &mut Outbox, claim: u64) {
        if let Some(lock) = self.by_id.get_mut(&claim).filter(|lock| lock.is_ahead()) {
            lock.purpose = None;
            self.release(outbox, |id, _| id == claim);
        }
    }

    /// `retry` includes those that could not be taken before.
    pub fn take_wanted(&mut self, outbox: &mut Outbox, retry: bool) {
        let is_due = |lock: &Lock| lock.step == Step::Wanted && (retry || !lock.has_failed);
        let due = self.by_id.iter().filter(|(_, lock)| is_due(lock));
        due.for_each(|(id, lock)| outbox.push(Effect::Lock { id: *id, key: self.key(*id, lock) }));
        self.by_id.values_mut().filter(|lock| is_due(lock)).for_each(|it| it.step = Step::Taking);
    }

    /// The key is in etcd. Gives what it was taken for, unless that has been given up.
    pub fn taken(&mut self, id: u64) -> Option<Purpose> {
        let lock = self.by_id.get_mut(&id)?;
        if lock.is_ahead() {
            lock.step = Step::Ready;
            return None;
        }
        lock.step = if lock.purpose.is_some() { Step::Held } else { Step::Stray };
        lock.purpose.take()
    }

    /// The key could not be taken. Gives the lock's name, the first time that a handler's fails.
    pub fn not_taken(&mut self, id: u64) -> Option<&str> {
        let lock = self.by_id.get_mut(&id)?;
        if lock.is_ahead() {
            // The grant will try for itself.
            (lock.step, lock.purpose) = (Step::Stray, None);
            return None;
        }
        lock.step = if lock.purpose.is_some() { Step::Wanted } else { Step::Stray };
        let is_news = !std::mem::replace(&mut lock.has_failed, true) && lock.purpose.is_some();
        is_news.then_some(&lock.name)
    }

    /// Gives up a start that waits for its lock. False if this claim has none.
    pub fn give_up_start(&mut self, claim: u64) -> bool {
        let Some(lock) = self.by_id.get_mut(&claim) else { return false };
        let start = lock.purpose.take_if(|purpose| matches!(purpose, Purpose::Start(_)));
        if start.is_some() && lock.step == Step::Wanted {
            lock.step = Step::Stray;
        }
        start.is_some()
    }

    /// The locks whose keys are wanted, and have not been asked for.
    pub fn wanted(&self) -> Vec<u64> {
        self.by_id.iter().filter(|(_, it)| it.step == Step::Wanted).map(|(id, _)| *id).collect()
    }

    pub fn take_heartbeat(&mut self, outbox: &mut Outbox, beat: &Heartbeat) {
        for listed in beat.locks.iter().filter(|lock| lock.fencing_token != 0) {
            self.entry(listed.id, listed.claim, &listed.name).step = Step::Held;
        }
        if self.is_empty() {
            return;
        }
        // A job's lock has its claim's id, and the claim is open while its start is on the way.
        let kept: BTreeSet<_> = beat.locks.iter().map(|lock| &lock.id).chain(&beat.open).collect();
        self.release(outbox, |id, _| id < beat.id && !kept.contains(&id));
    }

    /// The claim's handler has ended.
    pub fn release_claim(&mut self, outbox: &mut Outbox, claim: u64) {
        self.release(outbox, |_, lock| lock.claim == claim);
    }

    fn release(&mut self, outbox: &mut Outbox, is_let_go: impl Fn(u64, &Lock) -> bool) {
        // One that is being taken goes with a later heartbeat, so that the calls do not cross.
        let is_due = |id: &u64, lock: &mut Lock| lock.step != Step::Taking && is_let_go(*id, lock);
        for (id, lock) in self.by_id.extract_if(.., is_due).collect::<Vec<_>>() {
            outbox.push(Effect::Unlock(self.key(id, &lock)));
        }
    }

    pub fn begin_check(&mut self) {
        let taken = self.by_id.iter().filter(|(_, it)| matches!(it.step, Step::Held | Step::Ready));
        self.expected = taken.map(|(id, _)| *id).collect();
    }

    /// Takes the keys that are under the lease, and gives the claims that have lost a lock.
    pub fn end_check(&mut self, found: &[LockKey]) -> Vec<u64> {
        let mut present = BTreeSet::new();
        for key in found {
            if let Some((claim, id)) = self.numbers_of(&key.owner) {
                self.entry(id, claim, &key.name);
                present.insert(id);
            }
        }
        let mut lost = Vec::new();
        for id in self.expected.drain(..).filter(|id| !present.contains(id)) {
            match self.by_id.get_mut(&id) {
                Some(lock) if lock.step == Step::Ready => lock.step = Step::Wanted,
                Some(lock) => lost.push(lock.claim),
                None => {}
            }
        }
        lost
    }

    /// The claim and the lock that an owner names.
    fn numbers_of(&self, owner: &str) -> Option<(u64, u64)> {
        let numbers = owner.strip_prefix(&self.holder)?.strip_prefix(" #")?;
        let (claim, id) = numbers.split_once('.')?;
        claim.parse().ok().zip(id.parse().ok())
    }
}
