//! Brings the core the journal: the best snapshot first, and then every record after it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use duely_backend::{Error, Problem, ProblemKind};
use duely_proto::fence::Hole;
use duely_proto::time::MILLI;

use super::catalog::{self, Catalog, Interrupted, Verified};
use super::inbox::FromJournal;
use super::{POLL, RETRY, Shared, feed};
use crate::recovery::{Action, Recovery};
use crate::trouble::Trouble;

/// How often a master whose journal has a hole looks for a snapshot from after it.
const LOOK_EVERY: Duration = Duration::from_secs(2);

pub(super) fn start(shared: &Arc<Shared>) {
    let topic = shared.backend().names.journal(shared.number);
    let trouble = shared.host.trouble(format!("read {topic}"));
    let follower = Follower { shared: shared.clone(), topic, trouble, next: 0, placed: false };
    shared.supervisor.thread(format!("journal-{}", shared.number), || follower.run());
    shared.supervisor.task("the report of holes", report_holes(shared.clone()));
}

/// Which record is lost, and what the operator can do.
pub(super) fn explain(shared: &Shared, hole: Hole) -> String {
    let (partition, offset) = (shared.number, hole.offset);
    let topic = shared.backend().names.journal(partition);
    let fault = match hole.is_damaged {
        true => format!("the record at offset {offset} of {topic} is damaged"),
        false => format!("records are missing before offset {offset} of {topic}"),
    };
    let skip = Recovery { action: Action::SkipRecord, partition, number: offset as u64 };
    format!(
        "{fault}, so this master will not lead. If another still leads, keep it running: its next \
         snapshot mends this. If none does, restore the topic from a good copy; or, to go on \
         without the changes that the record held, start one master with --recover {skip}"
    )
}

async fn report_holes(shared: Arc<Shared>) {
    let (problems, mut holes) = (&shared.host.problems, shared.hole.subscribe());
    let (kind, topic) =
        (ProblemKind::JournalDamaged, shared.backend().names.journal(shared.number));
    loop {
        let hole = *holes.borrow_and_update();
        match hole {
            Some(hole) => {
                problems.report_until_resolved(Problem::error(
                    kind,
                    &topic,
                    explain(&shared, hole),
                ));
            }
            None => problems.resolve(kind, &topic),
        }
        if holes.changed().await.is_err() {
            return;
        }
    }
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
                        "{error}: Kafka has lost records that this master had read; restore the \
                         cluster's topics, and restart it"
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
        let (mut catalog, mut looked) = (Catalog::default(), Instant::now());
        while !self.shared.supervisor.has_ended() {
            let hole = *self.shared.hole.borrow();
            if let Some(hole) = hole.filter(|_| looked.elapsed() >= LOOK_EVERY) {
                if catalog.update(&self.shared)? {
                    let covers = |found: &&Verified| found.journal_offset as i64 > hole.offset;
                    for found in catalog.newest_first().take_while(covers) {
                        if self.load(found)? {
                            return Ok(());
                        }
                    }
                }
                looked = Instant::now();
            }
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
            if self.load(found)? {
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

    /// Gives the core this snapshot, unless it is unsound.
    fn load(&mut self, found: &Verified) -> Result<bool, Interrupted> {
        let Some(snapshot) = catalog::load(&self.shared, found)? else { return Ok(false) };
        let (partition, offset) = (self.shared.number, found.journal_offset);
        tracing::info!(partition, offset, bytes = found.bytes, "loaded a snapshot");
        for input in feed::TOPICS {
            self.shared.progress(input).read_by_ms.fetch_max(found.written_us / MILLI, Relaxed);
        }
        self.give(FromJournal::Restore(Box::new(snapshot)))?;
        self.next = offset;
        Ok(true)
    }

    fn give(&self, message: FromJournal) -> Result<(), Interrupted> {
        let sent = self.shared.inbox.journal.send(message);
        self.shared.supervisor.block_on(sent).ok_or(Interrupted::Stopping)
    }
}
