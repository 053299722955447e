//! The `duely-master` program.

use std::process::ExitCode;

use duely_backend::BackendArgs;
use duely_master::Settings;
use duely_service::LogArgs;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Schedules Duely's jobs and serves its API and console. Run two or more: one leads, and the
/// others stand by.
#[derive(clap::Parser)]
#[command(name = "duely-master", version)]
struct Args {
    #[command(flatten)]
    backend: BackendArgs,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    log: LogArgs,
}

fn main() -> ExitCode {
    let args: Args = duely_service::parse();
    args.log.init();
    duely_service::raise_file_limit();
    match serve(args) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            let usage = matches!(error.downcast_ref(), Some(duely_backend::Error::Invalid(_)));
            ExitCode::from(if usage { 2 } else { 1 })
        }
    }
}

fn serve(args: Args) -> anyhow::Result<()> {
    duely_service::install_crypto();
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.on_thread_start(duely_service::be_prompt).enable_all().build()?;
    let outcome = runtime.block_on(async {
        let stop = duely_service::stop_on_signal()?;
        duely_master::run(args.settings, args.backend.connect()?, stop).await
    });
    // A call to an unreachable broker must not hold the exit up.
    runtime.shutdown_background();
    outcome
}
