//! Checks, before a master starts, that Kafka still has the journals that its disk was filled from.
//!
//! After Kafka is wiped, the history index is the last copy of anything. So the master neither
//! starts empty nor touches the index until the operator says that the loss is meant.

use std::path::{Path, PathBuf};

use anyhow::Context;
use duely_backend::{Backend, Error, Result};
use duely_history::Bookmark;
use tokio::sync::watch;

use crate::layout::{persist, read_next};
use crate::recovery::{Action, Recovery};
use crate::settings::{MAX_PARTITIONS, Settings};

pub(crate) fn history_dir(data_dir: &Path, partition: u32) -> PathBuf {
    data_dir.join(format!("history-{partition}"))
}

pub(crate) async fn check(
    settings: &Settings,
    backend: &Backend,
    data_dir: &Path,
    waiting: &watch::Sender<String>,
) -> anyhow::Result<()> {
    let mut lost = Vec::new();
    for partition in 0..MAX_PARTITIONS {
        let Some(bookmark) = Bookmark::of(&history_dir(data_dir, partition)) else { continue };
        let topic = backend.names.journal(partition);
        if let Some(how) = persist(backend, waiting, || compare(backend, &topic, bookmark)).await? {
            let number = bookmark.position().barrier;
            lost.push((how, Recovery { action: Action::NewJournal, partition, number }));
        }
    }
    if let Some((how, _)) = lost.iter().find(|(_, it)| !settings.recover.contains(it)) {
        let values: Vec<_> = lost.iter().map(|(_, recovery)| recovery.to_string()).collect();
        anyhow::bail!(
            "{how}: Kafka was wiped or has lost records, or --kafka or --cluster is wrong. The \
             history index in {} is kept. Restore the cluster's topics; or, to go on with what \
             Kafka has now, start this master with --recover {}",
            data_dir.display(),
            values.join(",")
        );
    }
    for (how, Recovery { partition, number, .. }) in lost {
        let index = history_dir(data_dir, partition);
        let kept = index.with_extension(format!("old-{number}"));
        std::fs::rename(&index, &kept)
            .with_context(|| format!("cannot move {} to {}", index.display(), kept.display()))?;
        tracing::warn!("{how}; as --recover says, the old index is now {}", kept.display());
    }
    Ok(())
}

/// How the topic differs from the one that the index has read, if it does.
async fn compare(backend: &Backend, topic: &str, bookmark: Bookmark) -> Result<Option<String>> {
    let read = bookmark.position().offset.max(1) as u64;
    let extent = match backend.topics.offsets(topic).await {
        Err(Error::NoTopic { .. }) => return Ok(Some(format!("{topic} does not exist"))),
        extent => extent?,
    };
    if extent.end < read {
        return Ok(Some(format!("{topic} has {} records, and had {read}", extent.end)));
    }
    // An index that the trimming has overtaken holds only what has expired.
    if extent.start >= read {
        return Ok(None);
    }
    let last = read - 1;
    let (records, _) = read_next(backend.topics.reader(topic, last)?, topic).await?;
    let has_changed = !bookmark.follows(&records[0]);
    Ok(has_changed.then(|| format!("the record at offset {last} of {topic} is damaged or another")))
}
