//! `latency`: lateness, taken apart into its segments.

use anyhow::Result;
use duely_proto::time::{SECOND, duration};
use duely_proto::v1;

use super::show;
use crate::context::Context;
use crate::out::table::{Table, cells};
use crate::out::text::{between, count, millis, span};
use crate::values;

#[derive(clap::Args)]
pub struct Latency {
    /// What each row stands for
    #[arg(long, default_value = "queue", value_parser = ["queue", "job", "worker"])]
    by: String,
    /// How far back to look, up to 1h; `duely trends` goes further
    #[arg(long, visible_alias = "since", value_name = "DURATION", default_value = "5m")]
    #[arg(value_parser = values::duration)]
    window: i64,
    /// Also list the N attempts that started latest
    #[arg(long, value_name = "N", default_value_t = 0)]
    slowest: u32,
}

impl Latency {
    pub async fn run(self, cx: &Context) -> Result<()> {
        if self.window > 3600 * SECOND {
            let (by, window) = (&self.by, duely_spec::format_duration(self.window));
            anyhow::bail!(
                "--window: segments are kept for an hour. For lateness over {window}, use \
                 `duely trends --by {by} --window {window}`"
            );
        }
        let request = v1::GetLatencyRequest {
            by: self.by.clone(),
            window: Some(duration(self.window)),
            slowest: self.slowest,
            ..Default::default()
        };
        let answer = cx.api().get_latency(request).await?;
        cx.print(&answer, || self.report(&answer))
    }

    fn report(&self, answer: &v1::GetLatencyResponse) -> String {
        let window = span(self.window);
        let Some(total) = answer.total.as_ref().filter(|total| attempts(total) > 0) else {
            return format!("No attempt has run in the last {window}.\n");
        };
        let mut text = format!(
            "{} in the last {window}; 99% started within {} of their due time.\n{}\n{}\n{}",
            count(attempts(total), "attempt"),
            p99(total.lateness),
            explain_dominant(&total.dominant),
            segments("SEGMENT", total),
            rows(&self.by, &answer.rows),
        );
        if !answer.slowest.is_empty() {
            text += &format!("\n{}", slowest(&answer.slowest));
        }
        text
    }
}

fn explain_dominant(dominant: &str) -> String {
    let meaning = match dominant {
        "trigger" => "the leader's own delay in offering a task",
        "dispatch" => "the way from the leader to a worker",
        "queue" => "the wait for a free slot, and for the claim's answer",
        "cpu" => "the wait for a CPU, on a worker that had the task and a slot",
        "held" => "the wait behind a lock, a limit, a pause or an earlier run",
        _ => return String::new(),
    };
    format!("The segment that dominates is {dominant}: {meaning}.\n")
}

pub fn attempts(row: &v1::LatencyRow) -> u64 {
    row.lateness.map_or(0, |lateness| lateness.count)
}

fn p99(figures: Option<v1::Percentiles>) -> String {
    figures.filter(|figures| figures.count > 0).map_or_else(String::new, |f| millis(f.p99_ms))
}

pub fn segments(title: &str, row: &v1::LatencyRow) -> Table<6> {
    let segments = [
        ("trigger", row.trigger, "due to offered"),
        ("held", row.held, "behind a lock, a limit or a pause"),
        ("dispatch", row.dispatch, "offered to received"),
        ("queue", row.queue, "received to started"),
        ("  cpu", row.cpu, "of that, waiting for a CPU"),
        ("lateness", row.lateness, "due to started: all of the above"),
        ("execution", row.execution, "started to ended"),
    ];
    let rows = segments.into_iter().map(|(name, figures, meaning)| {
        let v1::Percentiles { p50_ms, p95_ms, p99_ms, max_ms, .. } = figures.unwrap_or_default();
        cells![name, millis(p50_ms), millis(p95_ms), millis(p99_ms), millis(max_ms), meaning]
    });
    Table::new([title, "P50", "P95", "P99", "MAX", ""], rows)
}

fn rows(by: &str, rows: &[v1::LatencyRow]) -> Table<10> {
    let by = format!("P99 BY {}", by.to_uppercase());
    let headings = [
        &by,
        "ATTEMPTS",
        "LATENESS",
        "TRIGGER",
        "HELD",
        "DISPATCH",
        "QUEUE",
        "(CPU)",
        "EXECUTION",
        "DOMINANT",
    ];
    let rows = rows.iter().map(|row| {
        let [late, trigger, held, dispatch, queue, ran] =
            [row.lateness, row.trigger, row.held, row.dispatch, row.queue, row.execution].map(p99);
        let (name, cpu, dominant) = (&row.name, p99(row.cpu), &row.dominant);
        cells![name, attempts(row), late, trigger, held, dispatch, queue, cpu, ran, dominant]
    });
    Table::new(headings, rows)
}

fn slowest(attempts: &[v1::Attempt]) -> Table<10> {
    let headings = [
        "SLOWEST", "JOB", "TASK", "WORKER", "LATENESS", "TRIGGER", "HELD", "DISPATCH", "QUEUE",
        "(CPU)",
    ];
    let rows = attempts.iter().map(|attempt| {
        let [trigger, held, dispatch, queue, cpu, _] = show::spans(attempt);
        let v1::Attempt { run, job, task, worker, due, started, .. } = attempt;
        let late = between(*due, *started);
        cells![run, job, task, worker, late, trigger, held, dispatch, queue, cpu]
    });
    Table::new(headings, rows)
}
