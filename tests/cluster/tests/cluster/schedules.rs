//! When jobs fire: calendars, misfire, expiry, pause and backfill.

use duely_harness::{PATIENCE, eventually, now_ms};
use serde_json::{Value, json};

use crate::everyday::{
    add_worker, assert_has, duely, json, master_only, millis, rfc3339, runs, text, wait_runs,
    with_worker,
};

const HOUR: i64 = 3_600_000;
const DAY: i64 = 24 * HOUR;

fn noop(name: &str, schedule: &str, more: &str) -> String {
    format!("- {{name: {name}, schedule: {{{schedule}}}, run: {{handler: noop}}, {more}}}\n")
}

fn wait_until(time: i64) {
    eventually("the time to pass", PATIENCE, || now_ms() > time);
}

/// Has `prepare` set something up for a whole second in the near future, and gives that time. If a
/// loaded machine took too long, it starts over with a later one.
fn ahead_of_time(prepare: impl Fn(i64)) -> i64 {
    let times = [2, 8, 32].into_iter().map(|seconds| (now_ms() / 1000 + 1 + seconds) * 1000);
    times.inspect(|&time| prepare(time)).find(|&time| now_ms() < time).expect("time enough")
}

/// How many instants a run or a record stands for.
fn instants(run: &Value) -> i64 {
    run["instants"].as_i64().unwrap_or(0).max(1)
}

/// Each instant from the first to the last is one run, or is in one record.
#[track_caller]
fn assert_accounted_once(runs: &[Value], period: i64) {
    let mut next = millis(&runs[0]["due"]);
    for run in runs {
        assert_eq!(millis(&run["due"]), next, "{:#}", Value::from(runs));
        next += instants(run) * period;
    }
}

#[test]
fn a_calendar_removes_days_and_adds_working_days() {
    let cluster = with_worker();
    // 2098-03-01 is a Saturday.
    let closed = "{name: closed, exclude_weekdays: [mon, tue, wed, thu, fri, sat, sun], \
                  include_dates: [2098-03-01]}";
    let office = "{name: office, exclude_weekdays: [sat, sun], exclude_dates: [2098-03-04], \
                  include_dates: [2098-03-02]}";
    let daily = "cron: 0 9 * * *, timezone: Asia/Shanghai, start: 2098-03-01T00:00:00+08:00";
    cluster.apply(&format!(
        "calendars: [{closed}, {office}]\njobs:\n{}{}",
        noop("daily", &format!("{daily}, calendar: office"), ""),
        noop("often", "every: 100ms, calendar: closed", ""),
    ));
    let job = json(&cluster, "job get daily");
    let next = [0, 1, 2].map(|index| &text(&job["next"][index])[..13]);
    assert_eq!(next, ["2098-03-02T01", "2098-03-03T01", "2098-03-05T01"]);
    assert_eq!(json(&cluster, "why often")["cause"], "calendar");
    assert_eq!(runs(&cluster, "--state succeeded,queued,running"), [] as [Value; 0]);

    // The schedules that name a calendar follow its changes.
    cluster.apply("calendars: [{name: closed}]");
    wait_runs(&cluster, "--job often --state succeeded", 1);
}

#[test]
fn after_downtime_the_misfire_policy_decides_and_every_instant_is_on_record() {
    let cluster = with_worker();
    let job = |policy| {
        noop(
            policy,
            "every: 100ms",
            &format!("overlap: allow, misfire: {policy}, misfire_after: 1s"),
        )
    };
    cluster.apply(&["once", "skip", "all"].map(job).concat());
    wait_runs(&cluster, "--job all --state succeeded", 1);
    let master = cluster.node("m1");
    master.kill9();
    let down = now_ms();
    wait_until(down + 3000);
    master.restart();
    cluster.leader();

    let back = now_ms();
    let [once, skip, all] = ["once", "skip", "all"].map(|job| {
        eventually("normal firing", PATIENCE, || {
            !runs(&cluster, &format!("--job {job} --since {}", rfc3339(back))).is_empty()
        });
        duely(&cluster, &format!("job pause {job}")).ok();
        let runs = runs(&cluster, &format!("--job {job}"));
        assert_accounted_once(&runs, 100);
        runs
    });
    // These instants were more than a second old whenever the master came back.
    let in_outage = |runs: &[Value]| -> Vec<Value> {
        let last = |run: &Value| millis(&run["due"]) + (instants(run) - 1) * 100;
        let overlaps = |run: &&Value| last(run) > down + 200 && millis(&run["due"]) < down + 1800;
        runs.iter().filter(overlaps).cloned().collect()
    };
    for runs in [&once, &skip] {
        let [record] = &in_outage(runs)[..] else { panic!("one record: {:#?}", in_outage(runs)) };
        assert_eq!(record["state"], "missed");
        assert!(instants(record) >= 15 && !text(&record["reason"]).is_empty(), "{record:#}");
    }
    let caught_up = in_outage(&all);
    assert!(caught_up.len() >= 15 && caught_up.iter().all(|run| run["state"] != "missed"));
    // The jobs have the same instants, and `once` runs the last of those that `skip` misses.
    assert_eq!(instants(&in_outage(&once)[0]) + 1, instants(&in_outage(&skip)[0]));
}

#[test]
fn with_no_worker_the_backlog_is_bounded_and_late_runs_expire() {
    let cluster = master_only();
    cluster.apply(
        &(noop("tick", "every: 20ms", "retry: {attempts: 2}")
            + "- {name: notice, expires: 300ms, run: {shell: echo sent >> out}}"),
    );
    let expired = cluster.wait_state(&cluster.run("notice", &[]), "missed");
    assert_has(text(&expired["reason"]), &["not started within 300ms", "no worker"]);

    wait_runs(&cluster, "--job tick --state skipped", 1);
    let [waiting] = &runs(&cluster, "--job tick --state queued")[..] else { panic!("one waits") };
    assert_eq!(json(&cluster, "why tick")["cause"], "no_worker");

    add_worker(&cluster, "w1");
    assert_eq!(cluster.wait_state(text(&waiting["id"]), "succeeded")["attempt_count"], 1);
    assert_eq!(cluster.lines("out"), [""; 0]);
}

#[test]
fn neither_a_resume_nor_an_edit_fires_an_instant_that_has_passed() {
    let cluster = with_worker();
    let daily_at = |time: i64| {
        let second = time / 1000;
        format!("cron: '{} {} {} * * *'", second % 60, second / 60 % 60, second / 3600 % 24)
    };
    let soon = ahead_of_time(|soon| {
        cluster.apply(
            &(noop("paused", &daily_at(soon), "") + &noop("edited", &daily_at(soon + HOUR), "")),
        );
        cluster.duely(&["job", "pause", "paused", "--note", "database upgrade"]).ok();
    });
    assert_has(&duely(&cluster, "why paused").ok(), &["paused", "database upgrade"]);

    wait_until(soon + 1000);
    duely(&cluster, "job resume paused").ok();
    cluster.apply(&(noop("edited", &daily_at(soon), "") + &noop("witness", "every: 100ms", "")));
    wait_runs(&cluster, "--job witness --state succeeded", 2);
    for job in ["paused", "edited"] {
        let flags =
            format!("--job {job} --state queued,running,succeeded --since {}", rfc3339(soon));
        let fired = runs(&cluster, &flags);
        let next = millis(&json(&cluster, &format!("job get {job}"))["next"][0]);
        assert_eq!((fired, next), (vec![], soon + DAY), "{job}");
    }
}

#[test]
fn a_backfill_runs_each_instant_of_its_range_at_the_given_pace() {
    let cluster = with_worker();
    cluster.apply(
        "{name: report, schedule: {cron: 0 0 1 1 *}, \
         run: {shell: 'echo $DUELY_DUE_MS >> out; sleep 0.1; echo end >> out'}}",
    );
    let range = "job backfill report --from 2020-01-01 --to 2023-01-01";
    let plan = json(&cluster, &format!("{range} --dry-run"));
    assert_eq!((&plan["count"], &plan["runs"]), (&json!(4), &json!([])));
    assert_eq!(plan["instants"][3]["due"], "2023-01-01T00:00:00.000000Z");
    assert_eq!(json(&cluster, &format!("{range} --wait"))["count"], 4);
    let years = ["1577836800000", "1609459200000", "1640995200000", "1672531200000"];
    assert_eq!(cluster.lines("out"), years.map(|due| [due, "end"]).concat());
    assert!(runs(&cluster, "").iter().all(|run| run["trigger"] == "backfill"));

    cluster.apply(&noop("minutely", "cron: '* * * * *'", ""));
    let too_many = duely(&cluster, "job backfill minutely --from 2020-01-01").fails(1);
    assert_has(&too_many, &["10000"]);
}
