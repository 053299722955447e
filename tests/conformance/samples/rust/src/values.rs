//! Handlers that end by themselves.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use duely_worker::{Context, Failure, Worker};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Value, json};

pub fn add(worker: Worker) -> Worker {
    worker
        .handler("echo", |_, input: Box<RawValue>| async { Ok(input) })
        .handler("add", |_, Terms { a, b }| async move { Ok(i128::from(a) + i128::from(b)) })
        .handler("context", context)
        .handler("fail", fail)
        .handler("crash", crash)
        // JSON's keys are strings.
        .handler("not_json", |_, _: IgnoredAny| async { Ok(BTreeMap::from([((1, 2), 3)])) })
        .handler("text", |_, Text { bytes }| async move { Ok("x".repeat(bytes)) })
        .handler("log", log)
        .handler("secret", secret)
        .handler("count", count)
        .blocking_handler("spin", spin)
        .handler("block", block)
}

#[derive(Deserialize)]
struct Terms {
    a: i64,
    b: i64,
}

#[derive(Deserialize)]
struct Text {
    bytes: usize,
}

async fn context(context: Context, _: IgnoredAny) -> Result<Value, Failure> {
    Ok(json!({
        "job": context.job(),
        "run_id": context.run_id(),
        "task": context.task(),
        "task_key": context.task_key(),
        "attempt_number": context.attempt_number(),
        "params": context.params(),
        "shard": context.shard(),
        "shards": context.shards(),
        "step_name": context.step(),
        "fencing_token": context.fencing_token(),
        "traceparent": context.traceparent(),
    }))
}

#[derive(Deserialize)]
struct Fail {
    message: String,
    #[serde(default)]
    permanent: bool,
    #[serde(default)]
    retry_after_ms: u64,
}

async fn fail(_: Context, input: Fail) -> Result<(), Failure> {
    Err(match input.permanent {
        true => Failure::permanent(input.message),
        false => {
            Failure::new(input.message).retry_after(Duration::from_millis(input.retry_after_ms))
        }
    })
}

async fn crash(_: Context, _: IgnoredAny) -> Result<(), Failure> {
    panic!("boom")
}

#[derive(Deserialize)]
struct Log {
    text: String,
    times: u64,
}

async fn log(context: Context, Log { text, times }: Log) -> Result<(), Failure> {
    (0..times).for_each(|number| context.log(format_args!("{number} {text}")));
    Ok(())
}

#[derive(Deserialize)]
struct Secret {
    name: String,
    #[serde(default)]
    fail: bool,
}

async fn secret(context: Context, Secret { name, fail }: Secret) -> Result<Value, Failure> {
    let missing = || Failure::permanent(format!("the job has no secret {name:?}"));
    let value = context.secret(&name).ok_or_else(missing)?;
    let line = format!("secret {value}");
    context.log(&line);
    match fail {
        true => Err(Failure::new(line)),
        false => Ok(json!({"value": value, "length": value.chars().count()})),
    }
}

#[derive(Deserialize)]
struct Count {
    #[serde(default)]
    fail: bool,
}

async fn count(context: Context, input: Option<Count>) -> Result<u64, Failure> {
    let count = context.state::<u64>()?.unwrap_or(0) + 1;
    context.set_state(&count)?;
    match input {
        Some(Count { fail: true }) => Err(Failure::new("asked to fail")),
        _ => Ok(count),
    }
}

#[derive(Deserialize)]
struct Span {
    ms: u64,
}

fn spin(_: Context, Span { ms }: Span) -> Result<(), Failure> {
    let began = Instant::now();
    while began.elapsed() < Duration::from_millis(ms) {
        std::hint::spin_loop();
    }
    Ok(())
}

/// Does what no async handler should.
async fn block(_: Context, Span { ms }: Span) -> Result<(), Failure> {
    std::thread::sleep(Duration::from_millis(ms));
    Ok(())
}
