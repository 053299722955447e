//! Handlers that a test watches and steers through files.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use duely_worker::{Context, Failure, Worker};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::sleep;

pub const TICK: Duration = Duration::from_millis(20);

pub fn add(worker: Worker) -> Worker {
    worker.handler("hold", hold).handler("deaf", deaf).handler("lock_twice", lock_twice)
}

/// The path of the file that a handler writes to.
#[derive(Deserialize)]
pub struct Trace(String);

impl Trace {
    pub fn append(&self, line: &str) -> std::io::Result<()> {
        let mut file = File::options().create(true).append(true).open(&self.0)?;
        file.write_all(format!("{line}\n").as_bytes())
    }

    /// The text of the file whose path is this one's and the suffix.
    pub fn read(&self, suffix: &str) -> std::io::Result<String> {
        std::fs::read_to_string(format!("{}{suffix}", self.0))
    }

    /// Whether the test has made `FILE.ORDER`.
    pub fn is_told(&self, order: &str) -> bool {
        Path::new(&format!("{}.{order}", self.0)).exists()
    }
}

#[derive(Deserialize)]
struct Hold {
    file: Trace,
    lock: Option<String>,
    checkpoint: Option<Value>,
    progress: Option<f64>,
    #[serde(default)]
    ticks: bool,
}

async fn hold(context: Context, input: Hold) -> Result<Value, Failure> {
    input.file.append("started")?;
    let mut guard = None;
    if let Some(name) = &input.lock {
        match context.lock(name).await {
            Ok(lock) => {
                input.file.append(&format!("locked {}", lock.fencing_token()))?;
                guard = Some(lock);
            }
            Err(_) if context.is_cancelled() => return stopped(&input.file),
            Err(failure) => return Err(failure),
        }
    }
    let earlier: Option<Value> = context.checkpoint()?;
    if let (Some(checkpoint), None) = (&input.checkpoint, &earlier) {
        context.save_checkpoint(checkpoint)?;
    }
    if let Some(fraction) = input.progress {
        context.progress(fraction, "holding");
    }
    context.log("holding");
    while !context.is_cancelled() {
        if let Some(guard) = guard.take_if(|_| input.file.is_told("release")) {
            guard.release();
            input.file.append("released")?;
        }
        if input.file.is_told("go") {
            input.file.append("done")?;
            return Ok(json!({
                "attempt_number": context.attempt_number(),
                "fencing_token": context.fencing_token(),
                "checkpoint": earlier,
            }));
        }
        if input.ticks {
            context.progress(0.5, "holding");
        }
        sleep(TICK).await;
    }
    stopped(&input.file)
}

fn stopped(file: &Trace) -> Result<Value, Failure> {
    file.append("stopped")?;
    Ok(Value::Null)
}

#[derive(Deserialize)]
struct Deaf {
    file: Trace,
}

/// An async handler, since the worker can drop a future and cannot kill a thread.
async fn deaf(_: Context, Deaf { file }: Deaf) -> Result<(), Failure> {
    file.append("started")?;
    sleep(Duration::from_secs(3600)).await;
    Ok(())
}

#[derive(Deserialize)]
struct LockTwice {
    first: String,
    second: String,
    file: Trace,
}

async fn lock_twice(context: Context, input: LockTwice) -> Result<[u64; 2], Failure> {
    let first = context.lock(&input.first).await?;
    input.file.append("locked")?;
    while !input.file.is_told("go") && !context.is_cancelled() {
        sleep(TICK).await;
    }
    let second = context.lock(&input.second).await?;
    Ok([first.fencing_token(), second.fencing_token()])
}
