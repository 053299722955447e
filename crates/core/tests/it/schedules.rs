//! Each instant is accounted for once, whatever the clock, the masters and the operators do.

use duely_core::Command;
use duely_proto::store::{JobPut, event};
use duely_proto::time::{MILLI, SECOND, timestamp};
use duely_proto::v1::{ChangeAction, JobVersion, PauseRequest, RunState};

use crate::rig::{HOUR, MINUTE, Rig};

fn job(rest: &str) -> String {
    format!("{{name: j, run: {{handler: noop}}, {rest}}}")
}

fn working(rest: &str) -> Rig {
    let mut rig = Rig::with(&job(rest));
    rig.join(1, 8);
    rig
}

#[test]
fn a_run_is_never_granted_before_its_instant() {
    let mut rig = working("schedule: {every: 10s}");
    rig.wait(10 * SECOND - 1);
    assert!(rig.claim(1).is_none());
    rig.wait(1);
    assert_eq!(rig.claim(1).unwrap().due_us, rig.wall());
}

#[test]
fn three_days_of_downtime_give_one_record_one_late_run_and_then_normal_firing() {
    let mut rig = working("schedule: {cron: '* * * * *'}, overlap: allow");
    rig.fail_over(72 * HOUR + 30 * SECOND);
    rig.work(1, MINUTE);
    let expected =
        ["12:01:00 missed x4318", "11:59:00 succeeded", "12:00:00 succeeded", "12:01:00 succeeded"];
    assert_eq!(rig.transcript(), expected);
}

#[test]
fn misfire_all_runs_a_bounded_number_one_after_another_and_skip_runs_none() {
    let mut rig = working("schedule: {cron: '0 * * * *'}, misfire: all");
    rig.fail_over(150 * HOUR + 10 * MINUTE);
    assert_eq!(rig.claim_all(1).len(), 1);
    assert_eq!(rig.transcript(), ["13:00:00 missed x50"]);
    assert_eq!(rig.pending(), 100);

    let mut rig = working("schedule: {cron: '0 * * * *'}, misfire: skip");
    rig.fail_over(3 * HOUR + 10 * MINUTE);
    assert_eq!(
        (rig.transcript(), rig.why("j")),
        (vec!["13:00:00 missed x3".into()], "misfire".into())
    );
}

#[test]
fn a_clock_that_steps_forward_misfires_and_one_that_steps_back_repeats_nothing() {
    let mut rig = working("schedule: {every: 10m}");
    rig.step_clock(2 * HOUR + 5 * MINUTE);
    rig.work(1, SECOND);
    assert_eq!(rig.transcript(), ["12:10:00 missed x11", "14:00:00 succeeded"]);

    let mut rig = working("schedule: {every: 2s}");
    rig.work(1, 5 * SECOND);
    rig.step_clock(-5 * SECOND);
    rig.work(1, 6 * SECOND);
    assert_eq!(
        rig.transcript(),
        ["12:00:02 succeeded", "12:00:04 succeeded", "12:00:06 succeeded"]
    );
}

#[test]
fn the_anchor_holds_while_masters_restart() {
    let mut rig = working("schedule: {every: 1h}");
    for _ in 0..7 {
        rig.fail_over(20 * MINUTE - 270 * MILLI);
        rig.work(1, 250 * MILLI);
    }
    assert_eq!(rig.transcript(), ["13:00:00 succeeded", "14:00:00 succeeded"]);
}

#[test]
fn neither_a_pause_over_its_time_nor_an_edit_to_earlier_today_fires_a_job() {
    let mut rig = working("schedule: {cron: '1 12 * * *'}");
    let request = PauseRequest { name: "j".into(), ..PauseRequest::default() };
    rig.ask(Command::PauseJob(request.clone())).unwrap();
    rig.work(1, 90 * SECOND);
    assert_eq!(rig.why("j"), "paused");
    rig.ask(Command::ResumeJob(request)).unwrap();
    rig.apply(&job("schedule: {cron: '0,1 11,12 * * *'}"));
    rig.work(1, SECOND);
    assert_eq!(rig.transcript(), ["12:01:00 skipped"]);
}

#[test]
fn applying_a_job_again_as_it_falls_due_changes_nothing() {
    let mut rig = working("schedule: {every: 2s}");
    rig.wait(2 * SECOND - 1);
    rig.step_clock(1);
    let change = &rig.apply(&job("schedule: {every: 2s}"))[0];
    assert_eq!((change.action(), change.version), (ChangeAction::Unchanged, 1));
    rig.work(1, SECOND);
    assert_eq!(rig.transcript(), ["12:00:02 succeeded"]);
}

#[test]
fn an_hour_without_a_worker_leaves_a_bounded_backlog_and_few_records() {
    let mut rig = Rig::with(&job("schedule: {every: 1s}, overlap: allow"));
    rig.wait(HOUR);
    assert_eq!((rig.pending(), rig.why("j")), (1_000, "no_worker".into()));
    let skipped = rig.finished();
    assert!(skipped.iter().all(|run| run.state() == RunState::Skipped));
    assert_eq!((skipped.len(), skipped.iter().map(|run| run.instants).sum()), (11, 2_600u64));
    rig.join(1, 1);
    assert_eq!(rig.claim(1).unwrap().number, 1);
}

#[test]
fn after_last_counts_from_the_end_of_the_run() {
    let mut rig = working("schedule: {after_last: 5s}");
    rig.wait(3 * SECOND);
    rig.work(1, 7 * SECOND);
    assert_eq!(rig.transcript(), ["12:00:00 succeeded", "12:00:08 succeeded"]);
}

#[test]
fn a_zone_that_this_master_does_not_know_breaks_only_its_own_job() {
    let mut rig = working("schedule: {every: 2s}");
    let mut spec = duely_spec::parse(
        "f",
        b"{name: far, run: {handler: noop}, schedule: {cron: '* * * * * *'}}",
    )
    .unwrap()
    .jobs
    .remove(0);
    spec.schedule.as_mut().unwrap().timezone = "Mars/Olympus".into();
    let version = JobVersion {
        version: 1,
        spec: Some(spec),
        time: Some(timestamp(rig.wall())),
        ..<_>::default()
    };
    let put =
        JobPut { id: 9, namespace: "default".into(), version: Some(version), ..<_>::default() };
    rig.forge(vec![event::Kind::JobPut(Box::new(put))]);
    rig.alive.clear();
    rig.fail_over(0);
    rig.join(1, 8);
    rig.work(1, 2 * SECOND);
    assert_eq!(
        (rig.why("far"), rig.transcript()),
        ("broken".into(), vec!["12:00:02 succeeded".into()])
    );
    assert_eq!(rig.findings()[0], "Error broken job far");
}

#[test]
fn an_edit_keeps_an_instant_that_is_still_waiting_out_its_jitter() {
    let schedule = |end| format!("schedule: {{cron: '1 12 * * *', jitter: 30m, end: {end}}}");
    let mut rig = working(&schedule("2030-01-01T00:00:00Z"));
    let jitter = duely_spec::jitter("default", "j", 30 * MINUTE);
    rig.fail_over(MINUTE + jitter / 2);
    rig.apply(&job(&schedule("2031-01-01T00:00:00Z")));
    rig.fail_over(jitter / 2 + SECOND);
    assert_eq!(rig.claim_all(1).len(), 1);
}

#[test]
fn an_edit_during_a_long_catch_up_accounts_for_every_instant() {
    let mut rig = working("schedule: {every: 10ms}, overlap: allow");
    rig.step_clock(5 * SECOND);
    rig.apply(&job("overlap: allow"));
    assert_eq!(rig.pending(), 500);
}

#[test]
fn misfire_all_runs_instants_that_are_only_a_little_late_in_turn() {
    let mut rig = Rig::with(
        "{name: j, run: {handler: noop}, schedule: {cron: '*/2 * * * * *'}, misfire: all}",
    );
    rig.join(1, 8);
    rig.fail_over(10 * SECOND);
    for _ in 0..5 {
        let grants = rig.claim_all(1);
        assert_eq!(grants.len(), 1);
        rig.succeed(&grants[0], "");
    }
    let seconds = ["02", "04", "06", "08", "10"];
    assert_eq!(rig.transcript(), seconds.map(|second| format!("12:00:{second} succeeded")));
}
