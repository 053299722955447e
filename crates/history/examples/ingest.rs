//! Measures how fast history takes in single-task runs, answers about their trends, and purges them.
//!
//! `cargo run --release -p duely-history --example ingest [RUNS] [JOBS] [DAYS]`
//!
//! The runs are shared among the jobs, and spread over the days before now.

use std::time::{Duration, Instant, SystemTime};

use duely_backend::{Backend, Retention, TopicSpec};
use duely_history::{History, Present, Settings};
use duely_proto::RunId;
use duely_proto::fence::Pen;
use duely_proto::store::event::Kind;
use duely_proto::store::{Batch, Event, RunEnded, RunHead, StoredRun, TaskSettled};
use duely_proto::time::{SECOND, duration, timestamp};
use duely_proto::v1::{Attempt, AttemptState, GetTrendsRequest, Run, RunState};
use duely_proto::wire::MasterInfo;
use prost::Message;

const RUNS_A_BATCH: u64 = 100;
const DAY: i64 = 24 * 3600 * SECOND;

fn events(id: u64, jobs: u64, now: i64) -> [Event; 3] {
    let job = format!("bench-{}", id % jobs.max(1));
    let at = |before: u64| Some(timestamp(now - (before + id * 7_919 % 1_000) as i64));
    let (name, default) = (RunId(id).to_string(), || "default".to_owned());
    let head = RunHead { id, job: 1, version: 1, due_us: now, ..RunHead::default() };
    let attempt = Attempt {
        run: name.clone(),
        task: "main".into(),
        number: 1,
        state: AttemptState::Succeeded.into(),
        worker: "worker-1".into(),
        namespace: default(),
        job: job.clone(),
        queue: default(),
        due: at(5_000 + id % 977),
        offered: at(4_000 + id % 331),
        received: at(3_000),
        started: at(1_000 + id % 113),
        ended: at(0),
        log_id: id,
        ..Attempt::default()
    };
    let state = RunState::Succeeded.into();
    let run = Run {
        id: name,
        namespace: default(),
        job,
        queue: default(),
        state,
        due: attempt.due,
        started: attempt.started,
        ended: attempt.ended,
        attempt_count: 1,
        ..Run::default()
    };
    let remains = Some(StoredRun { head: Some(head.clone()), ..StoredRun::default() });
    let settled = TaskSettled { run: id, state, attempt: Some(attempt), ..TaskSettled::default() };
    let ended = RunEnded { id, run: Some(run), remains, key_expires_us: 0 };
    [Kind::RunCreated(head), Kind::TaskSettled(settled.into()), Kind::RunEnded(ended.into())]
        .map(|kind| Event { kind: Some(kind) })
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let number = |at, usual: u64| std::env::args().nth(at).map_or(Ok(usual), |text| text.parse());
    let (runs, jobs, past) = (number(1, 1_000_000)?, number(2, 1)?, number(3, 0)? as i64 * DAY);
    let now = || SystemTime::UNIX_EPOCH.elapsed().map(|time| time.as_micros() as i64);
    let batches = runs.div_ceil(RUNS_A_BATCH);
    let each = |took: Duration| took.as_secs_f64() * 1e6 / (batches * RUNS_A_BATCH) as f64;
    let dir = tempfile::tempdir()?;
    let backend = Backend::embedded(dir.path().join("topics"))?;
    let topic = backend.names.journal(0);
    backend.topics.ensure(&TopicSpec::log(&topic, Retention::Forever)).await?;

    let writer = backend.topics.writer()?;
    let (mut pen, barrier) = Pen::open(0, 1, 1, MasterInfo::default());
    writer.send(&topic, 0, &barrier)?;
    for batch in 0..batches {
        let time_us = now()? - past / batches as i64 * (batches - batch) as i64;
        let ids = batch * RUNS_A_BATCH..(batch + 1) * RUNS_A_BATCH;
        let events = ids.flat_map(|id| events(id, jobs, time_us)).collect();
        for record in pen.write(&Batch { time_us, events }.encode_to_vec()) {
            writer.send(&topic, 0, &record)?;
        }
        if batch % 100 == 0 {
            writer.flush().await?;
        }
    }
    writer.flush().await?;

    let (index, pause) = (dir.path().join("index"), Duration::from_millis(5));
    let began = Instant::now();
    let run_retention = Duration::from_micros((past + 30 * DAY) as u64);
    let settings = Settings { run_retention, ..Settings::default() };
    let history = History::start(&index, backend.clone(), 0, settings)?;
    while history.position() <= batches as i64 {
        tokio::time::sleep(pause).await;
    }
    println!("ingest: {:.1} µs a run", each(began.elapsed()));
    for (days, name) in [(7, ""), (30, ""), (30, "bench-0")] {
        let (began, window) = (Instant::now(), Some(duration(days * DAY)));
        let request = GetTrendsRequest { name: name.into(), window, ..<_>::default() };
        history.trends(request, Present { now: now()?, ..Present::default() }).await?;
        let of = if name.is_empty() { "every job" } else { "one job" };
        println!("trends of {of} over {days} days: {:.1?}", began.elapsed());
    }
    history.stop().await;
    println!("disk: {} bytes a run", history.stats().disk_bytes / (batches * RUNS_A_BATCH));

    let began = Instant::now();
    let settings = Settings { run_retention: Duration::ZERO, ..Settings::default() };
    let history = History::start(&index, backend, 0, settings)?;
    // The trends of the last hours stay.
    while history.has_runs().await? || history.stats().disk_bytes > 2 << 20 {
        tokio::time::sleep(pause).await;
    }
    println!("purge and shrink, paced: {:.1} µs a run", each(began.elapsed()));
    Ok(())
}
