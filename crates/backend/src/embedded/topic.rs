//! One topic: its partitions, its settings and its group's commits.

use std::path::PathBuf;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::log::Log;
use super::sync::create_dirs;
use super::{read_numbers, write_numbers};
use crate::{Error, PartitionLag, Result, Retention, TopicSpec, lock};

/// Holds the partition count, then the retention in milliseconds unless it is for ever.
const SETTINGS_FILE: &str = "settings";
/// Holds each partition's committed offset.
const COMMITS_FILE: &str = "commits";

pub(super) struct Topic {
    pub(super) name: String,
    dir: PathBuf,
    state: Mutex<State>,
    /// Signals an append, a new partition, a change in the group or a wake-up.
    pub(super) changed: Condvar,
    /// Keeps two threads from saving commits at once.
    saving: Mutex<()>,
}

pub(super) struct State {
    /// Empty while the topic is awaited and does not exist yet.
    pub(super) logs: Vec<Log>,
    retention: Retention,
    /// Empty until the group has had a member.
    pub(super) commits: Vec<u64>,
    pub(super) commits_unsaved: bool,
    /// The ids of the group's members, oldest first.
    pub(super) members: Vec<u64>,
}

impl State {
    /// Whether its records expire by age, as output and tickets do. No promise rests on those.
    pub(super) fn expires(&self) -> bool {
        matches!(self.retention, Retention::For(_))
    }

    pub(super) fn lag(&self, partition: u32) -> PartitionLag {
        let committed = self.commits.get(partition as usize).copied();
        PartitionLag { partition, offsets: self.logs[partition as usize].offsets(), committed }
    }

    /// Gives each partition a first commit, once the group has a member.
    pub(super) fn start_commits(&mut self) {
        if !self.members.is_empty() {
            let new = self.logs.iter().skip(self.commits.len());
            self.commits.extend(new.map(|log| log.offsets().start));
        }
    }
}

impl Topic {
    pub(super) fn open(name: &str, dir: PathBuf) -> Result<Self> {
        let settings = read_numbers(&dir.join(SETTINGS_FILE))?.unwrap_or_default();
        let partitions = 0..settings.first().copied().unwrap_or(0);
        let logs: Vec<Log> =
            partitions.map(|p| Log::open(dir.join(p.to_string()))).collect::<Result<_>>()?;
        let retention = settings
            .get(1)
            .map_or(Retention::Forever, |&ms| Retention::For(Duration::from_millis(ms)));
        let saved = read_numbers(&dir.join(COMMITS_FILE))?.unwrap_or_default();
        // A cut tail can leave a commit past the end.
        let commits = saved.iter().zip(&logs).map(|(&n, log)| n.min(log.offsets().end)).collect();
        let state = State { logs, retention, commits, commits_unsaved: false, members: Vec::new() };
        let (changed, saving) = Default::default();
        Ok(Self { name: name.into(), dir, state: Mutex::new(state), changed, saving })
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// The state of a topic that exists and has this partition.
    pub(super) fn with_partition(&self, partition: u32) -> Result<MutexGuard<'_, State>> {
        let state = self.state();
        if partition as usize >= state.logs.len() {
            return Err(Error::NoTopic { topic: self.name.clone() });
        }
        Ok(state)
    }

    /// Waits for a change, or returns `None` if the deadline has passed.
    pub(super) fn wait<'a>(
        &self,
        state: MutexGuard<'a, State>,
        deadline: Instant,
    ) -> Option<MutexGuard<'a, State>> {
        let left = deadline.checked_duration_since(Instant::now())?;
        Some(self.changed.wait_timeout(state, left).unwrap_or_else(PoisonError::into_inner).0)
    }

    pub(super) fn ensure(&self, spec: &TopicSpec) -> Result<u32> {
        let mut state = self.state();
        let had = state.logs.len() as u32;
        let partitions = had.max(spec.partitions);
        if partitions != had || spec.retention != state.retention {
            let mut settings = vec![u64::from(partitions)];
            if let Retention::For(age) = spec.retention {
                settings.push(u64::try_from(age.as_millis()).unwrap_or(u64::MAX));
            }
            create_dirs(&self.dir).map_err(|error| Error::storage(&self.dir, error))?;
            write_numbers(&self.dir.join(SETTINGS_FILE), &settings)?;
            state.retention = spec.retention;
            for partition in had..partitions {
                state.logs.push(Log::open(self.dir.join(partition.to_string()))?);
            }
            state.start_commits();
            self.changed.notify_all();
        }
        Ok(partitions)
    }

    pub(super) fn append(&self, partition: u32, payload: &[u8]) -> Result<()> {
        let mut state = self.with_partition(partition)?;
        let retention = state.retention;
        state.logs[partition as usize].append(payload, retention)?;
        drop(state);
        self.changed.notify_all();
        Ok(())
    }

    pub(super) fn skip_unwanted(&self, unwanted: &crate::Unwanted) -> Result<()> {
        let state = &mut *self.with_partition(0)?;
        state.start_commits();
        for ((log, commit), partition) in state.logs.iter().zip(&mut state.commits).zip(0..) {
            let mut cursor = super::log::Cursor::at(log.offsets().start.max(*commit));
            while let Some(record) = log.read(&mut cursor, partition, 1)?.first()
                && unwanted(&record.payload)
            {
                (*commit, state.commits_unsaved) = (record.offset + 1, true);
            }
        }
        Ok(())
    }

    pub(super) fn save_commits(&self) -> Result<()> {
        let _saving = lock(&self.saving);
        let mut state = self.state();
        if !std::mem::take(&mut state.commits_unsaved) {
            return Ok(());
        }
        let commits = state.commits.clone();
        drop(state);
        write_numbers(&self.dir.join(COMMITS_FILE), &commits)
            .inspect_err(|_| self.state().commits_unsaved = true)
    }

    /// Expires old records, and gets new ones and the commits onto the disk.
    pub(super) fn tend(&self) -> Result<()> {
        let mut state = self.state();
        if let Retention::For(age) = state.retention {
            state.logs.iter_mut().try_for_each(|log| log.expire(age))?;
        }
        let written: Vec<_> = state.logs.iter().filter_map(Log::written).collect();
        drop(state);
        written.iter().try_for_each(|log| log.sync())?;
        self.save_commits()
    }
}
