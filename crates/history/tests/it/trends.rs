use std::time::Duration;

use duely_history::{Error, History, Present, Settings};
use duely_proto::TaskId;
use duely_proto::store::event::Kind;
use duely_proto::store::{
    AttemptDetached, JobRenamed, JobsRenamed, RestoreDropped, WorkerServed, WorkerSlotsSet,
};
use duely_proto::time::{Micros, duration, timestamp};
use duely_proto::v1::{
    Attempt, AttemptState, GetTrendsRequest, GetTrendsResponse, RunState, Trend,
};
use duely_proto::wire::WorkerInfo;

use crate::backups::{staged, write};
use crate::rig::*;

const DAY: i64 = 24 * HOUR;
const MS: i64 = 1_000;

async fn month() -> Rig {
    let run_retention = Duration::from_micros(30 * DAY as u64);
    Rig::with(Settings { run_retention, ..Settings::default() }).await
}

/// The start of an interval of every length, two to three days ago.
fn origin() -> i64 {
    now() / DAY * DAY - 2 * DAY
}

fn timed(id: u64, job: &str, started: i64, late: i64, took: i64) -> Attempt {
    let [due, ended, started] = [-late, took, 0].map(|after| Some(timestamp(started + after)));
    Attempt { job: job.into(), due, started, ended, ..attempt(id, 1, AttemptState::Succeeded) }
}

fn whole(attempt: Attempt) -> [Kind; 2] {
    let mut run = run(0, RunState::Succeeded);
    (run.id, run.job) = (attempt.run.clone(), attempt.job.clone());
    [settled(TaskId(0), attempt), ended(run)]
}

fn joined(id: u64, name: &str, slots: u32) -> Kind {
    let (name, namespace, queue) = (name.into(), "default".into(), "default".into());
    Kind::WorkerJoined(WorkerInfo { id, name, namespace, queue, slots, ..<_>::default() })
}

async fn ask_with(history: &History, of: (&str, &str, i64), at: Present) -> GetTrendsResponse {
    let (by, name, window) = (of.0.into(), of.1.into(), Some(duration(of.2)));
    history.trends(GetTrendsRequest { by, name, window, ..<_>::default() }, at).await.unwrap()
}

async fn ask(rig: &Rig, by: &str, name: &str, window: i64) -> GetTrendsResponse {
    ask_with(&rig.history, (by, name, window), Present { now: now(), ..<_>::default() }).await
}

fn at(answer: &GetTrendsResponse, time: i64) -> &Trend {
    answer.points.iter().find(|point| point.time.micros() == time).unwrap()
}

fn rows_of(rig: &Rig, table: &str) -> i64 {
    let db = rusqlite::Connection::open(rig.index().join("runs.db")).unwrap();
    db.query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0)).unwrap()
}

async fn folded(rig: &Rig) {
    rig.settle().await;
    eventually("the log to be folded", async || rows_of(rig, "trend_log") == 0).await;
}

#[tokio::test]
async fn trends_are_the_same_after_a_restart_a_rebuild_an_upgrade_and_a_restore() {
    let (mut rig, origin) = (month().await, origin());
    rig.write(origin, [joined(1, "w1", 2)]).await;
    let quick = (1..=100).map(|id| timed(id, "quick", origin + MS, id as i64 * MS, 50 * MS));
    let failed =
        Attempt { state: AttemptState::TimedOut.into(), ..timed(101, "slow", origin, 0, HOUR / 2) };
    rig.write(origin + HOUR, quick.chain([failed]).flat_map(whole)).await;
    rig.write(origin + HOUR, [Kind::WorkerLeft(1)]).await;
    folded(&rig).await;
    // This one is still in the log, as a rule.
    rig.commit(whole(timed(102, "quick", now(), 0, 0))).await;

    let present = Present { now: now(), ..<_>::default() };
    let figures =
        async |rig: &Rig, by| ask_with(&rig.history, (by, "", 7 * DAY), present.clone()).await;
    let (jobs, workers) = (figures(&rig, "job").await, figures(&rig, "worker").await);
    let rows = Vec::from_iter(jobs.rows.iter().map(|it| (&it.name[..], it.succeeded, it.failed)));
    assert_eq!(rows, [("slow", 0, 1), ("quick", 101, 0)]);
    let quick = ask(&rig, "job", "quick", 30 * DAY).await;
    let (lateness, took) = at(&quick, origin).lateness.zip(at(&quick, origin).duration).unwrap();
    assert!((lateness.p50_ms - 50.0).abs() < 1.0 && (lateness.p99_ms - 99.0).abs() < 2.0);
    assert_eq!((lateness.count, lateness.max_ms, took.max_ms), (100, 100.0, 50.0));
    assert_eq!(at(&workers, origin).load.unwrap().round(), 25.0);

    rig.restart().await;
    rig.settle().await;
    assert_eq!(figures(&rig, "job").await, jobs);

    rig.history.stop().await;
    let db = rusqlite::Connection::open(rig.index().join("runs.db")).unwrap();
    db.execute_batch("DROP TABLE trends; DROP TABLE trend_log; DROP TABLE trend_fill").unwrap();
    drop(db);
    rig.restart().await;
    eventually("old rows to be counted", async || figures(&rig, "job").await == jobs).await;

    rig.history.stop().await;
    std::fs::remove_dir_all(rig.index()).unwrap();
    rig.restart().await;
    rig.settle().await;
    assert_eq!(figures(&rig, "worker").await, workers);

    let (records, mut target) = (write(&rig, rig.history.export().await.unwrap()), month().await);
    target.commit(staged(records)).await;
    assert_eq!(figures(&target, "job").await, jobs);
    assert_eq!(figures(&target, "worker").await, workers);
    target.commit([Kind::RestoreDropped(RestoreDropped { floor: 0 })]).await;
    assert_eq!(figures(&target, "worker").await.rows, []);

    let jobs = vec![JobRenamed { from: "quick".into(), to: "slow".into(), ..<_>::default() }];
    rig.commit([Kind::JobsRenamed(JobsRenamed { namespace: "default".into(), jobs })]).await;
    let [merged] = &figures(&rig, "job").await.rows[..] else { panic!("the old name is left") };
    assert_eq!((&merged.name[..], merged.succeeded, merged.failed), ("slow", 101, 1));
    rig.commit([Kind::NamespaceDeleted("default".into())]).await;
    assert_eq!(figures(&rig, "worker").await.rows, []);
}

#[tokio::test]
async fn load_follows_long_attempts_changes_of_slots_and_what_is_still_running() {
    let (mut rig, origin) = (month().await, origin());
    let hour = |number: i64| origin + number * HOUR;
    rig.write(origin, [joined(1, "w1", 2)]).await;
    let detached = AttemptDetached { run: 2, leaves_worker: true, ..<_>::default() };
    rig.write(origin, [Kind::AttemptDetached(detached)]).await;
    rig.write(hour(2), [Kind::WorkerSlotsSet(WorkerSlotsSet { worker: 1, slots: 4 })]).await;
    rig.settle().await;
    rig.restart().await;
    let long = (1..=2).map(|id| timed(id, "long", origin + HOUR / 2, 0, 3 * HOUR));
    rig.write(hour(4), long.flat_map(whole)).await;
    let served = |id, name: &str, since_us, until_us| {
        let (name, namespace, queue) = (name.into(), "default".into(), "other".into());
        WorkerServed { id, name, namespace, queue, slots: 10, since_us, until_us }
    };
    // The first is known already. The index has not seen the second join, nor the third.
    let leaving = [served(1, "w1", origin, hour(4)), served(2, "w2", origin, hour(4))];
    rig.write(
        hour(4),
        leaving.map(Kind::WorkerServed).into_iter().chain([1, 2].map(Kind::WorkerLeft)),
    )
    .await;
    folded(&rig).await;
    let running = Attempt {
        state: AttemptState::Running.into(),
        worker: "w3".into(),
        queue: "other".into(),
        ended: None,
        ..timed(3, "long", hour(5), 0, 0)
    };
    let workers = vec![served(3, "w3", hour(4), now())];
    let present = Present { now: workers[0].until_us, running: vec![running], workers };
    let loads = async |by, name| {
        let answer = ask_with(&rig.history, (by, name, 7 * DAY), present.clone()).await;
        [0, 1, 2, 3, 4, 5].map(|number| at(&answer, hour(number)).load.unwrap_or(-1.0))
    };
    assert_eq!(loads("worker", "w1").await, [25.0, 50.0, 25.0, 12.5, -1.0, -1.0]);
    assert_eq!(loads("queue", "default").await, loads("worker", "w1").await);
    assert_eq!(loads("queue", "other").await, [0.0, 0.0, 0.0, 0.0, 0.0, 10.0]);
    let job = ask(&rig, "job", "long", 7 * DAY).await;
    assert_eq!([2, 3].map(|number| at(&job, hour(number)).succeeded), [0, 2]);
}

#[tokio::test]
async fn many_jobs_take_bounded_room_and_each_still_has_its_own_trend() {
    let (mut rig, origin) = (month().await, origin());
    let job = |id| timed(id, &format!("job-{id:04}"), origin, id as i64 * MS, MS);
    rig.write(origin + MS, (1..=1200).map(job).flat_map(whole)).await;
    folded(&rig).await;
    assert!(rows_of(&rig, "trends") <= 3 * 503);
    let all = ask(&rig, "job", "", 7 * DAY).await;
    assert_eq!((all.total.unwrap().succeeded, all.rows.len(), all.more_rows), (1200, 100, 401));
    assert_eq!((&all.rows[0].name[..], all.rows[0].succeeded), ("(other)", 700));
    assert!(all.notes[0].starts_with("More than 500 jobs were active in 1 of the "));

    rig.commit(whole(Attempt { run: "r-1201".into(), ..job(1200) })).await;
    for (name, count, late) in [("job-0001", 1, 1.0), ("job-1200", 2, 1200.0)] {
        let one = ask(&rig, "job", name, 7 * DAY).await;
        let lateness = at(&one, origin).lateness.unwrap();
        assert_eq!((lateness.count, lateness.max_ms, one.notes.len()), (count, late, 0));
    }
}

#[tokio::test]
async fn trends_go_with_the_retention_and_a_bad_question_names_its_field() {
    let (mut rig, origin) = (Rig::new().await, origin());
    rig.write(origin, [joined(1, "w1", 2)]).await;
    rig.write(
        origin + MS,
        whole(timed(1, "old", origin, 0, MS)).into_iter().chain([Kind::WorkerLeft(1)]),
    )
    .await;
    rig.write(now() - HOUR, whole(timed(2, "new", now() - HOUR, 0, 0))).await;
    folded(&rig).await;
    let is_purged = async || (rows_of(&rig, "trends"), rows_of(&rig, "served")) == (9, 0);
    eventually("the purge", is_purged).await;
    let answer = ask(&rig, "", "", 30 * DAY).await;
    assert_eq!(answer.notes, ["The window is cut to the history's retention."]);
    assert_eq!((answer.rows.len(), answer.points.len()), (1, 25));

    let empty = GetTrendsRequest::default;
    for (field, request) in [
        ("by: ", GetTrendsRequest { by: "team".into(), ..empty() }),
        ("window: ", GetTrendsRequest { window: Some(duration(-HOUR)), ..empty() }),
        ("limit: ", GetTrendsRequest { limit: 1001, ..empty() }),
    ] {
        let refusal = rig.history.trends(request, Present::default()).await;
        assert!(matches!(refusal, Err(Error::Invalid(text)) if text.starts_with(field)));
    }
}
