//! `graph`: the jobs that need or trigger one another, with their runs of one day.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use duely_proto::{RunId, v1};

use crate::context::Context;
use crate::global::Format;
use crate::out;
use crate::out::table::{Cell, Table, cells};

#[derive(clap::Args)]
pub struct Graph {
    /// Only the jobs that are connected with this one
    job: Option<String>,
    /// The day, such as 2030-01-31, in each job's own time zone [default: today]
    #[arg(long, value_name = "DAY")]
    day: Option<String>,
}

impl Graph {
    pub async fn run(self, cx: &Context) -> Result<()> {
        let (job, day) = (self.job.unwrap_or_default(), self.day.unwrap_or_default());
        let request = v1::GetGraphRequest { job, day, ..Default::default() };
        let graph = cx.api().get_graph(request).await?;
        if graph.jobs.is_empty() && cx.format == Format::Table {
            out::note("No job needs another, or is triggered by one.");
            return Ok(());
        }
        cx.print(&graph, || table(&graph).to_string())?;
        if graph.more {
            let shown = graph.jobs.len();
            out::note(format_args!("Only {shown} jobs are shown; name one to see those near it."));
        }
        Ok(())
    }
}

fn table(graph: &v1::Graph) -> Table<6> {
    let rows = in_order(graph).into_iter().map(|job| {
        let latest = job.runs.iter().max_by_key(|run| RunId::parse(&run.id));
        let no_run = if job.paused { "paused" } else { "none" };
        let state = Cell::word(latest.map_or(no_run, |run| run.state().word()));
        let zone = if job.timezone.is_empty() { "UTC" } else { job.timezone.as_str() };
        let run = latest.map_or("", |run| run.id.as_str());
        cells![&job.name, state, run, zone, upstream(graph, &job.name), tally(&job.runs)]
    });
    Table::new(["JOB", "STATE", "RUN", "ZONE", "AFTER", "ALL RUNS"], rows)
}

/// Each job after those that it comes after, and otherwise by name.
fn in_order(graph: &v1::Graph) -> Vec<&v1::GraphJob> {
    let (mut rest, mut order) = (Vec::from_iter(&graph.jobs), Vec::new());
    rest.sort_by(|a, b| a.name.cmp(&b.name));
    loop {
        let unplaced = BTreeSet::from_iter(rest.iter().map(|job| job.name.as_str()));
        let open = graph.edges.iter().filter(|edge| unplaced.contains(edge.upstream.as_str()));
        let blocked = BTreeSet::from_iter(open.map(|edge| edge.downstream.as_str()));
        let (later, free): (Vec<_>, Vec<_>) =
            rest.iter().copied().partition(|job| blocked.contains(job.name.as_str()));
        if free.is_empty() {
            order.extend(later);
            return order;
        }
        order.extend(free);
        rest = later;
    }
}

/// Such as `orders (same day), refunds (trigger)`.
fn upstream(graph: &v1::Graph, job: &str) -> String {
    let told = |edge: &v1::GraphEdge| match edge.same.as_str() {
        "" => format!("{} (trigger)", edge.upstream),
        same => format!("{} (same {same})", edge.upstream),
    };
    let edges = graph.edges.iter().filter(|edge| edge.downstream == job);
    edges.map(told).collect::<Vec<_>>().join(", ")
}

/// Such as `1 failed, 23 succeeded`; empty unless there are several.
fn tally(runs: &[v1::RunBrief]) -> String {
    if runs.len() < 2 {
        return String::new();
    }
    let mut counts = BTreeMap::<&str, usize>::new();
    for run in runs {
        *counts.entry(run.state().word()).or_default() += 1;
    }
    counts.iter().map(|(state, runs)| format!("{runs} {state}")).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_comes_after_all_of_its_upstream_jobs() {
        let job = |name: &str| v1::GraphJob { name: name.into(), ..Default::default() };
        let edge = |[upstream, downstream, same]: [&str; 3]| v1::GraphEdge {
            upstream: upstream.into(),
            downstream: downstream.into(),
            same: same.into(),
        };
        let graph = v1::Graph {
            jobs: ["a", "b", "z", "y"].map(job).into(),
            edges: [["z", "a", "day"], ["b", "a", ""], ["z", "b", "{id}"]].map(edge).into(),
            more: false,
        };
        let names = Vec::from_iter(in_order(&graph).into_iter().map(|job| job.name.as_str()));
        assert_eq!(names, ["y", "z", "b", "a"]);
        assert_eq!(upstream(&graph, "a"), "z (same day), b (trigger)");
    }
}
