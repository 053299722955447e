//! Times the same review in one shard and in ten, from the submission to the result.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use duely_client::{Client, NewRun, v1};
use serde_json::json;

#[derive(clap::Args)]
pub struct Flags {
    /// Each takes 250 ms
    #[arg(long, default_value_t = 1000)]
    documents: u32,
}

pub async fn run(client: &Client, flags: Flags) -> Result<()> {
    crate::apply(client, include_str!("../../../review/jobs.yaml").into()).await?;
    await_workers(client, 10).await?;
    let ten = time(client, "review", flags.documents).await?;
    println!("10 shards: {ten:.2} s");
    let one = time(client, "review-whole", flags.documents).await?;
    println!("1 shard: {one:.2} s");
    println!("speed-up: {:.2}", one / ten);
    Ok(())
}

async fn time(client: &Client, job: &str, documents: u32) -> Result<f64> {
    let run = NewRun::of(job).key(crate::occasion().to_string());
    let began = Instant::now();
    let by_shard: Vec<u32> = client.call(run.input(&json!({"documents": documents}))?).await?;
    ensure!(by_shard.iter().sum::<u32>() == documents, "the shards reviewed {by_shard:?}");
    Ok(began.elapsed().as_secs_f64())
}

async fn await_workers(client: &Client, count: usize) -> Result<()> {
    let is_ours = |w: &&v1::Worker| w.queue == "review" && w.state() == v1::WorkerState::Ready;
    let began = Instant::now();
    loop {
        let workers = client.api().list_workers(Default::default()).await?.workers;
        let ready = workers.iter().filter(is_ours).count();
        if ready >= count {
            return Ok(());
        }
        ensure!(began.elapsed().as_secs() < 120, "the queue has {ready} of {count} workers");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
