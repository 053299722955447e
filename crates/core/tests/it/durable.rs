//! Steps in code: results, retries, sleeps, limits, and retrying from a step.

use duely_proto::direct::StepReport;
use duely_proto::time::SECOND;
use duely_proto::v1::{self, StepState};
use duely_proto::wire::{Ending, Grant};
use duely_proto::{RunId, bodies, limits};

use crate::rig::steps::{raised, returned, sleep, step};
use crate::rig::{MINUTE, Rig, UNTIL_LOST, assert_has};

fn started(fields: &str) -> (Rig, RunId, Grant) {
    let mut rig = Rig::for_steps(&format!("{{name: a, run: {{handler: flow}}, {fields}}}"));
    let run = rig.submit("a", &[]);
    let grant = rig.claim(1).unwrap();
    (rig, run, grant)
}

#[test]
fn a_step_keeps_its_first_result_and_is_answered_only_once_that_is_committed() {
    let (mut rig, _, grant) = started("");
    rig.stalled = Some(Vec::new());
    assert_eq!(rig.report_step(&grant, step("charge", returned("1"))), None);
    rig.stalled.take().unwrap().into_iter().for_each(|record| rig.append(record));
    rig.wait(1);
    let first = rig.step_news().pop().unwrap();
    for revision in [0, first.revision] {
        let again = StepReport { revision, ..step("charge", returned("2")) };
        assert_eq!(rig.report_step(&grant, again).as_ref(), Some(&first));
    }
    assert_eq!(first.value, "1");
}

#[test]
fn only_the_current_attempt_records_a_step() {
    let (mut rig, run, old) = started("");
    rig.end(&old, Ending::Lost);
    let new = rig.claim(1).unwrap();
    assert_eq!(rig.report_step(&old, step("charge", returned("1"))), None);
    assert_eq!((rig.replayed(&new), rig.step_states(run)), <_>::default());
}

#[test]
fn a_sleep_frees_the_lock_spends_no_retry_and_outlasts_a_failover() {
    let (mut rig, run, first) = started("lock: db, timeout: 5s");
    rig.begin(&first, "charge", returned("1"));
    rig.begin(&first, "nap", sleep(2 * MINUTE));
    rig.suspend(&first, "nap");
    assert_eq!((rig.state(run), rig.lock_count(), rig.workload()[0].waiting), ("waiting", 0, 1));
    assert_has(&rig.explain(run).sentence, &["Step nap sleeps until 2025-01-06T12:02:00Z"]);
    assert!(rig.findings().is_empty());
    rig.fail_over(SECOND);
    rig.wait(2 * MINUTE - 2 * SECOND);
    assert_eq!(rig.claim(1), None);
    rig.wait(SECOND);
    let second = rig.claim(1).unwrap();
    assert!(second.has_steps && second.fencing_token > first.fencing_token);
    rig.succeed(&second, "");
    assert_eq!(rig.step_states(run), ["charge succeeded 1", "nap succeeded"]);
    assert_eq!(rig.endings(run), ["suspended", "succeeded"]);
}

#[test]
fn a_wait_that_ends_while_its_handler_is_being_suspended_wakes_it() {
    let (mut rig, run, grant) = started("");
    rig.begin(&grant, "nap", sleep(SECOND));
    rig.wait(SECOND);
    rig.suspend(&grant, "nap");
    assert_eq!((rig.state(run), rig.claim(1).unwrap().number), ("queued", 2));
}

#[test]
fn a_handler_that_is_suspended_on_nothing_fails_instead_of_waiting_for_ever() {
    let (mut rig, run, grant) = started("retry: {attempts: 3}");
    rig.suspend(&grant, "nothing");
    assert_has(&rig.ended(run).reason, &["waits for no step"]);
}

#[test]
fn losses_count_only_between_two_waits() {
    let (mut rig, run, mut grant) = started("retry: {lost: 1}");
    for name in ["one", "two"] {
        rig.end(&grant, Ending::Lost);
        grant = rig.claim(1).unwrap();
        rig.begin(&grant, name, sleep(SECOND));
        rig.suspend(&grant, name);
        rig.wait(SECOND);
        grant = rig.claim(1).unwrap();
    }
    assert_eq!(rig.state(run), "running");
}

#[test]
fn a_step_is_tried_as_often_as_its_own_retry_says() {
    let (mut rig, run, grant) = started("");
    assert_eq!(rig.begin(&grant, "ship", raised("busy", 2)).state(), StepState::Waiting);
    rig.suspend(&grant, "ship");
    assert_has(&rig.explain(run).sentence, &["Try 1 of step ship failed (busy)"]);
    rig.wait(2 * SECOND);
    let grant = rig.claim(1).unwrap();
    let queued = rig.replayed(&grant).remove(0);
    let again = StepReport { revision: queued.revision, ..step("ship", raised("down", 2)) };
    let last = rig.report_step(&grant, again).unwrap();
    assert_eq!((queued.state(), last.state()), (StepState::Queued, StepState::Failed));
    assert_eq!((last.error.as_str(), rig.steps(run).steps[0].tries), ("down", 2));
}

#[test]
fn a_retry_runs_the_step_that_failed_the_attempt_and_no_other() {
    let (mut rig, run, grant) = started("retry: {attempts: 2}");
    rig.begin(&grant, "caught", raised("no", 1));
    rig.begin(&grant, "ship", raised("no", 1));
    rig.fail_at(&grant, "ship");
    assert_eq!(rig.step_states(run), ["caught failed", "ship queued"]);
    rig.wait(2 * SECOND);
    let grant = rig.claim(1).unwrap();
    let revision = rig.replayed(&grant)[1].revision;
    rig.report_step(&grant, StepReport { revision, ..step("ship", raised("no", 1)) });
    rig.fail_at(&grant, "ship");
    assert_eq!(rig.step_states(run), ["caught failed", "ship failed"]);
    rig.retry(run).unwrap();
    assert_eq!(rig.step_states(run), ["caught failed", "ship queued"]);
    assert_eq!(rig.claim(1).unwrap().task_key, grant.task_key);
}

#[test]
fn a_retry_from_a_step_keeps_the_earlier_ones_and_gives_a_new_key() {
    let (mut rig, run, first) = started("");
    for name in ["one", "two", "three"] {
        rig.begin(&first, name, returned("1"));
    }
    rig.succeed(&first, "1");
    assert_has(&rig.retry_from(run, "four").unwrap_err().message, &["no step \"four\""]);
    rig.retry_from(run, "two").unwrap();
    let second = rig.claim(1).unwrap();
    assert_eq!(rig.step_states(run), ["one succeeded 1"]);
    assert!(second.has_steps && second.number == 2 && second.task_key != first.task_key);
    rig.succeed(&second, "");
    assert_eq!(rig.ended(run).result, "");
}

#[test]
fn the_step_past_the_limit_gets_an_error_that_names_it() {
    let (mut rig, run, grant) = started("");
    for number in 0..limits::RUN_STEPS {
        rig.begin(&grant, &number.to_string(), returned(""));
    }
    let refused = rig.begin(&grant, "last", returned(""));
    assert_has(&refused.error, &["limit of 10000 steps"]);
    assert_eq!((refused.state(), rig.steps(run).total), (StepState::Failed, 10_000));
}

#[test]
fn a_large_value_and_one_that_looks_like_a_reference_stay_out_of_the_state() {
    let (mut rig, _, grant) = started("");
    let lookalike = bodies::Reference { body: 1, size: 9_999 }.to_string();
    for (name, text) in [("large", format!("{:?}", "x".repeat(60_000))), ("odd", lookalike)] {
        let record = rig.begin(&grant, name, returned(&text));
        let reference = bodies::Reference::parse(&record.value_reference).unwrap();
        assert_eq!((record.value.as_str(), reference.size as usize), ("", text.len()));
    }
    rig.wait(2 * SECOND);
    assert!(rig.node.snapshot().unwrap().chunks(1).map(|it| it.len()).sum::<usize>() < 2_000);
}

#[test]
fn a_task_with_steps_does_not_go_to_a_worker_of_the_first_release() {
    let (mut rig, run, grant) = started("");
    rig.begin(&grant, "charge", returned("1"));
    rig.kill(1);
    rig.worker_format = 0;
    rig.join_as(2, 4, |worker| worker.handlers.push("handler:flow".into()));
    rig.wait(UNTIL_LOST);
    assert_eq!((rig.claim(2), rig.why(run).as_str()), (None, "old_worker"));
}

#[test]
fn the_first_step_waits_until_every_master_knows_steps() {
    let mut rig = Rig::with("{name: a, run: {handler: noop}}").and_workers(1, 4);
    rig.submit("a", &[]);
    let grant = rig.claim(1).unwrap();
    rig.list_masters(&[("old", 1)]);
    assert_has(&rig.begin(&grant, "one", returned("")).error, &["old must be upgraded first"]);
    assert_eq!(rig.format(), 1);
    rig.list_masters(&[]);
    assert_eq!(rig.begin(&grant, "two", returned("")).state(), StepState::Succeeded);
    assert_eq!(rig.format(), 2);
}

#[test]
fn a_map_task_that_is_retried_from_a_step_has_its_items_lock() {
    let mut rig = Rig::for_steps("{name: a, run: {handler: flow}, mode: map, lock: 'row-{item}'}");
    let run = rig.submit("a", &[]);
    rig.split(1, 7..=7);
    let first = rig.claim(1).unwrap();
    rig.begin(&first, "one", returned("1"));
    rig.succeed(&first, "");
    rig.retry_from(run, "one").unwrap();
    assert_eq!((first.lock, rig.claim(1).unwrap().lock), ("row-7".into(), "row-7".into()));
}

#[test]
fn a_task_that_is_placed_on_an_old_worker_says_so_though_others_are_new() {
    let mut rig = Rig::for_steps("{name: a, run: {handler: flow}, placement: {worker: w2}}");
    rig.worker_format = 0;
    rig.join_as(2, 4, |worker| worker.handlers.push("handler:flow".into()));
    let input = "x".repeat(300_000);
    let run = rig.submit_run(v1::Submission { job: "a".into(), input, ..<_>::default() });
    assert_eq!((rig.claim(2), rig.why(run).as_str()), (None, "old_worker"));
}
