//! The etcd keys of locks that are taken while the leader holds a grant until its time.
//!
//! A claim takes its key once at most. A release can go on in the background, and must not meet a
//! second key of the same claim.

use std::collections::BTreeMap;

use duely_proto::wire::{Ending, Grant, LockAhead, Outcome};

use crate::Effect;
use crate::attempts::{Key, holder, unstarted};

#[derive(Debug, PartialEq)]
enum Step {
    Taking,
    Held,
    /// It is released as soon as etcd has answered.
    Unwanted,
    Released,
    /// It could not be taken, for this reason.
    Busy(String),
}

/// By claim, with the lock's name.
#[derive(Debug, Default)]
pub(crate) struct KeysAhead(BTreeMap<u64, (String, Step)>);

impl KeysAhead {
    pub fn take(&mut self, effects: &mut Vec<Effect>, ahead: LockAhead) {
        let LockAhead { claim, lock, run, job, fencing_token } = ahead;
        self.0.entry(claim).or_insert_with(|| {
            let holder = holder(run, &job, fencing_token);
            effects.push(Effect::Lock { claim, key: lock.clone(), holder });
            (lock, Step::Taking)
        });
    }

    pub fn has(&self, claim: u64) -> bool {
        self.0.contains_key(&claim)
    }

    /// etcd has answered. `is_open` says whether the claim has yet to be answered.
    pub fn locked(
        &mut self,
        effects: &mut Vec<Effect>,
        (claim, is_open): (u64, bool),
        result: Result<(), String>,
    ) {
        let Some((_, step)) = self.0.get_mut(&claim) else { return };
        *step = match (&*step, result) {
            (Step::Taking, Ok(())) => Step::Held,
            (Step::Taking, Err(why)) => Step::Busy(why),
            _ => Step::Released,
        };
        if *step != Step::Held {
            effects.push(Effect::Unlock { claim });
        }
        if !is_open {
            self.0.remove(&claim);
        }
    }

    /// Without its lease a key is gone, and without a leader it would keep others out for nothing.
    pub fn release_all(&mut self, effects: &mut Vec<Effect>) {
        self.0.iter_mut().for_each(|(claim, (_, step))| release(effects, *claim, step));
    }

    /// The claim has had its answer, and needs no key from here.
    pub fn close(&mut self, effects: &mut Vec<Effect>, claim: u64) {
        if let Some((_, step)) = self.0.get_mut(&claim) {
            release(effects, claim, step);
            if *step != Step::Unwanted {
                self.0.remove(&claim);
            }
        }
    }

    /// Passes the key on to the grant's attempt, or says why that cannot start.
    pub fn hand_over(&mut self, grant: &Grant) -> Result<Key, Box<Outcome>> {
        let key = match self.0.get(&grant.claim).filter(|_| !grant.lock.is_empty()) {
            None => return Ok(Key::Untried),
            Some((lock, Step::Taking)) if *lock == grant.lock => Key::Taking,
            Some((lock, Step::Held)) if *lock == grant.lock => Key::Held,
            Some((lock, Step::Busy(why))) if *lock == grant.lock => {
                return Err(Box::new(unstarted(Ending::LockBusy, why)));
            }
            Some(_) => return Err(Box::new(unstarted(Ending::HandedBack, "its lock was let go"))),
        };
        self.0.remove(&grant.claim);
        Ok(key)
    }
}

fn release(effects: &mut Vec<Effect>, claim: u64, step: &mut Step) {
    if *step == Step::Taking {
        *step = Step::Unwanted;
    } else if *step == Step::Held {
        *step = Step::Released;
        effects.push(Effect::Unlock { claim });
    }
}
