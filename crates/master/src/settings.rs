//! A master's settings.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, FromArgMatches, value_parser};
use duely_proto::wire::MasterInfo;
use duely_service::{hostname, parse_duration, parse_size};

use crate::api::ApiArgs;
use crate::observe::ObserveArgs;
use crate::recovery::Recovery;

const USUAL_PORT: u16 = 7420;
pub(crate) const MAX_PARTITIONS: u32 = 64;

/// Everything but the back end and the log. Flatten it into a program's arguments, or change the
/// fields of [`Settings::default`].
#[derive(Debug, Clone, Args)]
#[command(next_help_heading = "Master", about = None, long_about = None)]
#[non_exhaustive]
pub struct Settings {
    /// This master's name in status and logs [default: the host's name]
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    pub name: Option<String>,

    /// Where workers and other masters reach this one [default: the --listen address]
    #[arg(long, value_name = "HOST[:PORT]", value_parser = parse_advertise)]
    pub advertise: Option<String>,

    /// Directory for the history index, which Kafka can rebuild [default: under ~/.cache/duely]
    #[arg(long, value_name = "DIR")]
    pub data_dir: Option<PathBuf>,

    /// The most that --data-dir may hold, where its disk does not show it, as in an emptyDir
    #[arg(long, value_name = "SIZE", value_parser = parse_data_size)]
    pub data_size: Option<u64>,

    /// Leaders at work at once; fixed when the cluster is created [default: the cluster's, or 1]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = value_parser!(u32).range(1..=i64::from(MAX_PARTITIONS)))]
    pub partitions: Option<u32>,

    /// Kafka partitions of each queue's topic: at least the most workers that a queue will have
    #[arg(long, value_name = "N", default_value_t = 24)]
    #[arg(value_parser = value_parser!(u32).range(1..=1024))]
    pub dispatch_partitions: u32,

    /// Unfinished runs in a partition, past which submissions are refused
    #[arg(long, value_name = "N", default_value_t = 20_000_000)]
    #[arg(value_parser = value_parser!(u64).range(1..))]
    pub max_pending_runs: u64,

    /// The same, for the size of those runs' inputs, parameters and keys together
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = parse_size)]
    pub max_pending_bytes: u64,

    /// Queues that a namespace may use, unless it has a quota of its own
    #[arg(long, value_name = "N", default_value_t = 500)]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub max_queues: u32,

    /// A master this far from Kafka's clock refuses to lead
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_span)]
    pub max_clock_skew: Duration,

    /// A master whose scheduling loop makes no progress for this long lets another lead
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_span)]
    pub watchdog: Duration,

    /// Go on after a loss in Kafka. The master's error gives the value, which names that one loss
    #[arg(long, value_name = "ACTION:PARTITION:NUMBER,..", value_delimiter = ',')]
    pub recover: Vec<Recovery>,

    /// How long finished runs stay in history and in the journal
    #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = parse_span)]
    #[arg(help_heading = "Retention")]
    pub history_retention: Duration,

    /// The most that a partition's history may take, in the index and in the journal each
    #[arg(long, value_name = "SIZE", value_parser = parse_history_size)]
    #[arg(help_heading = "Retention")]
    pub history_max_bytes: Option<u64>,

    /// Publish every finished run as JSON, on the Kafka topics CLUSTER.finished.PARTITION
    #[arg(long, help_heading = "Retention")]
    pub finished_topic: bool,

    /// How long those topics keep a run
    #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = parse_span)]
    #[arg(help_heading = "Retention")]
    pub finished_retention: Duration,

    /// How long attempts' output is kept
    #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = parse_span)]
    #[arg(help_heading = "Retention")]
    pub log_retention: Duration,

    /// How long an idempotency key outlives its run
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = parse_span)]
    #[arg(help_heading = "Retention")]
    pub key_window: Duration,

    /// The longest time between snapshots
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = parse_span)]
    #[arg(help_heading = "Retention")]
    pub snapshot_interval: Duration,

    /// Take a snapshot sooner once the journal has grown by this much, and by the last one's size
    #[arg(long, value_name = "SIZE", default_value = "256MiB", value_parser = parse_size)]
    #[arg(help_heading = "Retention")]
    pub snapshot_bytes: u64,

    /// Every worker runs in this master's process, so none has survived its last start.
    #[arg(skip)]
    pub workers_share_process: bool,

    /// Where it listens, and who may call.
    #[command(flatten)]
    pub api: ApiArgs,

    /// Where alerts go, and when.
    #[command(flatten)]
    pub observe: ObserveArgs,
}

impl Default for Settings {
    fn default() -> Self {
        let matches = Self::augment_args(clap::Command::new("")).get_matches_from([""]);
        Self::from_arg_matches(&matches).expect("every setting has a default")
    }
}

impl Settings {
    /// How this start of the master, listening on `bound`, is known to others.
    pub(crate) fn identity(&self, bound: SocketAddr, tls: bool) -> MasterInfo {
        let port = bound.port();
        let name = self.name.clone().unwrap_or_else(|| match port {
            USUAL_PORT => hostname(),
            _ => format!("{}-{port}", hostname()),
        });
        let address = match &self.advertise {
            Some(address) if has_port(address) => address.clone(),
            Some(host) => format!("{host}:{port}"),
            None if bound.ip().is_unspecified() => format!("{}:{port}", hostname()),
            None => bound.to_string(),
        };
        let version = env!("CARGO_PKG_VERSION").into();
        MasterInfo {
            id: rand::random(),
            name,
            address,
            tls,
            version,
            format: duely_proto::formats::NEWEST,
        }
    }

    /// The default is one for each port, so that masters on one machine do not share it.
    pub(crate) fn data_dir(&self, cluster: &str, port: u16) -> PathBuf {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        self.data_dir.clone().unwrap_or_else(|| {
            let cache = (variable("XDG_CACHE_HOME").map(PathBuf::from))
                .or_else(|| variable("HOME").map(|home| PathBuf::from(home).join(".cache")));
            cache.unwrap_or_default().join("duely").join(format!("{cluster}-{port}"))
        })
    }
}

fn has_port(address: &str) -> bool {
    address.rsplit(']').next().is_some_and(|tail| tail.contains(':'))
}

fn parse_name(text: &str) -> Result<String, String> {
    let limit = duely_proto::limits::NAME;
    if text.trim().is_empty() || text.len() > limit || text.contains(char::is_control) {
        return Err(format!("use 1 to {limit} bytes, with no control character"));
    }
    Ok(text.into())
}

fn parse_advertise(text: &str) -> Result<String, String> {
    // Kubernetes gives a pod's IPv6 address without brackets.
    if text.parse::<std::net::Ipv6Addr>().is_ok() {
        return Ok(format!("[{text}]"));
    }
    match text.parse::<axum::http::uri::Authority>() {
        Ok(address) if !text.contains('@') && has_port(text) == address.port().is_some() => {
            Ok(text.into())
        }
        _ => Err("expected HOST or HOST:PORT, with no scheme".into()),
    }
}

fn parse_data_size(text: &str) -> Result<u64, String> {
    let size = parse_size(text)?;
    if size < 16 << 20 { Err("it must be at least 16MiB".into()) } else { Ok(size) }
}

fn parse_history_size(text: &str) -> Result<u64, String> {
    let size = parse_size(text)?;
    if size < 1 << 20 { Err("it must be at least 1MiB".into()) } else { Ok(size) }
}

fn parse_span(text: &str) -> Result<Duration, String> {
    let span = parse_duration(text)?;
    if span < Duration::from_millis(100) {
        return Err("it must be at least 100ms".into());
    }
    Ok(span)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_advertised_address_always_has_a_port() {
        let bound = "127.0.0.1:7000".parse().unwrap();
        for (given, address) in [("m", "m:7000"), ("m:1", "m:1"), ("fd00::1", "[fd00::1]:7000")] {
            let advertise = Some(parse_advertise(given).unwrap());
            let settings = Settings { advertise, ..Settings::default() };
            assert_eq!(settings.identity(bound, false).address, address);
        }
        for bad in ["http://m:1", "m:port", "user@m", ""] {
            assert!(parse_advertise(bad).is_err(), "{bad}");
        }
    }
}
