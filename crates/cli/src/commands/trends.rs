//! `trends`: lateness, durations, outcomes and load, as far back as history goes.

use anyhow::Result;
use duely_proto::time::{Micros, duration};
use duely_proto::v1::{self, Trend};

use crate::context::Context;
use crate::out::table::{Cell, Table, cells};
use crate::out::text::{count, instant, millis, span};
use crate::values;

#[derive(clap::Args)]
pub struct Trends {
    /// What each row stands for [default: job, or time for one job, worker or queue]
    #[arg(long, value_parser = ["job", "worker", "queue", "time"], ignore_case = true)]
    by: Option<String>,
    /// Only this job, over time
    #[arg(long, value_name = "NAME", group = "one")]
    job: Option<String>,
    /// Only this worker, over time
    #[arg(long, value_name = "NAME", group = "one")]
    worker: Option<String>,
    /// Only this queue, over time
    #[arg(long, value_name = "NAME", group = "one")]
    queue: Option<String>,
    /// How far back to look [default: 24h]
    #[arg(long, visible_alias = "since", value_name = "DURATION", value_parser = values::duration)]
    window: Option<i64>,
    /// The most jobs, workers or queues to list, the busiest first
    #[arg(long, value_name = "N", default_value_t = 50)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1000))]
    limit: u32,
}

impl Trends {
    pub async fn run(self, cx: &Context) -> Result<()> {
        let named = [("job", self.job), ("worker", self.worker), ("queue", self.queue)];
        let one = named.into_iter().find_map(|(kind, name)| Some((kind, name?)));
        let by = self.by.map(|by| by.to_ascii_lowercase());
        let by = by.as_deref().unwrap_or(if one.is_some() { "time" } else { "job" });
        let (kind, name) = match one {
            Some((kind, _)) if by != "time" => {
                anyhow::bail!(
                    "--by {by}: one {kind} is shown over time, so leave one of the two out"
                )
            }
            Some((kind, name)) if name.trim().is_empty() => anyhow::bail!("--{kind}: give a name"),
            Some(one) => one,
            None => (if by == "time" { "queue" } else { by }, String::new()),
        };
        let window = self.window.map(duration);
        let (limit, namespace) = (self.limit, String::new());
        let request = v1::GetTrendsRequest { namespace, by: kind.into(), name, window, limit };
        let answer = cx.api().get_trends(request).await?;
        cx.print(&answer, || report(&answer, kind, by == "time"))
    }
}

fn attempts(trend: &Trend) -> u64 {
    trend.lateness.map_or(0, |lateness| lateness.count)
}

fn minute(trend: &Trend) -> String {
    instant(trend.time.micros()).strftime("%FT%RZ").to_string()
}

fn report(answer: &v1::GetTrendsResponse, kind: &str, is_over_time: bool) -> String {
    let total = answer.total.clone().unwrap_or_default();
    let is_active = |it: &&Trend| attempts(it) > 0 || it.busy_slots > 0.0 || it.slots.is_some();
    let of =
        if total.name.is_empty() { String::new() } else { format!(" of {kind} {:?}", total.name) };
    let mut text =
        format!("{}{of} ended since {}", count(attempts(&total), "attempt"), minute(&total));
    if let Some(lateness) = total.lateness {
        text += &format!("; 99% started within {} of their due time", millis(lateness.p99_ms));
    }
    text += ".\n";
    if let Some(load) = total.load {
        text += &format!("{} of the slots' time was in use.\n", percent(load));
    }
    let (title, rows) = match is_over_time {
        true => {
            let points = answer.points.iter().filter(is_active);
            let title = format!("{} FROM", span(answer.step.micros()));
            (title, Vec::from_iter(points.map(|point| (minute(point), point))))
        }
        false => {
            (kind.to_uppercase(), answer.rows.iter().map(|it| (it.name.clone(), it)).collect())
        }
    };
    if !rows.is_empty() {
        text += &format!("\n{}", table(&title, rows));
    }
    if answer.more_rows > 0 && !is_over_time {
        text += &format!("{} more; --limit lists up to 1000.\n", answer.more_rows);
    }
    answer.notes.iter().fold(text, |text, note| text + note + "\n")
}

fn percent(load: f64) -> String {
    if load > 0.0 && load < 0.1 { "<0.1%".into() } else { format!("{load:.1}%") }
}

fn table(title: &str, rows: Vec<(String, &Trend)>) -> Table<11> {
    let headings = [
        title,
        "ATTEMPTS",
        "FAILED",
        "LOST",
        "LATE P50",
        "LATE P99",
        "TOOK P50",
        "TOOK P99",
        "TOOK MAX",
        "BUSY SLOTS",
        "LOAD",
    ];
    let row = |(name, trend): (String, &Trend)| -> [Cell; 11] {
        let figures = |of: Option<v1::Percentiles>| {
            of.map(|it| [it.p50_ms, it.p99_ms, it.max_ms].map(millis)).unwrap_or_default()
        };
        let ([late50, late99, _], [took50, took99, most]) =
            (figures(trend.lateness), figures(trend.duration));
        let busy = match trend.busy_slots {
            busy if busy > 0.0 && busy < 0.01 => "<0.01".into(),
            busy => format!("{busy:.2}"),
        };
        let load = trend.load.map(percent).unwrap_or_default();
        let (all, failed, lost) = (attempts(trend), trend.failed, trend.lost);
        cells![name, all, failed, lost, late50, late99, took50, took99, most, busy, load]
    };
    Table::new(headings, rows.into_iter().map(row))
}
