//! `show`: one run, its steps, and where the time of each attempt went.

use anyhow::Result;
use duely_proto::time::Micros;
use duely_proto::{formats, v1};
use serde_json::json;

use super::lists::took;
use super::steps;
use crate::context::Context;
use crate::out::json::{Json, ToJson, word};
use crate::out::style::{BOLD, DIM, WARN};
use crate::out::table::{Cell, Table, cells, fields};
use crate::out::text::{absolute, between, clip, count, instant, pairs, size, span};

/// How much of an input or a result is shown; `-o json` has all of it.
const VALUE: usize = 1000;

pub async fn show(cx: &Context, id: &str) -> Result<()> {
    print(cx, &cx.client.run(id).await?).await
}

/// A run with its steps.
struct Shown<'a>(&'a v1::Run, &'a v1::ListStepsResponse);

impl ToJson for Shown<'_> {
    fn to_exact_json(&self) -> Json {
        let Shown(run, list) = self;
        let run = run.to_exact_json().with("steps", &&list.steps[..]);
        run.with("unread_signals", &json!(list.unread_signals))
    }
}

pub async fn print(cx: &Context, run: &v1::Run) -> Result<()> {
    let list = match steps::all(cx, &run.id).await {
        // An older master cannot list steps, and its pipelines show as stages.
        Err(_) if cx.client.format().await? < formats::STEPS => Default::default(),
        list => list?,
    };
    cx.print(&Shown(run, &list), || {
        let steps = match &list.steps[..] {
            [] => String::new(),
            steps => format!("\n{}", steps::overview(&run.id, steps)),
        };
        let stages = stages(run, !steps.is_empty());
        summary(run, &list.unread_signals) + &steps + &stages + &timeline(run)
    })
}

/// The beginning of an input or a result, and its size if there is more.
fn value(text: &str) -> String {
    match text.trim_end().char_indices().nth(VALUE) {
        Some(_) => format!("{} ({} in all)", clip(text, VALUE), size(text.len() as u64)),
        None => text.trim_end().into(),
    }
}

fn summary(run: &v1::Run, unread_signals: &[String]) -> String {
    let instants = match run.instants {
        0 | 1 => String::new(),
        many => format!("{many}, the last at {}", absolute(run.last_instant)),
    };
    let trigger = match run.trigger() {
        v1::Trigger::FollowUp => format!("follow-up of {}", run.parent),
        v1::Trigger::Child => format!("child of {}", run.caller),
        v1::Trigger::Event if run.events > 1 => {
            format!("{} events, of which {} is the first", run.events, run.event)
        }
        v1::Trigger::Event => format!("event {}", run.event),
        trigger => word!(Trigger, trigger),
    };
    let table = fields([
        ("Run", Cell::styled(BOLD, &run.id)),
        ("Job", format!("{}, version {}", run.job, run.version).into()),
        ("State", Cell::word(run.state().word())),
        ("Reason", (&run.reason).into()),
        ("Trigger", trigger.into()),
        ("Upstream", clip(&run.upstream.join(", "), VALUE).into()),
        ("Queue", (&run.queue).into()),
        ("Priority", run.priority.map(|it| it.to_string()).unwrap_or_default().into()),
        ("Due", absolute(run.due).into()),
        (
            "Late",
            Cell::styled(WARN, if run.late { "it was unfinished at its deadline" } else { "" }),
        ),
        ("Instants", instants.into()),
        ("Started", absolute(run.started).into()),
        ("Ended", absolute(run.ended).into()),
        ("Took", took(run.started, run.ended).into()),
        ("Key", (&run.key).into()),
        ("Tags", pairs(&run.tags).into()),
        ("Params", clip(&pairs(&run.params), VALUE).into()),
        ("Input", value(&run.input).into()),
        ("Result", value(&run.result).into()),
        ("Unread signals", clip(&unread_signals.join(", "), VALUE).into()),
    ]);
    table.to_string()
}

/// The counts of tasks, unless they add nothing to what is shown above.
fn stages(run: &v1::Run, has_steps: bool) -> String {
    if run.stages.iter().all(|stage| (has_steps || stage.name.is_empty()) && stage.tasks <= 1) {
        return String::new();
    }
    let headings =
        ["STEP", "MODE", "STATE", "TASKS", "RUNNING", "SUCCEEDED", "FAILED", "CANCELLED", "AFTER"];
    let rows = run.stages.iter().map(|stage| {
        let mode = match (stage.mode(), stage.items) {
            (v1::Mode::Unspecified, _) => "single".into(),
            (mode, 0) => word!(Mode, mode),
            (mode, items) => format!("{} of {}", word!(Mode, mode), count(items, "item")),
        };
        let (state, after) = (Cell::word(stage.state().word()), stage.after.join(", "));
        let v1::Stage { name, tasks, running, succeeded, failed, cancelled, .. } = stage;
        cells![name, mode, state, tasks, running, succeeded, failed, cancelled, after]
    });
    format!("\n{}", Table::new(headings, rows))
}

/// A few attempts are told event by event; many get a row each.
fn timeline(run: &v1::Run) -> String {
    match run.attempts.len() {
        0 => String::new(),
        1..=4 => run.attempts.iter().map(events).collect(),
        _ => format!("\n{}", segments(&run.attempts)),
    }
}

fn events(attempt: &v1::Attempt) -> String {
    let task = if attempt.task == "main" { String::new() } else { format!(" of {}", attempt.task) };
    let title = format!("Attempt {}{task} on {}", attempt.number, attempt.worker);
    let held = match attempt.held.micros() {
        0 => String::new(),
        held => format!("held for {} by a lock, a limit, a pause or an earlier run", span(held)),
    };
    let token = match attempt.fencing_token {
        0 => String::new(),
        token => format!("fencing token {token}"),
    };
    let cpu = attempt.cpu_wait.map(|wait| format!("waited {} for a CPU", span(wait.micros())));
    let mut start = vec![cpu.unwrap_or_default(), token, progress(attempt).trim().into()];
    start.retain(|remark| !remark.is_empty());
    let events = [
        (attempt.due, "due", String::new()),
        (attempt.offered, "offered", held),
        (attempt.received, "received", String::new()),
        (attempt.started, "started", start.join("; ")),
        (attempt.ended, attempt.state().word(), attempt.error.clone()),
    ];
    let mut previous = None;
    let rows = events.into_iter().filter_map(|(time, event, remark)| {
        let clock = instant(time?.micros()).strftime("  %H:%M:%S%.6f");
        let gap = between(std::mem::replace(&mut previous, time), time);
        let gap = if gap.is_empty() { " ".into() } else { format!("+{gap}") };
        let gap = if event == "due" { String::new() } else { gap };
        Some(cells![Cell::styled(DIM, clock), Cell::word(event), gap, remark])
    });
    format!("\n{}{}", Table::bare([[Cell::styled(BOLD, title)]]), Table::bare(rows))
}

/// What a running attempt last said of itself: `40% resizing`.
pub fn progress(attempt: &v1::Attempt) -> String {
    let progress = attempt.progress.as_ref().filter(|_| attempt.ended.is_none());
    progress.map_or_else(String::new, |p| format!("{:.0}% {}", p.fraction * 100.0, p.message))
}

/// From due to offered less the time held, and that time; then dispatch, queue, the part of
/// that which waited for a CPU, and execution.
pub fn spans(attempt: &v1::Attempt) -> [String; 6] {
    let held = attempt.held.micros();
    let offered = attempt.offered.zip(attempt.due);
    [
        offered
            .map_or_else(String::new, |(at, due)| span((at.micros() - due.micros() - held).max(0))),
        if held == 0 { String::new() } else { span(held) },
        between(attempt.offered, attempt.received),
        between(attempt.received, attempt.started),
        attempt.cpu_wait.map_or_else(String::new, |wait| span(wait.micros())),
        took(attempt.started, attempt.ended),
    ]
}

fn segments(attempts: &[v1::Attempt]) -> Table<11> {
    let headings = [
        "TASK",
        "ATTEMPT",
        "STATE",
        "WORKER",
        "TRIGGER",
        "HELD",
        "DISPATCH",
        "QUEUE",
        "(CPU)",
        "EXECUTION",
        "REMARK",
    ];
    let rows = attempts.iter().map(|attempt| {
        let [trigger, held, dispatch, queue, cpu, ran] = spans(attempt);
        let v1::Attempt { task, number, worker, error, .. } = attempt;
        let state = Cell::word(attempt.state().word());
        let remark = clip(&(progress(attempt) + error), 80);
        cells![task, number, state, worker, trigger, held, dispatch, queue, cpu, ran, remark]
    });
    Table::new(headings, rows)
}
