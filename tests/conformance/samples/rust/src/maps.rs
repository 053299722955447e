//! The map jobs.

use duely_worker::{Context, Failure, Worker};
use serde::Deserialize;
use serde_json::{Value, json};

const FAILING_ITEM: u64 = 13;

pub fn add(worker: Worker) -> Worker {
    worker
        .split("squares", split)
        .handler("squares", square)
        .reduce("squares", reduce)
        .split("squares_batched", split)
        .handler("squares_batched", square_each)
        .reduce("squares_batched", reduce)
}

#[derive(Deserialize)]
struct Split {
    count: u64,
}

async fn split(context: Context, Split { count }: Split) -> Result<(), Failure> {
    for item in 0..count {
        context.emit(item).await?;
    }
    Ok(())
}

async fn square(_: Context, item: u64) -> Result<u64, Failure> {
    match item {
        FAILING_ITEM => Err(Failure::permanent(format!("the item {item} always fails"))),
        _ => Ok(item * item),
    }
}

async fn square_each(_: Context, items: Vec<u64>) -> Result<Vec<u64>, Failure> {
    Ok(items.into_iter().map(|item| item * item).collect())
}

async fn reduce(context: Context) -> Result<Value, Failure> {
    let (mut outcomes, mut sum, mut failed) = (context.outcomes(), 0, 0);
    while let Some(outcome) = outcomes.next::<u64, u64>().await? {
        failed += u64::from(!outcome.succeeded());
        sum += outcome.result.unwrap_or(0);
    }
    Ok(json!({"sum": sum, "failed": failed}))
}
