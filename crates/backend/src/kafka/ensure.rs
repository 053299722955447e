//! Creating a topic, or bringing one into line.

use std::collections::BTreeMap;

use futures::executor::block_on;
use rdkafka::admin::{
    AlterConfig, ConfigEntry, ConfigSource, NewPartitions, NewTopic, ResourceSpecifier,
    TopicReplication, TopicResult,
};
use rdkafka::error::{KafkaResult, RDKafkaErrorCode};

use super::{Cluster, admin_options};
use crate::{Error, Result, Retention, TopicSpec};

type Config = BTreeMap<String, String>;

/// One pass. It succeeds only once it has read back what it wants; the caller repeats it.
pub(super) fn ensure(cluster: &Cluster, spec: &TopicSpec) -> Result<u32> {
    let ask = cluster.ask(&spec.name);
    let mut layout = ask.layout()?;
    if layout.partitions < spec.partitions {
        if layout.partitions == 0 {
            create(cluster, spec, layout.brokers)?;
        } else {
            let request = NewPartitions::new(&spec.name, spec.partitions as usize);
            let outcome = cluster.admin()?.create_partitions([&request], &admin_options());
            // That code says that someone else has added them.
            check(spec, "grow", block_on(outcome), RDKafkaErrorCode::InvalidPartitions)?;
        }
        layout = ask.layout()?;
        if layout.partitions < spec.partitions {
            return Err(failed(spec, "create", "its partitions have not appeared yet"));
        }
    }

    let entries = describe(cluster, spec)?;
    if wrong_setting(spec, &entries).is_some() {
        alter(cluster, spec, entries, layout.replicas)?;
        if let Some(key) = wrong_setting(spec, &describe(cluster, spec)?) {
            let cause = format!("{key} did not change; is AlterConfigs allowed on the topic?");
            return Err(failed(spec, "configure", cause));
        }
    }
    // A partition shows in the metadata a moment before its leader serves it.
    ask.edges(&(0..layout.partitions).collect::<Vec<_>>(), rdkafka::Offset::End)?;
    Ok(layout.partitions)
}

/// The settings that correctness needs.
fn required(retention: Retention) -> Config {
    let retention_ms = match retention {
        Retention::Forever | Retention::UntilUsed => -1,
        Retention::For(age) => i64::try_from(age.as_millis()).unwrap_or(-1),
    };
    config([
        ("cleanup.policy", "delete".into()),
        ("message.timestamp.type", "LogAppendTime".into()),
        ("retention.bytes", "-1".into()),
        ("retention.ms", retention_ms.to_string()),
        ("segment.ms", retention.segment_age().as_millis().to_string()),
        ("unclean.leader.election.enable", "false".into()),
    ])
}

/// The settings that an operator may change afterwards.
fn defaults(replicas: usize) -> Config {
    // A majority, except that one of two replicas may be down.
    let in_sync = if replicas >= 3 { replicas / 2 + 1 } else { 1 };
    config([
        ("max.message.bytes", "1048588".into()),
        ("min.insync.replicas", in_sync.to_string()),
        ("segment.bytes", (32 << 20).to_string()),
        ("segment.index.bytes", (1 << 20).to_string()),
    ])
}

fn config<const N: usize>(pairs: [(&str, String); N]) -> Config {
    pairs.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
}

fn wrong_setting(spec: &TopicSpec, entries: &[ConfigEntry]) -> Option<String> {
    let holds = |key: &str, value: &str| {
        entries.iter().any(|entry| entry.name == key && entry.value.as_deref() == Some(value))
    };
    required(spec.retention).into_iter().find(|(key, value)| !holds(key, value)).map(|(key, _)| key)
}

fn create(cluster: &Cluster, spec: &TopicSpec, brokers: usize) -> Result<()> {
    let replicas = cluster.replication.map_or(brokers.clamp(1, 3), usize::from);
    if replicas > brokers {
        let cause = format!("--replication is {replicas}, but the number of brokers is {brokers}");
        return Err(failed(spec, "create", cause));
    }
    let mut config = defaults(replicas);
    config.extend(required(spec.retention));
    let replication = TopicReplication::Fixed(replicas as i32);
    let request = NewTopic::new(&spec.name, spec.partitions as i32, replication);
    let request = config.iter().fold(request, |request, (key, value)| request.set(key, value));
    let outcome = block_on(cluster.admin()?.create_topics([&request], &admin_options()));
    check(spec, "create", outcome, RDKafkaErrorCode::TopicAlreadyExists)
}

fn describe(cluster: &Cluster, spec: &TopicSpec) -> Result<Vec<ConfigEntry>> {
    let topic = ResourceSpecifier::Topic(&spec.name);
    let answer = block_on(cluster.admin()?.describe_configs([&topic], &admin_options()));
    let answer = answer.map_err(|error| failed(spec, "describe", error))?;
    // A refusal comes as a resource with no entries.
    match answer.into_iter().next() {
        Some(Ok(resource)) if !resource.entries.is_empty() => Ok(resource.entries),
        _ => Err(failed(spec, "describe", "no settings came; is DescribeConfigs allowed on it?")),
    }
}

/// The request resets whatever it omits, so it repeats the operator's own settings.
fn alter(
    cluster: &Cluster,
    spec: &TopicSpec,
    entries: Vec<ConfigEntry>,
    replicas: usize,
) -> Result<()> {
    let mut config = defaults(replicas);
    let own = entries.into_iter().filter(|entry| entry.source == ConfigSource::DynamicTopic);
    config.extend(own.filter_map(|entry| Some((entry.name, entry.value?))));
    config.extend(required(spec.retention));
    let request = AlterConfig::new(ResourceSpecifier::Topic(&spec.name));
    let request = config.iter().fold(request, |request, (key, value)| request.set(key, value));
    block_on(cluster.admin()?.alter_configs([&request], &admin_options()))
        .map(drop)
        .map_err(|error| failed(spec, "configure", error))
}

fn check(
    spec: &TopicSpec,
    verb: &str,
    outcome: KafkaResult<Vec<TopicResult>>,
    harmless: RDKafkaErrorCode,
) -> Result<()> {
    match outcome.map_err(|error| failed(spec, verb, error))?.pop() {
        Some(Err((_, code))) if code != harmless => Err(failed(spec, verb, code)),
        _ => Ok(()),
    }
}

fn failed(spec: &TopicSpec, verb: &str, cause: impl ToString) -> Error {
    Error::unavailable(format!("{verb} topic {}", spec.name), cause)
}
