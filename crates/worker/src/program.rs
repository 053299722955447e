//! A whole worker program: flags, logs, signals and the exit code.

use std::process::{Command, ExitCode};

use duely_service::LogArgs;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use crate::cluster::ClusterArgs;
use crate::{Error, Settings, Worker};

/// Runs the jobs of one queue of a Duely cluster
#[derive(clap::Parser)]
#[command(name = "duely-worker", version)]
struct Flags {
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    log: LogArgs,
}

/// Runs a worker with the flags of `duely-worker`, until SIGTERM or a drain.
///
/// `register` adds the handlers. Call this first in `main`, outside any async runtime.
pub fn main(register: impl FnOnce(Worker) -> Worker) -> ExitCode {
    reap_if_init();
    let flags: Flags = duely_service::parse();
    flags.log.init();
    duely_service::raise_file_limit();
    match run(flags, register) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            let usage = matches!(
                error,
                Error::Invalid(_) | Error::Backend(duely_backend::Error::Invalid(_))
            );
            ExitCode::from(if usage { 2 } else { 1 })
        }
    }
}

fn run(flags: Flags, register: impl FnOnce(Worker) -> Worker) -> Result<(), Error> {
    // One thread keeps the link, the ledger and the lease free of hand-offs. Attempts run elsewhere.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(Error::system("start the runtime"))?;
    duely_service::be_prompt();
    duely_service::install_crypto();
    let result = runtime.block_on(async {
        let worker = register(Worker::new(flags.settings));
        let stop = duely_service::stop_on_signal().map_err(Error::system("handle signals"))?;
        match flags.cluster {
            ClusterArgs::Direct(servers) => worker.run_direct(servers, stop).await,
            ClusterArgs::Kafka(backend) => worker.run(backend.connect()?, stop).await,
        }
    });
    runtime.shutdown_background();
    result
}

/// In a container's first process, runs the program again as a child and never returns.
///
/// Process 1 inherits every orphan, and must reap it. It stays behind to do that and to pass
/// signals on, so that the program's own children are still its own to wait for. Anywhere else
/// this does nothing. Call it before starting any thread; [`main`] does.
pub fn reap_if_init() {
    if std::process::id() != 1 {
        return;
    }
    crate::process::hide_memory();
    std::process::exit(reap().unwrap_or_else(|cause| {
        eprintln!("error: cannot run as process 1: {cause}");
        1
    }));
}

fn reap() -> std::io::Result<i32> {
    let child = Command::new(std::env::current_exe()?).args(std::env::args_os().skip(1)).spawn()?;
    let child = Pid::from_raw(child.id().cast_signed());
    let signals = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGTERM, Signal::SIGINT]);
    signals.thread_block()?;
    loop {
        match waitpid(None, Some(WaitPidFlag::WNOHANG))? {
            WaitStatus::Exited(pid, code) if pid == child => return Ok(code),
            WaitStatus::Signaled(pid, signal, _) if pid == child => return Ok(128 + signal as i32),
            // A terminal sends INT to the child too, for which a second one means "at once".
            WaitStatus::StillAlive if signals.wait()? != Signal::SIGCHLD => {
                kill(child, Signal::SIGTERM)?;
            }
            _ => {}
        }
    }
}
