//! `run`: submitting one run or a batch, and waiting for the end.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow, bail};
use duely_proto::limits;
use duely_proto::time::{MILLI, SECOND, duration, timestamp};
use duely_proto::v1::{self, submission::When};
use indicatif::ProgressBar;
use prost::Message;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::show;
use crate::context::Context;
use crate::global::Format;
use crate::out::text::{absolute, count, neutral};
use crate::out::{self, progress};
use crate::{files, values};

#[derive(clap::Args)]
pub struct Run {
    /// The job's name
    #[arg(required_unless_present = "batch")]
    job: Option<String>,
    /// Set a parameter; may be repeated
    #[arg(short, long, value_name = "K=V", value_parser = values::pair)]
    param: Vec<(String, String)>,
    /// The run's input; - is standard input
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// When it is due, such as 2030-01-31T09:00:00+08:00
    #[arg(long, value_name = "TIME", value_parser = values::time, conflicts_with = "delay")]
    at: Option<i64>,
    /// How long from now it is due, such as 30m
    #[arg(long = "in", value_name = "DURATION", value_parser = values::duration)]
    delay: Option<i64>,
    /// An idempotency key: the same job and key give the same run
    #[arg(long)]
    key: Option<String>,
    /// Add a tag, by which `runs --tag` finds the run; may be repeated
    #[arg(long, value_name = "K=V", value_parser = values::pair)]
    tag: Vec<(String, String)>,
    /// In place of the job's priority; the highest goes first
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// Submit a run for each line of JSON, all or none; - is standard input
    ///
    /// A line may have job, params, input, key, tags, priority, and at or in. The flags give the
    /// defaults.
    #[arg(long, value_name = "FILE", conflicts_with = "key")]
    batch: Option<PathBuf>,
    /// Wait for the end, and exit with 1 unless it is success
    #[arg(long)]
    wait: bool,
    /// A W3C trace context for the handler
    #[arg(long, env = "TRACEPARENT", value_name = "CONTEXT")]
    traceparent: Option<String>,
}

impl Run {
    pub async fn run(self, cx: &Context) -> Result<()> {
        let input = self.input.as_deref().map(|path| files::read_text(path, limits::BODY));
        let submission = v1::Submission {
            job: self.job.unwrap_or_default(),
            params: self.param.into_iter().collect(),
            input: input.transpose().context("--input")?.unwrap_or_default(),
            key: self.key.unwrap_or_default(),
            when: when(self.at, self.delay),
            traceparent: self.traceparent.unwrap_or_default(),
            tags: values::map("--tag", &self.tag)?,
            priority: self.priority,
        };
        let runs = match &self.batch {
            Some(path) => read_batch(path, &submission)?,
            None => vec![submission],
        };
        let submitted =
            cx.api().submit(v1::SubmitRequest { runs, ..Default::default() }).await?.runs;
        match (&self.batch, &submitted[..]) {
            (None, [one]) => report_one(cx, one, self.wait).await,
            _ => report_batch(cx, &submitted, self.wait).await,
        }
    }
}

fn when(at: Option<i64>, delay: Option<i64>) -> Option<When> {
    at.map(|at| When::At(timestamp(at))).or(delay.map(|delay| When::Delay(duration(delay))))
}

/// Standard output gets the id alone, for `id=$(duely run JOB)`.
async fn report_one(cx: &Context, submitted: &v1::Submitted, and_wait: bool) -> Result<()> {
    let id = &submitted.id;
    if submitted.duplicate {
        out::note(format_args!("The key is known: {id} is the run that it was first used for."));
    }
    if and_wait {
        return wait(cx, id).await;
    }
    let run = cx.client.run(id).await.with_context(|| format!("run {id} was submitted"))?;
    if cx.format == Format::Table && run.state() == v1::RunState::Scheduled {
        out::note(format_args!("Due at {}.", absolute(run.due)));
    }
    cx.print(&run, || format!("{id}\n"))
}

async fn report_batch(cx: &Context, submitted: &[v1::Submitted], and_wait: bool) -> Result<()> {
    let known = submitted.iter().filter(|run| run.duplicate).count();
    let new = count(submitted.len() - known, "run");
    out::note(match known {
        0 => format!("Submitted {new}."),
        _ => format!("Submitted {new}, and knew {} already.", count(known, "key")),
    });
    let printed =
        cx.print(&submitted, || submitted.iter().map(|run| run.id.clone() + "\n").collect());
    if and_wait {
        wait_all(cx, submitted.iter().map(|run| &run.id)).await?;
    }
    printed
}

/// Prints the run once it has ended, and fails unless it succeeded.
pub async fn wait(cx: &Context, id: &str) -> Result<()> {
    let bar = progress::spinner();
    let run = if bar.is_hidden() { cx.client.wait(id).await } else { watch(cx, id, &bar).await };
    drop(bar);
    let run = run.with_context(|| format!("cannot wait for run {id}"))?;
    let printed = show::print(cx, &run).await;
    match run.state() {
        v1::RunState::Succeeded => printed,
        v1::RunState::Failed => bail!("run {id} failed; `duely logs {id}` has its output"),
        state => bail!("run {id} was {}", state.word()),
    }
}

async fn watch(cx: &Context, id: &str, bar: &ProgressBar) -> duely_client::Result<v1::Run> {
    let mut wait = Some(duration(250 * MILLI));
    loop {
        let request = v1::GetRunRequest { id: id.into(), wait, ..Default::default() };
        let run = cx.api().get_run(request).await?;
        if run.state().is_final() {
            return Ok(run);
        }
        // Each answer has the whole input.
        if run.input.len() > limits::INPUT {
            wait = Some(duration(5 * SECOND));
        }
        let sum = |count: fn(&v1::Stage) -> u32| run.stages.iter().map(count).map(u64::from).sum();
        let (ended, tasks) =
            (sum(|stage| stage.succeeded + stage.failed), sum(|stage| stage.tasks));
        if tasks > 1 {
            progress::set(bar, ended, tasks);
        }
        let said = run.attempts.last().map(show::progress).filter(|said| !said.is_empty());
        let detail = said.as_ref().unwrap_or(&run.reason);
        bar.set_message(neutral(&format!("{id} {}  {detail}", run.state().word())));
    }
}

/// Waits until all have ended, and fails unless all succeeded.
pub async fn wait_all(cx: &Context, ids: impl ExactSizeIterator<Item = &String>) -> Result<()> {
    let (bar, all) = (progress::spinner(), ids.len());
    let mut unsuccessful = Vec::new();
    for (ended, id) in ids.enumerate() {
        progress::set(&bar, ended as u64, all as u64);
        if cx.client.wait(id).await?.state() != v1::RunState::Succeeded {
            unsuccessful.push(id);
            bar.set_message(format!("{} did not succeed", unsuccessful.len()));
        }
    }
    drop(bar);
    if let Some(first) = unsuccessful.first() {
        bail!(
            "{} of {} did not succeed; the first is {first}",
            unsuccessful.len(),
            count(all, "run")
        );
    }
    out::note(format_args!("{} succeeded.", count(all, "run")));
    Ok(())
}

/// One line of `--batch`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object such as {\"params\": {\"order\": \"42\"}}")]
struct Line {
    job: Option<String>,
    #[serde(default)]
    params: BTreeMap<String, Box<RawValue>>,
    input: Option<Box<RawValue>>,
    key: Option<Box<RawValue>>,
    #[serde(default)]
    tags: BTreeMap<String, Box<RawValue>>,
    priority: Option<i32>,
    at: Option<String>,
    #[serde(rename = "in")]
    delay: Option<String>,
}

fn read_batch(path: &Path, defaults: &v1::Submission) -> Result<Vec<v1::Submission>> {
    let (name, text) = (files::name(path), files::read_text(path, limits::FILE)?);
    let lines = || (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty());
    match lines().count() {
        0 => bail!("{name}: it holds no runs"),
        1..=limits::RUNS_A_REQUEST => {}
        runs => bail!(
            "{name}: {runs} runs is over the limit of {} in a batch; split the file",
            limits::RUNS_A_REQUEST
        ),
    }
    let (mut runs, mut mistakes, mut size) = (Vec::new(), Vec::new(), 0);
    for (number, line) in lines() {
        match read_line(line, defaults) {
            Ok(run) => {
                size += run.encoded_len();
                runs.push(run);
            }
            Err(cause) => mistakes.push(format!("{name}:{number}: {cause:#}")),
        }
        // Each line may get its own copy of `--input`.
        if size > limits::REQUEST {
            let limit = limits::REQUEST >> 20;
            bail!(
                "{name}:{number}: the runs are over the limit of {limit} MiB in a batch; split the file"
            );
        }
    }
    if mistakes.is_empty() { Ok(runs) } else { Err(files::refusal(&mistakes)) }
}

fn read_line(text: &str, defaults: &v1::Submission) -> Result<v1::Submission> {
    let line: Line = serde_json::from_str(text)
        .map_err(|error| anyhow!(error.to_string().replace(" line 1 column", " column")))?;
    let text = |value: Box<RawValue>| duely_spec::json::text(&value);
    let at = line.at.as_deref().map(values::time).transpose().context("at")?;
    let delay = line.delay.as_deref().map(values::duration).transpose().context("in")?;
    if at.is_some() && delay.is_some() {
        bail!("in: give either it or `at`");
    }
    let params = line.params.into_iter().map(|(name, value)| (name, text(value)));
    let tags = line.tags.into_iter().map(|(name, value)| (name, text(value)));
    let run = v1::Submission {
        job: line.job.unwrap_or_else(|| defaults.job.clone()),
        params: defaults.params.clone().into_iter().chain(params).collect(),
        input: line.input.map_or_else(|| defaults.input.clone(), text),
        key: line.key.map_or_else(|| defaults.key.clone(), text),
        when: when(at, delay).or(defaults.when),
        traceparent: defaults.traceparent.clone(),
        tags: defaults.tags.clone().into_iter().chain(tags).collect(),
        priority: line.priority.or(defaults.priority),
    };
    if run.job.is_empty() {
        bail!("job: name one on the line, or on the command line");
    }
    Ok(run)
}
