//! From flags to librdkafka's settings.

use std::sync::Arc;

use rdkafka::ClientConfig;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::error::KafkaError;

use super::client::{Client, Native};
use super::sasl;
use super::token::Tokens;
use crate::args::{entries, is_host_and_port, read_pem};
use crate::problems::Problems;
use crate::{BackendArgs, Error, Result};

/// Settings that the promises of the traits rest on, with librdkafka's aliases for them.
const RESERVED: [&str; 17] = [
    "acks",
    "allow.auto.create.topics",
    "auto.commit.enable",
    "auto.offset.reset",
    "bootstrap.servers",
    "enable.auto.commit",
    "enable.auto.offset.store",
    "enable.idempotence",
    "enable.partition.eof",
    "group.id",
    "group.instance.id",
    "group.protocol",
    "isolation.level",
    "metadata.broker.list",
    "partition.assignment.strategy",
    "request.required.acks",
    "transactional.id",
];

const COMMON: [(&str, &str); 10] = [
    ("allow.auto.create.topics", "false"),
    ("enable.metrics.push", "false"),
    // The largest payload and its framing, below a broker's default limit of 1,048,588.
    ("message.max.bytes", "1040000"),
    ("reconnect.backoff.ms", "20"),
    ("reconnect.backoff.max.ms", "500"),
    ("retry.backoff.ms", "20"),
    ("retry.backoff.max.ms", "300"),
    ("socket.keepalive.enable", "true"),
    ("socket.nagle.disable", "true"),
    // How soon added partitions are noticed.
    ("topic.metadata.refresh.interval.ms", "5000"),
];

/// What every client of one cluster has in common. It holds secrets, so it has no `Debug`.
pub(super) struct Settings {
    pub(super) brokers: String,
    base: ClientConfig,
    /// The operator's own settings, which override a client's.
    options: Vec<(String, String)>,
    pub(super) tokens: Option<Arc<Tokens>>,
}

impl Settings {
    pub(super) fn new(args: &BackendArgs) -> Result<Self> {
        // Before librdkafka does it: OpenSSL would then free its tables when the process exits,
        // under the client threads that are still running, and crash it.
        openssl_sys::init();
        let brokers = entries("--kafka", &args.kafka)?;
        if let Some(bad) = brokers.iter().find(|broker| !is_host_and_port(broker)) {
            return Err(Error::Invalid(format!("--kafka {bad}: expected HOST:PORT")));
        }
        let brokers = brokers.join(",");
        let mut base = ClientConfig::new();
        base.set("bootstrap.servers", &brokers).set("client.id", "duely");
        base.set("socket.timeout.ms", "10000").set("socket.connection.setup.timeout.ms", "5000");
        for (key, value) in COMMON {
            base.set(key, value);
        }
        let (options, tls) = (options(args)?, configure_tls(&mut base, args)?);
        sasl::configure(&mut base, args, &options, tls)?;
        // librdkafka repeats itself for every client and every retry; the probe speaks for it.
        let debug = options.iter().any(|(key, _)| key == "debug");
        base.set_log_level(if debug { RDKafkaLogLevel::Debug } else { RDKafkaLogLevel::Emerg });
        base.set("log_level", if debug { "7" } else { "0" });
        Ok(Self { brokers, base, options, tokens: None })
    }

    /// Has every client that is made from now on sign in with this command's tokens.
    pub(super) fn use_token_command(&mut self, command: &str, problems: &Problems) -> Result<()> {
        self.tokens = Some(Tokens::start(command, sasl::extensions(&self.options)?, problems));
        Ok(())
    }

    /// Makes a client with the common settings, then `own`, then the operator's.
    pub(super) fn client<C, T>(&self, own: &[(&str, &str)], context: C) -> Result<Client<T>>
    where
        C: rdkafka::ClientContext,
        T: FromClientConfigAndContext<C> + Native,
    {
        let mut config = self.base.clone();
        let options = self.options.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        for (key, value) in own.iter().copied().chain(options) {
            config.set(key, value);
        }
        let client = config.create_with_context(context).map_err(|error| match error {
            // This error's own text repeats the value.
            KafkaError::ClientConfig(_, cause, key, value) => {
                let cause = cause.replace(&format!("\"{value}\""), "<hidden>");
                Error::Invalid(format!("--kafka-option {key}: {}", cause.trim()))
            }
            KafkaError::ClientCreation(cause) => Error::Invalid(format!("Kafka settings: {cause}")),
            _ => Error::Invalid("Kafka settings: one holds a NUL character".into()),
        })?;
        Ok(Client::new(client, self.tokens.as_ref()))
    }
}

/// Says whether TLS is on.
fn configure_tls(config: &mut ClientConfig, args: &BackendArgs) -> Result<bool> {
    let mut tls = args.kafka_tls;
    for (flag, key, path) in [
        ("--kafka-ca", "ssl.ca.location", &args.kafka_ca),
        ("--kafka-cert", "ssl.certificate.location", &args.kafka_cert),
        ("--kafka-key", "ssl.key.location", &args.kafka_key),
    ] {
        if let Some(path) = path {
            read_pem(flag, path)?;
            config.set(key, path.to_string_lossy());
            tls = true;
        }
    }
    Ok(tls)
}

fn options(args: &BackendArgs) -> Result<Vec<(String, String)>> {
    let lines = args.kafka_option.iter().map(|option| option.0.0.trim());
    let mut options = Vec::new();
    for (index, line) in lines.filter(|line| !line.is_empty()).enumerate() {
        let Some((key, value)) = line.split_once('=') else {
            let number = index + 1;
            return Err(Error::Invalid(format!(
                "--kafka-option number {number}: expected KEY=VALUE"
            )));
        };
        // Settings reach librdkafka in no fixed order, so an alias must replace ours by name.
        let key = match key.trim() {
            "queue.buffering.max.ms" => "linger.ms",
            "delivery.timeout.ms" => "message.timeout.ms",
            "fetch.message.max.bytes" => "max.partition.fetch.bytes",
            "compression.codec" => "compression.type",
            "sasl.mechanism" => "sasl.mechanisms",
            key => key,
        };
        if RESERVED.contains(&key.strip_prefix("topic.").unwrap_or(key)) {
            return Err(Error::Invalid(format!(
                "--kafka-option {key}: Duely's guarantees rest on this setting, so it is fixed"
            )));
        }
        let value = value.trim();
        // librdkafka knows a mechanism only in capitals.
        let value = if key == "sasl.mechanisms" { value.to_uppercase() } else { value.to_owned() };
        options.push((key.to_owned(), value));
    }
    Ok(options)
}
