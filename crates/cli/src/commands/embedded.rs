//! What `dev` and `serve` share: the real master and the real worker in one process.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow};
use duely_proto::or_default;
use duely_service::{parse_duration, parse_size};
use duely_worker::{Backend, CancellationToken, HostRule, Worker};

use crate::global::Global;
use crate::usage::Usage;

/// Those of `duely-worker`'s flags that make sense beside the only master.
#[derive(clap::Args)]
#[command(next_help_heading = "Worker")]
pub struct WorkerFlags {
    /// The queue that the worker serves
    #[arg(long, value_name = "NAME", default_value = "default")]
    queue: String,
    /// How many attempts run at once
    #[arg(long, value_name = "N", default_value_t = 64)]
    #[arg(value_parser = clap::value_parser!(u32).range(0..=100_000))]
    pub slots: u32,
    /// Of --slots, how many are kept for the fast lane
    #[arg(long, value_name = "N", default_value_t = 0)]
    fast_slots: u32,
    /// The most attempts at once of shell, exec or http
    #[arg(long, value_name = "NAME=N,..", value_delimiter = ',')]
    handler_slots: Vec<String>,
    /// A label that `placement` can ask for
    #[arg(long, value_name = "KEY=VALUE,..", value_delimiter = ',')]
    #[arg(value_parser = crate::values::pair)]
    label: Vec<(String, String)>,
    /// How long attempts may go on after a signal to stop; the rest run again at the next start
    #[arg(long, value_name = "DURATION", default_value = "20s", value_parser = parse_duration)]
    drain_timeout: Duration,
    /// Offer this variable of the environment to jobs, as a secret
    #[arg(long, value_name = "NAME,..", value_delimiter = ',')]
    secret: Vec<String>,
    /// Offer each file of this directory as a secret
    #[arg(long, value_name = "DIR")]
    secrets_dir: Option<PathBuf>,
    /// Pass these variables on to processes; a final * matches any rest
    #[arg(long, value_name = "NAME,..", value_delimiter = ',')]
    pass_env: Vec<String>,
    /// The most memory that one attempt's processes may use
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_memory: Option<u64>,
    /// Let HTTP jobs reach only these: names, *.domains, addresses and networks
    #[arg(long, value_name = "HOST,..", value_delimiter = ',')]
    http_allow: Vec<HostRule>,
    /// Never let HTTP jobs reach these
    #[arg(long, value_name = "HOST,..", value_delimiter = ',')]
    http_deny: Vec<HostRule>,
    /// Where asynchronous HTTP jobs reach this server [default: the advertised address]
    #[arg(long, value_name = "URL")]
    callback_url: Option<String>,
}

impl WorkerFlags {
    pub fn settings(
        self,
        master: &duely_master::Settings,
        global: &Global,
    ) -> Result<duely_worker::Settings> {
        let mut settings = duely_worker::Settings::default();
        settings.name.clone_from(&master.name);
        settings.namespace = or_default(global.namespace.as_deref().unwrap_or("")).into();
        settings.token = master.api.admin_secret()?.or(global.token.clone());
        settings.token_file = match master.api.has_admin_token() {
            true => master.api.admin_token_file.clone(),
            false => global.token_file().map(Into::into),
        };
        settings.tls_ca.clone_from(&master.api.tls_ca);
        settings.tls_name.clone_from(&master.api.tls_name);
        settings.queue = self.queue;
        settings.slots = self.slots;
        settings.fast_slots = self.fast_slots;
        settings.handler_slots = self.handler_slots;
        settings.labels = self.label;
        settings.drain_timeout = self.drain_timeout;
        settings.secrets = self.secret;
        settings.secrets_dir = self.secrets_dir;
        settings.pass_env = self.pass_env;
        settings.max_memory = self.max_memory;
        settings.http_allow = self.http_allow;
        settings.http_deny = self.http_deny;
        let callback_url = self.callback_url.map(|url| url.parse()).transpose();
        settings.callback_url =
            callback_url.map_err(|cause| Usage(format!("--callback-url: {cause}")))?;
        Ok(settings)
    }
}

/// Runs the master and `work` until a signal comes, or one of them fails.
pub async fn run(
    master: duely_master::Settings,
    backend: &Backend,
    work: impl AsyncFnOnce(CancellationToken) -> Result<()>,
) -> Result<()> {
    if master.finished_topic {
        return Err(Usage("--finished-topic needs Kafka: use duely-master".into()).into());
    }
    // The master outlives the worker, to record how its attempts ended.
    let (stop, worker_done) = (duely_service::stop_on_signal()?, CancellationToken::new());
    let leading = tokio::spawn(duely_master::run(master, backend.clone(), worker_done.clone()));
    let working = async {
        let _done = worker_done.drop_guard();
        work(stop.clone()).await?;
        // `duely worker drain` ends the worker alone.
        stop.cancelled().await;
        Ok(())
    };
    let leading = async {
        let _stop = stop.drop_guard_ref();
        leading.await?
    };
    let (led, worked): (Result<()>, Result<()>) = tokio::join!(leading, working);
    led.and(worked)
}

/// Runs the worker until it has drained.
pub async fn work(
    settings: duely_worker::Settings,
    backend: &Backend,
    stop: &CancellationToken,
) -> Result<()> {
    Worker::new(settings).run(backend.clone(), stop.clone()).await.map_err(|error| match error {
        duely_worker::Error::Invalid(cause) => anyhow!(Usage(cause)),
        other => other.into(),
    })
}
