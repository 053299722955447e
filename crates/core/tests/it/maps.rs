//! Maps: the split, its items, the map tasks and the reduce.

use duely_proto::time::{MILLI, SECOND};
use duely_proto::v1::RunState;
use duely_proto::wire::{Ending, Outcome, Phase};

use crate::rig::{Rig, UNTIL_LOST, assert_has, jobs_of, sorted, tasks_of};

fn map(rest: &str) -> Rig {
    Rig::with(&format!("{{name: j, run: {{handler: noop}}, {rest}}}")).and_workers(2, 8)
}

/// Maps the items 1 to 6, of which 3 and 6 fail.
fn fail_two_of_six(rig: &mut Rig) {
    rig.split(1, 1..=6);
    for (grant, item) in rig.claim_all(1).iter().zip(1..) {
        rig.end(grant, if item % 3 == 0 { Ending::Failed } else { Ending::Succeeded });
    }
}

#[test]
fn a_split_that_fails_or_dies_half_way_doubles_no_item() {
    let mut rig = map("mode: map_reduce, map: {batch: 400}, retry: {attempts: 2, backoff: 10ms}");
    let run = rig.submit("j", &[]);
    let failing = rig.claim(1).unwrap();
    rig.write_items(&failing, 100_001..=103_000);
    assert_eq!(rig.claim(2), None, "no item is mapped before its split has succeeded");
    rig.end(&failing, Ending::Failed);
    rig.wait(SECOND);
    let dying = rig.claim(2).unwrap();
    rig.write_items(&dying, 200_001..=203_000);
    rig.fail_over(SECOND);
    rig.kill(2);
    rig.wait(UNTIL_LOST);

    rig.split(1, 1..=2500);
    let grants = rig.claim_all(1);
    let batches: Vec<_> = grants.iter().map(|grant| rig.items(grant)).collect();
    assert_eq!(Vec::from_iter(batches.iter().map(Vec::len)), [400, 400, 400, 400, 400, 400, 100]);
    assert!(batches.concat().into_iter().eq((1..=2500).map(|item| item.to_string())));
    grants.iter().for_each(|grant| rig.succeed(grant, ""));
    let reduce = rig.claim(1).unwrap();
    assert_eq!(reduce.phase(), Phase::Reduce);
    rig.succeed(&reduce, r#""done""#);
    assert_eq!((rig.state(run), rig.ended(run).result), ("succeeded", r#""done""#.into()));
}

#[test]
fn a_split_whose_items_did_not_all_arrive_counts_as_lost_and_runs_again() {
    let mut rig = map("mode: map");
    let run = rig.submit("j", &[]);
    let split = rig.claim(1).unwrap();
    rig.write_items(&split, 1..=3);
    rig.end_with(&split, Ending::Succeeded, Outcome { items: 5, ..<_>::default() });
    assert_eq!(rig.endings(run), ["lost"]);
    assert_eq!(rig.attempts(run)[0].error, "3 of its 5 items arrived");
    rig.split(2, 0..0);
    assert_eq!(rig.ended(run).result, r#"{"items":0,"failed":0}"#);
}

#[test]
fn a_map_goes_on_when_the_leader_and_a_worker_die_in_its_middle() {
    let mut rig = map("mode: map_reduce");
    let run = rig.submit("j", &[]);
    rig.split(1, 1..=40);
    rig.claim_up_to(1, 20).iter().for_each(|grant| rig.succeed(grant, ""));
    let (doomed, spared) = (rig.claim_up_to(1, 2), rig.claim_up_to(2, 2));
    rig.kill(1);
    rig.fail_over(SECOND);
    rig.wait(UNTIL_LOST);
    let rest = rig.run_all(2);
    assert_eq!(rest.len(), 18, "the reduce waits for the last two map tasks");
    let repeated = rest.iter().filter(|grant| grant.number > 1);
    assert_eq!(sorted(repeated.map(|grant| &grant.task_name)), tasks_of(&doomed));
    spared.iter().for_each(|grant| rig.succeed(grant, ""));
    assert_eq!(tasks_of(&rig.run_all(2)), ["reduce"]);
    let stage = rig.ended(run).stages.remove(0);
    assert_eq!((rig.state(run), stage.items, stage.succeeded), ("succeeded", 40, 42));
}

#[test]
fn a_map_within_max_failed_goes_on_to_its_reduce() {
    let mut rig = map("mode: map_reduce, map: {max_failed: 2}");
    let run = rig.submit("j", &[]);
    fail_two_of_six(&mut rig);
    assert_eq!(tasks_of(&rig.run_all(1)), ["reduce"]);
    assert_eq!(rig.state(run), "succeeded");
    let failed = rig.task_states(run).into_iter().filter(|task| task.ends_with("failed"));
    assert_eq!(Vec::from_iter(failed), ["map-2 failed", "map-5 failed"]);
}

#[test]
fn a_map_past_max_failed_fails_and_a_retry_reruns_only_the_failed_items_under_their_keys() {
    let mut rig = map("mode: map_reduce, map: {max_failed: 1}");
    let run = rig.submit("j", &[]);
    fail_two_of_six(&mut rig);
    assert_eq!((rig.claim(1), rig.state(run)), (None, "failed"));
    assert_has(&rig.ended(run).reason, &["2 of 6 items failed", "max_failed is 1"]);
    let mut failed = rig.tasks(run);
    failed.retain(|task| task.state() == RunState::Failed);

    rig.fail_over(SECOND);
    rig.retry(run).unwrap();
    let again = rig.run_all(1);
    assert_eq!(tasks_of(&again), ["map-2", "map-5", "reduce"]);
    assert_eq!([&again[0].task_key, &again[1].task_key], [&failed[0].key, &failed[1].key]);
    assert_eq!([rig.items(&again[0]), rig.items(&again[1])], [["3"], ["6"]]);
    assert!(rig.task_states(run).iter().all(|task| task.ends_with("succeeded")));
}

#[test]
fn max_failed_counts_the_items_of_a_batch_and_not_its_task() {
    let mut rig = map("mode: map, map: {batch: 4, max_failed: 2}");
    for (failing, state) in [(0, "failed"), (1, "succeeded")] {
        let run = rig.submit("j", &[]);
        rig.split(1, 1..=6);
        let grants = rig.claim_all(1);
        rig.end(&grants[failing], Ending::Failed);
        rig.succeed(&grants[1 - failing], "");
        assert_eq!(rig.state(run), state);
    }
    assert_eq!(rig.finished()[1].result, r#"{"items":6,"failed":2}"#);
}

#[test]
fn a_split_cannot_be_marked_as_succeeded() {
    let mut rig = map("mode: map");
    let run = rig.submit("j", &[]);
    let refusal = rig.mark(run, "split", RunState::Succeeded).unwrap_err();
    assert_has(&refusal.message, &["its items would be incomplete"]);
}

#[test]
fn an_item_that_cannot_fill_the_lock_stops_the_split_and_fails_the_run() {
    let mut rig = map("mode: map, lock: 'album/{item.album}', retry: {attempts: 3}");
    let run = rig.submit("j", &[]);
    let split = rig.claim(1).unwrap();
    rig.write_items(&split, [r#"{"album":1}"#, "{}"].iter());
    assert_has(&rig.ended(run).reason, &["item 1", "lock cannot be filled in"]);
    assert_eq!((rig.state(run), rig.kill_orders()), ("failed", vec![split.claim]));
}

#[test]
fn a_map_does_not_starve_a_periodic_job_and_leaves_no_backlog_when_it_is_cancelled() {
    let mut rig = Rig::with("{name: flood, run: {handler: noop}, mode: map}").and_workers(1, 2);
    let flood = rig.submit("flood", &[]);
    rig.split(1, 1..=3000);
    rig.apply("{name: tick, run: {handler: noop}, schedule: {every: 300ms}}");
    for _ in 0..5 {
        rig.wait(300 * MILLI);
        let grants = rig.claim_up_to(1, 2);
        assert_eq!(sorted(jobs_of(&grants)), ["flood", "tick"]);
        grants.iter().for_each(|grant| rig.succeed(grant, ""));
    }
    let running = rig.claim(1).unwrap();
    let stage = rig.run(flood).stages.remove(0);
    assert_eq!((rig.state(flood), stage.items, stage.succeeded), ("running", 3000, 6));
    rig.apply("{name: tick, run: {handler: noop}}");
    rig.cancel(flood);
    rig.end(&running, Ending::Killed);
    assert_eq!(rig.queue_counts(), "0 running, 0 held, 0 backlog, 2 free");
    assert_eq!(rig.lag("default"), 0);
}
