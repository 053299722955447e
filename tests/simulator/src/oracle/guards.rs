//! An attempt is stopped at its namespace's longest age and no sooner, a worker is given no more
//! than its caps and its slots, and an adaptive limit falls only once a round.

use std::collections::BTreeMap;

use duely_proto::store::{AttemptOverAge, StoredLimit};
use duely_proto::time::{Micros, SECOND};
use duely_proto::v1::{AttemptState, Lane, Namespace};
use duely_proto::{TaskId, formats};

use super::Oracle;
use super::attempts::Attempt;

/// The leader looks through its attempts once a second.
const NOTICED_WITHIN: i64 = 2 * SECOND;

#[derive(Default)]
pub struct Guards {
    /// 0 for none.
    max_age: i64,
    /// When that was set, or the present leader wrote its first batch.
    since: i64,
    epoch: u64,
    /// When each adaptive limit last fell.
    fell: BTreeMap<String, i64>,
    /// The limit that an operator is setting.
    set_by_operator: Option<String>,
}

pub(super) fn namespace_put(oracle: &mut Oracle, namespace: &Namespace) {
    (oracle.guards.max_age, oracle.guards.since) =
        (namespace.max_attempt_age.micros(), oracle.latest_wall);
}

/// An adopted pod is as old as the attempt that made it.
fn began(oracle: &Oracle, attempt: &Attempt) -> i64 {
    attempt.adopts.map_or(attempt.granted, |creator| oracle.attempts[&creator].granted)
}

pub(super) fn check_has_reached(oracle: &mut Oracle, attempt: &Attempt, age: i64) {
    let is_due = age == oracle.guards.max_age && began(oracle, attempt) + age <= oracle.latest_wall;
    check!(is_due, "attempt-age", "{attempt:?} is stopped before an age of {age}");
    oracle.count("attempts over their age");
}

pub(super) fn over_age(oracle: &mut Oracle, event: &AttemptOverAge) {
    let secret = oracle.runs[&event.run].tasks[&event.task].running.expect("an attempt runs");
    let Attempt { granted, adopts, .. } = oracle.attempts[&secret];
    check_has_reached(oracle, &Attempt { granted, adopts, ..<_>::default() }, event.max_age_us);
    oracle.attempts.entry(secret).and_modify(|attempt| attempt.is_over_age = true);
}

/// After a batch that was begun at `time`.
pub(super) fn check_none_is_overlooked(oracle: &mut Oracle, time: i64) {
    if std::mem::replace(&mut oracle.guards.epoch, oracle.fence.position().epoch) != oracle.epoch()
    {
        oracle.guards.since = oracle.guards.since.max(time);
    }
    let Guards { max_age, since, .. } = oracle.guards;
    if max_age == 0 || !oracle.stepped.is_empty() {
        return;
    }
    let is_overlooked = |attempt: &&Attempt| {
        let due = (began(oracle, attempt) + max_age).max(attempt.granted).max(since);
        !attempt.is_over_age && time > due + NOTICED_WITHIN
    };
    let old = oracle.open.iter().map(|secret| &oracle.attempts[secret]).find(is_overlooked);
    check!(old.is_none(), "attempt-age", "{old:?} runs on at {time}, past an age of {max_age}");
}

pub(super) fn check_worker_has_room(oracle: &mut Oracle, new: &Attempt) {
    let worker = &oracle.workers[&new.worker].0;
    let capability = |attempt: &Attempt| {
        oracle.runs[&attempt.run].action(TaskId(attempt.task).stage()).map(|it| it.capability())
    };
    let open = oracle.open.iter().map(|secret| &oracle.attempts[secret]);
    let beside: Vec<_> = open.filter(|it| it.worker == new.worker && !it.has_left_worker).collect();
    let is_fast = |attempt: &Attempt| oracle.runs[&attempt.run].spec.lane() == Lane::Fast;
    // The fast lane keeps its reserved slots, even while there are more attempts than lowered slots.
    let is_reserved =
        is_fast(new) && beside.iter().filter(|it| is_fast(it)).count() < worker.fast_slots as usize;
    // A consuming worker claims again while its last results are on their way.
    let has_slot =
        !worker.direct || is_reserved || beside.len() < (worker.slots + worker.fast_slots) as usize;
    check!(has_slot, "worker-slots", "{new:?} passes the {} slots of its worker", worker.slots);
    // Worker 2 may be of the first release, which has no caps.
    let format = if worker.name == "w2" { formats::FIRST } else { formats::NEWEST };
    let caps = crate::guards::caps(worker, format);
    if let Some(cap) = capability(new).and_then(|it| caps.get(&it)) {
        let alike = beside.iter().filter(|other| capability(other) == capability(new)).count();
        check!(alike < *cap as usize, "worker-slots", "{new:?} passes its handler's cap of {cap}");
        oracle.count("starts under a handler's cap");
    }
}

pub(super) fn operator_sets(oracle: &mut Oracle, limit: &str) {
    oracle.guards.set_by_operator = Some(limit.into());
}

/// Before the oracle takes the new value.
pub(super) fn limit_set(oracle: &mut Oracle, limit: &StoredLimit) {
    let fell = oracle.guards.fell.insert(limit.name.clone(), limit.fell_us).unwrap_or(0);
    if oracle.guards.set_by_operator.take().is_some_and(|name| name == limit.name) {
        return;
    }
    let (old, new) = (oracle.limits[&limit.name], limit.value());
    let is_in_range = limit.adaptive.is_some_and(|range| (range.min..=range.max).contains(&new));
    check!(is_in_range && new <= old + 1, "adaptive-limits", "{limit:?} follows {old}");
    let is_evidence = |attempt: &&Attempt| {
        let has_failed =
            matches!(attempt.recorded, Some(AttemptState::TimedOut | AttemptState::Failed));
        attempt.limit == limit.name && attempt.granted > fell && has_failed == (new < old)
    };
    let has_cause = oracle.attempts.values().any(|it| is_evidence(&it));
    let is_excused = !oracle.stepped.is_empty() || oracle.runs.values().any(|run| run.stopping);
    check!(has_cause || is_excused, "adaptive-limits", "{limit:?} follows {old} for no reason");
    oracle.count(if new < old { "limits that fell" } else { "limits that rose" });
}
