//! Brings the core the journal: the best snapshot first, and then every record after it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use duely_backend::Error;

use super::catalog::{self, Catalog, Interrupted};
use super::inbox::FromJournal;
use super::{POLL, RETRY, Shared};
use crate::trouble::Trouble;

pub(super) fn start(shared: &Arc<Shared>) {
    let topic = shared.backend().names.journal(shared.number);
    let trouble = Trouble::new(shared.backend(), format!("read {topic}"));
    let follower = Follower { shared: shared.clone(), topic, trouble, next: 0, placed: false };
    shared.supervisor.thread(format!("journal-{}", shared.number), || follower.run());
}

struct Follower {
    shared: Arc<Shared>,
    topic: String,
    trouble: Trouble,
    /// The offset after all that the core has been given.
    next: u64,
    /// The journal is known to hold `next`.
    placed: bool,
}

impl Follower {
    fn run(mut self) {
        let shared = self.shared.clone();
        while !shared.supervisor.has_ended() {
            let step = if self.placed { self.follow() } else { self.restore() };
            match step {
                Ok(()) | Err(Interrupted::Stopping) => {}
                Err(Interrupted::Fatal(message)) => return shared.supervisor.fail(message),
                Err(Interrupted::Backend(error @ Error::BehindStart { .. })) => {
                    tracing::warn!("{error}; looking for a newer snapshot");
                    shared.catch_up_to.store(i64::MAX, Relaxed);
                    self.placed = false;
                }
                Err(Interrupted::Backend(error @ Error::PastEnd { .. })) => {
                    return shared.supervisor.fail(format!(
                        "{error}: Kafka has lost records that this master had read; restart it to \
                         go on from what is left"
                    ));
                }
                Err(Interrupted::Backend(error)) => {
                    self.trouble.failed(error);
                    std::thread::sleep(RETRY);
                }
            }
        }
    }

    fn follow(&mut self) -> Result<(), Interrupted> {
        let mut reader = self.shared.backend().topics.reader(&self.topic, self.next)?;
        while !self.shared.supervisor.has_ended() {
            let records = reader.poll(POLL)?;
            self.next = reader.position();
            if !records.is_empty() {
                self.trouble.succeeded();
                self.give(FromJournal::Records(records))?;
            }
        }
        Ok(())
    }

    /// Gives the core the sound snapshot that reaches furthest, if there is one ahead of it.
    fn restore(&mut self) -> Result<(), Interrupted> {
        let (shared, topic) = (self.shared.clone(), self.topic.clone());
        let mut catalog = Catalog::default();
        catalog.update(&shared)?;
        let journal = shared.supervisor.block_on(shared.extent(&topic));
        let journal = journal.ok_or(Interrupted::Stopping)?;

        let least = journal.start.max(self.next + 1);
        for found in catalog.newest_first().take_while(|found| found.journal_offset >= least) {
            let offset = found.journal_offset;
            if offset > journal.end {
                return Err(Interrupted::Fatal(format!(
                    "a snapshot reaches offset {offset} of {topic}, which ends at {}: Kafka has \
                     lost acknowledged records; restore the cluster's topics from one backup",
                    journal.end
                )));
            }
            if let Some(snapshot) = catalog::load(&shared, found)? {
                tracing::info!(
                    partition = shared.number,
                    offset,
                    bytes = found.bytes,
                    "loaded a snapshot"
                );
                self.give(FromJournal::Restore(Box::new(snapshot)))?;
                self.next = offset;
                break;
            }
        }
        if self.next >= journal.start {
            shared.catch_up_to.store(journal.end as i64, Relaxed);
            self.placed = true;
        // A leader may have written a snapshot, and trimmed, since the first look.
        } else if !catalog.update(&shared)? {
            return Err(Interrupted::Fatal(format!(
                "{topic} starts at offset {}, and no sound snapshot in {} reaches that far: \
                 starting would lose jobs and runs; restore the cluster's topics from a backup",
                journal.start,
                shared.backend().names.snapshots(shared.number)
            )));
        }
        Ok(())
    }

    fn give(&self, message: FromJournal) -> Result<(), Interrupted> {
        let sent = self.shared.inbox.journal.send(message);
        self.shared.supervisor.block_on(sent).ok_or(Interrupted::Stopping)
    }
}
