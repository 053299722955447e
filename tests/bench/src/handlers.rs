//! The handlers whose lateness is measured, and their workers.

use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::SystemTime;

use clap::ValueEnum;
use duely_harness::{Cluster, Node, output, repository};
use duely_proto::NOOP_HANDLER;
use duely_worker::{Context, Failure};

use crate::rig::SLOTS;

/// Makes this program the worker that has the Rust handler.
const WORKER: &str = "BENCH_LATENESS_WORKER";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Handler {
    /// The built-in one, on a worker that consumes from Kafka.
    Noop,
    /// A function on a direct worker of the Rust SDK.
    Rust,
    /// A plain function on a direct worker of the Python SDK.
    Python,
}

pub fn is_worker() -> bool {
    std::env::var_os(WORKER).is_some()
}

pub fn serve() -> ExitCode {
    duely_worker::main(|worker| worker.handler(Handler::Rust.name(), lateness))
}

/// In microseconds. The leader is on this machine, and so has the same clock.
async fn lateness(context: Context, (): ()) -> Result<i64, Failure> {
    Ok(match SystemTime::now().duration_since(context.due()) {
        Ok(late) => late.as_micros() as i64,
        Err(early) => -(early.duration().as_micros() as i64),
    })
}

impl Handler {
    /// As a job's `run` names it.
    pub fn name(self) -> &'static str {
        if self == Handler::Noop { NOOP_HANDLER } else { "lateness" }
    }

    pub fn title(self) -> &'static str {
        match self {
            Handler::Noop => "Built in",
            Handler::Rust => "Rust SDK",
            Handler::Python => "Python SDK",
        }
    }

    /// Starts the cluster's one worker.
    pub fn start(self, cluster: &Cluster) -> Node {
        match self {
            Handler::Noop => cluster.worker("w1", SLOTS),
            Handler::Rust => {
                let program = std::env::current_exe().expect("this program's path");
                let mut command = cluster.command(program);
                command.env(WORKER, "1");
                cluster.direct_worker_from(command, "w1", SLOTS)
            }
            Handler::Python => {
                let here = repository().join("tests/bench/peers/python");
                let mut setup = Command::new(repository().join("scripts/setup.sh"));
                setup.arg("python").arg(here.join("requirements.txt"));
                setup.arg(repository().join("sdks/python"));
                let environment = output(setup, b"").ok();
                let mut command = cluster.command(Path::new(environment.trim()).join("bin/python"));
                command.arg(here.join("lateness.py"));
                command.env("DUELY_SERVER", cluster.servers()).env("DUELY_SLOTS", SLOTS[1]);
                cluster.direct_worker_from(command, "w1", &[])
            }
        }
    }
}
