//! The Rust SDK's sample worker. `tests/conformance/README.md` says what each handler must do.

mod maps;
mod operations;
mod script;
mod steered;
mod values;

use std::env::var;
use std::process::ExitCode;

use duely_worker::{Jobs, Worker};
use serde_json::{Map, Value, json};

fn main() -> ExitCode {
    duely_worker::main(|worker| declare(script::add(steered::add(maps::add(values::add(worker))))))
}

/// Declares the job of `SAMPLE_JOB`, if there is one.
fn declare(worker: Worker) -> Worker {
    let Ok(job) = var("SAMPLE_JOB") else { return worker };
    let mut fields: Map<String, Value> =
        serde_json::from_str(&job).expect("SAMPLE_JOB is a JSON object");
    fields.insert("run".into(), json!({"handler": "declared"}));
    let name = fields.get("name").and_then(Value::as_str).unwrap_or("declared").to_owned();

    let owner = var("SAMPLE_OWNER").unwrap_or_else(|_| "sample".into());
    let mut jobs = Jobs::owned_by(owner).job(name, fields);
    if var("SAMPLE_TAKE_OVER").is_ok_and(|value| value == "1") {
        jobs = jobs.take_over();
    }
    worker.handler("declared", |_, _: Value| async { Ok("declared") }).declare(jobs)
}
