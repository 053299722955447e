//! Writes snapshots and verifies them by reading them back, on a thread of its own.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use duely_backend::{Problem, ProblemKind};
use duely_core::{Node, Snapshot, TopicOffsets};
use duely_history::Needed;
use duely_service::{mono_us, now_us};

use super::catalog::{Catalog, Interrupted};
use super::floor::Floor;
use super::trim::Trimming;
use super::{Shared, feed, skipped_records};

const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_REST: Duration = Duration::from_millis(50);

pub(super) fn start(shared: &Arc<Shared>) {
    let writer = SnapshotWriter {
        shared: shared.clone(),
        catalog: Catalog::default(),
        trimming: Trimming::default(),
        written: None,
    };
    shared.supervisor.thread(format!("snapshot-{}", shared.number), || writer.run());
}

struct SnapshotWriter {
    shared: Arc<Shared>,
    catalog: Catalog,
    trimming: Trimming,
    /// When this master last began a snapshot, and how much of the journal it had read by then.
    written: Option<(i64, u64)>,
}

impl SnapshotWriter {
    fn run(mut self) {
        duely_service::give_way();
        let shared = self.shared.clone();
        let pause = (shared.host.settings.snapshot_interval / 4).min(LONGEST_PAUSE);
        let mut trouble =
            shared.host.trouble(format!("snapshot and trim partition {}", shared.number));
        while shared.supervisor.block_on(tokio::time::sleep(pause)).is_some() {
            match self.pass() {
                Ok(()) => trouble.succeeded(),
                Err(Interrupted::Stopping) => return,
                Err(Interrupted::Fatal(message)) => return shared.supervisor.fail(message),
                Err(Interrupted::Backend(error)) => trouble.failed(error),
            }
        }
    }

    fn pass(&mut self) -> Result<(), Interrupted> {
        let shared = self.shared.clone();
        if !shared.has_caught_up() {
            return Ok(());
        }
        // An offset into a topic that was made anew must not be trimmed to, or get a later date.
        let is_checked = |input| shared.progress(input).is_checked.load(Relaxed);
        let are_inputs_checked = feed::TOPICS.into_iter().all(is_checked);
        let committed = shared.supervisor.block_on(shared.peek(Node::snapshot));
        let Some(committed) = committed.flatten().ok_or(Interrupted::Stopping)? else {
            return Ok(());
        };
        shared.history.keep_items_from(committed.state().items_offset());
        let floor = Floor::of(committed.state(), &shared.host.settings);
        let since = now_us().saturating_sub(floor.span.as_micros() as i64);
        shared.history_floor.send_replace(floor);
        shared.history.keep_needed(Needed { since, offset: committed.position().offset });
        if let Some(offset) = shared.history.trim_point() {
            self.trimming.trimmer.allow(offset as u64);
        }
        if !shared.leadership.borrow().leading || !are_inputs_checked {
            self.report(None);
            return Ok(());
        }

        let mut needed = TopicOffsets::needed_by(committed.state());
        if shared.host.settings.finished_topic {
            needed.journal = needed.journal.min(shared.finished.needed_from());
        }
        self.catalog.update(&shared)?;
        if self.is_due(&committed) {
            match self.write(committed) {
                Ok(true) => self.report(None),
                Ok(false) => self.report(Some("it did not read back whole".into())),
                Err(Interrupted::Backend(error)) => self.report(Some(error.to_string())),
                Err(other) => return Err(other),
            }
        }
        let trim = self.trimming.pass(&shared, &self.catalog, needed);
        Ok(shared.supervisor.block_on(trim).ok_or(Interrupted::Stopping)??)
    }

    fn is_due(&self, committed: &Snapshot) -> bool {
        let settings = &self.shared.host.settings;
        let newest = self.catalog.newest_first().next();
        let read = self.shared.stats.journal_bytes.load(Relaxed);
        // Going by the newest one's age keeps snapshots coming when leaders change often.
        let (age, grown) = match (self.written, newest) {
            (Some((at, bytes)), _) => (mono_us() - at, read - bytes),
            (None, Some(newest)) => ((now_us() - newest.written_us).abs(), read),
            (None, None) => (mono_us(), read),
        };
        let (reach, size) = newest.map_or((0, 0), |it| (it.journal_offset, it.bytes));
        let offset = committed.position().offset as u64;
        // Until there is a new snapshot, no other master can start.
        let is_gone = newest.is_none() && self.shared.stats.snapshot_time_us.load(Relaxed) != 0;
        let has_skipped = self.written.is_none()
            && skipped_records(&self.shared.host, self.shared.number)
                .any(|skipped| (reach..offset).contains(&skipped));
        // The journal is kept from the second-newest snapshot on, and that must fit its bound.
        let most = settings.history_max_bytes.map_or(u64::MAX, |bytes| bytes / 4);
        // A large state is not written out more often than replaying the journal would cost.
        let wanted = age as u128 >= settings.snapshot_interval.as_micros()
            || grown >= settings.snapshot_bytes.min(most).max(size);
        (wanted || is_gone || has_skipped) && offset > reach
    }

    /// The next try may be minutes away, so a failure is shown until a snapshot succeeds.
    fn report(&self, failure: Option<String>) {
        let (problems, kind) = (&self.shared.host.problems, ProblemKind::SnapshotFailed);
        let topic = self.shared.backend().names.snapshots(self.shared.number);
        let Some(cause) = failure else { return problems.resolve(kind, &topic) };
        let message = format!("the last snapshot in {topic} failed, so the journal grows: {cause}");
        problems.report_until_resolved(Problem::warning(kind, &topic, message));
    }

    /// Says whether the snapshot read back whole.
    fn write(&mut self, snapshot: Snapshot) -> Result<bool, Interrupted> {
        let shared = &self.shared;
        let (began, id) = (mono_us(), rand::random());
        // A failure also waits its turn, or torn snapshots would fill the topic.
        self.written = Some((began, shared.stats.journal_bytes.load(Relaxed)));
        let topic = shared.backend().names.snapshots(shared.number);
        let writer = shared.backend().topics.writer()?;
        // One chunk at a time, so that the journal's commits never queue behind a snapshot.
        let mut rested = Instant::now();
        for chunk in snapshot.chunks(id) {
            let delivery = writer.send_tracked(&topic, 0, &chunk)?;
            shared.supervisor.block_on(delivery).ok_or(Interrupted::Stopping)??;
            // Half of the time is left to others, here and on the broker.
            std::thread::sleep(rested.elapsed().min(LONGEST_REST));
            rested = Instant::now();
        }
        drop(snapshot);

        if self.catalog.newest_first().next().is_none() {
            shared.stats.snapshot_time_us.store(0, Relaxed);
        }
        self.catalog.update(shared)?;
        let Some(found) = self.catalog.newest_first().find(|found| found.id == id) else {
            return Ok(false);
        };
        shared.stats.snapshots.fetch_add(1, Relaxed);
        let (partition, offset) = (shared.number, found.journal_offset);
        let took_ms = (mono_us() - began) / 1000;
        tracing::info!(partition, offset, bytes = found.bytes, took_ms, "wrote a snapshot");
        Ok(true)
    }
}
