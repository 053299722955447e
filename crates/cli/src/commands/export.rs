//! `export`, `import` and `schema`: the commands that print files.

use std::path::PathBuf;

use anyhow::Result;
use duely_proto::{limits, v1};
use duely_spec::{JobFile, crontab};
use serde_json::{Value, json};

use super::job;
use crate::args::Format;
use crate::context::Context;
use crate::out::style::{WARN, paint_stderr};
use crate::out::text::neutral;
use crate::{files, out};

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
        let mut jobs =
            if self.jobs.is_empty() { job::find(cx, "", 0, 0).await?.rows } else { Vec::new() };
        for name in &self.jobs {
            let request = v1::JobRequest { name: name.clone(), ..Default::default() };
            jobs.extend(cx.api().get_job(request).await?.job);
        }
        jobs.retain(|job| self.owner.as_ref().is_none_or(|owner| *owner == job.owner));
        let jobs: Vec<v1::JobSpec> = jobs.into_iter().filter_map(|job| job.spec).collect();

        let mut calendars = cx.api().list_calendars(Default::default()).await?.calendars;
        if self.owner.is_some() || !self.jobs.is_empty() {
            let schedules = || jobs.iter().filter_map(|job| job.schedule.as_ref());
            calendars.retain(|calendar| schedules().any(|s| s.calendar == calendar.name));
        }
        print(&JobFile { jobs, calendars }, cx.format)
    }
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
}

impl Import {
    pub fn run(self, format: Format) -> Result<()> {
        let Import::Crontab { file, timezone, system, no_system, prefix } = self;
        let local = || jiff::tz::TimeZone::system().iana_name().map(String::from);
        let options = crontab::Options {
            system: (system || no_system).then_some(system),
            timezone: timezone.or_else(local),
            prefix: prefix.unwrap_or_default(),
        };
        let (name, bytes) = (files::name(&file), files::read(&file, limits::FILE)?);
        let refusal = |mistakes: Vec<_>| files::refusal(&mistakes);
        let import = crontab::import(&name, &bytes, &options).map_err(refusal)?;
        for warning in &import.warnings {
            out::note(format_args!("{} {}", paint_stderr(WARN, "warning:"), neutral(warning)));
        }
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
