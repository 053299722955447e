//! Trims a partition's topics where the core says that they may be cut.

use duely_backend::Result;
use duely_core::{TopicOffsets, Trimmer};

use super::Shared;
use super::catalog::Catalog;

#[derive(Default)]
pub(super) struct Trimming {
    pub trimmer: Trimmer,
    /// How far each topic has been trimmed.
    done: TopicOffsets,
}

impl Trimming {
    pub async fn pass(
        &mut self,
        shared: &Shared,
        catalog: &Catalog,
        needed: TopicOffsets,
    ) -> Result<()> {
        let snapshots = catalog.newest_first().map(|snapshot| TopicOffsets {
            journal: snapshot.journal_offset,
            results: snapshot.results_offset,
            submit: snapshot.submit_offset,
            snapshots: snapshot.chunks.start,
        });
        let Some(cuts) = self.trimmer.cuts(needed, snapshots) else { return Ok(()) };
        let (backend, number, done) = (shared.backend(), shared.number, &mut self.done);
        for (topic, before, done) in [
            (backend.names.journal(number), cuts.journal, &mut done.journal),
            (backend.names.results(number), cuts.results, &mut done.results),
            (backend.names.submit(number), cuts.submit, &mut done.submit),
            (backend.names.snapshots(number), cuts.snapshots, &mut done.snapshots),
        ] {
            if before != *done {
                backend.topics.trim(&topic, before).await?;
                tracing::debug!(topic, before, "trimmed");
                *done = before;
            }
        }
        Ok(())
    }
}
