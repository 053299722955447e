//! Measures how fast history takes in single-task runs, and how fast it purges them.
//!
//! `cargo run --release -p duely-history --example ingest [RUNS]`

use std::time::{Duration, Instant, SystemTime};

use duely_backend::{Backend, Retention, TopicSpec};
use duely_history::{History, Settings};
use duely_proto::RunId;
use duely_proto::fence::Pen;
use duely_proto::store::event::Kind;
use duely_proto::store::{Batch, Event, RunEnded, RunHead, StoredRun, TaskSettled};
use duely_proto::time::timestamp;
use duely_proto::v1::{Attempt, AttemptState, Run, RunState};
use duely_proto::wire::MasterInfo;
use prost::Message;

const RUNS_A_BATCH: u64 = 100;

fn events(id: u64, now: i64) -> [Event; 3] {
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
        job: "bench".into(),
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
        job: "bench".into(),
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
    let runs: u64 = std::env::args().nth(1).map_or(Ok(1_000_000), |text| text.parse())?;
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
        let time_us = SystemTime::UNIX_EPOCH.elapsed()?.as_micros() as i64;
        let ids = batch * RUNS_A_BATCH..(batch + 1) * RUNS_A_BATCH;
        let events = ids.flat_map(|id| events(id, time_us)).collect();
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
    let history = History::start(&index, backend.clone(), 0, Settings::default())?;
    while history.position() <= batches as i64 {
        tokio::time::sleep(pause).await;
    }
    println!("ingest: {:.1} µs a run", each(began.elapsed()));
    history.stop().await;
    println!("disk: {} bytes a run", history.stats().disk_bytes / (batches * RUNS_A_BATCH));

    let began = Instant::now();
    let settings = Settings { run_retention: Duration::ZERO, ..Settings::default() };
    let history = History::start(&index, backend, 0, settings)?;
    while history.stats().disk_bytes > 1 << 20 {
        tokio::time::sleep(pause).await;
    }
    println!("purge and shrink, paced: {:.1} µs a run", each(began.elapsed()));
    Ok(())
}
