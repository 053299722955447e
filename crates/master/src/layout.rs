//! Finds out how many partitions the cluster has, and creates their topics.
//!
//! The count is the first valid record of the `layout` topic, so masters that create a cluster at
//! the same moment still agree on it.

use std::time::Duration;

use duely_backend::{
    Backend, Error, Names, Problems, Reader, Record, Result, Retention, TopicSpec,
};
use duely_proto::frame::{self, FrameError};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::watch;

use crate::Settings;
use crate::settings::MAX_PARTITIONS;
use crate::trouble::Trouble;

/// The magic of a layout record. Its message is a `google.protobuf.UInt32Value`.
const LAYOUT: [u8; 4] = *b"DUEL";
const REJECT_RETENTION: Duration = Duration::from_secs(7 * 24 * 3600);

/// Returns the number of partitions once all their topics exist. Until then `waiting` says why not.
pub(crate) async fn prepare(
    settings: &Settings,
    backend: &Backend,
    waiting: &watch::Sender<String>,
) -> Result<u32> {
    let proposal = settings.partitions.unwrap_or(1);
    let partitions = persist(backend, waiting, || agree(backend, proposal)).await?;
    if let Some(asked) = settings.partitions.filter(|asked| *asked != partitions) {
        return Err(Error::Invalid(format!(
            "--partitions {asked}: cluster {} was created with {partitions}, and the number \
             cannot change",
            backend.names.cluster()
        )));
    }
    let specs = (0..partitions).flat_map(|p| topics(settings, &backend.names, p));
    let create = |spec: TopicSpec| async move {
        persist(backend, waiting, || backend.topics.ensure(&spec)).await.map(drop)
    };
    stream::iter(specs.collect::<Vec<_>>()).map(Ok).try_for_each_concurrent(12, create).await?;
    Ok(partitions)
}

/// The topics of partition `p`.
pub(crate) fn topics(settings: &Settings, names: &Names, p: u32) -> [TopicSpec; 6] {
    [
        TopicSpec::log(names.journal(p), Retention::Forever),
        TopicSpec::log(names.snapshots(p), Retention::UntilUsed),
        TopicSpec::log(names.results(p), Retention::UntilUsed),
        TopicSpec::log(names.submit(p), Retention::UntilUsed),
        TopicSpec::log(names.rejects(p), Retention::For(REJECT_RETENTION)),
        TopicSpec::log(names.logs(p), Retention::For(settings.log_retention)),
    ]
}

pub(crate) fn own_topic(names: &Names) -> TopicSpec {
    TopicSpec::log(names.layout(), Retention::Forever)
}

/// Repeats one step until Kafka answers. On a slow broker, starting over might never finish.
pub(crate) async fn persist<T, F: Future<Output = Result<T>>>(
    backend: &Backend,
    waiting: &watch::Sender<String>,
    step: impl Fn() -> F,
) -> Result<T> {
    // There is no status yet: `waiting` takes its place.
    let mut trouble = Trouble::new(backend, &Problems::default(), "set up the cluster's topics");
    loop {
        match step().await {
            Err(error) if error.is_transient() => {
                trouble.failed(&error);
                waiting.send_replace(format!("waiting for Kafka: {error}"));
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
            outcome => return outcome.inspect(|_| trouble.succeeded()),
        }
    }
}

/// The recorded number of partitions. If there is none, it records the number of journals, or
/// `proposal` in a new cluster.
pub(crate) async fn agree(backend: &Backend, proposal: u32) -> Result<u32> {
    let topic = backend.names.layout();
    backend.topics.ensure(&own_topic(&backend.names)).await?;
    loop {
        if let Some(partitions) = recorded(backend, &topic).await? {
            return Ok(partitions);
        }
        let partitions = count_journals(backend).await?.unwrap_or(proposal);
        let writer = backend.topics.writer()?;
        writer.send_tracked(&topic, 0, &frame::encode(LAYOUT, &partitions))?.await?;
    }
}

/// Journals are made only after the count is recorded, so any that exist have outlived the record.
async fn count_journals(backend: &Backend) -> Result<Option<u32>> {
    let mut count = 0;
    while count < MAX_PARTITIONS {
        match backend.topics.offsets(&backend.names.journal(count)).await {
            Err(Error::NoTopic { .. }) => break,
            extent => count += extent.map(|_| 1)?,
        }
    }
    Ok((count > 0).then_some(count))
}

/// At least one record that is known to be there, and the reader again.
pub(crate) async fn read_next(
    mut reader: Box<dyn Reader>,
    topic: &str,
) -> Result<(Vec<Record>, Box<dyn Reader>)> {
    let silent = |cause: String| Error::Unavailable { operation: format!("read {topic}"), cause };
    // One reader must keep asking for this long before the back end can say why it is stuck.
    let poll = move || {
        let mut polls = (0..30).map(|_| reader.poll(Duration::from_secs(1)));
        let answer = polls.find(|polled| !polled.as_ref().is_ok_and(Vec::is_empty));
        (answer.unwrap_or(Ok(Vec::new())), reader)
    };
    let polled = tokio::task::spawn_blocking(poll).await;
    let (records, reader) = polled.map_err(|error| silent(error.to_string()))?;
    match records? {
        records if records.is_empty() => Err(silent("no answer in 30 s".into())),
        records => Ok((records, reader)),
    }
}

async fn recorded(backend: &Backend, topic: &str) -> Result<Option<u32>> {
    let extent = backend.topics.offsets(topic).await?;
    if extent.start == extent.end {
        return Ok(None);
    }
    let mut reader = backend.topics.reader(topic, extent.start)?;
    while reader.position() < extent.end {
        let (records, returned) = read_next(reader, topic).await?;
        for record in records {
            match frame::decode(LAYOUT, &record.payload) {
                Ok(partitions @ 1..=MAX_PARTITIONS) => return Ok(Some(partitions)),
                Err(newer @ FrameError::Newer(_)) => {
                    return Err(Error::Invalid(format!("{topic}: {newer}")));
                }
                _ => tracing::warn!(topic, record.offset, "passed over a corrupt message"),
            }
        }
        reader = returned;
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_first_count_holds_and_another_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        let backend = Backend::embedded(&dir).unwrap();
        let start = async |partitions| {
            let settings = Settings { partitions, ..Settings::default() };
            prepare(&settings, &backend, &watch::Sender::default()).await
        };
        assert_eq!(start(Some(3)).await, Ok(3));
        assert_eq!(start(None).await, Ok(3));
        let refusal = start(Some(2)).await.unwrap_err().to_string();
        assert!(refusal.contains("--partitions 2") && refusal.contains("with 3"), "{refusal}");
    }
}
