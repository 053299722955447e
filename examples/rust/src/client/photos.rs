//! Submits an album, and plays the service that is called back when it is done.

use anyhow::{Context, Result, ensure};
use axum::routing::post;
use axum::{Json, Router};
use duely_client::v1::{ListRunsRequest, RunFilter};
use duely_client::{Client, NewRun};
use serde_json::{Value, json};
use tokio::net::TcpListener;

#[derive(clap::Args)]
pub struct Flags {
    #[arg(long, default_value_t = 10_000)]
    photos: u32,
}

pub async fn run(client: &Client, flags: Flags) -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?.to_string();
    let (sender, mut callbacks) = tokio::sync::mpsc::channel(1);
    let receive = async move |Json(outcome): Json<Value>| drop(sender.send(outcome).await);
    tokio::spawn(axum::serve(listener, Router::new().route("/done", post(receive))).into_future());

    let file = include_str!("../../../photos/jobs.yaml").replace("127.0.0.1:8080", &address);
    crate::apply(client, file).await?;
    let album = NewRun::of("thumbnails").key(crate::occasion().to_string());
    let run = client.submit(album.input(&json!({"photos": flags.photos}))?).await?;
    println!("submitted {}", run.id);

    let outcome = callbacks.recv().await.context("the callback's server has stopped")?;
    ensure!(outcome["state"] == "succeeded", "the album was not finished: {}", outcome["reason"]);
    println!("called back with {}", outcome["result"]);
    // Leaving before Duely has the answer would have it call again.
    client.wait(&follow_up(client).await?).await?;
    Ok(())
}

/// The id of the latest callback, which is a run of its own.
async fn follow_up(client: &Client) -> Result<String> {
    let filter = Some(RunFilter { job: "thumbnails:on_finish".into(), ..Default::default() });
    let request = ListRunsRequest { filter, limit: 1, ..Default::default() };
    Ok(client.api().list_runs(request).await?.runs.pop().context("no callback is on record")?.id)
}
