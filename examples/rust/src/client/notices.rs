//! A run for each group, so that each notice has its own retries and its own expiry.

use std::collections::{BTreeMap, HashSet};
use std::time::{Instant, SystemTime};

use anyhow::Result;
use duely_client::{Client, NewRun, v1};
use serde_json::json;

/// The most runs that one request submits.
const BATCH: usize = 10_000;

#[derive(clap::Args)]
pub struct Flags {
    #[arg(long, default_value_t = 200_000)]
    groups: u32,
    /// In place of the job file's rate
    #[arg(long, default_value = "2000/s")]
    rate: String,
    /// In place of the job file's expiry
    #[arg(long, default_value = "5m")]
    expires: String,
}

pub async fn run(client: &Client, flags: Flags) -> Result<()> {
    let file = include_str!("../../../notices/jobs.yaml")
        .replace("rate: 2000/s", &format!("rate: {}", flags.rate))
        .replace("expires: 5m", &format!("expires: {}", flags.expires));
    crate::apply(client, file).await?;

    let (occasion, due, began) = (crate::occasion(), SystemTime::now(), Instant::now());
    let notice = |group: &u32| {
        let run = NewRun::of("notice").key(format!("{occasion}/{group}")).at(due);
        run.input(&json!({"group": group, "text": "Maintenance at midnight"}))
    };
    let mut ids = Vec::new();
    for groups in (0..flags.groups).collect::<Vec<_>>().chunks(BATCH) {
        let runs = groups.iter().map(notice).collect::<Result<Vec<_>, _>>()?;
        ids.extend(client.submit_all(runs).await?.into_iter().map(|run| run.id));
    }
    // They start in order, so few are left to wait for once the last has ended.
    if let Some(last) = ids.last() {
        client.wait(last).await?;
    }
    let seconds = began.elapsed().as_secs_f64();
    for (state, count) in count_outcomes(client, ids.into_iter().collect()).await? {
        println!("{count} {state}");
    }
    println!("in {seconds:.1} s");
    Ok(())
}

/// Reads most outcomes a page at a time, and waits for the stragglers one by one.
async fn count_outcomes(
    client: &Client,
    mut ids: HashSet<String>,
) -> Result<BTreeMap<&'static str, u32>> {
    let mut counts = BTreeMap::new();
    let filter = Some(v1::RunFilter { job: "notice".into(), ..Default::default() });
    let mut request = v1::ListRunsRequest { filter, limit: 1000, ..Default::default() };
    while !ids.is_empty() {
        let page = client.api().list_runs(request.clone()).await?;
        for run in page.runs.iter().filter(|run| run.state().is_final() && ids.remove(&run.id)) {
            *counts.entry(run.state().word()).or_default() += 1;
        }
        if page.next_page.is_empty() {
            break;
        }
        request.page = page.next_page;
    }
    for id in ids {
        *counts.entry(client.wait(&id).await?.state().word()).or_default() += 1;
    }
    Ok(counts)
}
