//! Jobs by their labels: the flag, the counts, and pausing in bulk.

use std::collections::BTreeMap;

use anyhow::Result;
use duely_proto::v1;

use super::bulk::{Consent, in_bulk};
use crate::context::Context;
use crate::out::table::{Cell, cells};
use crate::{out, values};

#[derive(clap::Args)]
pub struct Labels {
    /// Only jobs with this label; if it is repeated, with all of them
    #[arg(short, long, value_name = "K=V", value_parser = values::pair)]
    label: Vec<(String, String)>,
}

impl Labels {
    pub fn map(&self) -> Result<BTreeMap<String, String>> {
        values::map("--label", &self.label)
    }
}

/// Prints the counts of jobs and unfinished runs for each value of a label.
pub async fn counts(cx: &Context, key: String) -> Result<()> {
    let request = v1::ListLabelsRequest { key: key.clone(), ..Default::default() };
    let v1::ListLabelsResponse { keys, groups, values } = cx.api().list_labels(request).await?;
    let listed = groups.iter().filter(|group| !group.value.is_empty()).count() as u64;
    let headings = ["VALUE", "JOBS", "PAUSED", "SCHEDULED", "QUEUED", "RUNNING", "WAITING"];
    cx.list(groups, "There are no jobs.", headings, |it| {
        let value = Cell::from(if it.value.is_empty() { "(none)" } else { &it.value });
        cells![value, it.jobs, it.paused, it.scheduled, it.queued, it.running, it.waiting]
    })?;
    if values > listed {
        out::note(format_args!("These are the busiest {listed} of {values} values."));
    } else if values == 0 {
        let known = if keys.is_empty() { "none".into() } else { keys.join(", ") };
        out::note(format_args!("No job has the label {key}. Labels in use: {known}."));
    }
    Ok(())
}

pub async fn set_paused(
    cx: &Context,
    request: v1::BulkJobsRequest,
    pause: bool,
    consent: Consent,
) -> Result<()> {
    let words = if pause { ["Pause", "job", "paused"] } else { ["Resume", "job", "resumed"] };
    in_bulk(cx, words, consent, async |dry_run, names, page| {
        let request = v1::BulkJobsRequest { dry_run, names, page, ..request.clone() };
        match pause {
            true => cx.api().pause_jobs(request).await,
            false => cx.api().resume_jobs(request).await,
        }
    })
    .await
}
