//! `export`, `import` and `schema`: the commands that print files.

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::path::PathBuf;

use anyhow::Result;
use duely_proto::limits;
use duely_proto::v1::{self, job_trigger::Source};
use duely_spec::{JobFile, cronjob, crontab};
use serde_json::{Value, json};

use super::job;
use crate::context::Context;
use crate::global::Format;
use crate::{files, out};

/// How many jobs a remark about what is left out names.
const NAMED: usize = 10;

#[derive(clap::Args)]
pub struct Export {
    /// Only these jobs, and the calendars that they name
    #[arg(value_name = "JOB")]
    jobs: Vec<String>,
    /// Only the jobs of this owner, and the calendars that they name
    #[arg(long, value_name = "LABEL", conflicts_with = "jobs")]
    owner: Option<String>,
}

impl Export {
    pub async fn run(self, cx: &Context) -> Result<()> {
        let mut jobs = if self.jobs.is_empty() {
            job::find(cx, ("", &<_>::default()), 0, 0).await?.rows
        } else {
            Vec::new()
        };
        for name in &self.jobs {
            let request = v1::JobRequest { name: name.clone(), ..Default::default() };
            jobs.extend(cx.api().get_job(request).await?.job);
        }
        jobs.retain(|job| self.owner.as_ref().is_none_or(|owner| *owner == job.owner));
        left_out(&jobs).iter().for_each(|line| out::warning(format_args!("not exported: {line}")));
        let spec =
            |job: v1::Job| Some(v1::JobSpec { paused: job.paused.then_some(true), ..job.spec? });
        let jobs: Vec<v1::JobSpec> = jobs.into_iter().filter_map(spec).collect();

        let mut calendars = cx.api().list_calendars(Default::default()).await?.calendars;
        if self.owner.is_some() || !self.jobs.is_empty() {
            let schedules = || jobs.iter().flat_map(|job| job.all_schedules());
            calendars.retain(|calendar| schedules().any(|s| s.calendar == calendar.name));
        }
        print(&JobFile { jobs, calendars }, cx.format)
    }
}

/// What the cluster knows of these jobs and a job file cannot say, with a line for each kind.
fn left_out(jobs: &[v1::Job]) -> Vec<String> {
    let exported: HashSet<&str> = jobs.iter().map(|job| job.name.as_str()).collect();
    let mut names_by_kind: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for (job, spec) in jobs.iter().filter_map(|job| Some((job, job.spec.as_ref()?))) {
        let counts_from_apply = spec.all_schedules().iter().any(|schedule| {
            matches!(schedule.kind, Some(v1::schedule::Kind::Every(_))) && schedule.start.is_none()
        });
        let mut kinds = Vec::new();
        let mut add =
            |applies: bool, kind: fmt::Arguments| kinds.extend(applies.then(|| kind.to_string()));
        let v1::Job { owner, pause_note, .. } = job;
        add(job.declared, format_args!("that the code of application `{owner}` declares it"));
        add(
            !owner.is_empty() && !job.declared,
            format_args!("the owner `{owner}`, which `apply --owner` sets"),
        );
        add(!pause_note.is_empty(), format_args!("the pause note {pause_note:?}"));
        add(spec.stateful, format_args!("the state that runs have saved"));
        add(job.version > 1, format_args!("earlier versions"));
        add(job.pending > 0, format_args!("unfinished runs"));
        add(
            counts_from_apply,
            format_args!("the time that `every` counts from, which `start` sets"),
        );
        add(!spec.limit.is_empty(), format_args!("the value of the limit `{}`", spec.limit));
        for (_, follow_up) in spec.follow_ups() {
            if let Some(v1::follow_up::Kind::Job(name)) = &follow_up.kind {
                add(!exported.contains(&**name), format_args!("the follow-up job `{name}`"));
            }
        }
        let triggering = match spec.trigger_source() {
            Some(Source::Job(name)) => Some(name),
            Some(Source::Kafka(v1::KafkaSource { topic })) => {
                add(true, format_args!("how far the topic `{topic}` has been read"));
                None
            }
            _ => None,
        };
        for name in spec.needs.iter().map(|need| &need.job).chain(triggering) {
            add(!exported.contains(&**name), format_args!("the upstream job `{name}`"));
        }
        let is_keyed = !spec.concurrency_key.is_empty() || !spec.rate_key.is_empty();
        add(is_keyed, format_args!("any limits that `job limit` gave single keys"));
        kinds.sort();
        kinds.dedup();
        for kind in kinds {
            names_by_kind.entry(kind).or_default().push(&job.name);
        }
    }
    let line = |(kind, names): (String, Vec<&str>)| match names.split_at_checked(NAMED) {
        Some((first, rest)) if !rest.is_empty() => {
            format!("{kind} (jobs {} and {} more)", first.join(", "), rest.len())
        }
        _ => {
            format!("{kind} (job{} {})", if names.len() == 1 { "" } else { "s" }, names.join(", "))
        }
    };
    names_by_kind.into_iter().map(line).collect()
}

#[derive(clap::Subcommand)]
pub enum Import {
    /// Print a crontab as a job file, and warn of what cannot be carried over
    Crontab {
        /// The crontab; - is standard input, as in `crontab -l | duely import crontab -`
        file: PathBuf,
        /// The zone of the machine that ran it [default: this machine's]
        #[arg(long, visible_alias = "tz", value_name = "TZ")]
        timezone: Option<String>,
        /// A user stands before each command, as in /etc/crontab [default: detected]
        #[arg(long)]
        system: bool,
        /// No user stands before the commands
        #[arg(long, conflicts_with = "system")]
        no_system: bool,
        /// Put this before each job's name, to keep several crontabs apart
        #[arg(long, value_name = "TEXT")]
        prefix: Option<String>,
    },
    /// Print Kubernetes CronJobs as a job file, and warn of what cannot be carried over
    Cronjob {
        /// Manifests or a list, in YAML or JSON; - is standard input, as in
        /// `kubectl get cronjobs -A -o yaml | duely import cronjob -`
        file: PathBuf,
        /// The zone of kube-controller-manager, for CronJobs that name none [default: UTC]
        #[arg(long, visible_alias = "tz", value_name = "TZ")]
        timezone: Option<String>,
        /// Put this before each job's name, to keep several clusters apart
        #[arg(long, value_name = "TEXT")]
        prefix: Option<String>,
    },
}

impl Import {
    pub fn run(self, format: Format) -> Result<()> {
        let (Import::Crontab { file, .. } | Import::Cronjob { file, .. }) = &self;
        let (name, bytes) = (files::name(file), files::read(file, limits::FILE)?);
        let import = match self {
            Import::Crontab { timezone, system, no_system, prefix, .. } => {
                let local = || jiff::tz::TimeZone::system().iana_name().map(String::from);
                let options = crontab::Options {
                    system: (system || no_system).then_some(system),
                    timezone: timezone.or_else(local),
                    prefix: prefix.unwrap_or_default(),
                };
                crontab::import(&name, &bytes, &options)
            }
            Import::Cronjob { timezone, prefix, .. } => {
                let options = cronjob::Options { timezone, prefix: prefix.unwrap_or_default() };
                cronjob::import(&name, &bytes, &options)
            }
        };
        let refusal = |mistakes: Vec<_>| files::refusal(&mistakes);
        let import = import.map_err(refusal)?;
        import.warnings.iter().for_each(out::warning);
        match format {
            Format::Table => out::print(import.yaml),
            Format::Json => {
                print(&duely_spec::parse(&name, import.yaml.as_bytes()).map_err(refusal)?, format)
            }
        }
    }
}

fn print(file: &JobFile, format: Format) -> Result<()> {
    match format {
        Format::Table => out::print(duely_spec::export(file)),
        Format::Json => {
            let jobs: Value = file.jobs.iter().map(duely_spec::to_json).collect();
            out::json::print(&json!({"calendars": file.calendars, "jobs": jobs}))
        }
    }
}

pub fn schema() -> Result<()> {
    out::print(format!("{}\n", duely_spec::json_schema().trim_end()))
}
