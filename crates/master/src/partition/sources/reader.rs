//! One job's task: it takes turns with a consumer, offers its records, and says how it is doing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use duely_backend::{Consumer, Error, Record};
use duely_core::{RefusalKind, TopicReader};
use duely_proto::v1::{Finding, Level};
use tokio::sync::watch;
use tokio::time::sleep;

use super::limits::Limits;
use super::offsets::{AT_ONCE, Failure, JobOffsets};
use crate::partition::{POLL, Shared};

/// How often a topic is measured, and the pause after a failure.
const CHECK_EVERY: Duration = Duration::from_secs(2);
/// How long a job that has records keeps its consumer while others wait for one.
const TURN: Duration = Duration::from_secs(5);
/// The pause at a quota. Up to as much again is added at random, so that no job is always first.
const AT_QUOTA: Duration = Duration::from_millis(100);
/// How long a wait at a quota is shown after it was last met.
const WAIT_SHOWN: Duration = Duration::from_secs(5);
/// A partition with unread offsets that gives an idle consumer nothing for this long is stuck.
const STUCK_AFTER: Duration = Duration::from_secs(30);
/// One command ends at this many records, or with the one that passes this many bytes.
const RECORDS_A_COMMAND: usize = 256;
const BYTES_A_COMMAND: usize = 1 << 20;

/// How the reading of one job's topic is going.
#[derive(Clone, Debug, Default)]
pub(crate) struct SourceStatus {
    pub namespace: String,
    pub topic: String,
    /// The offsets that it has yet to take.
    pub lag: u64,
    pub finding: Option<Finding>,
}

/// Records that have been read and not taken. No list is empty, and each is of one partition.
type Pending = Vec<Vec<Record>>;

pub(super) struct JobReader {
    shared: Arc<Shared>,
    limits: Arc<Limits>,
    offsets: JobOffsets,
    status: watch::Sender<SourceStatus>,
    /// The last try has failed.
    is_failing: bool,
    fault: Option<(Level, String)>,
    /// A partition that was stuck, and at which offset.
    stuck: Option<(u32, u64)>,
    obstacle: Option<(Instant, String)>,
}

impl JobReader {
    pub fn new(
        shared: Arc<Shared>,
        limits: Arc<Limits>,
        source: TopicReader,
    ) -> (Self, watch::Receiver<SourceStatus>) {
        let (status, receiver) = watch::channel(SourceStatus::default());
        let offsets = JobOffsets::new(shared.clone(), limits.clone(), source);
        let (fault, stuck, obstacle) = (None, None, None);
        let reader =
            Self { shared, limits, offsets, status, is_failing: false, fault, stuck, obstacle };
        reader.publish();
        (reader, receiver)
    }

    /// Returns when the leader has refused something, so that the state must be read again.
    pub async fn run(mut self) {
        loop {
            let Err(failure) = self.take_turn().await else { continue };
            self.failed(&failure);
            sleep(CHECK_EVERY).await;
            if matches!(failure, Failure::Leader(_)) {
                return;
            }
        }
    }

    async fn take_turn(&mut self) -> Result<(), Failure> {
        self.offsets.check().await?;
        self.publish();
        let limits = self.limits.clone();
        let permit = match limits.spare_consumer() {
            Some(permit) => permit,
            None if self.offsets.lag() == 0 => {
                self.succeeded();
                sleep(CHECK_EVERY).await;
                return Ok(());
            }
            None => {
                let permit = limits.consumer().await;
                self.offsets.check().await?;
                permit
            }
        };
        self.consume().await?;
        drop(permit);
        // Jobs that all wait at a quota must not pass their consumers round without a pause.
        if self.obstacle().is_some() {
            sleep(CHECK_EVERY).await;
        }
        Ok(())
    }

    /// Returns when an offset has moved under the consumer, or it is another job's turn.
    async fn consume(&mut self) -> Result<(), Failure> {
        let (topics, unread) = (self.shared.backend().topics.clone(), self.offsets.unread());
        let topic = self.offsets.source.topic.clone();
        let mut consumer = blocking(move || topics.consumer(&topic, &unread)).await??;
        let (began, mut checked, mut pending) = (Instant::now(), Instant::now(), Pending::new());
        // The partitions that were behind when this job last had plenty to do, and when that was.
        let mut behind = (self.offsets.behind(), Instant::now());
        loop {
            if pending.is_empty() {
                let records;
                (records, consumer) = with(consumer, |it| it.poll(POLL)).await?;
                let Some(sorted) = self.sort(records?).await? else { return Ok(()) };
                pending = sorted;
            }
            let is_held = self.offer(&mut pending).await?;
            if is_held {
                sleep(AT_QUOTA.mul_f64(1.0 + rand::random::<f64>())).await;
            }
            if !pending.is_empty() {
                behind = (self.offsets.behind(), Instant::now());
            }
            if checked.elapsed() >= CHECK_EVERY {
                if pending.is_empty() {
                    let positions;
                    (positions, consumer) = with(consumer, |it| it.positions()).await?;
                    self.offsets.pass_gaps(positions).await?;
                }
                if behind.1.elapsed() >= STUCK_AFTER {
                    self.check_moved(&behind.0)?;
                    behind = (self.offsets.behind(), Instant::now());
                }
                if self.offsets.check().await? {
                    return Ok(());
                }
                self.succeeded();
                checked = Instant::now();
            }
            let is_done = is_held || began.elapsed() >= TURN;
            if self.limits.is_consumer_wanted() && (is_done || self.is_idle(&pending)) {
                return Ok(());
            }
        }
    }

    fn is_idle(&self, pending: &Pending) -> bool {
        pending.is_empty() && self.offsets.lag() == 0
    }

    /// The records that are new, by partition. `None` if they show that the topic is another.
    async fn sort(&mut self, records: Vec<Record>) -> Result<Option<Pending>, Failure> {
        let (mut lists, mut replaced) = (BTreeMap::<u32, Vec<Record>>::new(), Vec::new());
        for record in records {
            if self.offsets.shows_new_topic(&record) {
                replaced.push((record.partition, record.offset));
            } else if self.offsets.next(record.partition).is_some_and(|next| record.offset >= next)
            {
                lists.entry(record.partition).or_default().push(record);
            }
        }
        if replaced.is_empty() {
            return Ok(Some(lists.into_values().collect()));
        }
        self.offsets.resume_by_time(replaced).await?;
        Ok(None)
    }

    /// Offers the first records of some partitions, and says whether any were kept back.
    async fn offer(&mut self, pending: &mut Pending) -> Result<bool, Failure> {
        let mut lists: Vec<&[Record]> = Vec::new();
        for records in pending.iter().take(AT_ONCE) {
            lists.push(one_command(records));
        }
        let obstacle = self.offsets.offer(&lists).await?;
        for records in pending.iter_mut().take(AT_ONCE) {
            let next = self.offsets.next(records[0].partition).unwrap_or(0);
            records.retain(|record| record.offset >= next);
        }
        pending.retain(|records| !records.is_empty());
        // Under a quota, the partition that comes first gets all the room.
        if !pending.is_empty() {
            pending.rotate_left(1);
        }
        let Some(obstacle) = obstacle else { return Ok(false) };
        self.obstacle = Some((Instant::now(), obstacle));
        self.publish();
        Ok(true)
    }

    /// Fails if one of these partitions is still at the offset that comes with it.
    fn check_moved(&mut self, behind: &[(u32, u64)]) -> Result<(), Error> {
        let is_stuck = |it: &(u32, u64)| self.offsets.next(it.0) == Some(it.1);
        let Some((partition, offset)) = behind.iter().copied().find(is_stuck) else {
            return Ok(());
        };
        (self.stuck, self.is_failing) = (Some((partition, offset)), true);
        Err(Error::Unavailable {
            operation: format!("read partition {partition} from offset {offset}"),
            cause: format!("Kafka has delivered nothing for {} s", STUCK_AFTER.as_secs()),
        })
    }

    fn succeeded(&mut self) {
        self.stuck =
            self.stuck.filter(|(partition, at)| self.offsets.next(*partition) == Some(*at));
        if self.stuck.is_none() {
            (self.is_failing, self.fault) = (false, None);
        }
        self.publish();
    }

    fn failed(&mut self, failure: &Failure) {
        let has_read = self.offsets.source.offsets.values().any(|offset| *offset > 0);
        let was_failing = std::mem::replace(&mut self.is_failing, true);
        let level = match failure {
            Failure::Kafka(Error::NoTopic { .. }) if !has_read => Level::Warning,
            // One such failure is how a consumer learns that its offsets must be checked.
            Failure::Kafka(Error::Unavailable { .. }) if !was_failing => return,
            Failure::Kafka(_) => Level::Error,
            Failure::Leader(refusal) if refusal.kind == RefusalKind::Precondition => Level::Warning,
            // The term is over, the job has changed, or the journal is behind: each passes.
            Failure::Leader(_) => return,
        };
        self.fault = Some((level, failure.to_string()));
        self.publish();
    }

    fn obstacle(&self) -> Option<&str> {
        let (met, obstacle) = self.obstacle.as_ref()?;
        (met.elapsed() < WAIT_SHOWN).then_some(obstacle.as_str())
    }

    fn publish(&self) {
        let TopicReader { namespace, job_name: job, topic, .. } = &self.offsets.source;
        let lag = self.offsets.lag();
        let finding = |level: Level, cause: &str, sentence: String| Finding {
            level: level.into(),
            cause: cause.into(),
            sentence,
            subject_kind: "job".into(),
            subject: job.clone(),
        };
        let fault = self.fault.as_ref().map(|(level, cause)| {
            let sentence = format!("Job {job} gets no events from its topic, {topic}: {cause}.");
            finding(*level, "topic_unreadable", sentence)
        });
        let wait = self.obstacle().map(|obstacle| {
            let sentence = format!(
                "Job {job} takes no more records of topic {topic} for now: {obstacle}. They wait \
                 in the topic, where it is {lag} behind."
            );
            finding(Level::Warning, "topic_waiting", sentence)
        });
        let (namespace, topic) = (namespace.clone(), topic.clone());
        self.status.send_replace(SourceStatus { namespace, topic, lag, finding: fault.or(wait) });
    }
}

/// The first records, of which there is at least one.
fn one_command(records: &[Record]) -> &[Record] {
    let (mut count, mut bytes) = (0, 0);
    while count < records.len().min(RECORDS_A_COMMAND) && bytes < BYTES_A_COMMAND {
        bytes += records[count].payload.len();
        count += 1;
    }
    &records[..count]
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Error> {
    let done = tokio::task::spawn_blocking(work).await;
    done.map_err(|error| Error::Unavailable {
        operation: "read it".into(),
        cause: error.to_string(),
    })
}

/// Has the consumer do something that blocks, and gives it back.
async fn with<T: Send + 'static>(
    mut consumer: Box<dyn Consumer>,
    work: fn(&mut Box<dyn Consumer>) -> T,
) -> Result<(T, Box<dyn Consumer>), Error> {
    blocking(move || (work(&mut consumer), consumer)).await
}
