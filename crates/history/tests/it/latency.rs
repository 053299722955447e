use duely_proto::TaskId;
use duely_proto::time::{MILLI, SECOND, duration, timestamp};
use duely_proto::v1::{Attempt, AttemptState, GetLatencyRequest, GetLatencyResponse};

use crate::rig::*;

/// An attempt that ended at `end`, after so many milliseconds from due to offered, to received
/// and to started, `held` of them behind a lock.
fn timed(job: &str, end: i64, [offer, receipt, start]: [i64; 3], held: i64) -> Attempt {
    let due = end - SECOND - start * MILLI;
    let at = |ms: i64| Some(timestamp(due + ms * MILLI));
    Attempt {
        job: job.into(),
        due: at(0),
        offered: at(offer),
        received: at(receipt),
        started: at(start),
        ended: Some(timestamp(end)),
        held: Some(duration(held * MILLI)),
        ..attempt(1, 2, AttemptState::Succeeded)
    }
}

async fn by_job(rig: &Rig, window: i64, running: Vec<Attempt>) -> GetLatencyResponse {
    let window = Some(duration(window));
    let request = GetLatencyRequest { by: "job".into(), window, slowest: 2, ..Default::default() };
    rig.history.latency(request, running, now()).await.unwrap()
}

#[tokio::test]
async fn the_dominant_segment_names_the_cause() {
    let mut rig = Rig::new().await;
    let end = now();
    let attempts = [
        timed("full-pool", end, [-20, -19, 9_000], 0),
        timed("locked", end, [8_001, 8_002, 8_003], 8_000),
        timed("paused-in-line", end, [1, 2, 7_000], 6_000),
        timed("slow-kafka", end, [1, 5_000, 5_001], 0),
        timed("no-leader", end, [4_000, 4_001, 4_002], 0),
    ];
    rig.commit(attempts.map(|attempt| settled(TaskId::MIN, attempt))).await;
    let running = Attempt { ended: None, ..timed("long", end, [1, 2, 20_000], 0) };

    let report = by_job(&rig, 0, vec![running]).await;
    let rows = report.rows.iter().map(|row| format!("{}:{}", row.name, row.dominant));
    assert_eq!(
        Vec::from_iter(rows).join(" "),
        "long:queue full-pool:queue locked:held paused-in-line:held slow-kafka:dispatch \
         no-leader:trigger"
    );
    assert_eq!(Vec::from_iter(report.slowest.iter().map(|a| &a.job)), ["long", "full-pool"]);
    let total = report.total.unwrap();
    assert_eq!((total.lateness.unwrap().count, total.execution.unwrap().count), (6, 5));
    assert_eq!(report.rows[1].queue.unwrap().max_ms, 9_000.0);
    assert_eq!(report.samples.iter().map(|sample| sample.succeeded).sum::<u32>(), 5);
}

#[tokio::test]
async fn percentiles_are_close_and_windows_go_by_the_attempts_own_times() {
    let mut rig = Rig::new().await;
    let end = now();
    let recent = (1..=1_000).map(|ms| timed("job", end, [0, 0, ms], 0));
    let old = [HOUR / 2, 2 * HOUR].map(|age| timed("job", end - age, [0, 0, 60_000], 0));
    rig.commit(recent.chain(old).map(|attempt| settled(TaskId::MIN, attempt))).await;

    let lateness = by_job(&rig, 0, vec![]).await.total.unwrap().lateness.unwrap();
    assert_eq!((lateness.count, lateness.max_ms), (1_000, 1_000.0));
    for (got, exact) in
        [(lateness.p50_ms, 500.0), (lateness.p95_ms, 950.0), (lateness.p99_ms, 990.0)]
    {
        assert!((got / exact - 1.0).abs() < 0.025, "{got} for {exact}");
    }
    assert_eq!(by_job(&rig, HOUR, vec![]).await.total.unwrap().lateness.unwrap().count, 1_001);
}

#[tokio::test]
async fn many_jobs_share_a_row_but_a_late_one_gets_its_own() {
    let mut rig = Rig::new().await;
    let end = now();
    let many = (0..3_000).map(|n| timed(&format!("job-{n}"), end, [0, 0, 1], 0));
    let all = many.chain([timed("late", end, [0, 0, 5_000], 0)]);
    rig.commit(all.map(|attempt| settled(TaskId::MIN, attempt))).await;

    let report = by_job(&rig, 0, vec![]).await;
    assert_eq!((report.rows.len(), &report.rows[0].name[..]), (202, "late"));
    assert_eq!(report.rows.iter().map(|row| row.lateness.unwrap().count).sum::<u64>(), 3_001);
    assert_eq!(rig.history.totals()[0].attempts[AttemptState::Succeeded as usize], 3_001);
}
