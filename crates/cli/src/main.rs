//! The `duely` command. It exits with 0 on success, 1 on a refusal or a failed run, and 2 on wrong
//! usage.

mod args;
mod commands;
mod context;
mod files;
mod global;
mod logins;
mod out;
mod usage;
mod values;

use std::process::ExitCode;

use crate::args::Args;
use crate::out::style::{BAD, paint_stderr};
use crate::usage::Usage;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    duely_worker::reap_if_init();
    let args: Args = duely_service::parse_in_any(&["dev", "serve"]);
    let mut runtime = match args.command.is_busy() {
        true => tokio::runtime::Builder::new_multi_thread(),
        false => tokio::runtime::Builder::new_current_thread(),
    };
    let outcome = runtime.enable_all().build().map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(args::run(args));
        // A name lookup that hangs must not hold the exit up.
        runtime.shutdown_background();
        outcome
    });
    outcome.map_or_else(|error| fail(&error), |()| ExitCode::SUCCESS)
}

fn fail(error: &anyhow::Error) -> ExitCode {
    if error.is::<out::Closed>() {
        return ExitCode::SUCCESS;
    }
    let message = out::text::neutral_lines(&format!("{error:#}"));
    out::note(format_args!("{} {message}", paint_stderr(BAD, "error:")));
    if let Some(hint) = error.downcast_ref().and_then(hint) {
        out::note(hint);
    }
    ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
}

fn hint(error: &duely_client::Error) -> Option<&'static str> {
    match error {
        duely_client::Error::Unreachable { .. } => Some(
            "Start one with `duely dev`, or name your cluster with --server or DUELY_SERVER. \
             For TLS, use https://HOST:PORT or --tls-ca.",
        ),
        duely_client::Error::Uncertain { method: "Submit", .. } => {
            Some("Check `duely runs`. A submission with a key is safe to repeat.")
        }
        duely_client::Error::Uncertain { method: "SendSignal", .. } => {
            Some("A signal with an --id is safe to repeat.")
        }
        duely_client::Error::Uncertain { method: "Emit", .. } => {
            Some("Check `duely events`. An event with an --id is safe to repeat.")
        }
        duely_client::Error::Uncertain { method: "Rerun", .. } => {
            Some("Check `duely graph --day DAY` before you repeat it.")
        }
        _ => None,
    }
}
