//! Rare combinations of retries, edits and clock steps with needs, branches and debounces.

use duely_proto::time::SECOND;
use duely_proto::v1::EventEffect::Started;

use crate::rig::{HOUR, MINUTE, Rig, assert_has, jobs_of, sorted, tasks_of};

/// The jobs `a` and `b`, and `j` with these fields.
fn beside_two_jobs(fields: &str) -> String {
    let plain = |name| format!("{{name: {name}, run: {{handler: noop}}}}");
    format!("jobs: [{}, {}, {{name: j, {fields}}}]", plain("a"), plain("b"))
}

#[test]
fn a_need_that_was_met_does_not_stand_for_another_in_the_version_of_a_retry() {
    let needing = |jobs| beside_two_jobs(&format!("run: {{handler: noop}}, needs: {jobs}"));
    let mut rig = Rig::for_facts(&needing("[a, b]"), 4);
    let run = rig.submit("j", &[]);
    rig.submit("a", &[]);
    assert_eq!(jobs_of(&rig.run_all(1)), ["a"]);
    rig.cancel(run);
    rig.apply(&needing("[b]"));
    rig.retry(run).unwrap();
    rig.answer_from_history();
    assert_eq!(rig.claim(1), None);
    rig.submit("b", &[]);
    assert_eq!(jobs_of(&rig.run_all(1)), ["b", "j"]);
}

#[test]
fn a_retry_from_a_step_of_a_run_that_never_began_waits_for_its_needs() {
    let jobs = beside_two_jobs("steps: [{name: s, run: {handler: noop}}], needs: [a]");
    let mut rig = Rig::for_facts(&jobs, 4);
    let run = rig.submit("j", &[]);
    rig.cancel(run);
    rig.retry_from(run, "s").unwrap();
    assert_eq!(rig.claim(1), None);
    rig.submit("a", &[]);
    assert_eq!(jobs_of(&rig.run_all(1)), ["a", "j"]);
}

#[test]
fn a_need_of_the_same_instant_is_met_by_any_schedule_whatever_its_jitter() {
    let mut rig = Rig::for_facts(
        "jobs:
          - name: load
            run: {handler: noop}
            schedules: [{cron: '0 3 * * *'}, {cron: '0 13 * * *', jitter: 30s}]
          - name: report
            run: {handler: noop}
            schedule: {cron: '0 13 * * *'}
            needs: [{job: load, same: instant}]",
        4,
    );
    rig.fail_over(HOUR - SECOND);
    rig.wait(MINUTE);
    assert_eq!(jobs_of(&rig.run_all(1)), ["load", "report"]);
}

#[test]
fn a_retry_works_out_again_the_condition_of_a_step_that_waits() {
    let job = |condition| format!("{{name: j, steps: [{{name: s, sleep: 1h, if: {condition}}}]}}");
    let mut rig = Rig::for_facts(&job("params.region == 'north'"), 1);
    let run = rig.submit("j", &[]);
    assert_eq!(rig.state(run), "failed");
    rig.retry(run).unwrap();
    assert_eq!(rig.state(run), "failed");
    rig.apply(&job("has(params.region)"));
    rig.retry(run).unwrap();
    assert_eq!(rig.state(run), "succeeded");
}

#[test]
fn a_debounced_run_that_has_fallen_due_takes_no_event_after_the_clock_steps_back() {
    let fields = "run: {handler: noop}, needs: [a], trigger: {event: e, debounce: {quiet: 1s}}";
    let mut rig = Rig::for_facts(&beside_two_jobs(fields), 4);
    rig.emit("e", "1");
    rig.wait(2 * SECOND);
    rig.step_clock(-5 * SECOND);
    assert_eq!(rig.emit("e", "2"), [Started]);
    rig.wait(5 * SECOND);
    rig.submit("a", &[]);
    assert_eq!(sorted(rig.run_all(1).into_iter().map(|grant| grant.input)), ["", "1", "2"]);
}

#[test]
fn a_debounced_run_of_a_rerun_gets_no_deadline_from_a_later_event() {
    let fields = "run: {handler: noop}, deadline: 1s, on_late: {job: b}, \
                  trigger: {job: a, debounce: {quiet: 5s}}";
    let mut rig = Rig::for_facts(&beside_two_jobs(fields), 4);
    for day in ["2025-01-04", "2025-01-05"] {
        rig.rerun("a", day, false);
        assert_eq!(jobs_of(&rig.run_all(1)), ["a"]);
        rig.wait(SECOND);
    }
    rig.wait(10 * SECOND);
    assert_eq!(jobs_of(&rig.run_all(1)), ["j"]);
}

/// Two jobs whose runs fail with no attempt, and have these follow-ups.
fn idle_cycle(follow_ups: &str) -> Rig {
    let job = |name: &str, other: &str| {
        let steps = "[{name: s, if: 'input.absent', run: {handler: noop}}]";
        format!("{{name: {name}, steps: {steps}, {}}}", follow_ups.replace("OTHER", other))
    };
    Rig::for_facts(&format!("jobs: [{}, {}]", job("a", "b"), job("b", "a")), 1)
}

#[test]
fn follow_ups_that_double_and_need_no_worker_are_paced_and_end_within_the_quota() {
    let mut rig = idle_cycle("on_failure: {job: OTHER}, on_finish: {job: OTHER}");
    rig.set_quotas(duely_proto::v1::Namespace { max_pending_runs: 300, ..<_>::default() });
    rig.submit("a", &[]);
    assert!(rig.pending() > 0 && rig.finished().len() < 1_000);
    let waiting = ["a", "b"].map(|job| rig.runs(job)).concat();
    let waiting = waiting.iter().find(|run| run.ended.is_none()).unwrap();
    assert_has(&rig.explain(&waiting.id).sentence, &["go on in turn"]);
    rig.fail_over(SECOND);
    rig.wait(2 * SECOND);
    assert_eq!(rig.pending(), 0);
}

#[test]
fn a_cycle_of_late_and_failed_follow_ups_does_not_double_past_the_quota() {
    let mut rig = idle_cycle("on_failure: {job: OTHER}, deadline: 1s, on_late: {job: OTHER}");
    rig.set_quotas(duely_proto::v1::Namespace { max_pending_runs: 1, ..<_>::default() });
    rig.apply("{name: filler, run: {handler: noop}}");
    rig.submit("a", &[]);
    rig.submit("filler", &[]);
    rig.wait(5 * SECOND);
    // One chain follows the submitted run's failure, and one its lateness.
    let failed = rig.finished().into_iter().filter(|run| run.reason.contains("absent"));
    assert_eq!(failed.count(), 1 + 2 * 32);
}

#[test]
fn a_retry_keeps_the_shards_that_succeeded_in_a_step_with_a_condition() {
    let step = "{name: s, if: 'true', mode: sharded, shards: 2, run: {handler: noop}}";
    let job = format!("{{name: j, lock: k, lock_timeout: 1s, steps: [{step}]}}");
    let mut rig = Rig::for_facts(&job, 4);
    let run = rig.submit("j", &[]);
    let first = rig.claim(1).unwrap();
    rig.wait(2 * SECOND);
    rig.succeed(&first, "");
    assert_eq!(rig.state(run), "failed");
    rig.retry(run).unwrap();
    assert_eq!(tasks_of(&rig.run_all(1)), ["s/shard-1"]);
}
