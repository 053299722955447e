//! `upcoming` and `maintenance`.

use std::cell::RefCell;

use anyhow::Result;
use duely_proto::time::duration;
use duely_proto::v1;
use serde_json::json;

use super::labels::Labels;
use super::pages::pages;
use crate::context::{Context, List};
use crate::out::json::{ToJson, word};
use crate::out::table::cells;
use crate::out::text::{absolute, clip, count, neutral, relative};
use crate::{out, values};

/// A job that fires every second has no end of rows, so even `--limit 0` stops here.
const MOST_ROWS: usize = 100_000;

#[derive(clap::Args)]
pub struct Upcoming {
    /// How far ahead to look
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = values::duration)]
    within: i64,
    /// Only this job
    #[arg(long)]
    job: Option<String>,
    #[command(flatten)]
    labels: Labels,
    /// How many to list; 0 lists up to 100,000
    #[arg(long, value_name = "N", default_value_t = 1000)]
    limit: usize,
}

impl Upcoming {
    pub async fn run(self, cx: &Context) -> Result<()> {
        let request = v1::ListUpcomingRequest {
            within: Some(duration(self.within)),
            job: self.job.unwrap_or_default(),
            labels: self.labels.map()?,
            ..Default::default()
        };
        let limit = if self.limit == 0 { MOST_ROWS } else { self.limit.min(MOST_ROWS) };
        let maintenance = RefCell::new(None);
        let list = pages(limit, async |limit, page| {
            let request = v1::ListUpcomingRequest { limit, page, ..request.clone() };
            let answer = cx.api().list_upcoming(request).await?;
            maintenance.replace(answer.maintenance);
            Ok((answer.upcoming, answer.next_page))
        });
        let List { rows, more } = list.await?;
        let last = rows.last().filter(|_| more).map(|row| absolute(row.due));
        let none = format!("Nothing fires within {}.", duely_spec::format_duration(self.within));
        cx.list(rows, &none, ["DUE", "IN", "JOB", "RUN", "QUEUE", "FROM"], |row| {
            let source = match row.trigger() {
                v1::Trigger::Schedule => clip(&row.schedule, 80),
                v1::Trigger::Submit => "one-off".into(),
                other => word!(Trigger, other),
            };
            let queue = format!("{}{}", row.queue, if row.queue_paused { " (paused)" } else { "" });
            cells![absolute(row.due), relative(row.due), &row.job, &row.run, queue, source]
        })?;
        if let Some(last) = last {
            let remedy = if limit < MOST_ROWS { "Raise --limit, or use" } else { "Use" };
            out::note(format_args!(
                "These are the first {limit}, up to {last}. {remedy} --job or --label."
            ));
        }
        if let Some(maintenance) = maintenance.take() {
            out::warning(format_args!("none of this starts: maintenance is {}", on(&maintenance)));
        }
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Switch {
    On,
    Off,
}

#[derive(clap::Args)]
pub struct Maintenance {
    /// Without this, say whether it is on
    #[arg(ignore_case = true)]
    switch: Option<Switch>,
    /// Why; shown while it is on, and kept in the audit trail
    #[arg(long, requires = "switch")]
    note: Option<String>,
}

impl Maintenance {
    pub async fn run(self, cx: &Context) -> Result<()> {
        let answer = match self.switch {
            None => cx.api().get_maintenance(Default::default()).await?,
            Some(switch) => {
                let (on, note) = (switch == Switch::On, self.note.unwrap_or_default());
                let request = v1::SetMaintenanceRequest { on, note, ..Default::default() };
                cx.api().set_maintenance(request).await?
            }
        };
        cx.warn(&answer.warnings);
        let (namespace, running) = (cx.client.namespace(), answer.running);
        let sentence = match &answer.maintenance {
            None => format!("Maintenance is off in namespace {namespace}."),
            Some(it) => format!(
                "Maintenance is {}. Nothing starts in namespace {namespace}; {} still running.",
                on(it),
                count(running, "attempt")
            ),
        };
        let mut json = answer.maintenance.clone().unwrap_or_default().to_json();
        (json["on"], json["running"]) = (json!(answer.maintenance.is_some()), json!(running));
        cx.done(json, sentence)
    }
}

fn on(v1::Maintenance { note, actor, since }: &v1::Maintenance) -> String {
    let note = if note.is_empty() { String::new() } else { format!(" ({note})") };
    neutral(&format!("on since {}, by {actor}{note}", absolute(*since)))
}
