//! `dev`: the real master and the real worker in one process, on the embedded back end.

use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use duely_client::Client;
use duely_proto::v1;
use duely_proto::wire::MasterInfo;
use duely_service::LogArgs;
use duely_spec::JobFile;
use duely_worker::{Backend, CancellationToken};
use prost::Message;
use serde_json::json;

use super::apply;
use super::embedded::{self, WorkerFlags};
use crate::global::{Format, Global};
use crate::out::table::{Cell, fields};
use crate::out::text::count;
use crate::out::{self, style::BOLD};
use crate::usage::Usage;
use crate::{context, files};

#[derive(clap::Args)]
#[command(mut_arg("name", |arg| arg.default_value("dev").help("The master's and the worker's name")))]
#[command(mut_arg("data_dir", |arg| arg.default_value(".duely").help("Where everything is stored")))]
#[command(mut_arg("dispatch_partitions", |arg| arg.default_value("1").hide(true)))]
#[command(mut_arg("slots", |arg| arg.value_parser(clap::value_parser!(u32).range(1..=100_000))))]
#[command(mut_arg("drain_timeout", |arg| arg.default_value("1s")))]
pub struct Dev {
    /// Apply this job file, or directory of them, at start; may be repeated
    #[arg(short, long = "file", value_name = "FILE|DIR")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    worker: WorkerFlags,
    #[command(flatten)]
    master: duely_master::Settings,
    #[command(flatten)]
    log: LogArgs,
}

impl Dev {
    pub async fn run(self, global: &Global) -> Result<()> {
        let jobs = (!self.files.is_empty()).then(|| files::read_jobs(&self.files)).transpose()?;
        self.log.init();
        duely_service::raise_file_limit();
        duely_service::install_crypto();

        let mut master = self.master;
        let dir = master.data_dir.take().unwrap_or_default();
        let backend =
            open(&dir).with_context(|| format!("cannot use --data-dir {}", dir.display()))?;
        master.data_dir = Some(dir.join("index"));
        master.workers_share_process = true;

        let mut worker = self.worker.settings(&master, global)?;
        worker.allow_shell = true;
        if master.api.asks_for_tokens() && worker.token.is_none() {
            bail!(Usage("--auth needs --admin-token-file, for the worker to sign in with".into()));
        }

        let working = async |stop: CancellationToken| {
            let Some(started) = stop.run_until_cancelled(start(&backend, &worker, jobs)).await
            else {
                return Ok(());
            };
            let (client, started) = started?;
            let announcing = async {
                stop.run_until_cancelled(joined(&client)).await.transpose()?;
                started.print(global.output, &worker, &dir)
            };
            tokio::try_join!(embedded::work(worker.clone(), &backend, &stop), announcing).map(drop)
        };
        embedded::run(master, &backend, working).await
    }
}

fn open(dir: &Path) -> Result<Backend> {
    // The directory holds runs' parameters and output, and often stands in a checkout.
    if !dir.exists() {
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
        std::fs::write(dir.join(".gitignore"), "*\n")?;
    }
    Ok(Backend::embedded(dir.join("topics"))?)
}

/// What there is to tell once everything is up.
struct Started {
    url: String,
    applied: String,
}

/// Waits for the master to lead, makes the worker's namespace if need be, and applies the jobs.
async fn start(
    backend: &Backend,
    worker: &duely_worker::Settings,
    jobs: Option<(JobFile, files::Warned)>,
) -> Result<(Client, Started)> {
    let master = loop {
        match backend.coordinator.get(&backend.names.leader(0)).await? {
            Some(entry) => break MasterInfo::decode(entry.value)?,
            None => tokio::time::sleep(GLANCE).await,
        }
    };
    let url = format!("{}://{}", if master.tls { "https" } else { "http" }, master.address);
    // Replaying a long journal may take its time.
    let mut client = Client::builder([&url]).namespace(&worker.namespace).patience(Duration::MAX);
    client = client.token(worker.token.clone().unwrap_or_default());
    client = client.user(context::user().unwrap_or_default());
    if let Some(path) = worker.tls_ca.as_ref().filter(|_| master.tls) {
        client = client.tls_ca(std::fs::read(path)?);
    }
    let client = client.build()?;

    let namespaces = client.api().list_namespaces(Default::default()).await?.namespaces;
    if namespaces.iter().all(|known| known.name != worker.namespace) {
        let new = v1::Namespace { name: worker.namespace.clone(), ..Default::default() };
        client.api().put_namespace(new).await?;
    }
    let mut applied = String::new();
    if let Some((JobFile { jobs, calendars }, warned)) = jobs {
        let request = v1::ApplyRequest { jobs, calendars, ..Default::default() };
        let answer = client.api().apply(request).await?;
        warned.print_others(&answer.warnings);
        applied = apply::summary(&answer.changes);
    }
    Ok((client, Started { url, applied }))
}

/// How often the start looks whether its next step is done.
const GLANCE: Duration = Duration::from_millis(10);

async fn joined(client: &Client) -> Result<()> {
    let ready = |worker: &v1::Worker| worker.state() != v1::WorkerState::Silent;
    while !client.api().list_workers(Default::default()).await?.workers.iter().any(ready) {
        tokio::time::sleep(GLANCE).await;
    }
    Ok(())
}

impl Started {
    /// A closed standard output is no reason to stop serving.
    fn print(&self, format: Format, worker: &duely_worker::Settings, dir: &Path) -> Result<()> {
        let Started { url, applied } = self;
        let server = match url.trim_start_matches("http://") {
            "127.0.0.1:7420" => String::new(),
            address => format!(" --server {address}"),
        };
        let serves = format!("queue {}, {}", worker.queue, count(worker.slots, "slot"));
        let table = fields([
            ("  Console", Cell::styled(BOLD, format!("{url}/"))),
            ("  Worker", format!("{serves}, shell jobs allowed").into()),
            ("  Jobs", applied.into()),
            ("  Data", dir.display().into()),
            ("  Try", format!("duely{server} status").into()),
        ]);
        let printed = match format {
            Format::Table => {
                out::print(format!("\nDuely is running. Ctrl-C stops it.\n\n{table}\n"))
            }
            Format::Json => out::json::print(&json!({"url": url, "data_dir": dir})),
        };
        printed.or_else(|error| if error.is::<out::Closed>() { Ok(()) } else { Err(error) })
    }
}
