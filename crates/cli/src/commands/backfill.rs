//! `job backfill`.

use anyhow::Result;
use duely_proto::time::{Micros, timestamp};
use duely_proto::v1;

use super::submit;
use crate::context::Context;
use crate::out::table::{Table, cells};
use crate::out::text::{count, instant};
use crate::values;

#[derive(clap::Args)]
pub struct Backfill {
    name: String,
    /// The range's start, included: a time, or how long ago. A bare date is midnight UTC
    #[arg(long, value_name = "TIME|DURATION", value_parser = values::past)]
    #[arg(required_unless_present = "days")]
    from: Option<i64>,
    /// The range's end, included
    #[arg(long, value_name = "TIME|DURATION", value_parser = values::past, default_value = "now")]
    to: i64,
    /// Whole days in the job's time zone, such as 2030-01-01..2030-01-31, or a single day
    #[arg(long, value_name = "FIRST[..LAST]", conflicts_with_all = ["from", "to"])]
    #[arg(value_parser = day_range)]
    days: Option<(String, String)>,
    /// How many of the runs may be under way at once
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    parallel: u32,
    /// Only list the instants, and which of them have run before
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    /// Wait for all to end, and exit with 1 unless all succeed
    #[arg(long)]
    wait: bool,
}

fn day_range(text: &str) -> Result<(String, String), &'static str> {
    let (first, last) = text.split_once("..").unwrap_or((text, text));
    if first.trim().is_empty() || last.trim().is_empty() {
        return Err("expected a day such as 2030-01-31, or two with .. between them");
    }
    Ok((first.into(), last.into()))
}

impl Backfill {
    pub async fn run(self, cx: &Context) -> Result<()> {
        let Backfill { name, parallel, dry_run, .. } = self;
        let (from, to) = (self.from.map(timestamp), self.from.map(|_| timestamp(self.to)));
        let ((first_day, last_day), namespace) = (self.days.unwrap_or_default(), String::new());
        let request = v1::BackfillRequest {
            namespace,
            name,
            from,
            to,
            first_day,
            last_day,
            parallel,
            dry_run,
        };
        let answer = cx.api().backfill(request).await?;
        let runs = count(answer.count, "run");
        let printed = cx.print(&answer, || {
            let outcome = match &answer.runs[..] {
                _ if dry_run => format!("{runs} would be created.\n"),
                [] => "The schedule has no instant in that range.\n".into(),
                [only] => format!("Created {runs}, {only}.\n"),
                [first, .., last] => {
                    format!("Created {runs}, {first} to {last}, {parallel} at a time.\n")
                }
            };
            outcome + &range(&answer) + &instants(&answer)
        });
        if self.wait && !answer.runs.is_empty() {
            submit::wait_all(cx, answer.runs.iter()).await?;
        }
        printed
    }
}

/// A time in the job's zone, with its offset.
fn local(answer: &v1::BackfillResponse, micros: i64) -> String {
    let zone = jiff::tz::TimeZone::get(&answer.timezone).unwrap_or(jiff::tz::TimeZone::UTC);
    let time = instant(micros);
    format!("{:.0}", time.display_with_offset(zone.to_offset(time)))
}

/// The times that the flags came to. A master of the first release does not say.
fn range(answer: &v1::BackfillResponse) -> String {
    let Some((from, to)) = answer.from.zip(answer.to) else { return String::new() };
    let [from, to] = [from, to].map(|time| time.micros());
    let in_utc = format!("The range is {:.0} to {:.0}", instant(from), instant(to));
    match answer.timezone.as_str() {
        "UTC" => format!("{in_utc}.\n"),
        zone => format!("{in_utc}: in {zone}, {} to {}.\n", local(answer, from), local(answer, to)),
    }
}

fn instants(answer: &v1::BackfillResponse) -> String {
    if answer.instants.is_empty() {
        return String::new();
    }
    let rows = answer.instants.iter().map(|it| {
        let earlier = it.earlier.as_ref().map(|run| format!("{} {}", run.id, run.state().word()));
        let due = it.due.micros();
        cells![instant(due).to_string(), local(answer, due), earlier.unwrap_or("no".into())]
    });
    format!("\n{}", Table::new(["INSTANT", "IN THE JOB'S ZONE", "RAN BEFORE"], rows))
}
