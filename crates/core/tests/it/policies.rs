//! Kinds of schedule, calendars, and the policies for misfires, overlaps and expiry.

use duely_core::Command;
use duely_proto::time::{MILLI, Micros, SECOND};
use duely_proto::v1::{Run, RunState};
use duely_proto::wire::Ending;

use crate::rig::{DAY, HOUR, Rig, assert_has, pause, time};

fn job(name: &str, schedule: &str, more: &str) -> String {
    format!("- {{name: {name}, schedule: {{{schedule}}}, run: {{handler: noop}}, {more}}}\n")
}

fn every_second(more: &str) -> Rig {
    Rig::with(&job("j", "every: 1s", more)).and_workers(1, 8)
}

fn in_state(rig: &mut Rig, job: &str, state: RunState) -> Vec<Run> {
    rig.runs(job).into_iter().filter(|run| run.state() == state).collect()
}

/// When each of the job's runs that succeeded was due.
fn fired(rig: &mut Rig, job: &str) -> Vec<i64> {
    in_state(rig, job, RunState::Succeeded).iter().map(|run| run.due.micros()).collect()
}

/// Each second from the first until now is one run, or is in one record.
#[track_caller]
fn assert_accounted_once(rig: &mut Rig) {
    let mut next = time("2025-01-06T12:00:01Z");
    for run in rig.runs("j") {
        assert_eq!(run.due.micros(), next, "{run:?}");
        next += run.instants.max(1) as i64 * SECOND;
    }
    assert!(next > rig.wall());
}

#[test]
fn each_kind_of_schedule_fires_at_its_instants() {
    let window = "start: 2025-01-06T12:00:05Z, end: 2025-01-06T12:00:07Z";
    let windowed = |name, kind| job(name, &format!("{kind}, {window}"), "overlap: allow");
    let jobs = [
        windowed("cron", "cron: '* * * * * *', timezone: Asia/Kathmandu"),
        windowed("quartz", "quartz: '* * * ? * *'"),
        windowed("every", "every: 1s"),
        windowed("jitter", "every: 1s, jitter: 900ms"),
        job("at", "at: 2025-01-06T12:00:05Z", ""),
    ];
    let mut rig = Rig::with(&jobs.concat()).and_workers(1, 8);
    let instants = [5, 6, 7].map(|seconds| rig.wall() + seconds * SECOND);
    rig.work(1, 10 * SECOND);
    for job in ["cron", "quartz", "every"] {
        assert_eq!(fired(&mut rig, job), instants, "{job}");
        assert_eq!(rig.why(job), "schedule_finished");
    }
    assert_eq!(fired(&mut rig, "at"), instants[..1]);
    let jittered = fired(&mut rig, "jitter");
    let offset = jittered[0] - instants[0];
    assert!((MILLI..900 * MILLI).contains(&offset), "{offset}");
    assert_eq!(jittered, instants.map(|instant| instant + offset));
}

#[test]
fn after_last_rests_between_the_end_of_one_run_and_the_next() {
    let mut rig = Rig::with(&job("j", "after_last: 300ms", "")).and_workers(1, 8);
    for _ in 0..3 {
        rig.wait(300 * MILLI);
        let grant = rig.claim(1).unwrap();
        rig.wait(700 * MILLI);
        rig.succeed(&grant, "");
    }
    let runs = rig.runs("j");
    let rests = runs.windows(2).map(|pair| pair[1].due.micros() - pair[0].ended.micros());
    assert_eq!(Vec::from_iter(rests), [300 * MILLI; 2]);
}

#[test]
fn a_finite_schedule_runs_once_across_restarts_and_is_then_finished() {
    let mut rig =
        Rig::with(&job("j", "at: 2025-01-06T12:00:05Z", "misfire_after: 1h")).and_workers(1, 8);
    for _ in 0..2 {
        rig.fail_over(6 * SECOND);
        rig.work(1, SECOND);
    }
    assert_eq!(rig.transcript(), ["12:00:05 succeeded"]);
    assert_eq!((rig.pending(), rig.job("j").next), (0, Vec::new()));
}

#[test]
fn every_instant_runs_once_while_the_master_restarts_more_often_than_the_job_runs() {
    let mut rig =
        Rig::with(&job("j", "every: 5s", "overlap: allow, misfire_after: 1h")).and_workers(1, 8);
    let applied = rig.wall();
    for _ in 0..7 {
        rig.fail_over(SECOND);
        rig.work(1, 1500 * MILLI);
    }
    assert_eq!(fired(&mut rig, "j"), [5, 10, 15].map(|seconds| applied + seconds * SECOND));
    assert!(rig.runs("j").iter().all(|run| run.started.micros() >= run.due.micros()));
    assert_eq!(rig.runs("j").len(), 3);
}

#[test]
fn a_calendar_removes_days_adds_working_days_and_is_followed_when_it_changes() {
    let calendars = "calendars:
- {name: closed, exclude_weekdays: [mon, tue, wed, thu, fri, sat, sun], include_dates: [2098-03-01]}
- {name: office, exclude_weekdays: [sat, sun], exclude_dates: [2025-01-08, 2025-01-09],
   include_dates: [2025-01-12]}";
    let daily = job("daily", "cron: 0 9 * * *, timezone: Asia/Shanghai, calendar: office", "");
    let often = job("often", "every: 1s, calendar: closed", "");
    let mut rig = Rig::with(&format!("{calendars}\njobs:\n{daily}{often}")).and_workers(1, 8);
    let next: Vec<_> = rig.job("daily").next.iter().map(Micros::micros).collect();
    assert_eq!(next[..3], ["07", "10", "12"].map(|day| time(&format!("2025-01-{day}T01:00Z"))));
    rig.work(1, 3 * SECOND);
    assert_eq!((rig.why("often"), rig.runs("often")), ("calendar".into(), Vec::new()));
    rig.apply("calendars: [{name: closed}]");
    rig.work(1, SECOND);
    assert_eq!(rig.transcript(), ["12:00:04 succeeded"]);
}

#[test]
fn after_downtime_the_misfire_policy_decides_and_every_instant_is_on_record() {
    // The instants from 12:00:03 to 12:00:22 are found over 10 s late.
    for (policy, missed) in [("skip", &[20][..]), ("once", &[19]), ("all", &[])] {
        let mut rig =
            every_second(&format!("overlap: allow, misfire: {policy}, misfire_after: 10s"));
        rig.work(1, 2 * SECOND);
        rig.fail_over(30 * SECOND + 480 * MILLI);
        rig.work(1, 2 * SECOND);
        assert_accounted_once(&mut rig);
        let records = in_state(&mut rig, "j", RunState::Missed);
        assert_eq!(Vec::from_iter(records.iter().map(|record| record.instants)), missed);
        records.iter().for_each(|record| assert_has(&record.reason, &["more than 10s late"]));
        assert_eq!(fired(&mut rig, "j").len() as u64, 34 - missed.iter().sum::<u64>());
    }
}

#[test]
fn overlap_skip_puts_the_instants_that_pass_during_a_run_on_record() {
    let mut rig = every_second("overlap: skip");
    rig.wait(SECOND);
    let first = rig.claim(1).unwrap();
    rig.wait(2 * SECOND);
    assert_eq!((rig.claim(1), rig.why("j")), (None, "overlap".into()));
    rig.succeed(&first, "");
    rig.work(1, SECOND);
    assert_eq!(
        rig.transcript(),
        ["12:00:01 succeeded", "12:00:02 skipped", "12:00:03 skipped", "12:00:04 succeeded"]
    );
    assert_has(&rig.runs("j")[1].reason, &["overlap", "r-1"]);
    assert_accounted_once(&mut rig);
}

#[test]
fn overlap_queue_runs_every_instant_in_order_and_one_at_a_time() {
    let mut rig = every_second("overlap: queue");
    let applied = rig.wall();
    rig.wait(4 * SECOND);
    rig.fail_over(0);
    assert_eq!(in_state(&mut rig, "j", RunState::Queued).len(), 4);
    assert_eq!(rig.why("r-4"), "overlap");
    for second in 1..=4 {
        let grants = rig.claim_all(1);
        assert_eq!((grants.len(), grants[0].due_us), (1, applied + second * SECOND));
        rig.succeed(&grants[0], "");
    }
    assert_eq!(fired(&mut rig, "j").len(), 4);
    assert_accounted_once(&mut rig);
}

#[test]
fn overlap_replace_stops_the_earlier_run_and_waits_for_its_end() {
    let mut rig = every_second("overlap: replace");
    rig.wait(SECOND);
    for _ in 0..2 {
        let earlier = rig.claim(1).unwrap();
        rig.wait(SECOND + 100 * MILLI);
        assert_eq!((rig.kill_orders(), rig.claim(1)), (vec![earlier.claim], None));
        rig.end(&earlier, Ending::Killed);
    }
    assert_eq!(rig.transcript(), ["12:00:01 cancelled", "12:00:02 cancelled"]);
    assert_has(&rig.finished()[0].reason, &["replaced by the run due at 2025-01-06T12:00:02"]);
}

#[test]
fn with_no_worker_one_run_waits_and_a_run_that_expires_says_why() {
    let mut rig = Rig::with(&job("tick", "every: 1s", "retry: {attempts: 2}"));
    rig.apply("{name: notice, expires: 300ms, run: {handler: noop}}");
    let notice = rig.submit("notice", &[]);
    rig.wait(5 * SECOND);
    assert_eq!(rig.state(notice), "missed");
    assert_has(&rig.ended(notice).reason, &["not started within 300ms", "no worker"]);
    assert_eq!((rig.pending(), rig.why("tick")), (1, "no_worker".into()));
    rig.join(1, 8);
    let [grant] = &rig.run_all(1)[..] else { panic!("one run waits") };
    assert_eq!((&*grant.job, grant.number), ("tick", 1));
}

#[test]
fn after_a_resume_or_an_edit_the_next_instant_is_one_that_has_not_passed() {
    let jobs = job("paused", "cron: 5 0 12 * * *", "") + &job("edited", "cron: 5 0 13 * * *", "");
    let mut rig = Rig::with(&jobs).and_workers(1, 8);
    let instant = rig.wall() + 5 * SECOND;
    rig.ask(Command::PauseJob(pause("paused", "database upgrade"))).unwrap();
    assert_has(&rig.explain("paused").sentence, &["paused", "database upgrade"]);
    rig.fail_over(HOUR / 2);
    rig.ask(Command::ResumeJob(pause("paused", ""))).unwrap();
    rig.apply(&job("edited", "cron: 5 0 12 * * *", ""));
    rig.work(1, SECOND);
    assert_eq!(rig.transcript(), ["12:00:05 skipped"]);
    for job in ["paused", "edited"] {
        assert_eq!(rig.job(job).next[0].micros(), instant + DAY, "{job}");
    }
}
