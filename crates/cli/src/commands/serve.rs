//! `serve`: a small production server, on the embedded back end.

use std::fs::{DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use duely_service::LogArgs;
use duely_worker::{Backend, CancellationToken};
use tempfile::NamedTempFile;

use super::embedded::{self, WorkerFlags};
use crate::global::Global;

#[derive(clap::Args)]
#[command(mut_arg("data_dir", |arg| arg.required(true).help("Where everything is stored")))]
#[command(mut_arg("dispatch_partitions", |arg| arg.default_value("1").hide(true)))]
#[command(mut_arg("slots", |arg| arg.help("How many attempts run at once; 0 for no worker here")))]
#[command(mut_arg("auth", |arg| arg.hide(true)))]
#[command(mut_arg("admin_token_file", |arg| arg.help(ADMIN_TOKEN_HELP)))]
#[command(mut_arg("insecure", |arg| arg.help(INSECURE_HELP)))]
pub struct Serve {
    #[command(flatten)]
    worker: WorkerFlags,
    /// Run `shell` and `exec` jobs, as the server's own user
    #[arg(long, help_heading = "Worker")]
    allow_shell: bool,
    #[command(flatten)]
    master: duely_master::Settings,
    #[command(flatten)]
    log: LogArgs,
}

const ADMIN_TOKEN_HELP: &str = "File with an admin token of your own, of 24 characters or more \
                                [default: admin-token in --data-dir, made at the first start]";
const INSECURE_HELP: &str = "Ask for no token: whoever reaches the port can run commands";

impl Serve {
    pub async fn run(self, global: &Global) -> Result<()> {
        self.log.init();
        duely_service::raise_file_limit();
        duely_service::install_crypto();

        let mut master = self.master;
        let dir = master.data_dir.take().unwrap_or_default();
        let unusable = || format!("cannot use --data-dir {}", dir.display());
        let backend = open(&dir).with_context(unusable)?;
        master.data_dir = Some(dir.join("index"));
        if !master.api.has_admin_token() && (master.api.asks_for_tokens() || !master.api.insecure) {
            let file = admin_token_file(&dir).with_context(unusable)?;
            tracing::info!("callers need a token; an admin's is in {}", file.display());
            master.api.admin_token_file = Some(file);
        }

        let mut worker = self.worker.settings(&master, global)?;
        worker.allow_shell = self.allow_shell;
        let working = async |stop: CancellationToken| match worker.slots {
            0 => Ok(()),
            _ => embedded::work(worker, &backend, &stop).await,
        };
        embedded::run(master, &backend, working).await
    }
}

fn open(dir: &Path) -> Result<Backend> {
    if !dir.exists() {
        // It holds runs' parameters and output.
        DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
        File::open(dir.join(".."))?.sync_all()?;
    }
    Ok(Backend::embedded_synced(dir.join("topics"))?)
}

/// The file with the server's own admin token, which is made if there is none.
fn admin_token_file(dir: &Path) -> Result<PathBuf> {
    let path = dir.join("admin-token");
    if !path.exists() {
        // Only its owner can read a temporary file.
        let mut draft = NamedTempFile::new_in(dir)?;
        writeln!(draft, "{}", duely_master::api::new_secret())?;
        draft.as_file().sync_all()?;
        draft.persist(&path)?;
        File::open(dir)?.sync_all()?;
    }
    Ok(path)
}
