//! No attempt starts past a pause, a limit or a rate, be it the job's or one key's.

use duely_proto::TaskId;
use duely_proto::store::{KeyLimitSet, StoredAttempt};
use duely_proto::time::SECOND;

use super::attempts::Attempt;
use super::{Oracle, Secret, pods};
use crate::events::ACCOUNTS;
use crate::events::jobs::BY_ACCOUNT;

/// Empty if the limit is the whole job's.
fn key_of(oracle: &Oracle, attempt: &Attempt, template: &str) -> String {
    let account = oracle.runs[&attempt.run].params.get("account");
    template.replace(BY_ACCOUNT, account.map_or(ACCOUNTS[0], String::as_str))
}

pub(super) fn key_limit_set(oracle: &mut Oracle, KeyLimitSet { job, limit }: KeyLimitSet) {
    let (job, limit) = (oracle.jobs.get_mut(job), limit.expect("the event has a limit"));
    if job.key_limits.remove(&limit.key).and_then(|old| old.rate) != limit.rate {
        job.last_starts.remove(&limit.key);
    }
    if limit.concurrency.is_some() || limit.rate.is_some() {
        job.key_limits.insert(limit.key.clone(), limit);
    }
}

pub(super) fn check_limits(oracle: &mut Oracle, new: &Attempt) {
    let count = |alike: &dyn Fn(&Attempt) -> bool| {
        let open = oracle.open.iter().map(|secret| &oracle.attempts[secret]);
        open.chain(pods::unattended(oracle)).filter(|other| alike(other)).count() as u32
    };
    let limit = oracle.limits.get(&new.limit);
    let has_room = limit.is_none_or(|most| count(&|other| other.limit == new.limit) < *most);
    check!(has_room, "limits", "{new:?} passes its shared limit of {limit:?}");
    let queue = oracle.runs[&new.run].queue(TaskId(new.task).stage());
    check!(!oracle.paused_queues.contains(queue), "pauses", "{new:?} starts in a paused queue");

    check!(!oracle.is_in_maintenance, "pauses", "{new:?} starts in maintenance");

    let Some(job) = oracle.jobs.live(new.job) else { return };
    check!(!job.paused, "pauses", "{new:?} starts while its job is paused");
    let beside = |other: &Attempt| {
        let is_there = other.recorded.is_none() && !other.has_left_worker;
        other.job == new.job && other.worker == new.worker && is_there
    };
    let per_worker = job.spec().per_worker;
    check!(per_worker == 0 || count(&beside) < per_worker, "limits", "{new:?} passes per_worker");

    let key = |attempt: &Attempt| key_of(oracle, attempt, &job.spec().concurrency_key);
    let own = job.key_limits.get(&key(new)).and_then(|limit| limit.concurrency);
    let Some(most) = own.or(Some(job.spec().concurrency).filter(|most| *most > 0)) else { return };
    let has_room = count(&|other| other.job == new.job && key(other) == key(new)) < most;
    check!(has_room, "limits", "{new:?} passes a concurrency of {most} for {:?}", key(new));
    if own.is_some() {
        oracle.count("starts under a key's own limit");
    } else if !key(new).is_empty() {
        oracle.count("starts under a limit by key");
    }
}

/// A start whose grant never left a leader does not count towards its rate.
pub(super) fn attempt_ended(oracle: &mut Oracle, secret: Secret) {
    let attempt = &oracle.attempts[&secret];
    if !attempt.is_withheld {
        return;
    }
    let (granted, has_gates) = (attempt.granted, attempt.has_gates());
    if let Some((key, before)) = attempt.rate_before.clone() {
        let last_starts = &mut oracle.jobs.get_mut(attempt.job).last_starts;
        if last_starts.get(&key).is_some_and(|(_, last)| *last == granted) {
            last_starts.remove(&key);
            last_starts.extend(before.map(|before| (key, before)));
        }
    }
    if has_gates {
        oracle.count("grants taken back with a lock or a limit");
    }
}

/// Rates of up to 20 a second allow no burst, so two starts are a whole interval apart.
pub(super) fn check_rate(oracle: &mut Oracle, new: &mut Attempt, stored: &StoredAttempt) {
    let (epoch, all_steady) = (oracle.epoch(), oracle.stepped.is_empty());
    let is_steady = !oracle.stepped.contains(&oracle.leader);
    let Some(job) = oracle.jobs.live(new.job) else { return };
    let key = key_of(oracle, new, &job.spec().rate_key);
    let rate = job.key_limits.get(&key).and_then(|limit| limit.rate).or(job.spec().rate);
    let Some(rate) = rate.filter(|rate| rate.count <= 20) else { return };
    let last_starts = &mut oracle.jobs.get_mut(new.job).last_starts;
    let before = last_starts.insert(key.clone(), (epoch, stored.granted_us));
    new.rate_before = Some((key.clone(), before));
    if let Some((earlier, last)) = before
        && (all_steady || (is_steady && earlier == epoch))
    {
        let gap = stored.granted_us - last;
        let has_waited = gap >= SECOND / i64::from(rate.count);
        check!(has_waited, "rates", "job {}, key {key:?}: {gap} us at {rate:?}", new.job);
    }
    if !key.is_empty() {
        oracle.count("starts under a rate by key");
    }
}
