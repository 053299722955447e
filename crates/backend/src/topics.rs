//! Append-only logs: their administration, writers, readers and consumer groups.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use tokio::sync::{SetOnce, oneshot};

use crate::{Error, Problem, Result};

/// The largest payload that a [`Writer`] takes. It fits a broker's default limit.
pub const MAX_MESSAGE_BYTES: usize = 1_000_000;

const MAX_PARTITIONS: u32 = 10_000;

/// A reader's batch ends at this many records, or with the one that passes this many bytes.
pub(crate) const BATCH_RECORDS: usize = 4096;
pub(crate) const BATCH_BYTES: usize = 4 << 20;

/// How long a topic keeps its records.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Retention {
    /// Until [`Topics::trim`] removes them.
    Forever,
    /// The same, for a topic that is trimmed every few minutes. Its segments are short, so that
    /// each trim frees the disk.
    UntilUsed,
    /// At least this long. They then go a segment at a time.
    For(Duration),
}

impl Retention {
    /// How long one segment is written to. Disk is freed a whole segment at a time.
    pub(crate) fn segment_age(self) -> Duration {
        match self {
            Self::Forever => Duration::from_secs(3600),
            Self::UntilUsed => Duration::from_secs(180),
            Self::For(age) => (age / 4).clamp(Duration::from_secs(1), Duration::from_secs(86_400)),
        }
    }
}

/// What [`Topics::ensure`] makes true of a topic.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TopicSpec {
    /// The topic's name.
    pub name: String,
    /// The least number of Kafka partitions.
    pub partitions: u32,
    /// How long records stay.
    pub retention: Retention,
}

impl TopicSpec {
    /// A topic of one partition.
    pub fn log(name: impl Into<String>, retention: Retention) -> Self {
        Self { name: name.into(), partitions: 1, retention }
    }

    pub(crate) fn check(&self) -> Result<()> {
        check_topic_name(&self.name)?;
        if !(1..=MAX_PARTITIONS).contains(&self.partitions) {
            return Err(Error::Invalid(format!(
                "topic {}: it can have 1 to {MAX_PARTITIONS} partitions, not {}",
                self.name, self.partitions
            )));
        }
        Ok(())
    }
}

/// Kafka's rule for names, which also makes them safe as file names.
pub fn check_topic_name(name: &str) -> Result<()> {
    let valid = name.len() <= 249
        && name.starts_with(|c| c != '.')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    if !valid {
        return Err(Error::Invalid(format!(
            "topic {name:?}: use 1 to 249 letters, digits, '.', '_' and '-', with no leading '.'"
        )));
    }
    Ok(())
}

pub(crate) fn check_size(topic: &str, payload: &[u8]) -> Result<()> {
    if payload.len() > MAX_MESSAGE_BYTES {
        let (size, limit) = (payload.len(), MAX_MESSAGE_BYTES);
        return Err(Error::TooLarge { topic: topic.into(), size, limit });
    }
    Ok(())
}

/// The extent of one partition. It is empty when `start == end`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Offsets {
    /// The oldest offset still held.
    pub start: u64,
    /// The offset that the next record will get.
    pub end: u64,
}

impl Offsets {
    /// Refuses an offset that a reader cannot go on from.
    pub(crate) fn check(self, topic: &str, offset: u64) -> Result<()> {
        if offset < self.start {
            Err(Error::BehindStart { topic: topic.into(), offset, start: self.start })
        } else if offset > self.end {
            Err(Error::PastEnd { topic: topic.into(), offset, end: self.end })
        } else {
            Ok(())
        }
    }
}

/// How far a queue's group has come in one partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PartitionLag {
    /// The Kafka partition.
    pub partition: u32,
    /// What the partition holds.
    pub offsets: Offsets,
    /// The next offset that the group wants, if it has ever committed one.
    pub committed: Option<u64>,
}

impl PartitionLag {
    /// The number of records held and not yet committed.
    pub fn lag(&self) -> u64 {
        self.offsets.end.saturating_sub(self.committed.unwrap_or(0).max(self.offsets.start))
    }
}

/// One message of a topic.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Record {
    /// The Kafka partition.
    pub partition: u32,
    /// Its position there. Offsets rise, with gaps only where an outside producer used
    /// transactions or the topic is compacted.
    pub offset: u64,
    /// What was sent.
    pub payload: Bytes,
    /// When the broker appended it, in Unix milliseconds by the broker's clock. In a topic that is
    /// not Duely's own, its producer may have set this.
    pub append_ms: i64,
}

/// Says of a record's payload whether no reader needs it.
pub type Unwanted = Arc<dyn Fn(&[u8]) -> bool + Send + Sync>;

/// A set of topics. The async methods give up within about ten seconds.
#[async_trait]
pub trait Topics: Send + Sync {
    /// Creates the topic, or corrects its settings and adds the partitions that it lacks.
    ///
    /// Returns its partition count, which may be above the one asked for. Any number of processes
    /// may call this at once.
    async fn ensure(&self, spec: &TopicSpec) -> Result<u32>;

    /// The extent of a single-partition topic. `end` is past every record acknowledged so far.
    async fn offsets(&self, topic: &str) -> Result<Offsets>;

    /// Removes exactly the records below `before` from a single-partition topic.
    ///
    /// Trimming what is already gone does nothing; trimming beyond the end is [`Error::PastEnd`].
    async fn trim(&self, topic: &str, before: u64) -> Result<()>;

    /// The progress of the group named after `topic`, for each partition in order.
    async fn group_lag(&self, topic: &str) -> Result<Vec<PartitionLag>>;

    /// Commits, for the group named after `topic`, past the records at the head of each partition
    /// that are `unwanted`. Kafka refuses this while the group has a member.
    async fn skip_unwanted(&self, topic: &str, unwanted: Unwanted) -> Result<()>;

    /// A new writer that shares no connection or queue with any other. Does not block.
    fn writer(&self) -> Result<Arc<dyn Writer>>;

    /// Like [`writer`](Self::writer), for messages that repeat themselves. If the back end can, it
    /// stores them compressed. Readers see no difference.
    fn compressing_writer(&self) -> Result<Arc<dyn Writer>> {
        self.writer()
    }

    /// A reader of a single-partition topic whose first record is at `from`. Does not block, and
    /// the topic need not exist yet.
    fn reader(&self, topic: &str, from: u64) -> Result<Box<dyn Reader>>;

    /// The extent of each partition of a topic, in order. An `end` is before every record of a
    /// transaction that is still open.
    async fn extents(&self, topic: &str) -> Result<Vec<Offsets>> {
        Err(unsupported(topic))
    }

    /// For each partition and time in turn, in Unix milliseconds: the offset of its first record
    /// with a later timestamp, if it has one. No partition may be given twice.
    async fn offsets_after(
        &self,
        topic: &str,
        _times: Vec<(u32, i64)>,
    ) -> Result<Vec<Option<u64>>> {
        Err(unsupported(topic))
    }

    /// Follows every partition of a topic, in no group. `unread` has, for each partition in order,
    /// the offset to begin at and an end that [`extents`](Self::extents) has given. It may block.
    fn consumer(&self, topic: &str, _unread: &[Offsets]) -> Result<Box<dyn Consumer>> {
        Err(unsupported(topic))
    }

    /// Joins the group named after `topic`, under a `name` that Kafka's tools show. Does not
    /// block, and the topic need not exist yet.
    fn member(&self, topic: &str, name: &str) -> Result<Arc<dyn Member>>;

    /// Why the service cannot be used, as last observed, if it cannot. Makes no request.
    fn outage(&self) -> Option<String>;

    /// What is wrong although the service answers. Makes no request.
    fn problems(&self) -> Vec<Problem> {
        Vec::new()
    }
}

fn unsupported(topic: &str) -> Error {
    Error::Invalid(format!("topic {topic}: this back end reads only Duely's own topics"))
}

/// Appends to topics. Messages for one partition land in the order sent, and once each.
///
/// A message is retried for 30 seconds, and then fails. Its fate is then unknown, and later
/// messages can land past the gap. A caller that cannot bear a gap takes a new writer. Dropping a
/// writer never blocks, and abandons what it has not sent: [`flush`](Self::flush) first.
#[async_trait]
pub trait Writer: Send + Sync {
    /// Queues a message without blocking. Only [`failure`](Self::failure) tells if it is lost.
    ///
    /// An error, such as [`Error::QueueFull`] or [`Error::TooLarge`], means that nothing was sent.
    fn send(&self, topic: &str, partition: u32, payload: &[u8]) -> Result<()>;

    /// Like [`send`](Self::send), and returns a future for this message's acknowledgement.
    fn send_tracked(&self, topic: &str, partition: u32, payload: &[u8]) -> Result<Delivery>;

    /// Like [`send`](Self::send), to partition 0 and with a key, for readers outside Duely.
    fn send_keyed(&self, topic: &str, _key: &[u8], _payload: &[u8]) -> Result<()> {
        Err(Error::Invalid(format!("topic {topic}: this back end's messages have no keys")))
    }

    /// The first failure of any message that this writer queued. Costs one atomic load.
    fn failure(&self) -> Option<Error>;

    /// Waits until [`failure`](Self::failure) has something to report.
    async fn failed(&self) -> Error;

    /// Waits until no message is left unacknowledged, and returns the first failure, if any.
    async fn flush(&self) -> Result<()>;
}

/// Resolves when one message is acknowledged, or to [`Error::Undelivered`].
///
/// It gives no offset: read the record back for that. Dropping it does not cancel the message.
#[derive(Debug)]
pub struct Delivery(oneshot::Receiver<Result<()>>);

impl Delivery {
    /// A delivery, and the means for a [`Writer`] to resolve it.
    pub fn channel() -> (oneshot::Sender<Result<()>>, Self) {
        let (sender, receiver) = oneshot::channel();
        (sender, Self(receiver))
    }

    /// Waits on a thread that is not the async runtime's.
    pub fn wait(self) -> Result<()> {
        futures::executor::block_on(self)
    }
}

impl Future for Delivery {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        Pin::new(&mut self.0).poll(cx).map(|outcome| {
            outcome.unwrap_or_else(|_| {
                let (topic, cause) = ("a topic".into(), "its writer was dropped".into());
                Err(Error::Undelivered { topic, cause })
            })
        })
    }
}

/// The first failure of a writer.
#[derive(Default)]
pub(crate) struct FirstFailure(SetOnce<Error>);

impl FirstFailure {
    pub(crate) fn record(&self, error: Error) {
        let _ = self.0.set(error);
    }

    pub(crate) fn get(&self) -> Option<Error> {
        self.0.get().cloned()
    }

    pub(crate) async fn wait(&self) -> Error {
        self.0.wait().await.clone()
    }
}

/// Follows a single-partition topic, on a thread of the caller's. Dropping it never blocks.
pub trait Reader: Send {
    /// Blocks until there are records, and returns a bounded batch of them, or none at `timeout`.
    ///
    /// It never skips or repeats a record. An outage, or a topic that does not exist yet, is only
    /// silence. So is a record that Kafka cannot deliver, which shows in [`Topics::problems`].
    /// The errors [`Error::BehindStart`] and [`Error::PastEnd`] are final: take a new
    /// reader. A timeout of 100 ms or more keeps an idle reader nearly free.
    fn poll(&mut self, timeout: Duration) -> Result<Vec<Record>>;

    /// The offset that the reader wants next. It has read to the end when this reaches
    /// [`Offsets::end`].
    fn position(&self) -> u64;
}

/// Follows all partitions of a topic that others write. Dropping it never blocks.
///
/// It gives only committed records. Its troubles are its owner's, and not in [`Topics::problems`].
pub trait Consumer: Send {
    /// Blocks until there are records, and returns a bounded batch of them, or none at `timeout`.
    ///
    /// Within a partition it never skips, repeats or reorders a record. An outage is only silence.
    /// Every error is final: look at the topic again, and take a new consumer.
    fn poll(&mut self, timeout: Duration) -> Result<Vec<Record>>;

    /// For each partition in order, an offset below which `poll` has nothing more to give. It moves
    /// past what takes up offsets and is no record: markers, aborted transactions, and the gaps
    /// that compaction leaves. It may block.
    fn positions(&mut self) -> Vec<u64>;
}

/// What a [`Member`] learns, in order.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum GroupEvent {
    /// These partitions are now this member's, besides those that it had.
    Assigned(Vec<u32>),
    /// These partitions are no longer this member's. Their next owner starts from the last commit.
    Revoked(Vec<u32>),
    /// A record of a partition that this member owns.
    Record(Record),
}

/// One member of the group that shares a queue's topic. A record can be delivered more than once.
///
/// One thread polls; any thread may call the other methods, and only `poll` and `leave` block.
/// Dropping the member leaves the group in the background.
pub trait Member: Send + Sync {
    /// Blocks until there are events, at most `max` of them records, or until `timeout` or
    /// [`wake`](Self::wake). With `max` at 0 it keeps the membership and takes no record.
    ///
    /// An outage is only silence.
    fn poll(&self, max: usize, timeout: Duration) -> Result<Vec<GroupEvent>>;

    /// Makes the current `poll`, or else the next one, return at once.
    fn wake(&self);

    /// Records that the group is done with everything below `next` in the partition.
    ///
    /// It is cheap enough to call for every record: commits are sent in the background, merged,
    /// and repeated until they hold. One that goes backwards, or is for a partition that this
    /// member does not own, is ignored. `next` may be ahead of what `poll` has returned, and
    /// `poll` then leaves out the records below it.
    fn commit(&self, partition: u32, next: u64);

    /// The records not yet committed in this member's own partitions, about a second old at most.
    fn lag(&self) -> u64;

    /// Sends the last commits and leaves, so that the others take over at once. Blocks for two
    /// seconds at most. Afterwards `poll` returns no events.
    fn leave(&self);
}
