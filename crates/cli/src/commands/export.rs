//! `export`, `import` and `schema`: the commands that print files.

use anyhow::Result;
use duely_proto::v1;
use duely_spec::JobFile;
use serde_json::{Value, json};

use super::job;
use crate::args::Format;
use crate::context::Context;
use crate::out;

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
            if self.jobs.is_empty() { job::find(cx, "", 0, 0).await? } else { Vec::new() };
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
