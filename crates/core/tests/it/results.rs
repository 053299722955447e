//! Results on their way to later steps and to the run, and at their limits.

use duely_proto::v1::RunState;

use crate::rig::Rig;

const PIPELINE: &str = "{name: j, steps: [
    {name: a, run: {handler: noop}, mode: sharded, shards: SHARDS},
    {name: b, run: {handler: noop}, after: [a]}]}";

/// Each shard leaves a result of 40 KB.
fn run_shards(rig: &mut Rig) -> String {
    let result = format!("\"{}\"", "x".repeat(40_000));
    rig.join(1, 100);
    rig.claim_all(1).iter().for_each(|grant| rig.succeed(grant, &result));
    result
}

#[test]
fn a_step_gets_every_shards_result_through_a_failover() {
    let mut rig = Rig::with(&PIPELINE.replace("SHARDS", "4"));
    let run = rig.submit("j", &[]);
    let result = run_shards(&mut rig);
    rig.fail_over(0);
    let (grant, all) = (rig.claim(1).unwrap(), [result.as_str(); 4].join(","));
    assert_eq!(grant.input, format!(r#"{{"a":[{all}]}}"#));
    rig.succeed(&grant, "1.10");
    assert_eq!(rig.ended(run).result, format!(r#"{{"a":[{all}],"b":1.10}}"#));
}

#[test]
fn a_step_whose_input_is_over_the_limit_fails_the_run_and_names_the_limit() {
    let mut rig = Rig::with(&PIPELINE.replace("SHARDS", "30"));
    let run = rig.submit("j", &[]);
    run_shards(&mut rig);
    let ended = rig.ended(run);
    assert_eq!((rig.claim(1), ended.state()), (None, RunState::Failed));
    assert_eq!(
        ended.reason,
        "step b cannot be given its input: the results of step a together are over the limit of \
         1 MiB, or 16 MiB with those of over 64 KiB"
    );
}

#[test]
fn a_result_that_nothing_needs_is_left_out_with_a_word() {
    let mut rig = Rig::with("{name: j, run: {handler: noop}, mode: sharded, shards: 30}");
    let run = rig.submit("j", &[]);
    run_shards(&mut rig);
    let ended = rig.ended(run);
    assert_eq!((ended.state(), ended.result.as_str()), (RunState::Succeeded, ""));
    assert!(ended.reason.contains("left out") && ended.reason.contains("limit of 1 MiB"));
}

#[test]
fn a_run_that_succeeded_keeps_its_result_when_it_is_marked() {
    let mut rig = Rig::with(&PIPELINE.replace("SHARDS", "2"));
    let run = rig.submit("j", &[]);
    run_shards(&mut rig);
    let last = rig.claim(1).unwrap();
    rig.succeed(&last, "7");
    let result = rig.ended(run).result;
    rig.mark(run, "", RunState::Failed).unwrap();
    let ended = rig.ended(run);
    assert_eq!((ended.state(), ended.result), (RunState::Failed, result));
}
