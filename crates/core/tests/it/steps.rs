//! Pipelines.

use duely_core::CheckedApply;
use duely_proto::time::SECOND;
use duely_proto::v1::{RunState, Submission};
use duely_proto::wire::Ending;

use crate::rig::{Rig, UNTIL_LOST, apply_request, assert_has, tasks_of};

const CHAIN: &str = "{name: j, steps: [
    {name: first, run: {handler: noop}},
    {name: broken, run: {handler: noop}, after: [first]},
    {name: stuck, run: {handler: noop}, after: [broken]},
    {name: last, run: {handler: noop}, after: [first, stuck]}]}";

#[test]
fn results_fan_out_and_in_across_queues_a_failover_and_a_workers_death() {
    let mut rig = Rig::with(
        "{name: j, steps: [
            {name: top, run: {handler: noop}},
            {name: left, run: {handler: noop}, after: [top]},
            {name: right, run: {handler: noop}, after: [top], queue: big, mode: sharded, shards: 2},
            {name: bottom, run: {handler: noop}, after: [left, right]}]}",
    )
    .and_workers(2, 4);
    rig.join_queue(3, 4, "big");
    let run = rig.submit_run(Submission { job: "j".into(), input: "7".into(), ..<_>::default() });
    let top = rig.claim_all(1);
    assert_eq!((tasks_of(&top), rig.claim(3)), (vec!["top"], None));
    rig.succeed(&top[0], &top[0].input);
    assert_eq!(tasks_of(&rig.claim_all(1)), ["left"]);
    let right = rig.claim_all(3);
    assert_eq!(tasks_of(&right), ["right/shard-0", "right/shard-1"]);
    right.iter().for_each(|grant| rig.succeed(grant, &grant.shard.to_string()));

    rig.kill(1);
    rig.fail_over(SECOND);
    rig.wait(UNTIL_LOST);
    let left = rig.claim_all(2);
    assert_eq!((tasks_of(&left), rig.claim(3)), (vec!["left"], None));
    assert_eq!(rig.task_states(run).last().unwrap(), "bottom scheduled");
    rig.succeed(&left[0], &left[0].input);
    let bottom = rig.run_all(2);
    assert_eq!((tasks_of(&bottom), rig.state(run)), (vec!["bottom"], "succeeded"));
    assert_eq!(bottom[0].input, r#"{"left":{"top":7},"right":[0,1]}"#);
}

#[test]
fn retry_and_mark_take_a_failed_pipeline_on() {
    let mut rig = Rig::with(CHAIN).and_workers(1, 4);
    let run = rig.submit("j", &[]);
    let first = rig.claim(1).unwrap();
    rig.succeed(&first, "1");
    let broken = rig.claim(1).unwrap();
    rig.end(&broken, Ending::Failed);
    assert_eq!(
        rig.task_states(run),
        ["first succeeded", "broken failed", "stuck skipped", "last skipped"]
    );
    rig.retry(run).unwrap();
    let again = rig.claim(1).unwrap();
    assert_eq!((&again.task_key, &again.input), (&broken.task_key, &broken.input));
    rig.end(&again, Ending::Failed);
    assert_eq!(rig.state(run), "failed");

    rig.mark(run, "broken", RunState::Succeeded).unwrap();
    let stuck = rig.claim_all(1);
    assert_eq!(tasks_of(&stuck), ["stuck"]);
    rig.mark(run, "stuck", RunState::Succeeded).unwrap();
    assert_eq!(rig.kill_orders(), [stuck[0].claim]);
    let last = rig.run_all(1);
    assert_eq!((tasks_of(&last), rig.state(run)), (vec!["last"], "succeeded"));
    assert_eq!((&*last[0].input, rig.workers()[0].running), (r#"{"first":1,"stuck":null}"#, 0));
}

#[test]
fn a_failed_step_stops_only_the_steps_after_it() {
    let mut rig = Rig::with(
        "{name: j, steps: [
            {name: a, run: {handler: noop}}, {name: after-a, run: {handler: noop}, after: [a]},
            {name: b, run: {handler: noop}}, {name: after-b, run: {handler: noop}, after: [b]}]}",
    )
    .and_workers(1, 1);
    let run = rig.submit("j", &[]);
    let a = rig.claim(1).unwrap();
    assert_eq!(rig.tasks(run)[1].reason, "It waits for the upstream step a.");
    rig.end(&a, Ending::Failed);
    assert_eq!(tasks_of(&rig.run_all(1)), ["b", "after-b"]);
    assert_eq!((rig.state(run), rig.ended(run).reason), ("failed", "a: failed".into()));
}

#[test]
fn a_map_step_gives_the_result_of_its_reduce_to_the_next() {
    let mut rig = Rig::with(
        "{name: j, steps: [{name: sum, run: {handler: noop}, mode: map_reduce},
                           {name: send, run: {handler: noop}, after: [sum]}]}",
    )
    .and_workers(1, 4);
    rig.submit("j", &[]);
    rig.split(1, 1..=2);
    rig.claim_all(1).iter().for_each(|grant| rig.succeed(grant, "1"));
    let reduce = rig.claim_all(1);
    assert_eq!(tasks_of(&reduce), ["sum/reduce"]);
    rig.succeed(&reduce[0], "3");
    assert_eq!(rig.claim(1).unwrap().input, r#"{"sum":3}"#);
}

#[test]
fn a_run_keeps_its_own_steps_through_an_edit_and_a_retry() {
    let mut rig = Rig::with(CHAIN).and_workers(1, 1);
    let run = rig.submit("j", &[]);
    rig.apply("{name: j, run: {handler: noop}}");
    let first = rig.claim(1).unwrap();
    rig.end(&first, Ending::Failed);
    rig.fail_over(SECOND);
    rig.retry(run).unwrap();
    assert_eq!(tasks_of(&rig.run_all(1)), ["first", "broken", "stuck", "last"]);
    assert_eq!(rig.ended(run).version, 1);
}

#[test]
fn a_cycle_is_refused() {
    let mut request = apply_request(CHAIN);
    request.jobs[0].steps[1].after = vec!["stuck".into()];
    assert_has(&CheckedApply::new(request).unwrap_err().message, &["cycle", "broken", "stuck"]);
}
