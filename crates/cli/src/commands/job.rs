//! `job ...` and `calendars`.

use std::collections::BTreeMap;

use anyhow::Result;
use duely_proto::time::Micros;
use duely_proto::v1::{self, job_trigger::Source};
use serde_json::json;

use super::backfill::Backfill;
use super::bulk::Consent;
use super::labels::{self, Labels};
use super::pages::pages;
use super::{apply, keys};
use crate::context::{Context, List};
use crate::out::json::{Json, ToJson};
use crate::out::style::{self, BOLD, DIM, paint};
use crate::out::table::{Cell, cells};
use crate::out::text::{absolute, clip, instant, neutral, pairs, relative};

#[derive(clap::Subcommand)]
pub enum Job {
    /// List jobs
    #[command(visible_alias = "ls")]
    List {
        /// Only those with this in their name
        search: Option<String>,
        #[command(flatten)]
        labels: Labels,
        /// How many to list; 0 lists all
        #[arg(long, value_name = "N", default_value_t = 0)]
        limit: usize,
    },
    /// Print a job as a job file, with its state in comments
    #[command(visible_alias = "show")]
    Get { name: String },
    /// Delete a job
    Delete { name: String },
    /// Rename a job; it keeps its history and its state, and the jobs that name it follow
    Rename { old: String, new: String },
    /// Stop a job's schedule until it is resumed
    Pause(Pause),
    /// Let a job's schedule fire again, from now on
    Resume(Pause),
    /// Show a job's versions and what changed in each
    History { name: String },
    /// Restore an earlier version, as a new one
    Rollback {
        name: String,
        /// The version to restore [default: the one before the current]
        #[arg(value_parser = clap::value_parser!(u32).range(1..))]
        version: Option<u32>,
        /// The same, as a flag
        #[arg(long, alias = "version", value_name = "VERSION", conflicts_with = "version")]
        #[arg(value_parser = clap::value_parser!(u32).range(1..))]
        to: Option<u32>,
    },
    /// Run a job for each instant of its schedule in a past range
    Backfill(Backfill),
    /// List the keys of a job's `concurrency` and `rate` that have tasks or limits of their own
    Keys { name: String },
    /// Give one key its own concurrency and rate; what is not given is the job's
    Limit(keys::KeyLimit),
}

#[derive(clap::Args)]
pub struct Pause {
    /// Without one, every job with the labels
    #[arg(required_unless_present = "label", conflicts_with_all = ["label", "dry_run"])]
    name: Option<String>,
    #[command(flatten)]
    labels: Labels,
    /// Only count the jobs that match
    #[arg(long)]
    dry_run: bool,
    /// Do not ask for confirmation
    #[arg(short, long)]
    yes: bool,
    /// Why; shown with a paused job, and kept in the audit trail
    #[arg(long)]
    note: Option<String>,
}

impl Job {
    pub async fn run(self, cx: &Context) -> Result<()> {
        let named = |name: &str| v1::JobRequest { name: name.into(), ..Default::default() };
        match self {
            Job::List { search, labels, limit } => {
                list(cx, (&search.unwrap_or_default(), &labels.map()?), limit).await
            }
            Job::Get { name } => {
                let v1::GetJobResponse { job, yaml } = cx.api().get_job(named(&name)).await?;
                let job = job.unwrap_or_default();
                let shown = Shown { webhook_url: webhook_url(cx, &job), job };
                cx.print(&shown, || comments(&shown) + &yaml)
            }
            Job::Delete { name } => {
                cx.warn(&cx.api().delete_job(named(&name)).await?.warnings);
                cx.done(json!({"name": name, "deleted": true}), format!("Job {name} is deleted."))
            }
            Job::Rename { old, new } => rename(cx, old, new).await,
            Job::Pause(pause) => pause.set(cx, true).await,
            Job::Resume(pause) => pause.set(cx, false).await,
            Job::History { name } => {
                let versions = cx.api().job_history(named(&name)).await?.versions;
                cx.print(&&versions[..], || {
                    versions.iter().map(version).collect::<Vec<_>>().join("\n")
                })
            }
            Job::Rollback { name, version, to } => {
                let version = version.or(to).unwrap_or(0);
                let request = v1::RollbackJobRequest { name, version, ..Default::default() };
                let v1::ApplyResponse { changes, warnings } =
                    cx.api().rollback_job(request).await?;
                cx.warn(&warnings);
                cx.print(&&changes[..], || changes.iter().map(apply::change).collect())
            }
            Job::Backfill(backfill) => backfill.run(cx).await,
            Job::Keys { name } => keys::list(cx, named(&name)).await,
            Job::Limit(limit) => limit.run(cx).await,
        }
    }
}

impl Pause {
    async fn set(self, cx: &Context, paused: bool) -> Result<()> {
        let note = self.note.unwrap_or_default();
        let Some(name) = self.name else {
            let request =
                v1::BulkJobsRequest { labels: self.labels.map()?, note, ..<_>::default() };
            let consent = Consent { dry_run: self.dry_run, yes: self.yes };
            return labels::set_paused(cx, request, paused, consent).await;
        };
        let request = v1::PauseRequest { name: name.clone(), note, ..Default::default() };
        let (done, state) = match paused {
            true => (cx.api().pause_job(request).await?, "paused"),
            false => (cx.api().resume_job(request).await?, "resumed"),
        };
        cx.warn(&done.warnings);
        cx.done(json!({"name": name, "paused": paused}), format!("Job {name} is {state}."))
    }
}

/// A part of a job's name, and labels that it must have.
type Wanted<'a> = (&'a str, &'a BTreeMap<String, String>);

/// The jobs that are wanted, each with its `recent` latest runs.
pub async fn find(
    cx: &Context,
    wanted: Wanted<'_>,
    limit: usize,
    recent: u32,
) -> Result<List<v1::Job>> {
    pages(limit, async |limit, page| {
        let (search, labels) = (wanted.0.into(), wanted.1.clone());
        let request =
            v1::ListJobsRequest { search, labels, limit, page, recent, ..Default::default() };
        cx.api().list_jobs(request).await.map(|list| (list.jobs, list.next_page))
    })
    .await
}

async fn list(cx: &Context, wanted: Wanted<'_>, limit: usize) -> Result<()> {
    let jobs = find(cx, wanted, limit, 1).await?;
    let none = match wanted.0 {
        _ if !wanted.1.is_empty() => "No job matches.",
        "" => "There are no jobs. `duely apply -f FILE` creates some.",
        _ => "No job's name holds that.",
    };
    let headings = ["JOB", "VERSION", "STATE", "NEXT", "LAST RUN", "PENDING", "SCHEDULE", "LABELS"];
    cx.list(jobs, none, headings, |job| {
        let last = job.recent.first().map_or_else(
            || Cell::from(""),
            |run| {
                let state = run.state().word();
                Cell::styled(style::of_word(state), format!("{state} {}", relative(run.due)))
            },
        );
        let next = relative(job.next.first().copied().filter(|_| !job.paused));
        let schedule = match (job.schedule_words.as_str(), trigger_words(job)) {
            ("", None) => "on request".into(),
            ("", Some(trigger)) => clip(&trigger, 80),
            (words, None) => clip(words, 80),
            (words, Some(trigger)) => clip(&format!("{words}; {trigger}"), 80),
        };
        let labels = clip(&pairs(job.spec.iter().flat_map(|spec| &spec.labels)), 80);
        let state = Cell::word(state(job));
        cells![&job.name, job.version, state, next, last, job.pending, schedule, labels]
    })
}

async fn rename(cx: &Context, old: String, new: String) -> Result<()> {
    let (name, new_name) = (old.clone(), new.clone());
    let request = v1::RenameJobRequest { name, new_name, ..Default::default() };
    let v1::RenameJobResponse { affected_count, affected_jobs, warnings } =
        cx.api().rename_job(request).await?;
    cx.warn(&warnings);
    let followed = match (affected_count - affected_jobs.len() as u64, affected_jobs.join(", ")) {
        (_, names) if names.is_empty() => names,
        (0, names) => format!(" The jobs that name it have followed: {names}."),
        (more, names) => format!(" The jobs that name it have followed: {names}, and {more} more."),
    };
    let told = json!({
        "name": new,
        "old_name": old,
        "affected_count": affected_count,
        "affected_jobs": affected_jobs,
    });
    cx.done(told, format!("Job {old} is now {new}.{followed}"))
}

fn state(job: &v1::Job) -> &'static str {
    let only_scheduled = (job.spec.as_ref())
        .is_some_and(|spec| !spec.all_schedules().is_empty() && spec.trigger.is_none());
    match job {
        _ if !job.broken.is_empty() => "broken",
        _ if job.self_paused => "self-paused",
        _ if job.paused => "paused",
        _ if only_scheduled && job.next.is_empty() && job.pending == 0 => "finished",
        _ => "active",
    }
}

/// Such as `on the event paid`.
fn trigger_words(job: &v1::Job) -> Option<String> {
    Some(match job.spec.as_ref()?.trigger_source()? {
        Source::Event(name) => format!("on the event {name}"),
        Source::Webhook(_) => "on a call of its webhook".into(),
        Source::Kafka(kafka) => format!("on each record of topic {}", kafka.topic),
        Source::Job(name) => format!("when job {name} succeeds"),
    })
}

/// At the address by which this command reaches the masters.
fn webhook_url(cx: &Context, job: &v1::Job) -> Option<String> {
    let is_webhook = matches!(job.spec.as_ref()?.trigger_source()?, Source::Webhook(_));
    is_webhook.then(|| format!("{}/v1/hooks/{}/{}", cx.url, job.namespace, job.name))
}

struct Shown {
    job: v1::Job,
    webhook_url: Option<String>,
}

impl ToJson for Shown {
    fn to_exact_json(&self) -> Json {
        self.job.to_exact_json().with("webhook_url", &json!(self.webhook_url))
    }
}

/// What is known of a job beyond its definition. As comments, it leaves the output a job file.
fn comments(Shown { job, webhook_url }: &Shown) -> String {
    let needs = job.spec.iter().flat_map(|spec| &spec.needs).map(|need| need.job.as_str());
    let next = job.next.iter().take(3).map(|at| instant(at.micros()).to_string());
    let paused = match (job.paused, job.pause_note.as_str()) {
        (true, "") => "with no note",
        (true, note) => note,
        (false, _) => "",
    };
    let failures = job.failures_in_a_row;
    let lines = [
        ("Version", format!("{}, by {} at {}", job.version, job.author, absolute(job.updated))),
        (if job.declared { "Declared in the code of" } else { "Owner" }, job.owner.clone()),
        ("Schedule", job.schedule_words.clone()),
        ("Next", next.collect::<Vec<_>>().join(", ")),
        ("Trigger", trigger_words(job).unwrap_or_default()),
        ("Webhook URL", webhook_url.clone().unwrap_or_default()),
        ("Needs", needs.collect::<Vec<_>>().join(", ")),
        ("Named by", clip(&job.named_by.join(", "), 1000)),
        (if job.self_paused { "Paused itself" } else { "Paused" }, paused.into()),
        ("Failed in a row", if failures == 0 { String::new() } else { failures.to_string() }),
        ("Broken", job.broken.clone()),
        ("Unfinished runs", if job.pending == 0 { String::new() } else { job.pending.to_string() }),
        ("State", clip(&job.state, 1000)),
    ];
    let filled = lines.iter().filter(|(_, value)| !value.is_empty());
    filled
        .map(|(label, value)| paint(DIM, &format!("# {label}: {}", neutral(value))) + "\n")
        .collect()
}

fn version(version: &v1::JobVersion) -> String {
    let title = paint(BOLD, &format!("Version {}", version.version));
    let (author, time) = (neutral(&version.author), absolute(version.time));
    format!("{title}, by {author} at {time}\n{}", style::diff(&version.diff))
}

pub async fn calendars(cx: &Context) -> Result<()> {
    let calendars = cx.api().list_calendars(Default::default()).await?.calendars;
    let headings = ["CALENDAR", "WEEKDAYS OFF", "DATES OFF", "EXTRA WORKING DAYS"];
    cx.list(calendars, "There are no calendars.", headings, |calendar| {
        let v1::Calendar { name, exclude_weekdays, exclude_dates, include_dates } = calendar;
        cells![name, exclude_weekdays.join(","), exclude_dates.len(), include_dates.len()]
    })
}
