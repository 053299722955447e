//! Shards and broadcasts.

use duely_proto::time::SECOND;
use duely_proto::wire::{Ending, Grant};

use crate::rig::{Rig, UNTIL_LOST, assert_has, sorted, tasks_of};

fn shares(grants: &[Grant]) -> Vec<String> {
    grants.iter().map(|it| format!("{}/{} #{}", it.shard, it.shards, it.number)).collect()
}

#[test]
fn a_failed_shard_is_retried_alone_and_results_keep_the_shards_order() {
    let mut rig = Rig::with(
        "{name: j, run: {handler: noop}, mode: sharded, shards: 3,
          retry: {attempts: 2, backoff: 10ms}}",
    )
    .and_workers(1, 8);
    let run = rig.submit("j", &[]);
    let grants = rig.claim_all(1);
    assert_eq!(shares(&grants), ["0/3 #1", "1/3 #1", "2/3 #1"]);
    rig.succeed(&grants[2], "20");
    rig.end(&grants[1], Ending::Failed);
    rig.succeed(&grants[0], "0");
    rig.fail_over(SECOND);
    let again = rig.claim_all(1);
    assert_eq!(shares(&again), ["1/3 #2"]);
    assert_eq!(again[0].task_key, grants[1].task_key);
    rig.succeed(&again[0], "10");
    assert_eq!((rig.state(run), rig.ended(run).result), ("succeeded", "[0,10,20]".into()));
}

#[test]
fn shards_that_fail_let_the_others_finish_and_are_counted_in_the_reason() {
    let mut rig =
        Rig::with("{name: j, run: {handler: noop}, mode: sharded, shards: 3}").and_workers(1, 2);
    let run = rig.submit("j", &[]);
    rig.claim_up_to(1, 2).iter().for_each(|grant| rig.end(grant, Ending::Failed));
    assert_eq!(tasks_of(&rig.run_all(1)), ["shard-2"]);
    assert_eq!(rig.state(run), "failed");
    assert_eq!(rig.ended(run).reason, "2 of 3 tasks failed; shard-0: failed");
}

#[test]
fn auto_waits_for_a_worker_and_gives_each_run_as_many_shards_as_there_are_workers() {
    let mut rig = Rig::with("{name: j, run: {handler: noop}, mode: sharded, shards: auto}");
    let run = rig.submit("j", &[]);
    assert_eq!(rig.why(run), "no_worker");
    rig.join(1, 8);
    assert_eq!(shares(&rig.run_all(1)), ["0/1 #1"]);
    (2..=3).for_each(|worker| rig.join(worker, 8));
    rig.submit("j", &[]);
    rig.leave(3);
    assert_eq!(shares(&rig.run_all(1)), ["0/3 #1", "1/3 #1", "2/3 #1"]);
    rig.submit("j", &[]);
    assert_eq!(shares(&rig.run_all(2)), ["0/2 #1", "1/2 #1"]);
}

#[test]
fn only_a_dead_workers_shard_runs_again_and_its_broadcast_copy_is_skipped() {
    let mut rig = Rig::with(
        "[{name: shards, run: {handler: noop}, mode: sharded, shards: 3},
          {name: everywhere, run: {handler: noop}, mode: broadcast}]",
    )
    .and_workers(3, 4);
    let sharded = rig.submit("shards", &[]);
    let shards = [1, 2, 3].map(|worker| rig.claim(worker).unwrap());
    let broadcast = rig.submit("everywhere", &[]);
    let copies = [1, 2, 3].map(|worker| rig.claim_all(worker));
    assert_eq!(copies.each_ref().map(|it| tasks_of(it)), [["copy-0"], ["copy-1"], ["copy-2"]]);

    rig.kill(1);
    rig.fail_over(SECOND);
    rig.wait(UNTIL_LOST);
    let again = [rig.run_all(2), rig.run_all(3)].concat();
    assert_eq!(shares(&again), ["0/3 #2"]);
    assert_eq!(again[0].task_key, shards[0].task_key);
    shards[1..].iter().chain(copies[1..].iter().flatten()).for_each(|it| rig.succeed(it, ""));
    assert_eq!([rig.state(sharded), rig.state(broadcast)], ["succeeded"; 2]);
    assert_eq!(
        rig.task_states(broadcast),
        ["copy-0 skipped", "copy-1 succeeded", "copy-2 succeeded"]
    );
}

#[test]
fn a_broadcast_passes_over_a_later_worker_and_fails_when_all_its_own_have_left() {
    let mut rig = Rig::with("{name: j, run: {handler: noop}, mode: broadcast}").and_workers(1, 1);
    let run = rig.submit("j", &[]);
    rig.join(2, 1);
    assert_eq!(rig.claim(2), None);
    rig.leave(1);
    assert_eq!((rig.claim(2), rig.state(run)), (None, "failed"));
    assert_has(&rig.ended(run).reason, &["every worker of the broadcast left"]);
}

#[test]
fn cancel_reaches_every_task_and_retry_takes_up_the_rest() {
    let mut rig =
        Rig::with("{name: j, run: {handler: noop}, mode: sharded, shards: 8}").and_workers(2, 2);
    let run = rig.submit("j", &[]);
    let first = rig.claim(1).unwrap();
    rig.succeed(&first, "");
    let running = [rig.claim_up_to(1, 2), rig.claim_up_to(2, 2)].concat();
    rig.fail_over(SECOND);
    rig.cancel(run);
    assert_eq!(rig.kill_orders(), sorted(running.iter().map(|grant| grant.claim)));
    assert_eq!((rig.claim(1), rig.why(run)), (None, "stopping".into()));
    running.iter().for_each(|grant| rig.end(grant, Ending::Killed));
    assert_eq!(rig.state(run), "cancelled");
    assert_eq!(rig.queue_counts(), "0 running, 0 held, 0 backlog, 4 free");
    let states: Vec<_> = rig.tasks(run).iter().map(|task| task.state().word()).collect();
    assert_eq!(states, [&["succeeded"][..], &["cancelled"; 7]].concat());

    rig.retry(run).unwrap();
    assert_eq!(sorted(rig.run_all(1).iter().map(|grant| grant.shard)), Vec::from_iter(1..8));
    assert_eq!(rig.state(run), "succeeded");
}
