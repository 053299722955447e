//! The worker that the trials run: this program, with handlers that write down what they do.

use std::fs::File;
use std::io::Write;
use std::process::{Command, ExitCode};
use std::sync::LazyLock;
use std::time::{Duration, UNIX_EPOCH};

use duely_worker::{Context, Failure};
use serde_json::Value;

use crate::{now_us, witness, workflows};

const WORKER: &str = "CHAOS_WORKER";
const DIRECT: &str = "direct";
/// A split writes the numbers from 1 to this.
pub const ITEMS: u64 = 10;

static FILE: LazyLock<File> = LazyLock::new(|| {
    File::options().create(true).append(true).open(witness::FILE).expect("the witness file")
});

pub fn make_worker(command: &mut Command, is_direct: bool) {
    command.env(WORKER, if is_direct { DIRECT } else { "consuming" });
}

pub fn is_worker() -> bool {
    std::env::var_os(WORKER).is_some()
}

pub fn serve() -> ExitCode {
    duely_worker::main(|worker| {
        let worker = worker.handler("note", note).split("note", split).reduce("note", sum);
        match std::env::var_os(WORKER).is_some_and(|kind| kind == DIRECT) {
            true => worker
                .handler("note_under_lock", note_under_lock)
                .handler("workflow_direct", workflows::workflow)
                .handler("child_direct", workflows::child),
            false => worker
                .handler("note_consumed", note)
                .handler("workflow_consumed", workflows::workflow)
                .handler("child_consumed", workflows::child),
        }
    })
}

pub fn write(what: &str, context: &Context) {
    write_with_token(what, context, context.fencing_token());
}

/// One write in append mode, so lines of different workers do not mix and a kill tears none.
fn write_with_token(what: &str, context: &Context, token: Option<u64>) {
    let now = now_us();
    let due = context.due().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros();
    let line = format!(
        "{what} {now} {due} {} {} {} {} {} {}\n",
        context.run_id(),
        context.task(),
        context.attempt_number(),
        context.worker(),
        token.and(context.param("account")).unwrap_or("-"),
        token.unwrap_or(0),
    );
    (&*FILE).write_all(line.as_bytes()).expect("room in the witness file");
}

async fn work(context: &Context) {
    if let Some(ms) = context.param("ms").and_then(|ms| ms.parse().ok()) {
        let _ = tokio::time::timeout(Duration::from_millis(ms), context.cancelled()).await;
    }
}

/// Its lines enclose only the time for which it holds the lock.
async fn note_under_lock(context: Context, (): ()) -> Result<(), Failure> {
    let name = format!("account-{}", context.param("account").unwrap_or_default());
    let lock = context.lock(&name).await?;
    write_with_token("start", &context, Some(lock.fencing_token()));
    work(&context).await;
    write_with_token("end", &context, Some(lock.fencing_token()));
    Ok(())
}

async fn note(context: Context, input: Value) -> Result<Value, Failure> {
    write("start", &context);
    work(&context).await;
    write("end", &context);
    if context.param("fail").is_some() && context.attempt_number() == 1 {
        return Err(Failure::new("the first attempt always fails"));
    }
    if context.job() == "counter" {
        let count = context.state::<u64>()?.unwrap_or(0) + 1;
        context.set_state(&count)?;
        return Ok(count.into());
    }
    Ok(if input.is_number() { input } else { Value::Null })
}

async fn split(context: Context, (): ()) -> Result<(), Failure> {
    write("start", &context);
    for item in 1..=ITEMS {
        context.emit(item).await?;
    }
    write("end", &context);
    Ok(())
}

async fn sum(context: Context) -> Result<u64, Failure> {
    write("start", &context);
    let (mut outcomes, mut sum) = (context.outcomes(), 0);
    while let Some(outcome) = outcomes.next::<u64, u64>().await? {
        sum += outcome.result.unwrap_or(0);
    }
    write("end", &context);
    Ok(sum)
}
