//! `job keys` and `job limit`: the keys of a job's `concurrency` and `rate`.

use anyhow::{Error, Result};
use duely_proto::time::{Micros, SECOND, duration};
use duely_proto::v1;

use crate::context::Context;
use crate::out::json::ToJson;
use crate::out::table::cells;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("value").required(true).multiple(true))]
pub struct KeyLimit {
    name: String,
    /// The key, with its parameters filled in, such as a customer's id
    key: String,
    /// How many of the key's tasks may run at once; 0 pauses the key
    #[arg(long, value_name = "N", group = "value")]
    concurrency: Option<u32>,
    /// How fast the key's tasks may start, such as 10/s
    #[arg(long, value_name = "RATE", value_parser = parse_rate, group = "value")]
    rate: Option<v1::Rate>,
    /// Give the key the job's own limits again
    #[arg(long, group = "value", conflicts_with_all = ["concurrency", "rate"])]
    clear: bool,
}

fn parse_rate(text: &str) -> Result<v1::Rate> {
    let (count, per) = duely_spec::parse_rate(text).map_err(Error::msg)?;
    Ok(v1::Rate { count, per: Some(duration(per)) })
}

fn format_rate(rate: v1::Rate) -> String {
    duely_spec::format_rate(rate.count, rate.per.map_or(SECOND, |per| per.micros()))
}

impl KeyLimit {
    pub async fn run(self, cx: &Context) -> Result<()> {
        let KeyLimit { name, key, concurrency, rate, clear } = self;
        let own = || "the job's own".to_owned();
        let limits = match clear {
            true => "the job's own limits".to_owned(),
            false => format!(
                "concurrency: {}, rate: {}",
                concurrency.map_or_else(own, |most| most.to_string()),
                rate.map_or_else(own, format_rate),
            ),
        };
        let sentence = format!("Key {key} of job {name} now has {limits}.");
        let limit = v1::KeyLimit { key, concurrency, rate };
        let json = limit.to_json();
        let request =
            v1::SetKeyLimitRequest { job: name, limit: Some(limit), ..Default::default() };
        cx.warn(&cx.api().set_key_limit(request).await?.warnings);
        cx.done(json, sentence)
    }
}

pub async fn list(cx: &Context, job: v1::JobRequest) -> Result<()> {
    let v1::ListKeysResponse { keys, total } = cx.api().list_keys(job).await?;
    if total > keys.len() as u64 {
        cx.warn(&[format!("only {} of {total} keys are listed, by most waiters", keys.len())]);
    }
    let headings = ["KEY", "RUNNING", "WAITING", "OWN CONCURRENCY", "OWN RATE"];
    cx.list(keys, "No key has a task, or a limit of its own.", headings, |usage| {
        let v1::KeyLimit { key, concurrency, rate } = usage.limit.clone().unwrap_or_default();
        let concurrency = concurrency.map(|most| most.to_string()).unwrap_or_default();
        let rate = rate.map(format_rate).unwrap_or_default();
        cells![key, usage.running, usage.waiting, concurrency, rate]
    })
}
