//! Locks, limits, fairness and placement.

use std::collections::BTreeMap;

use duely_core::{Command, Effect};
use duely_proto::time::{MILLI, SECOND};
use duely_proto::wire::{Ending, to_worker};

use crate::rig::{MINUTE, Rig, after, pause, run_of, runs_of, set_limit};

#[test]
fn a_locks_waiters_go_in_order_across_failovers_with_rising_tokens() {
    let mut rig =
        Rig::with("[{name: j, run: {handler: noop}, lock: k}, {name: free, run: {handler: noop}}]");
    rig.join(1, 2);
    let runs: Vec<_> = (0..5).map(|_| rig.submit("j", &[])).collect();
    let free = rig.submit("free", &[]);
    let mut grants = rig.claim_all(1);
    assert_eq!(runs_of(&grants), [runs[0], free]);
    for (run, token) in runs[1..].iter().zip(2..) {
        rig.fail_over(SECOND);
        assert_eq!((rig.claim(1), rig.why(run)), (None, "lock".into()));
        rig.end(&grants[0], Ending::Succeeded);
        grants = rig.claim_all(1);
        assert_eq!((grants.len(), run_of(&grants[0]), grants[0].fencing_token), (1, *run, token));
    }
}

#[test]
fn a_cancelled_attempt_keeps_its_permit_until_it_stops_and_stays_cancelled() {
    let mut rig = Rig::with("{name: j, run: {handler: noop}, concurrency: 1}");
    rig.join(1, 2);
    let (first, second) = (rig.submit("j", &[]), rig.submit("j", &[]));
    let grant = rig.claim(1).unwrap();
    rig.cancel(first);
    assert_eq!((rig.claim(1), rig.why(second)), (None, "concurrency".into()));
    rig.end(&grant, Ending::Succeeded);
    assert_eq!(rig.transcript(), ["12:00:00 cancelled"]);
    assert_eq!(run_of(&rig.claim(1).unwrap()), second);
}

#[test]
fn a_limit_of_zero_stops_offers_that_are_already_out() {
    let mut rig = Rig::with("{name: j, run: {handler: noop}, limit: l}");
    rig.join(1, 8);
    let runs: Vec<_> = (0..5).map(|_| rig.submit("j", &[])).collect();
    rig.ask(set_limit("l", 0)).unwrap();
    assert_eq!((rig.claim(1), rig.why(runs[0])), (None, "limit".into()));
    rig.ask(set_limit("l", 2)).unwrap();
    assert_eq!(rig.claim_all(1).len(), 2);
}

#[test]
fn offers_that_piled_up_do_not_start_faster_than_the_rate() {
    let mut rig =
        Rig::with("{name: j, run: {handler: noop}, mode: sharded, shards: 500, rate: 100/s}");
    rig.join(1, 500);
    rig.submit("j", &[]);
    rig.wait(10 * SECOND);
    assert_eq!(rig.claim_all(1).len(), 5);
    let second = (0..100).map(|_| {
        rig.wait(10 * MILLI + 1);
        rig.claim_all(1).len()
    });
    assert_eq!(second.sum::<usize>(), 100);
}

#[test]
fn priority_goes_first_and_jobs_take_turns() {
    let mut rig = Rig::with(
        "[{name: big, run: {handler: noop}, mode: sharded, shards: 1000},
          {name: small, run: {handler: noop}}, {name: urgent, run: {handler: noop}, priority: 5}]",
    );
    rig.join(1, 8);
    for job in ["big", "small", "small", "urgent"] {
        rig.submit(job, &[]);
    }
    let order: Vec<String> = (0..6).map(|_| rig.claim(1).unwrap().job).collect();
    assert_eq!(order, ["urgent", "big", "small", "big", "small", "big"]);
}

#[test]
fn one_dispatch_event_goes_out_for_each_ready_task_and_none_for_a_waiter() {
    let mut rig =
        Rig::with("{name: j, run: {handler: noop}, mode: sharded, shards: 9, concurrency: 4}");
    rig.submit("j", &[]);
    rig.wait(5 * SECOND);
    let events = rig.effects.iter().map(|effect| match effect {
        Effect::Dispatch { events, .. } => events.len(),
        _ => 0,
    });
    assert_eq!(events.sum::<usize>(), 4);
}

#[test]
fn a_new_worker_takes_only_its_share_of_hashed_keys() {
    let mut rig = Rig::with("{name: j, run: {handler: noop}, placement: {hash: '{k}'}}");
    let place = |rig: &mut Rig, workers: u64| {
        (0..200).for_each(|key| _ = rig.submit("j", &[("k", &key.to_string())]));
        let grants = (1..=workers).flat_map(|worker| {
            rig.claim_all(worker).into_iter().map(move |grant| (grant.params["k"].clone(), worker))
        });
        grants.collect::<BTreeMap<String, u64>>()
    };
    (1..=3).for_each(|worker| rig.join(worker, 500));
    let before = place(&mut rig, 3);
    rig.join(4, 500);
    let after = place(&mut rig, 4);
    let moved: Vec<u64> = after
        .iter()
        .filter(|(key, worker)| before[*key] != **worker)
        .map(|(_, worker)| *worker)
        .collect();
    assert!(
        (30..70).contains(&moved.len()) && moved.iter().all(|worker| *worker == 4),
        "{moved:?}"
    );
}

#[test]
fn a_retry_goes_to_another_worker_if_one_has_room() {
    let mut rig = Rig::with("{name: j, run: {handler: noop}, retry: {attempts: 3}}");
    (1..=2).for_each(|worker| rig.join(worker, 1));
    let run = rig.submit("j", &[]);
    let first = rig.claim(1).unwrap();
    rig.end(&first, Ending::Failed);
    rig.wait(SECOND - 1);
    assert_eq!(rig.why(run), "backoff");
    rig.wait(300 * MILLI);
    assert_eq!(rig.claim(1), None);
    let second = rig.claim(2).unwrap();
    assert_eq!((second.number, second.task_key), (2, first.task_key));
}

#[test]
fn a_run_that_is_cancelled_and_retried_ahead_of_its_time_waits_for_it() {
    let mut rig = Rig::with("{name: j, run: {handler: noop}}");
    rig.join(1, 1);
    let run = rig.submit_run(after("j", 5 * SECOND));
    rig.cancel(run);
    rig.retry(run).unwrap();
    assert_eq!((rig.claim(1), rig.why(run)), (None, "not_due".into()));
    rig.wait(5 * SECOND);
    assert_eq!(run_of(&rig.claim(1).unwrap()), run);
}

#[test]
fn a_lock_timeout_goes_on_through_a_failover() {
    let mut rig = Rig::with("{name: j, run: {handler: noop}, lock: k, lock_timeout: 1m}");
    rig.join(1, 2);
    let (_, waiter) = (rig.submit("j", &[]), rig.submit("j", &[]));
    rig.claim(1).unwrap();
    rig.wait(40 * SECOND);
    rig.fail_over(5 * SECOND);
    assert!(rig.explain(waiter).sentence.ends_with("used 45s of its lock_timeout of 1m."));
    rig.wait(15 * SECOND);
    assert_eq!(rig.ended(waiter).reason, "lock k was not free within 1m");
}

#[test]
fn a_pause_spends_no_lock_timeout_even_after_a_failover() {
    let mut rig = Rig::with("{name: j, run: {handler: noop}, lock: k, lock_timeout: 1m}");
    rig.join(1, 2);
    rig.ask(Command::PauseQueue(pause("default", ""))).unwrap();
    let (_, waiter) = (rig.submit("j", &[]), rig.submit("j", &[]));
    rig.wait(2 * MINUTE);
    rig.ask(Command::ResumeQueue(pause("default", ""))).unwrap();
    rig.claim(1).unwrap();
    rig.wait(10 * SECOND);
    rig.fail_over(5 * SECOND);
    assert!(rig.explain(waiter).sentence.ends_with("used 15s of its lock_timeout of 1m."));
}

#[test]
fn the_master_skips_the_void_tickets_of_a_queue_with_no_worker() {
    let mut rig = Rig::with("{name: j, run: {handler: noop}}");
    let (first, _) = (rig.submit("j", &[]), rig.submit("j", &[]));
    rig.cancel(first);
    rig.wait(SECOND);
    let skips = rig.effects.iter().filter_map(|effect| match effect {
        Effect::SkipVoidTickets { oldest_valid, .. } => Some(oldest_valid.number),
        _ => None,
    });
    assert_eq!(skips.collect::<Vec<_>>(), [1]);
}

#[test]
fn a_next_step_is_offered_over_a_link_and_gets_a_ticket_if_that_comes_to_nothing() {
    let steps = "[{name: a, run: {handler: noop}}, {name: b, run: {handler: noop}, after: [a]}]";
    let mut rig = Rig::with(&format!("[{{name: line, steps: {steps}}}]")).and_workers(1, 2);
    rig.wait(SECOND);
    rig.submit("line", &[]);
    let first = rig.claim(1).unwrap();
    rig.end(&first, Ending::Succeeded);
    assert!(!rig.effects.iter().any(|it| matches!(it, Effect::Dispatch { .. })));
    let is_offer = |it| matches!(it, to_worker::Kind::Offer(_));
    assert!(rig.sent().into_iter().any(is_offer));
    assert_eq!(rig.lag("default"), 1);
}
