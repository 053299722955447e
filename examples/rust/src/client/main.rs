//! Drives the Rust examples through the client crate.

mod notices;
mod orders;
mod photos;
mod review;

use anyhow::{Result, bail};
use clap::{Parser, Subcommand};
use duely_client::{Client, v1};

#[derive(Parser)]
struct Flags {
    /// The masters. The client finds the leader among them, and follows it
    #[arg(long, env = "DUELY_SERVER", value_delimiter = ',', default_value = "127.0.0.1:7420")]
    server: Vec<String>,
    #[command(subcommand)]
    example: Example,
}

#[derive(Subcommand)]
enum Example {
    /// Sends a notice to every group, at a limited rate, until it expires
    Notices(notices::Flags),
    /// Places an order that is packed in time, and one that is refunded
    Orders(orders::Flags),
    /// Makes an album's thumbnails by map-reduce, and waits for the callback
    Photos(photos::Flags),
    /// Times a review in one shard and in ten
    Review(review::Flags),
}

#[tokio::main]
async fn main() -> Result<()> {
    let flags = Flags::parse();
    let client = Client::builder(flags.server).build()?;
    match flags.example {
        Example::Notices(flags) => notices::run(&client, flags).await,
        Example::Orders(flags) => orders::run(&client, flags).await,
        Example::Photos(flags) => photos::run(&client, flags).await,
        Example::Review(flags) => review::run(&client, flags).await,
    }
}

/// Applies the text of a job file.
async fn apply(client: &Client, text: String) -> Result<()> {
    let file = client.api().check_jobs(v1::CheckJobsRequest { text, ..Default::default() }).await?;
    if let Some(error) = file.errors.first() {
        bail!("{}: {}", error.field, error.cause);
    }
    let jobs = file.jobs.into_iter().filter_map(|job| job.spec).collect();
    client.api().apply(v1::ApplyRequest { jobs, ..Default::default() }).await?;
    Ok(())
}

/// Sets this invocation's keys apart. A submission with a key is safe to repeat across a failover.
fn occasion() -> u128 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis()
}
