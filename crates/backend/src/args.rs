//! The flags that say where Kafka and etcd are, and how to sign in to them.

use std::convert::Infallible;
use std::fmt;
use std::net::Ipv6Addr;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use clap::builder::BoolishValueParser;

use crate::etcd::Etcd;
use crate::kafka::Kafka;
use crate::{Backend, Error, Names, Result};

/// Where Kafka and etcd are. Flatten it into a program's arguments.
#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Kafka and etcd", about = None, long_about = None)]
#[non_exhaustive]
pub struct BackendArgs {
    /// etcd's client URLs; https:// turns TLS on
    #[arg(long, env = "DUELY_ETCD", value_name = "URL,..", value_delimiter = ',', required = true)]
    #[arg(hide_env_values = true)]
    pub etcd: Vec<String>,

    /// Kafka brokers to start from
    #[arg(long, env = "DUELY_KAFKA", value_name = "HOST:PORT,..", value_delimiter = ',')]
    #[arg(required = true, hide_env_values = true)]
    pub kafka: Vec<String>,

    /// Prefix of topics, groups and etcd keys, so that clusters can share both services
    #[arg(long, env = "DUELY_CLUSTER", value_name = "NAME", default_value = "duely")]
    pub cluster: String,

    /// Replicas of each new topic [default: as many as there are brokers, up to 3]
    #[arg(long, env = "DUELY_REPLICATION", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=32))]
    pub replication: Option<u16>,

    /// Use TLS to Kafka; implied by --kafka-ca and --kafka-cert
    #[arg(long, env = "DUELY_KAFKA_TLS", value_parser = BoolishValueParser::new())]
    pub kafka_tls: bool,

    /// PEM file of the authorities to trust for Kafka [default: the system's]
    #[arg(long, env = "DUELY_KAFKA_CA", value_name = "FILE")]
    pub kafka_ca: Option<PathBuf>,

    /// PEM certificate to show to Kafka
    #[arg(long, env = "DUELY_KAFKA_CERT", value_name = "FILE", requires = "kafka_key")]
    pub kafka_cert: Option<PathBuf>,

    /// PEM private key of --kafka-cert
    #[arg(long, env = "DUELY_KAFKA_KEY", value_name = "FILE", requires = "kafka_cert")]
    pub kafka_key: Option<PathBuf>,

    /// SASL user name for Kafka
    #[arg(long, env = "DUELY_KAFKA_USER", value_name = "NAME", requires = "kafka_password")]
    pub kafka_user: Option<String>,

    /// SASL password for Kafka; prefer the variable, since other users can see arguments
    #[arg(long, env = "DUELY_KAFKA_PASSWORD", value_name = "PASSWORD", requires = "kafka_user")]
    #[arg(hide_env_values = true, allow_hyphen_values = true)]
    pub kafka_password: Option<Secret>,

    /// SASL mechanism, used with --kafka-user
    #[arg(long, env = "DUELY_KAFKA_SASL_MECHANISM", value_name = "NAME", ignore_case = true)]
    #[arg(default_value = "scram-sha-512")]
    pub kafka_sasl_mechanism: SaslMechanism,

    /// Shell command that prints a SASL/OAUTHBEARER token and, on a second line, may give the
    /// seconds that it lasts
    #[arg(long, env = "DUELY_KAFKA_TOKEN_COMMAND", value_name = "COMMAND")]
    #[arg(hide_env_values = true, conflicts_with = "kafka_user")]
    pub kafka_token_command: Option<Secret>,

    /// Any other librdkafka setting; repeat the flag, or give one a line
    #[arg(long, env = "DUELY_KAFKA_OPTION", value_name = "KEY=VALUE", value_delimiter = '\n')]
    #[arg(hide_env_values = true)]
    pub kafka_option: Vec<KafkaOption>,

    /// PEM file of the authorities to trust for etcd [default: the system's]
    #[arg(long, env = "DUELY_ETCD_CA", value_name = "FILE")]
    pub etcd_ca: Option<PathBuf>,

    /// PEM certificate to show to etcd
    #[arg(long, env = "DUELY_ETCD_CERT", value_name = "FILE", requires = "etcd_key")]
    pub etcd_cert: Option<PathBuf>,

    /// PEM private key of --etcd-cert
    #[arg(long, env = "DUELY_ETCD_KEY", value_name = "FILE", requires = "etcd_cert")]
    pub etcd_key: Option<PathBuf>,

    /// User name for etcd
    #[arg(long, env = "DUELY_ETCD_USER", value_name = "NAME", requires = "etcd_password")]
    pub etcd_user: Option<String>,

    /// Password for etcd; prefer the variable, since other users can see arguments
    #[arg(long, env = "DUELY_ETCD_PASSWORD", value_name = "PASSWORD", requires = "etcd_user")]
    #[arg(hide_env_values = true, allow_hyphen_values = true)]
    pub etcd_password: Option<Secret>,
}

impl BackendArgs {
    /// The defaults, with comma-separated addresses for both services.
    pub fn new(etcd: &str, kafka: &str, cluster: &str) -> Self {
        Self {
            etcd: etcd.split(',').map(String::from).collect(),
            kafka: kafka.split(',').map(String::from).collect(),
            cluster: cluster.into(),
            replication: None,
            kafka_tls: false,
            kafka_ca: None,
            kafka_cert: None,
            kafka_key: None,
            kafka_user: None,
            kafka_password: None,
            kafka_sasl_mechanism: SaslMechanism::ScramSha512,
            kafka_token_command: None,
            kafka_option: Vec::new(),
            etcd_ca: None,
            etcd_cert: None,
            etcd_key: None,
            etcd_user: None,
            etcd_password: None,
        }
    }

    /// Checks the settings and starts connecting. It never waits for the services, and fails only
    /// on a wrong setting. Call it inside a Tokio runtime.
    ///
    /// From then on an outage of either service logs one line, and its end another.
    pub fn connect(&self) -> Result<Backend> {
        let names = Names::new(&self.cluster)?;
        let coordinator = Arc::new(Etcd::connect(self, &names)?);
        let topics = Arc::new(Kafka::connect(self, &names)?);
        Ok(Backend { topics, coordinator, names })
    }
}

/// The entries of a list flag, without blanks.
pub(crate) fn entries<'a>(flag: &str, list: &'a [String]) -> Result<Vec<&'a str>> {
    let list: Vec<_> = list.iter().map(|entry| entry.trim()).filter(|e| !e.is_empty()).collect();
    if list.is_empty() {
        return Err(Error::Invalid(format!("{flag}: give at least one address")));
    }
    if list.iter().any(|entry| entry.contains('@')) {
        return Err(Error::Invalid(format!(
            "{flag}: an address cannot hold credentials; use {flag}-user and {flag}-password"
        )));
    }
    Ok(list)
}

/// Whether `address` is `HOST:PORT`, with an IPv6 host in brackets.
pub(crate) fn is_host_and_port(address: &str) -> bool {
    address.rsplit_once(':').is_some_and(|(host, port)| {
        let host_is_valid = match host.strip_prefix('[').and_then(|h| h.strip_suffix(']')) {
            Some(ip) => ip.parse::<Ipv6Addr>().is_ok(),
            None => host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)),
        };
        !host.is_empty() && host_is_valid && port.parse::<NonZeroU16>().is_ok()
    })
}

pub(crate) fn read_pem(flag: &str, path: &Path) -> Result<Vec<u8>> {
    let invalid = |cause: &str| Error::Invalid(format!("{flag} {}: {cause}", path.display()));
    let pem = std::fs::read(path).map_err(|error| invalid(&error.to_string()))?;
    if !String::from_utf8_lossy(&pem).contains("-----BEGIN ") {
        return Err(invalid("not a PEM file"));
    }
    Ok(pem)
}

/// How a password is proved to Kafka.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum SaslMechanism {
    /// SCRAM with SHA-512
    #[value(name = "scram-sha-512")]
    ScramSha512,
    /// SCRAM with SHA-256
    #[value(name = "scram-sha-256")]
    ScramSha256,
    /// The password itself; use it only over TLS
    Plain,
}

/// Text that `Debug` does not show.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub(crate) String);

impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

/// One `KEY=VALUE` for librdkafka. The value may be a secret, so `Debug` does not show it.
///
/// [`BackendArgs::connect`] checks it, because the argument parser repeats what it refuses.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct KafkaOption(pub(crate) Secret);

impl FromStr for KafkaOption {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(Self(text.into()))
    }
}
