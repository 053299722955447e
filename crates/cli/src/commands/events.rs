//! `emit` and `events`.

use std::path::PathBuf;

use anyhow::{Context as _, Result, anyhow, bail};
use clap::builder::NonEmptyStringValueParser;
use duely_proto::limits;
use duely_proto::v1::{self, EventEffect, EventSource};

use super::pages::pages;
use crate::context::Context;
use crate::out::json::word;
use crate::out::style::{BAD, BOLD, PLAIN};
use crate::out::table::{Cell, Table, cells, fields};
use crate::out::text::{absolute, clip, count, neutral, neutral_lines, relative, size};
use crate::{files, out, values};

/// How much of an event's outcomes a list shows; `events EVENT` has all of them.
const OUTCOMES: usize = 160;

#[derive(clap::Args)]
pub struct Emit {
    /// The name that jobs give as `trigger.event`
    name: String,
    /// What conditions read, and what the runs get as their input
    #[arg(long, value_name = "JSON", value_parser = values::json, allow_negative_numbers = true)]
    data: Option<String>,
    /// The same, from a file; - is standard input
    #[arg(long, value_name = "FILE", conflicts_with = "data")]
    data_file: Option<PathBuf>,
    /// An idempotency key: only the first event with this name and id counts
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    id: Option<String>,
}

impl Emit {
    pub async fn run(self, cx: &Context) -> Result<()> {
        let read = |path: PathBuf| values::json(&files::read_text(&path, limits::BODY)?);
        let from_file = self.data_file.map(read).transpose().context("--data-file")?;
        let emission = v1::Emission {
            name: self.name,
            data: self.data.or(from_file).unwrap_or_default(),
            id: self.id.unwrap_or_default(),
        };
        let request = v1::EmitRequest { event: Some(emission), ..Default::default() };
        let answer = cx.api().emit(request).await?;
        let event = answer.event.clone().unwrap_or_default();
        // The fault may be the job's, and sending the event again would not mend it.
        for outcome in event.outcomes.iter().filter(|it| it.effect() == EventEffect::Error) {
            out::warning(format_args!("job {} was not started: {}", outcome.job, outcome.reason));
        }
        let id = &event.id;
        cx.print(&answer, || match &event.outcomes[..] {
            _ if answer.duplicate => format!(
                "The id is known, so nothing new was started. `duely events {id}` shows the first.\n"
            ),
            [] => format!("Event {id} started nothing: {}.\n", neutral(&why_nothing(&event))),
            outcomes => format!("Event {id} is on record.\n\n{}", outcome_table(outcomes)),
        })?;
        check_not_refused(&event)
    }
}

fn check_not_refused(v1::Event { id, outcomes, .. }: &v1::Event) -> Result<()> {
    let refused = Vec::from_iter(outcomes.iter().filter(|it| it.effect() == EventEffect::Refused));
    let jobs = match refused[..] {
        [] => return Ok(()),
        [only] => format!("job {}", only.job),
        _ => count(refused.len(), "job"),
    };
    let advice = match outcomes.iter().all(|outcome| outcome.run.is_empty()) {
        true => "send it again once there is room",
        false => "it went into another job's run, so make up for it with `duely run`",
    };
    bail!("a quota refused event {id} for {jobs}: {advice}")
}

#[derive(clap::Args)]
pub struct Events {
    /// Show only this event, such as e-42, with its data
    #[arg(conflicts_with_all = ["name", "job", "failed", "limit"])]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    event: Option<String>,
    /// Only events of this name, or from this topic, this job's webhook or this job's successes
    #[arg(long)]
    name: Option<String>,
    /// Only events that this job's trigger has seen
    #[arg(long)]
    job: Option<String>,
    /// Only events that could not be read, met an error in a trigger, or were refused by a quota
    #[arg(long)]
    failed: bool,
    /// How many to list; 0 lists all
    #[arg(long, value_name = "N", default_value_t = 50)]
    limit: usize,
}

impl Events {
    pub async fn run(self, cx: &Context) -> Result<()> {
        if let Some(id) = self.event {
            let request = v1::ListEventsRequest { id: id.clone(), ..Default::default() };
            let event = cx.api().list_events(request).await?.events.pop();
            let event = event.ok_or_else(|| anyhow!("history has no event {id:?}"))?;
            return cx.print(&event, || details(&event));
        }
        let filter = v1::ListEventsRequest {
            name: self.name.unwrap_or_default(),
            job: self.job.unwrap_or_default(),
            failed: self.failed,
            ..Default::default()
        };
        let unfiltered = filter == v1::ListEventsRequest::default();
        let none = if unfiltered { "There has been no event." } else { "No events match." };
        let events = pages(self.limit, async |limit, page| {
            let request = v1::ListEventsRequest { limit, page, ..filter.clone() };
            cx.api().list_events(request).await.map(|list| (list.events, list.next_page))
        });
        cx.list(events.await?, none, ["EVENT", "TAKEN", "SOURCE", "NAME", "OUTCOME"], |event| {
            let has_fault = !event.error.is_empty() || event.outcomes.iter().any(is_fault);
            let style = if has_fault { BAD } else { PLAIN };
            let outcome = Cell::styled(style, clip(&summary(event, &filter.job), OUTCOMES));
            let source = word!(EventSource, event.source());
            cells![&event.id, relative(event.time), source, &event.name, outcome]
        })
    }
}

fn is_fault(outcome: &v1::EventOutcome) -> bool {
    matches!(outcome.effect(), EventEffect::Error | EventEffect::Refused)
}

/// For an event with no outcome.
fn why_nothing(event: &v1::Event) -> String {
    match event.error.as_str() {
        "" => format!("no job has the trigger `event: {}`", event.name),
        error => error.into(),
    }
}

/// One line for all of an event's outcomes, or for that of `job` if it is not empty.
fn summary(event: &v1::Event, job: &str) -> String {
    if event.outcomes.is_empty() {
        return format!("nothing: {}", why_nothing(event));
    }
    let told = |outcome: &v1::EventOutcome| {
        let effect = word!(EventEffect, outcome.effect());
        match outcome.run.as_str() {
            "" => format!("{}: {effect} ({})", outcome.job, outcome.reason),
            run => format!("{}: {effect} {run}", outcome.job),
        }
    };
    let chosen = event.outcomes.iter().filter(|outcome| job.is_empty() || outcome.job == job);
    chosen.map(told).collect::<Vec<_>>().join("; ")
}

fn outcome_table(outcomes: &[v1::EventOutcome]) -> Table<4> {
    let rows = outcomes.iter().map(|outcome| {
        let effect = Cell::word(word!(EventEffect, outcome.effect()));
        cells![&outcome.job, effect, &outcome.run, &outcome.reason]
    });
    Table::new(["JOB", "OUTCOME", "RUN", "REASON"], rows)
}

fn details(event: &v1::Event) -> String {
    let [name, source_id] = match event.source() {
        EventSource::Webhook => ["Job", "Delivery"],
        EventSource::Kafka => ["Topic", "Record"],
        EventSource::Job => ["Job", "Run"],
        EventSource::Emit | EventSource::Unspecified => ["Name", "Sender's id"],
    };
    let nothing = event.outcomes.is_empty().then(|| format!("nothing: {}", why_nothing(event)));
    let facts = fields([
        ("Event", Cell::styled(BOLD, &event.id)),
        ("Source", word!(EventSource, event.source()).into()),
        (name, (&event.name).into()),
        (source_id, (&event.source_id).into()),
        ("Taken", absolute(event.time).into()),
        ("Outcome", nothing.unwrap_or_default().into()),
    ]);
    let mut text = facts.to_string();
    if !event.outcomes.is_empty() {
        text += &format!("\n{}", outcome_table(&event.outcomes));
    }
    if !event.data.is_empty() {
        let heading = match (event.data.len() as u64) < event.data_size {
            true => format!("Data (the start of {})", size(event.data_size)),
            false => "Data".into(),
        };
        let heading = Table::bare([[Cell::styled(BOLD, heading)]]);
        text += &format!("\n{heading}{}\n", neutral_lines(event.data.trim_end()));
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(job: &str, effect: EventEffect, run: &str, reason: &str) -> v1::EventOutcome {
        let (job, run, reason) = (job.into(), run.into(), reason.into());
        v1::EventOutcome { job, effect: effect.into(), run, reason }
    }

    #[test]
    fn a_row_says_what_was_started_or_why_nothing_was() {
        let mut event = v1::Event { name: "paid".into(), ..Default::default() };
        assert_eq!(summary(&event, ""), "nothing: no job has the trigger `event: paid`");
        event.outcomes = vec![
            outcome("ship", EventEffect::Started, "r-4", ""),
            outcome("audit", EventEffect::Error, "", "if: no total"),
        ];
        assert_eq!(summary(&event, ""), "ship: started r-4; audit: error (if: no total)");
        assert_eq!(summary(&event, "ship"), "ship: started r-4");
    }

    #[test]
    fn no_text_of_an_event_reaches_the_terminal_as_an_escape() {
        let text = "a\x1b[2J";
        let event = v1::Event {
            name: text.into(),
            source_id: text.into(),
            data: text.into(),
            outcomes: vec![outcome("ship", EventEffect::Error, "", text)],
            ..Default::default()
        };
        let printed = details(&event);
        assert!(!printed.contains(text), "{printed}");
        assert_eq!(printed.matches(r"a\u{1b}[2J").count(), 4);
    }
}
