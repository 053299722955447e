//! Sends one notice to one group.

use std::fs::File;
use std::io::Write;

use duely_worker::{Context, Failure};
use serde::Deserialize;

#[derive(Deserialize)]
pub struct Notice {
    group: u32,
    text: String,
}

/// The file `sent` stands in for a chat service, which would drop a repeat of the task's key.
pub fn send(context: Context, Notice { group, text }: Notice) -> Result<(), Failure> {
    let line = format!("{group} {} {text}\n", context.task_key());
    File::options().create(true).append(true).open("sent")?.write_all(line.as_bytes())?;
    Ok(())
}
