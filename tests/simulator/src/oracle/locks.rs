//! A lock has one holder, in the journal and among the handlers, whether it is a job's or named.

use duely_proto::store::LockChanged;

use super::handlers::{is_excused, is_just_wiped};
use super::{Oracle, Secret, pods};

pub(super) fn check_is_free(oracle: &Oracle, lock: &str) {
    let mut working = oracle.handlers.working.iter().map(|secret| &oracle.attempts[secret]);
    let holder = working
        .find(|it| (it.lock == lock || it.locks_used.contains(lock)) && !is_excused(oracle, it));
    check!(holder.is_none(), "lock-excludes", "{lock} is taken while {holder:?} works under it");
}

pub fn taken_outside(oracle: &mut Oracle, lock: &str, until: i64) {
    check_is_free(oracle, lock);
    oracle.handlers.outside.insert(lock.into(), until);
}

/// A handler goes on under a lock, or starts under its job's.
pub(super) fn check_use(oracle: &mut Oracle, secret: Secret, lock: &str, token: u64) {
    check_is_free(oracle, lock);
    let is_outside = oracle.handlers.outside.get(lock).is_some_and(|until| oracle.now < *until);
    check!(!is_outside || is_just_wiped(oracle), "lock-excludes", "another program holds {lock}");
    let seen = oracle.handlers.tokens_seen.entry(lock.into()).or_default();
    let attempt = &oracle.attempts[&secret];
    let is_in_order = token > *seen || (token == *seen && attempt.adopts.is_some());
    check!(
        is_in_order || attempt.recorded.is_some(),
        "tokens-rise",
        "{lock}: {token} after {seen}"
    );
    *seen = token.max(*seen);
}

/// A handler has been told that it holds a named lock.
pub fn taken(oracle: &mut Oracle, secret: Secret, lock: &str, token: u64) {
    let attempt = &oracle.attempts[&secret];
    let is_recorded = attempt.named_locks.values().any(|it| (it.0.as_str(), it.1) == (lock, token));
    check!(is_recorded, "start-is-committed", "{attempt:?} is given {lock} with {token}");
    check_use(oracle, secret, lock, token);
    oracle.attempts.entry(secret).or_default().locks_used.insert(lock.into());
    oracle.count("named locks");
}

pub fn released(oracle: &mut Oracle, secret: Secret, lock: &str) {
    oracle.attempts.entry(secret).or_default().locks_used.remove(lock);
}

/// The journal gives a lock to an attempt.
pub(super) fn check_granted(oracle: &mut Oracle, lock: &str, token: u64) {
    let mut open = oracle.open.iter().map(|secret| &oracle.attempts[secret]);
    let holder =
        open.find(|it| it.lock == lock || it.named_locks.values().any(|(name, _)| name == lock));
    check!(holder.is_none(), "lock-queue", "{lock} is granted while {holder:?} holds it");
    pods::check_lock_is_free(oracle, lock);
    let last = std::mem::replace(&mut oracle.last_token, token);
    check!(token > last, "tokens-rise", "token {token} follows {last}");
}

pub(super) fn changed(oracle: &mut Oracle, event: LockChanged, is_taken: bool) {
    let task = oracle.unfinished_run(event.run).tasks.get(&event.task);
    let Some((secret, lock)) = task.and_then(|task| task.running).zip(event.lock) else {
        panic!("[lock-queue] r-{} has no running attempt to hold a lock", event.run);
    };
    if is_taken {
        check_granted(oracle, &lock.name, lock.fencing_token);
        let held = &mut oracle.attempts.entry(secret).or_default().named_locks;
        return drop(held.insert(lock.id, (lock.name, lock.fencing_token)));
    }
    let attempt = oracle.attempts.entry(secret).or_default();
    let (name, _) = attempt.named_locks.remove(&lock.id).unwrap_or_default();
    let is_used = attempt.locks_used.contains(&name) && oracle.handlers.working.contains(&secret);
    check!(!is_used, "lock-excludes", "{name} is released while {attempt:?} works under it");
}
