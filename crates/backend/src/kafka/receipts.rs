//! Lets a journal's readers have what their own process has written, without fetching it.
//!
//! The broker's acknowledgement gives a record's offset, and comes once every in-sync replica has
//! the record. That is all that a fetch would tell, but sooner, and at no cost to the broker.

use std::cell::LazyCell;
use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use super::reader::KafkaReader;
use crate::topics::{BATCH_BYTES, BATCH_RECORDS};
use crate::{Reader, Record, Result, lock};

/// While this process writes, how often a reader looks for what others have written. Until it
/// does, librdkafka fetches no more, so the broker answers few fetches however many writes it takes.
const FETCH_EVERY: Duration = Duration::from_millis(25);
/// The same, while it writes nothing.
const IDLE_FETCH_EVERY: Duration = Duration::from_millis(200);
/// A reader that is further behind fetches the older records.
const MOST_BYTES: usize = 8 << 20;
const MOST_RECORDS: usize = 4096;

/// Held by a producer while it is open. The readers that relied on it then fetch again at once.
pub(super) struct OpenWriter(pub Arc<Receipts>);

impl Drop for OpenWriter {
    fn drop(&mut self) {
        for mailbox in lock(&self.0.0).iter().filter_map(Weak::upgrade) {
            let _mail = lock(&mailbox.mail);
            mailbox.changed.notify_one();
        }
    }
}

/// The live readers of journals.
#[derive(Default)]
pub(super) struct Receipts(Mutex<Vec<Weak<Mailbox>>>);

impl Receipts {
    /// `record` is called only if the topic has such a reader.
    pub(super) fn deliver(
        &self,
        writer: &Weak<OpenWriter>,
        topic: &str,
        record: impl FnOnce() -> Record,
    ) {
        let (record, mailboxes) = (LazyCell::new(record), lock(&self.0));
        for mailbox in mailboxes.iter().filter_map(Weak::upgrade).filter(|it| it.topic == topic) {
            mailbox.put(writer.clone(), record.clone());
        }
    }
}

struct Mailbox {
    topic: String,
    mail: Mutex<Mail>,
    changed: Condvar,
}

#[derive(Default)]
struct Mail {
    records: VecDeque<Record>,
    bytes: usize,
    /// Who wrote the last record.
    writer: Weak<OpenWriter>,
}

impl Mailbox {
    fn put(&self, writer: Weak<OpenWriter>, record: Record) {
        let mut mail = lock(&self.mail);
        (mail.bytes, mail.writer) = (mail.bytes + record.payload.len(), writer);
        mail.records.push_back(record);
        while mail.bytes > MOST_BYTES || mail.records.len() > MOST_RECORDS {
            mail.pop_if(|_| true);
        }
        drop(mail);
        self.changed.notify_one();
    }

    /// Waits for the records from `position` on. `None` if only a fetch can bring the next one.
    fn take(&self, position: u64, timeout: Duration) -> Option<Vec<Record>> {
        let is_waiting = |mail: &mut Mail| {
            while mail.pop_if(|offset| offset < position).is_some() {}
            mail.awaits_writer()
        };
        let waited = self.changed.wait_timeout_while(lock(&self.mail), timeout, is_waiting);
        let (mut mail, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while batch.len() < BATCH_RECORDS
            && bytes < BATCH_BYTES
            && let Some(record) = mail.pop_if(|offset| offset == position + batch.len() as u64)
        {
            bytes += record.payload.len();
            batch.push(record);
        }
        (!batch.is_empty() || mail.awaits_writer()).then_some(batch)
    }
}

impl Mail {
    fn awaits_writer(&self) -> bool {
        self.records.is_empty() && self.writer.strong_count() > 0
    }

    fn pop_if(&mut self, has_offset: impl FnOnce(u64) -> bool) -> Option<Record> {
        let record = self.records.pop_front_if(|record| has_offset(record.offset))?;
        self.bytes -= record.payload.len();
        Some(record)
    }
}

/// Takes each record from its receipt or from a fetch, whichever comes first.
pub(super) struct JournalReader {
    fetcher: KafkaReader,
    mailbox: Arc<Mailbox>,
    next_fetch: Instant,
}

impl JournalReader {
    /// The fetcher's settings: it fetches again only once it has been emptied.
    pub(super) const SETTINGS: [(&str, &str); 2] =
        [("queued.min.messages", "1"), ("max.partition.fetch.bytes", "4194304")];

    pub(super) fn new(receipts: &Receipts, topic: &str, fetcher: KafkaReader) -> Self {
        let (mail, changed) = Default::default();
        let mailbox = Arc::new(Mailbox { topic: topic.into(), mail, changed });
        let mut all = lock(&receipts.0);
        all.retain(|mailbox| mailbox.strong_count() > 0);
        all.push(Arc::downgrade(&mailbox));
        Self { fetcher, mailbox, next_fetch: Instant::now() }
    }
}

impl Reader for JournalReader {
    fn poll(&mut self, timeout: Duration) -> Result<Vec<Record>> {
        let deadline = crate::deadline(timeout);
        loop {
            if Instant::now() >= self.next_fetch {
                let fetched = self.fetcher.poll(Duration::ZERO)?;
                if !fetched.is_empty() {
                    return Ok(fetched);
                }
                self.next_fetch = Instant::now() + IDLE_FETCH_EVERY;
            }
            let wait = deadline.min(self.next_fetch).saturating_duration_since(Instant::now());
            let Some(received) = self.mailbox.take(self.position(), wait) else {
                return self.fetcher.poll(deadline.saturating_duration_since(Instant::now()));
            };
            if !received.is_empty() {
                self.next_fetch = self.next_fetch.min(Instant::now() + FETCH_EVERY);
            }
            if !received.is_empty() || Instant::now() >= deadline {
                self.fetcher.pass(received.len() as u64);
                return Ok(received);
            }
        }
    }

    fn position(&self) -> u64 {
        self.fetcher.position()
    }
}
