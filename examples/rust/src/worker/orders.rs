//! An order flow: charge, wait two days for the warehouse, and then invoice or refund.

use std::fs::File;
use std::io::Write;
use std::time::Duration;

use duely_worker::{Context, Failure, FailureKind, Retry};
use serde::{Deserialize, Serialize};

const TWO_DAYS: Duration = Duration::from_secs(2 * 24 * 3600);

#[derive(Deserialize, Serialize)]
pub struct Order {
    id: String,
    cents: u64,
    /// How long the warehouse has, in place of two days.
    patience_seconds: Option<u64>,
}

/// What the warehouse's webhook says.
#[derive(Deserialize)]
struct Packed {
    parcel: String,
}

pub async fn fulfil(context: Context, order: Order) -> Result<String, Failure> {
    let retry = Retry::attempts(5);
    context.run_step_with("charge", retry.clone(), || pay(&context, "charge", &order)).await?;

    let patience = order.patience_seconds.map_or(TWO_DAYS, Duration::from_secs);
    let failure = match context.wait_for::<Packed>("packed", patience).await {
        Ok(packed) => {
            let invoice: String = context.call("invoice", "make-invoice", &order).await?;
            return Ok(format!("sent as {}, with {invoice}", packed.parcel));
        }
        Err(failure) => failure,
    };
    if matches!(failure.kind(), FailureKind::TimedOut | FailureKind::Cancelled) {
        context.run_step_with("refund", retry, || pay(&context, "refund", &order)).await?;
    }
    if failure.kind() == FailureKind::TimedOut { Ok("refunded".into()) } else { Err(failure) }
}

pub async fn make_invoice(_: Context, order: Order) -> Result<String, Failure> {
    Ok(format!("invoice {} for {} cents", order.id, order.cents))
}

/// A file stands in for the payment service, which would drop a repeat by the step's key.
async fn pay(context: &Context, action: &str, order: &Order) -> Result<(), Failure> {
    let key = context.step_key().unwrap_or_default();
    let path = context.param("payments").unwrap_or("payments");
    let mut file = File::options().create(true).append(true).open(path)?;
    Ok(file.write_all(format!("{action} {} {} {key}\n", order.id, order.cents).as_bytes())?)
}

#[cfg(test)]
mod tests {
    use duely_worker::testing::{TestKit, TestRun};
    use serde_json::json;

    use super::*;

    /// Replays after every step, so a payment outside a step would be made many times.
    async fn order() -> TestRun {
        let kit =
            TestKit::new(|it| it.handler("order", fulfil).handler("make-invoice", make_invoice));
        let kit = kit.param("payments", "/dev/null").replay_after_every_step();
        kit.start("order", &json!({"id": "A1", "cents": 500})).await
    }

    #[tokio::test]
    async fn an_order_that_is_packed_in_time_is_invoiced() {
        let run = order().await;
        run.skip(TWO_DAYS / 2).await;
        run.signal("packed", &json!({"parcel": "P7"})).await;
        let result: String = run.result().await.unwrap();
        assert_eq!(result, "sent as P7, with invoice A1 for 500 cents");
    }

    #[tokio::test]
    async fn an_order_is_refunded_after_two_days() {
        let run = order().await;
        assert_eq!(run.result::<String>().await.unwrap(), "refunded");
        assert_eq!(run.elapsed(), TWO_DAYS);
        assert_eq!(run.steps(), ["charge", "packed", "refund"]);
    }

    #[tokio::test]
    async fn a_cancelled_order_is_refunded() {
        let run = order().await;
        run.cancel().await;
        assert_eq!(run.result::<String>().await.unwrap_err().kind(), FailureKind::Cancelled);
        assert_eq!(run.steps(), ["charge", "packed", "refund"]);
    }
}
