//! Where one job stands in each Kafka partition of its topic, and every way of moving that.
//!
//! An offset means nothing in a topic that was made anew, or was cut short and written again. Such
//! a partition gives itself away by ending before the offset, or by having, just before the offset,
//! a record that is newer than any that was taken. Reading then goes on by time.

use std::sync::Arc;
use std::time::Duration;

use duely_backend::{Error, Offsets, Record};
use duely_core::{Command, Refusal, RefusalKind, Reply, TopicReader, TopicRecords, TopicRestart};
use duely_proto::time::MILLI;
use futures::future::join_all;

use super::limits::Limits;
use crate::partition::Shared;

/// How many partitions of one job have a command under way at once.
pub(super) const AT_ONCE: usize = 64;
/// A broker that has just lost a partition's lead may give an old end, so a short one is checked.
const CONFIRM_AFTER: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error(transparent)]
    Kafka(#[from] Error),
    /// The offsets must be read from the state again.
    #[error("{}", .0.message)]
    Leader(Refusal),
}

/// A partition's new offset, and what to put on record about it, if anything.
type Move = (u32, u64, String);

/// A partition's next offset, and what has kept the rest of its records back.
type Taken = (Option<i64>, Option<String>);

pub(super) struct JobOffsets {
    shared: Arc<Shared>,
    limits: Arc<Limits>,
    /// Kept in step with what the leader has committed.
    pub source: TopicReader,
    /// As last measured.
    extents: Vec<Offsets>,
}

fn out_of_step() -> Failure {
    Failure::Leader(Refusal::precondition("the leader's offsets have moved meanwhile"))
}

impl JobOffsets {
    pub fn new(shared: Arc<Shared>, limits: Arc<Limits>, source: TopicReader) -> Self {
        Self { shared, limits, source, extents: Vec::new() }
    }

    pub fn next(&self, partition: u32) -> Option<u64> {
        self.source.offsets.get(&(partition as i32)).map(|offset| *offset as u64)
    }

    /// No record before the partition's next offset is newer than this.
    fn newest_ms(&self, partition: u32) -> i64 {
        let before_job = self.source.since_us / MILLI - 1;
        let taken = self.source.newest_ms.get(&(partition as i32));
        taken.map_or(before_job, |newest| before_job.max(*newest))
    }

    /// Each partition, with its next offset and its extent.
    fn partitions(&self) -> impl Iterator<Item = (u32, Option<u64>, Offsets)> {
        let extents = (0_u32..).zip(self.extents.iter().copied());
        extents.map(|(partition, extent)| (partition, self.next(partition), extent))
    }

    /// The partitions that had unread offsets when they were measured, each with its next.
    pub fn behind(&self) -> Vec<(u32, u64)> {
        let known = self.partitions().filter_map(|(partition, next, extent)| {
            next.filter(|next| *next < extent.end).map(|next| (partition, next))
        });
        known.collect()
    }

    pub fn lag(&self) -> u64 {
        self.partitions().map(|(_, next, it)| it.end.saturating_sub(next.unwrap_or(it.end))).sum()
    }

    /// Where a consumer begins: one record early, for [`shows_new_topic`](Self::shows_new_topic).
    pub fn unread(&self) -> Vec<Offsets> {
        let unread = self.partitions().map(|(_, next, Offsets { start, end })| Offsets {
            start: next.unwrap_or(end).saturating_sub(1).max(start),
            end,
        });
        unread.collect()
    }

    pub fn shows_new_topic(&self, record: &Record) -> bool {
        self.next(record.partition) == Some(record.offset + 1)
            && record.append_ms > self.newest_ms(record.partition)
    }

    /// Measures the topic, and brings every offset within its partition. Says whether one has
    /// moved, so that a consumer must begin anew.
    pub async fn check(&mut self) -> Result<bool, Failure> {
        let known = self.extents.len();
        self.measure().await?;
        if !self.past_end().is_empty() {
            tokio::time::sleep(CONFIRM_AFTER).await;
            self.measure().await?;
        }
        if self.next(0).is_none() {
            self.begin().await?;
        }
        // These were added after the job began, so all of their records are events.
        let added = self.partitions().filter(|(_, next, _)| next.is_none());
        let added = Vec::from_iter(added.map(|(partition, ..)| (partition, 0, String::new())));
        self.move_all(added).await?;

        let (removed, cut) = (self.before_start(), self.past_end());
        let has_moved = known != self.extents.len() || !removed.is_empty() || !cut.is_empty();
        self.move_all(removed).await?;
        self.resume_by_time(cut).await?;
        Ok(has_moved)
    }

    async fn measure(&mut self) -> Result<(), Failure> {
        let (backend, topic) = (self.shared.backend(), &self.source.topic);
        if backend.names.is_own_topic(topic) {
            return Err(Error::Invalid(format!("topic {topic} is one of Duely's own")).into());
        }
        let turn = self.limits.question().await;
        let measured = backend.topics.extents(topic).await;
        drop(turn);
        if let Err(Error::NoTopic { .. }) = &measured {
            self.extents.clear();
            // Whatever it will hold comes after the job, with any timestamp.
            if self.source.offsets.is_empty() {
                self.move_all(vec![(0, 0, String::new())]).await?;
            }
        }
        self.extents = measured?;
        Ok(())
    }

    /// Gives the partitions their first offsets. Partition 0 comes last, and so shows any leader
    /// that all which the topic had by then have theirs.
    async fn begin(&mut self) -> Result<(), Failure> {
        let unknown = self.partitions().filter(|(_, next, _)| next.is_none());
        let ends = Vec::from_iter(unknown.map(|(partition, _, extent)| (partition, extent.end)));
        let starts = self.first_new(ends).await?;
        let moves = starts.into_iter().map(|(partition, to)| (partition, to, String::new()));
        let (first, others): (Vec<Move>, Vec<Move>) = moves.partition(|it| it.0 == 0);
        self.move_all(others).await?;
        self.move_all(first).await
    }

    fn before_start(&self) -> Vec<Move> {
        let removed = self.partitions().filter_map(|(partition, next, Offsets { start, .. })| {
            let (next, last) = (next.filter(|next| *next < start)?, start - 1);
            let loss = format!(
                "offsets {next} to {last} of partition {partition} were removed from the topic \
                 before job {} had read them",
                self.source.job_name
            );
            Some((partition, start, loss))
        });
        removed.collect()
    }

    /// The partitions that end before their offsets, each with its end.
    fn past_end(&self) -> Vec<(u32, u64)> {
        let cut = self.partitions().filter(|(_, next, it)| next.is_some_and(|next| next > it.end));
        cut.map(|(partition, _, extent)| (partition, extent.end)).collect()
    }

    /// For each of these partitions, its first record that is newer than those accounted for, or
    /// else the offset that comes with it.
    async fn first_new(&self, latest: Vec<(u32, u64)>) -> Result<Vec<(u32, u64)>, Failure> {
        if latest.is_empty() {
            return Ok(latest);
        }
        let times = Vec::from_iter(latest.iter().map(|it| (it.0, self.newest_ms(it.0))));
        let _turn = self.limits.question().await;
        let found = self.shared.backend().topics.offsets_after(&self.source.topic, times).await?;
        let first = latest.into_iter().zip(found).map(|((partition, latest), found)| {
            (partition, found.map_or(latest, |found| found.min(latest)))
        });
        Ok(first.collect())
    }

    /// Goes on in partitions that are not the ones that were read. Each comes with the latest
    /// offset to go on from.
    pub async fn resume_by_time(&mut self, latest: Vec<(u32, u64)>) -> Result<(), Failure> {
        let starts = self.first_new(latest).await?;
        let moves = Vec::from_iter(starts.into_iter().map(|(partition, to)| {
            let loss = format!(
                "the topic was made anew, or partition {partition} has lost records. Job {} goes \
                 on at offset {to}, with the first record that is newer than those it has taken",
                self.source.job_name
            );
            (partition, to, loss)
        }));
        self.move_all(moves).await
    }

    /// Moves past offsets that hold no record, given a consumer's positions when all that it has
    /// returned is taken. Otherwise they would count as lag, and one day as a loss.
    pub async fn pass_gaps(&mut self, positions: Vec<u64>) -> Result<(), Failure> {
        let mut moves = Vec::new();
        for (partition, position) in (0_u32..).zip(positions) {
            if self.next(partition).is_some_and(|next| next < position) {
                moves.push((partition, position, String::new()));
            }
        }
        self.move_all(moves).await
    }

    async fn move_all(&mut self, moves: Vec<Move>) -> Result<(), Failure> {
        for some in moves.chunks(AT_ONCE) {
            let mut sent = Vec::new();
            for (partition, to, loss) in some {
                let from = self.next(*partition).map(|next| next as i64);
                let restart = TopicRestart { from, to: *to as i64, loss: loss.clone() };
                sent.push(self.send(*partition, Some(restart), &[]));
            }
            let answers = join_all(sent).await;
            for ((partition, to, _), answer) in some.iter().zip(answers) {
                if answer.map_err(Failure::Leader)?.0 != Some(*to as i64) {
                    return Err(out_of_step());
                }
                self.source.offsets.insert(*partition as i32, *to as i64);
            }
        }
        Ok(())
    }

    /// Offers the leader the next records of some partitions, and says what has kept any back. No
    /// list is empty, and no two are of one partition.
    pub async fn offer(&mut self, lists: &[&[Record]]) -> Result<Option<String>, Failure> {
        let mut sent = Vec::new();
        for records in lists {
            sent.push(self.send(records[0].partition, None, records));
        }
        let (answers, mut obstacle) = (join_all(sent).await, None);
        for (records, answer) in lists.iter().zip(answers) {
            let (next, own) = match answer {
                // The journal is behind, and nothing was taken.
                Err(Refusal { kind: RefusalKind::Exhausted, .. }) => {
                    obstacle = obstacle.or(Some("the journal is behind".to_owned()));
                    continue;
                }
                answer => answer.map_err(Failure::Leader)?,
            };
            let (partition, end) =
                (records[0].partition as i32, records[records.len() - 1].offset + 1);
            let next = next.filter(|next| *next as u64 <= end).ok_or_else(out_of_step)?;
            let taken = records.iter().filter(|record| record.offset < next as u64);
            if let Some(time) = taken.map(|record| record.append_ms).max() {
                let newest = self.source.newest_ms.entry(partition).or_default();
                *newest = time.max(*newest);
            }
            self.source.offsets.insert(partition, next);
            obstacle = own.or(obstacle);
        }
        Ok(obstacle)
    }

    async fn send(
        &self,
        partition: u32,
        restart: Option<TopicRestart>,
        records: &[Record],
    ) -> Result<Taken, Refusal> {
        let bytes: usize = records.iter().map(|record| record.payload.len()).sum();
        let _turn = self.limits.records(records.len(), bytes).await;
        let command = Command::TakeRecords(TopicRecords {
            job: self.source.job,
            topic: self.source.topic.clone(),
            since_us: self.source.since_us,
            partition: partition as i32,
            restart,
            records: records.iter().map(|it| (it.offset as i64, it.payload.to_vec())).collect(),
            times_ms: records.iter().map(|record| record.append_ms).collect(),
        });
        match self.shared.command(String::new(), command).await?.0 {
            Reply::RecordsTaken { next, obstacle } => Ok((next, obstacle)),
            _ => Err(Refusal::precondition("the leader gave an answer of the wrong kind")),
        }
    }
}
