//! The worker's flags.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Command, FromArgMatches, value_parser};
use duely_proto::{handler_slots, limits};
use duely_service::{parse_duration, parse_size};

use crate::{Error, HostRule};

/// How a worker is set up. Start from `Settings::default()`, or flatten it into your own flags.
#[derive(Clone, Args)]
#[command(about = None, long_about = None)]
#[group(id = "worker-settings")]
#[non_exhaustive]
pub struct Settings {
    /// The name shown in lists, and that `placement` can ask for [default: HOST-PID]
    #[arg(long, value_name = "NAME")]
    pub name: Option<String>,

    /// The namespace to serve
    #[arg(long, value_name = "NAME", default_value = "default")]
    pub namespace: String,

    /// The queue to serve
    #[arg(long, value_name = "NAME", default_value = "default")]
    pub queue: String,

    /// The partition that holds the namespace, found when the worker starts.
    #[arg(skip)]
    pub(crate) partition: u32,

    /// How many attempts run at once
    #[arg(long, value_name = "N", default_value_t = 64)]
    #[arg(value_parser = value_parser!(u32).range(1..=100_000))]
    pub slots: u32,

    /// Of --slots, how many are kept for the fast lane
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub fast_slots: u32,

    /// The most attempts at once of a handler, or of shell, exec, http or pod
    #[arg(long, value_name = "NAME=N,..", value_delimiter = ',')]
    pub handler_slots: Vec<String>,

    /// A label that `placement` can ask for
    #[arg(long = "label", value_name = "KEY=VALUE,..", value_delimiter = ',')]
    #[arg(value_parser = parse_label)]
    pub labels: Vec<(String, String)>,

    /// Serve /healthz, /readyz and /metrics here
    #[arg(long, value_name = "HOST:PORT")]
    pub listen: Option<String>,

    /// Host names, besides addresses and localhost, that --listen answers to
    #[arg(long = "allowed-host", value_name = "NAME,..", value_delimiter = ',')]
    pub allowed_hosts: Vec<String>,

    /// How long a stopping worker lets attempts run before it interrupts them
    #[arg(long, value_name = "DURATION", default_value = "20s", value_parser = parse_duration)]
    pub drain_timeout: Duration,

    /// How long a stopped attempt has between TERM and KILL
    #[arg(long, value_name = "DURATION", default_value = "3s", value_parser = parse_duration)]
    pub kill_grace: Duration,

    /// Claim nothing while less memory than this is free; 0 turns the check off
    #[arg(long, value_name = "SIZE", default_value = "32MiB", value_parser = parse_size)]
    pub min_free_memory: u64,

    /// Claim nothing while --temp-dir has less room than this; 0 turns the check off
    #[arg(long, value_name = "SIZE", default_value = "32MiB", value_parser = parse_size)]
    pub min_free_disk: u64,

    /// The most output kept of one attempt: its first three quarters, and its last quarter
    #[arg(long, value_name = "SIZE", default_value = "1MiB", value_parser = parse_size)]
    pub max_log: u64,

    /// A token with the worker role; prefer the variable, since other users can see arguments
    #[arg(long, value_name = "TOKEN")]
    pub token: Option<String>,

    /// File with that token, which is read again when it changes; it goes before --token
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<PathBuf>,

    /// PEM file of the authorities to trust for masters, which must then use TLS
    #[arg(long, value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,

    /// The name in the masters' certificates [default: the address that each advertises]
    #[arg(long, value_name = "NAME")]
    pub tls_name: Option<String>,

    /// Send a span for each attempt to this OTLP/HTTP collector
    #[arg(long, value_name = "URL")]
    pub otlp_endpoint: Option<reqwest::Url>,

    /// Send this header to the collector; prefer the variable, since other users can see arguments
    #[arg(long = "otlp-header", value_name = "NAME=VALUE,..", value_delimiter = ',')]
    pub otlp_headers: Vec<String>,

    /// PEM file of the authorities to trust for the collector, in place of the system's
    #[arg(long, value_name = "FILE")]
    pub otlp_ca: Option<PathBuf>,

    /// Offer this variable of the worker's environment to jobs, as a secret
    #[arg(long = "secret", value_name = "NAME,..", value_delimiter = ',')]
    #[arg(help_heading = "Secrets")]
    pub secrets: Vec<String>,

    /// Offer each file of this directory as a secret; files are read anew for each attempt
    #[arg(long, value_name = "DIR", help_heading = "Secrets")]
    pub secrets_dir: Option<PathBuf>,

    /// Run `shell` and `exec` jobs, as the worker's own user
    #[arg(long, help_heading = "Process jobs")]
    pub allow_shell: bool,

    /// Pass these variables on to processes; a final * matches any rest
    #[arg(long, value_name = "NAME,..", value_delimiter = ',', help_heading = "Process jobs")]
    pub pass_env: Vec<String>,

    /// The most memory that one attempt's processes may use; a job's `memory` can only lower it
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = "Process jobs")]
    pub max_memory: Option<u64>,

    /// The memory of the worker and all its attempts together [default: its control group's limit]
    #[arg(long, value_name = "SIZE", value_parser = parse_limit, help_heading = "Process jobs")]
    pub memory_limit: Option<u64>,

    /// The most that --temp-dir may hold, where its disk does not show it, as in an emptyDir
    #[arg(long, value_name = "SIZE", value_parser = parse_limit, help_heading = "Process jobs")]
    #[arg(requires = "temp_dir")]
    pub temp_size: Option<u64>,

    /// Nothing in --temp-dir needs to last, so delete what attempts leave there when room is short
    #[arg(long, requires = "temp_size", help_heading = "Process jobs")]
    pub clear_temp_dir: bool,

    /// Where attempts' files go [default: the system's temporary directory]
    #[arg(long, value_name = "DIR", help_heading = "Process jobs")]
    pub temp_dir: Option<PathBuf>,

    /// Run `pod` jobs, as Kubernetes Jobs, with KUBECONFIG or the worker's own service account
    #[arg(long, help_heading = "Pod jobs")]
    pub allow_pods: bool,

    /// The Kubernetes namespaces that jobs may use; the first is the default
    #[arg(long = "pod-namespace", value_name = "NS,..", value_delimiter = ',')]
    #[arg(help_heading = "Pod jobs")]
    pub pod_namespaces: Vec<String>,

    /// The service accounts that jobs may use, besides `default`
    #[arg(long = "pod-service-account", value_name = "NAME,..", value_delimiter = ',')]
    #[arg(help_heading = "Pod jobs")]
    pub pod_service_accounts: Vec<String>,

    /// Fail an attempt whose pod has not started after this long; 0s waits for ever
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = parse_duration)]
    #[arg(help_heading = "Pod jobs")]
    pub pod_start_timeout: Duration,

    /// How long a finished Job and its pod stay
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = parse_duration)]
    #[arg(help_heading = "Pod jobs")]
    pub pod_keep: Duration,

    /// Let HTTP jobs reach only these: names, *.domains, addresses and networks
    #[arg(long, value_name = "HOST,..", value_delimiter = ',', help_heading = "HTTP jobs")]
    pub http_allow: Vec<HostRule>,

    /// Never let HTTP jobs reach these, whatever --http-allow says
    #[arg(long, value_name = "HOST,..", value_delimiter = ',', help_heading = "HTTP jobs")]
    pub http_deny: Vec<HostRule>,

    /// Send HTTP jobs through this proxy; proxy variables are ignored
    #[arg(long, value_name = "URL", help_heading = "HTTP jobs")]
    pub http_proxy: Option<String>,

    /// PEM file of more authorities to trust for HTTP jobs
    #[arg(long, value_name = "FILE", help_heading = "HTTP jobs")]
    pub http_ca: Option<PathBuf>,

    /// Where asynchronous HTTP jobs reach the masters [default: the address of its own master]
    #[arg(long, value_name = "URL", help_heading = "HTTP jobs")]
    pub callback_url: Option<reqwest::Url>,
}

impl Default for Settings {
    fn default() -> Settings {
        let matches = Settings::augment_args(Command::new("worker")).get_matches_from(["worker"]);
        Settings::from_arg_matches(&matches).expect("every flag is optional")
    }
}

impl Settings {
    pub(crate) fn check(&self) -> Result<(), Error> {
        let invalid = |text: String| Err(Error::Invalid(text));
        for (flag, name) in [("--namespace", &self.namespace), ("--queue", &self.queue)] {
            let plain = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
            if !(1..=63).contains(&name.len()) || !name.chars().all(plain) {
                return invalid(format!("{flag} {name:?}: use 1 to 63 letters, digits, - and _"));
            }
        }
        if let Some(name) = &self.name
            && (!(1..=limits::NAME).contains(&name.len()) || name.contains(char::is_control))
        {
            return invalid(format!("--name {name:?}: use 1 to {} printable bytes", limits::NAME));
        }
        if self.slots == 0 || self.fast_slots > self.slots {
            let (slots, fast) = (self.slots, self.fast_slots);
            return invalid(format!(
                "--slots {slots} must be above 0, and not below --fast-slots {fast}"
            ));
        }
        if !(1 << 10..=1 << 30).contains(&self.max_log) {
            return invalid(format!("--max-log {}: use 1KiB to 1GiB", self.max_log));
        }
        let urls =
            [("--otlp-endpoint", &self.otlp_endpoint), ("--callback-url", &self.callback_url)];
        for (flag, url) in urls {
            if url.as_ref().is_some_and(|url| !matches!(url.scheme(), "http" | "https")) {
                return invalid(format!("{flag} must start with http:// or https://"));
            }
        }
        crate::pod::check_settings(self)
    }

    /// Reads `handler_slots`, for a worker that can run these.
    pub(crate) fn caps(&self, capabilities: &[String]) -> Result<BTreeMap<String, u32>, Error> {
        handler_slots::parse(&self.handler_slots.join(","), capabilities)
            .map_err(|cause| Error::Invalid(format!("--handler-slots: {cause}")))
    }

    pub(crate) fn temp_dir(&self) -> PathBuf {
        self.temp_dir.clone().unwrap_or_else(std::env::temp_dir)
    }
}

fn parse_limit(text: &str) -> Result<u64, String> {
    let size = parse_size(text)?;
    if size < 1 << 20 { Err("it must be at least 1MiB".into()) } else { Ok(size) }
}

fn parse_label(text: &str) -> Result<(String, String), String> {
    match text.split_once('=') {
        Some((key, value)) if !key.trim().is_empty() => {
            Ok((key.trim().into(), value.trim().into()))
        }
        _ => Err("write it as KEY=VALUE".into()),
    }
}
