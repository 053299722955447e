//! Places two orders, and plays the warehouse, which packs only the first.

use anyhow::Result;
use duely_client::{Client, NewRun, NewSignal};
use serde_json::json;

#[derive(clap::Args)]
pub struct Flags {
    /// How long the second order waits for the warehouse, in place of two days
    #[arg(long, default_value_t = 3)]
    patience_seconds: u64,
}

pub async fn run(client: &Client, flags: Flags) -> Result<()> {
    crate::apply(client, include_str!("../../../orders/jobs.yaml").into()).await?;
    let occasion = crate::occasion();
    let orders = [
        ("A1", json!({"id": "A1", "cents": 500})),
        ("A2", json!({"id": "A2", "cents": 900, "patience_seconds": flags.patience_seconds})),
    ];
    let mut runs = Vec::new();
    for (id, order) in orders {
        let run = NewRun::of("order").key(format!("{id}-{occasion}")).input(&order)?;
        runs.push((id, client.submit(run).await?.id));
    }

    // A webhook knows the order, not its run, and may be delivered twice.
    let packed = NewSignal::to_key("order", format!("A1-{occasion}"), "packed").id("delivery-1");
    client.signal(packed.data(&json!({"parcel": "P7"}))?).await?;

    for (id, run) in runs {
        let result: String = client.result(&run).await?;
        println!("{id}: {result}");
    }
    Ok(())
}
