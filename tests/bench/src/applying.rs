//! The lateness of a steady job while one request applies very many others.

use std::thread::sleep;
use std::time::Duration;

use duely_client::v1;
use duely_harness::{daily_jobs, now_ms};
use duely_proto::NOOP_HANDLER;
use duely_proto::time::{MILLI, Micros, timestamp};

use crate::rig::Rig;
use crate::table;

/// Its runs are the samples, so no stall of more than this escapes them.
const PERIOD_MS: i64 = 10;
/// A stall that follows the answer counts too.
const AFTERWARDS: Duration = Duration::from_secs(6);

pub fn measure(count: u32) {
    let rig = Rig::start(&[], &[]);
    rig.cluster.apply(&format!(
        "{{name: steady, run: {{handler: noop}}, schedule: {{every: {PERIOD_MS}ms}}, overlap: allow}}"
    ));
    let jobs = |zone: &str| {
        let mut jobs = Vec::from_iter(daily_jobs(count, NOOP_HANDLER).flat_map(|it| it.jobs));
        let schedules = jobs.iter_mut().flat_map(|job| &mut job.schedule);
        schedules.for_each(|schedule| schedule.timezone = zone.into());
        jobs
    };
    table(&format!(
        "One apply of {count} jobs | Takes: s | Steady runs | Not run | p50 ms | p99 ms | Max ms"
    ));
    row(&rig, "None, for comparison", None);
    row(&rig, "Creates them", Some(jobs("Europe/Berlin")));
    row(&rig, "Changes nothing", Some(jobs("Europe/Berlin")));
    row(&rig, "Changes each one's schedule", Some(jobs("Asia/Tokyo")));
    row(&rig, "Prunes them", Some(Vec::new()));
}

fn row(rig: &Rig, name: &str, jobs: Option<Vec<v1::JobSpec>>) {
    let began = now_ms();
    if let Some(jobs) = jobs {
        let request =
            v1::ApplyRequest { jobs, owner: "bench".into(), prune: true, ..<_>::default() };
        rig.call(async |client| client.api().apply(request).await);
    }
    let took = (now_ms() - began) as f64 / 1e3;
    sleep(AFTERWARDS);
    let until = now_ms();
    sleep(Duration::from_secs(2));
    let late = lateness(rig, began, until);
    // Whether the first and the last instant fall within the time is chance.
    let not_run = ((until - began) / PERIOD_MS - late.len() as i64).max(0);
    let [p50, p99, max] = [0.5, 0.99, 1.0].map(|it| late[((late.len() - 1) as f64 * it) as usize]);
    let runs = late.len();
    println!("| {name} | {took:.1} | {runs} | {not_run} | {p50:.2} | {p99:.2} | {max:.2} |");
}

/// Of the steady job's runs that were due between these times and have started, in order.
fn lateness(rig: &Rig, since_ms: i64, until_ms: i64) -> Vec<f64> {
    let [since, until] = [since_ms, until_ms].map(|ms| Some(timestamp(ms * MILLI)));
    let filter = Some(v1::RunFilter { job: "steady".into(), since, until, ..<_>::default() });
    let mut request = v1::ListRunsRequest { filter, limit: 1_000, ..<_>::default() };
    let mut late = Vec::new();
    loop {
        let page = rig.call(async |client| client.api().list_runs(request.clone()).await);
        let started = page.runs.iter().filter(|run| run.started.is_some());
        late.extend(started.map(|run| (run.started.micros() - run.due.micros()) as f64 / 1e3));
        if page.next_page.is_empty() {
            late.sort_by(f64::total_cmp);
            return late;
        }
        request.page = page.next_page;
    }
}
