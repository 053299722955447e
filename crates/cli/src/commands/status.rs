//! `status` and `why`.

use anyhow::Result;
use duely_proto::time::Micros;
use duely_proto::v1;

use super::latency;
use crate::context::Context;
use crate::out::json::word;
use crate::out::style::{BOLD, paint};
use crate::out::table::{Cell, Table, cells, fields};
use crate::out::text::{count, neutral, relative, span};

pub async fn status(cx: &Context) -> Result<()> {
    let status = cx.api().get_status(Default::default()).await?;
    cx.print(&status, || {
        let sections = [health(&status), overview(&status), timing(&status), workload(&status)];
        sections.into_iter().filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n")
    })
}

fn health(status: &v1::Status) -> String {
    let findings = (status.findings.iter())
        .map(|finding| cells![" ", Cell::word(word!(Level, finding.level())), &finding.sentence]);
    let level = Cell::word(word!(Level, status.health()));
    format!("{}{}", Table::bare([[Cell::styled(BOLD, "Health"), level]]), Table::bare(findings))
}

fn overview(status: &v1::Status) -> String {
    let v1::Status { cluster, namespace, partition, epoch, running, backlog, load, .. } = status;
    let leader = match status.leader.as_str() {
        "" => "none".to_owned(),
        leader => format!("{leader}, in epoch {epoch}"),
    };
    let masters = status.masters.iter().map(|m| format!("{} at {}", m.name, m.address));
    let (workers, slots) = (count(status.workers, "worker"), count(status.slots, "slot"));
    let (jobs, pending) = (count(status.jobs, "job"), count(status.pending_runs, "unfinished run"));
    let overview = fields([
        ("Cluster", format!("{cluster}, namespace {namespace}, partition {partition}").into()),
        ("Leader", leader.into()),
        ("Takeover", status.takeover.as_ref().map_or_else(String::new, takeover).into()),
        ("Masters", masters.collect::<Vec<_>>().join(", ").into()),
        ("Workers", format!("{workers} with {slots}, {load:.0}% in use").into()),
        ("Work", format!("{jobs}, {pending}").into()),
        ("Waiting", waiting(status).into()),
        ("Tasks", format!("{running} running, {backlog} waiting for a worker").into()),
        ("History", format!("{} behind", span(status.history_lag.micros())).into()),
    ]);
    let settings = status.configuration.iter().map(|(name, value)| (name.as_str(), value.into()));
    match status.configuration.is_empty() {
        true => overview.to_string(),
        false => format!("{overview}\n{}\n{}", paint(BOLD, "Configuration"), fields(settings)),
    }
}

fn takeover(takeover: &v1::Takeover) -> String {
    let why = match takeover.cause.as_str() {
        "gone" => "whose process had ended",
        "silent" => "which had gone silent",
        _ => "which had handed over or lost its lease",
    };
    format!("{}, from {}, {why}", relative(takeover.time), takeover.from)
}

fn waiting(status: &v1::Status) -> String {
    let waiting = count(status.waiting_runs, "run");
    match (status.waiting_runs, status.runs_awaiting_approval) {
        (0, 0) => String::new(),
        (_, 0) => waiting,
        (_, runs) => format!("{waiting}; `duely approvals` has steps of {}", count(runs, "run")),
    }
}

fn timing(status: &v1::Status) -> String {
    let row = status.latency.as_ref().filter(|row| latency::attempts(row) > 0);
    row.map_or_else(String::new, |row| latency::segments("LAST 5 MINUTES", row).to_string())
}

fn workload(status: &v1::Status) -> String {
    if status.workload.is_empty() {
        return String::new();
    }
    let rows =
        status.workload.iter().map(|w| cells![&w.job, w.scheduled, w.queued, w.running, w.waiting]);
    Table::new(["JOB", "SCHEDULED", "QUEUED", "RUNNING", "WAITING"], rows).to_string()
}

pub async fn why(cx: &Context, subject: String) -> Result<()> {
    let why = cx.api().why(v1::WhyRequest { subject, ..Default::default() }).await?;
    let lines = [&why.sentence, &why.advice].into_iter().filter(|line| !line.is_empty());
    cx.print(&why, || lines.map(|line| neutral(line) + "\n").collect())
}
