//! Running a schedule's past instants.

use duely_core::{Command, Reply};
use duely_proto::time::{Micros, SECOND, timestamp};
use duely_proto::v1::{BackfillRequest, Namespace, RerunRequest, Trigger};

use crate::rig::{HOUR, Rig, assert_has, time};

const YEARS: [&str; 4] =
    ["2020-01-01T00:00Z", "2021-01-01T00:00Z", "2022-01-01T00:00Z", "2023-01-01T00:00Z"];

fn scheduled(schedule: &str) -> Rig {
    let job = format!("{{name: j, run: {{handler: noop}}, schedule: {{{schedule}}}}}");
    Rig::with(&job).and_workers(1, 8)
}

fn range(from: &str, to: &str) -> BackfillRequest {
    let (from, to) = (Some(timestamp(time(from))), Some(timestamp(time(to))));
    BackfillRequest { name: "j".into(), from, to, ..<_>::default() }
}

fn days(first: &str, last: &str) -> BackfillRequest {
    let (first_day, last_day) = (first.into(), last.into());
    BackfillRequest { name: "j".into(), first_day, last_day, ..<_>::default() }
}

/// The instants that a dry run lists.
fn planned(rig: &mut Rig, request: BackfillRequest) -> Vec<i64> {
    let answer = rig.backfill(BackfillRequest { dry_run: true, ..request }).unwrap();
    assert_eq!(
        (answer.count as usize, answer.runs.len(), rig.pending()),
        (answer.instants.len(), 0, 0)
    );
    answer.instants.iter().map(|instant| instant.due.micros()).collect()
}

#[test]
fn a_backfill_runs_each_instant_of_its_range_in_order_and_one_at_a_time_across_failovers() {
    let mut rig = scheduled("cron: 0 0 1 1 *");
    assert_eq!(planned(&mut rig, range(YEARS[0], YEARS[3])), YEARS.map(time));
    let answer = rig.backfill(range(YEARS[0], YEARS[3])).unwrap();
    assert_eq!((answer.count, answer.runs.len()), (4, 4));
    assert_has(&rig.explain(&answer.runs[3]).sentence, &["r-1", "the backfill is paced"]);
    for year in YEARS {
        let grants = rig.claim_all(1);
        assert_eq!((grants.len(), grants[0].due_us), (1, time(year)));
        rig.fail_over(SECOND);
        rig.succeed(&grants[0], "");
    }
    assert!(rig.finished().iter().all(|run| run.trigger() == Trigger::Backfill));
}

#[test]
fn parallel_sets_the_pace_and_the_schedule_goes_on_beside_it() {
    let mut rig = scheduled("cron: '* * * * *'");
    let request =
        BackfillRequest { parallel: 3, ..range("2025-01-01T00:00Z", "2025-01-01T00:09Z") };
    assert_eq!(rig.backfill(request).unwrap().count, 10);
    let grants = rig.claim_all(1);
    assert_eq!(grants.len(), 3);
    rig.succeed(&grants[1], "");
    assert_eq!(rig.claim_all(1).len(), 1);
    rig.wait(60 * SECOND);
    assert_eq!(Vec::from_iter(rig.claim_all(1).iter().map(|grant| grant.due_us)), [rig.wall()]);
}

#[test]
fn days_are_whole_days_in_the_jobs_zone_and_today_ends_now() {
    let mut rig = scheduled("cron: '0 2,23 * * *', timezone: Asia/Shanghai");
    let instants = ["2025-01-04T18:00Z", "2025-01-05T15:00Z", "2025-01-05T18:00Z"].map(time);
    assert_eq!(planned(&mut rig, days("2025-01-05", "")), instants[..2]);
    assert_eq!(planned(&mut rig, days("2025-01-05", "2025-01-06")), instants);
}

#[test]
fn the_grid_of_every_is_carried_back_before_the_job_existed() {
    let mut rig = scheduled("every: 5h");
    let created = rig.wall();
    let instants = planned(&mut rig, range("2025-01-06T00:00Z", "2025-01-06T11:00Z"));
    assert_eq!(instants, [created - 10 * HOUR, created - 5 * HOUR]);
}

#[test]
fn a_backfill_that_cannot_be_done_is_refused_whole() {
    let mut rig = scheduled("cron: '* * * * *'");
    rig.set_quotas(Namespace { max_pending_runs: 100, ..<_>::default() });
    for (request, cause) in [
        (range("2020-01-01T00:00Z", "2025-01-01T00:00Z"), "over 10000 instants"),
        (range("2025-01-06T00:00Z", "2025-01-07T00:00Z"), "in the future"),
        (range("2025-01-02T00:00Z", "2025-01-01T00:00Z"), "not later than"),
        (days("2025-01-02", "2025-01-01"), "before the first day"),
        (days("12/01/2024", ""), "is not a day"),
        (days("2025-01-01", ""), "quota of 100 pending runs"),
    ] {
        assert_has(&rig.backfill(request).unwrap_err().message, &[cause]);
    }
    rig.apply("{name: j, run: {handler: noop}}");
    assert_has(&rig.backfill(days("2025-01-01", "")).unwrap_err().message, &["no schedule"]);
    assert_eq!(rig.pending(), 0);
}

#[test]
fn a_rerun_replaces_each_waiting_run_of_an_instant_whatever_its_jitter() {
    let mut rig = Rig::new();
    rig.list_masters(&[]);
    rig.apply(
        "
- {name: up, run: {handler: noop}}
- {name: j, run: {handler: noop}, needs: [up], schedule: {cron: 0 13 * * *, jitter: 30m}}
",
    );
    rig.wait(2 * HOUR);
    assert!(rig.runs("j")[0].due.micros() > time("2025-01-06T13:00Z"));
    assert_eq!(rig.backfill(days("2025-01-06", "")).unwrap().count, 1);

    let request = RerunRequest { job: "up".into(), day: "2025-01-06".into(), ..<_>::default() };
    let Ok(Reply::Rerun(plan)) = rig.ask(Command::Rerun(request)) else { panic!("no plan") };
    assert_eq!(plan.runs[1].note, "it replaces r-1 and 1 more, which wait for their needs");
    let going = rig.runs("j").into_iter().filter(|run| run.state().word() != "cancelled");
    assert_eq!(Vec::from_iter(going.map(|run| run.id)), [plan.runs[1].id.clone()]);
}
