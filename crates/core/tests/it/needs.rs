//! Runs that wait for runs of other jobs, and runs that must succeed in time.

use duely_proto::RunId;
use duely_proto::time::SECOND;
use duely_proto::v1::RunState;
use duely_proto::wire::Ending;

use crate::rig::{DAY, HOUR, MINUTE, Rig, assert_has, delete, jobs_of, run_of, time};

/// The rig begins at noon on Monday, so `load` is first due in an hour and `report` in two.
fn nightly(report: &str) -> Rig {
    let jobs = format!(
        "jobs:
          - {{name: load, run: {{handler: noop}}, schedule: {{cron: '0 13 * * *'}}}}
          - {{name: page, run: {{handler: noop}}}}
          - {{name: report, run: {{handler: noop}}, needs: [{{job: load, same: day}}], {report}}}"
    );
    Rig::for_facts(&jobs, 4)
}

const AT_TWO: &str = "schedule: {cron: '0 14 * * *'}";

/// Skips to a second before the time, as an outage in which nothing fell due.
fn go_to(rig: &mut Rig, at: &str) {
    rig.fail_over(time(at) - rig.wall() - SECOND);
    rig.wait(2 * SECOND);
    rig.answer_from_history();
}

fn fail_load(rig: &mut Rig, at: &str) -> RunId {
    go_to(rig, at);
    let grant = rig.claim(1).unwrap();
    rig.end(&grant, Ending::Failed);
    run_of(&grant)
}

fn ids(rig: &mut Rig, job: &str) -> Vec<RunId> {
    rig.runs(job).iter().map(|run| RunId::parse(&run.id).unwrap()).collect()
}

#[test]
fn a_need_that_was_met_before_the_run_was_due_is_found_in_history() {
    let mut rig = nightly(AT_TWO);
    go_to(&mut rig, "2025-01-06T13:00:00Z");
    let load = rig.run_all(1).remove(0);
    go_to(&mut rig, "2025-01-06T14:00:00Z");
    assert_eq!(jobs_of(&rig.run_all(1)), ["report"]);
    assert_eq!(rig.runs("report")[0].upstream, [run_of(&load).to_string()]);
}

#[test]
fn a_retry_of_mondays_run_on_tuesday_meets_only_mondays_need() {
    let mut rig = nightly(AT_TWO);
    let mondays = fail_load(&mut rig, "2025-01-06T13:00:00Z");
    go_to(&mut rig, "2025-01-06T14:00:00Z");
    let tuesdays = fail_load(&mut rig, "2025-01-07T13:00:00Z");
    go_to(&mut rig, "2025-01-07T14:00:00Z");
    rig.retry(mondays).unwrap();
    assert_eq!(jobs_of(&rig.run_all(1)), ["load", "report"]);
    let reports = ids(&mut rig, "report");
    assert_eq!([rig.state(reports[0]), rig.state(reports[1])], ["succeeded", "queued"]);
    assert_has(&rig.explain(reports[1]).sentence, &[&tuesdays.to_string(), "failed"]);
}

#[test]
fn a_run_that_waits_for_its_needs_counts_as_queued() {
    let mut rig = nightly(AT_TWO);
    fail_load(&mut rig, "2025-01-06T13:00:00Z");
    go_to(&mut rig, "2025-01-06T14:00:00Z");
    let workload = rig.held_runs().count_as_queued(rig.workload());
    assert_eq!((&*workload[0].job, workload[0].scheduled, workload[0].queued), ("report", 0, 1));
}

#[test]
fn a_run_whose_upstream_job_is_gone_says_so() {
    let mut rig = nightly(AT_TWO);
    fail_load(&mut rig, "2025-01-06T13:00:00Z");
    go_to(&mut rig, "2025-01-06T14:00:00Z");
    rig.ask(delete("load")).unwrap();
    assert_has(&rig.explain("report").sentence, &["There is no job load"]);
}

#[test]
fn the_day_is_that_of_the_job_that_needs() {
    // In Tokyo, 13:00 UTC is 22:00 on Monday, and 16:00 UTC is 01:00 on Tuesday.
    let mut rig = nightly("schedule: {cron: '0 1 * * *', timezone: Asia/Tokyo}");
    go_to(&mut rig, "2025-01-06T13:00:00Z");
    rig.run_all(1);
    go_to(&mut rig, "2025-01-06T16:00:00Z");
    assert_eq!(rig.run_all(1), []);
    go_to(&mut rig, "2025-01-07T13:00:00Z");
    assert_eq!(jobs_of(&rig.run_all(1)), ["load", "report"]);
}

#[test]
fn a_run_whose_upstream_instant_was_skipped_says_so_and_ends_at_its_timeout() {
    let mut rig = nightly(&format!("{AT_TWO}, needs_timeout: 1h"));
    go_to(&mut rig, "2025-01-06T13:00:00Z");
    let never_ends = rig.claim(1).unwrap();
    go_to(&mut rig, "2025-01-06T14:00:00Z");
    go_to(&mut rig, "2025-01-07T13:00:00Z");
    go_to(&mut rig, "2025-01-07T14:00:00Z");
    rig.succeed(&never_ends, "");
    let tuesdays = ids(&mut rig, "report")[1];
    assert_has(&rig.explain(tuesdays).sentence, &["load", "skipped"]);
    go_to(&mut rig, "2025-01-07T14:59:57Z");
    assert_eq!(rig.state(tuesdays), "queued");
    rig.wait(3 * SECOND);
    let ended = rig.ended(tuesdays);
    assert_eq!(ended.state(), RunState::Missed);
    assert_has(&ended.reason, &["needs were not met within 1h", "skipped"]);
}

#[test]
fn a_rerun_replaces_the_days_waiting_run_and_is_due_on_that_day() {
    let mut rig = nightly(AT_TWO);
    fail_load(&mut rig, "2025-01-06T13:00:00Z");
    go_to(&mut rig, "2025-01-06T14:00:00Z");
    go_to(&mut rig, "2025-01-07T09:00:00Z");
    let old = ids(&mut rig, "report")[0];
    assert_has(&rig.rerun("load", "2025-01-06", true)[1].note, &["replaces", &old.to_string()]);
    assert_eq!((rig.pending(), rig.state(old)), (1, "queued"));

    rig.rerun("load", "2025-01-06", false);
    let grants = rig.run_all(1);
    assert_eq!((jobs_of(&grants), rig.state(old)), (vec!["load", "report"], "cancelled"));
    let first = time("2025-01-06T13:00:00Z");
    assert_eq!([grants[0].due_us, grants[1].due_us], [first, first + HOUR]);
}

#[test]
fn on_late_fires_once_for_a_run_that_never_started() {
    let mut rig = nightly(&format!("{AT_TWO}, deadline: 30m, on_late: {{job: page}}"));
    let load = fail_load(&mut rig, "2025-01-06T13:00:00Z");
    go_to(&mut rig, "2025-01-06T14:00:00Z");
    rig.fail_over(29 * MINUTE);
    assert_eq!(rig.run_all(1), []);
    rig.fail_over(2 * MINUTE);
    rig.wait(SECOND);
    assert_eq!(jobs_of(&rig.run_all(1)), ["page"]);
    rig.fail_over(DAY / 4);
    rig.retry(load).unwrap();
    assert_eq!(jobs_of(&rig.run_all(1)), ["load", "report"]);
    assert!(rig.runs("report")[0].late);
}
