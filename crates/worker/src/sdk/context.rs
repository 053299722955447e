//! What a Rust handler knows and can do.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::future::poll_fn;
use std::io::BufRead;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use duely_proto::wire::{self, Grant};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::sync::Mutex;

use super::{Failure, LockGuard, encode};
use crate::attempt::steps::Busy;
use crate::attempt::{Attempt, OutcomeReader, Splitter, values};

/// Which part of a run a task is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Phase {
    /// Any task outside the map modes.
    Main,
    /// It writes the items.
    Split,
    /// It handles an item, or a batch of them.
    Map,
    /// It reads every item's outcome.
    Reduce,
}

impl Phase {
    pub(crate) fn of(grant: &Grant) -> Phase {
        match grant.phase() {
            wire::Phase::Main => Phase::Main,
            wire::Phase::Split => Phase::Split,
            wire::Phase::Map => Phase::Map,
            wire::Phase::Reduce => Phase::Reduce,
        }
    }

    pub(crate) fn word(self) -> &'static str {
        match self {
            Phase::Main => "main",
            Phase::Split => "split",
            Phase::Map => "map",
            Phase::Reduce => "reduce",
        }
    }
}

/// One attempt, as its handler sees it. Clones share it.
#[derive(Clone)]
pub struct Context {
    attempt: Arc<Attempt>,
    splitter: Option<Arc<Mutex<Splitter>>>,
}

fn read<T: DeserializeOwned>(what: &str, json: &str) -> Result<Option<T>, Failure> {
    let value = (!json.is_empty()).then(|| serde_json::from_str(json)).transpose();
    value.map_err(|cause| Failure::permanent(format!("cannot read {what}: {cause}")))
}

impl Context {
    pub(super) fn new(attempt: Arc<Attempt>) -> Context {
        let splitter = (attempt.grant.phase() == wire::Phase::Split).then(Arc::default);
        Context { attempt, splitter }
    }

    pub(super) fn attempt(&self) -> &Arc<Attempt> {
        &self.attempt
    }

    pub(super) async fn finish_split(&self) -> Result<u32, Failure> {
        match &self.splitter {
            Some(splitter) => splitter.lock().await.flush(&self.attempt).await,
            None => Ok(0),
        }
    }

    fn grant(&self) -> &Grant {
        &self.attempt.grant
    }

    /// The job's name.
    pub fn job(&self) -> &str {
        &self.grant().job
    }

    /// The run's id, such as `r-42`.
    pub fn run_id(&self) -> String {
        self.attempt.run_id().to_string()
    }

    /// This worker's name.
    pub fn worker(&self) -> &str {
        &self.attempt.host.name
    }

    /// The task's name within its run.
    pub fn task(&self) -> &str {
        &self.grant().task_name
    }

    /// The same for every attempt of this task: the key that makes its side effects idempotent.
    pub fn task_key(&self) -> &str {
        &self.grant().task_key
    }

    /// Which attempt this is, from 1.
    pub fn attempt_number(&self) -> u32 {
        self.grant().number
    }

    /// When the run was due.
    pub fn due(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_micros(self.grant().due_us.max(0).cast_unsigned())
    }

    /// The job's parameters, with the run's own over them.
    pub fn params(&self) -> &BTreeMap<String, String> {
        &self.grant().params
    }

    /// One parameter.
    pub fn param(&self, name: &str) -> Option<&str> {
        self.params().get(name).map(String::as_str)
    }

    /// This shard's index, from 0.
    pub fn shard(&self) -> u32 {
        self.grant().shard
    }

    /// How many shards the run has; 1 if it is not sharded.
    pub fn shards(&self) -> u32 {
        self.grant().shards.max(1)
    }

    /// Which part of a map job this task is.
    pub fn phase(&self) -> Phase {
        Phase::of(self.grant())
    }

    /// The step's name, in a pipeline.
    pub fn step(&self) -> Option<&str> {
        Some(self.grant().step.as_str()).filter(|step| !step.is_empty())
    }

    /// With a lock, a number that rises with each holder. Have the guarded store refuse lower ones.
    pub fn fencing_token(&self) -> Option<u64> {
        (!self.grant().lock.is_empty()).then_some(self.grant().fencing_token)
    }

    /// Waits for a named lock, which the attempt then holds until the guard is dropped.
    ///
    /// It excludes jobs whose `lock` has the same name too. If the lock comes into doubt, the
    /// attempt is stopped. The wait fails at a deadlock, when the attempt must stop, and on a worker
    /// that is not direct. To give up waiting, drop the future.
    pub async fn lock(&self, name: &str) -> Result<LockGuard, Failure> {
        LockGuard::take(&self.attempt, name).await
    }

    /// A secret that the job lists.
    pub fn secret(&self, name: &str) -> Option<&str> {
        self.attempt.secrets().get(name)
    }

    /// The W3C trace context under which the handler's own spans belong.
    pub fn traceparent(&self) -> Option<&str> {
        self.attempt.traceparent()
    }

    /// What the last successful run of a stateful job left.
    pub fn state<T: DeserializeOwned>(&self) -> Result<Option<T>, Failure> {
        read("the job's state", self.grant().state.as_deref().unwrap_or_default())
    }

    /// Sets what the next run of a stateful job gets, if this attempt succeeds.
    pub fn set_state(&self, state: &impl Serialize) -> Result<(), Failure> {
        if self.grant().state.is_none() {
            return Err(Failure::permanent("only a job with `stateful: true` keeps state"));
        }
        self.attempt
            .set_job_state(values::json("the state", encode("the state", state)?.as_bytes())?);
        Ok(())
    }

    /// The last checkpoint of this task's earlier attempts.
    pub fn checkpoint<T: DeserializeOwned>(&self) -> Result<Option<T>, Failure> {
        read("the checkpoint", &self.grant().checkpoint)
    }

    /// Leaves a checkpoint for the task's next attempt. It is sent within about 100 ms.
    pub fn save_checkpoint(&self, checkpoint: &impl Serialize) -> Result<(), Failure> {
        self.attempt.checkpoint(encode("the checkpoint", checkpoint)?)
    }

    /// Says how far the work is, from 0 to 1. Like output, it puts off `stall_timeout`.
    pub fn progress(&self, fraction: f64, message: &str) {
        self.attempt.progress(fraction, message);
    }

    /// Adds a line to the attempt's log.
    pub fn log(&self, line: impl Display) {
        self.attempt.write(format!("{line}\n").as_bytes());
    }

    /// Whether the attempt should end: it was cancelled, timed out, drained, suspended or cut off.
    pub fn is_cancelled(&self) -> bool {
        self.attempt.is_stopped()
    }

    /// Waits until the attempt should end. After `--kill-grace`, the handler's future is dropped.
    pub async fn cancelled(&self) {
        self.attempt.stopped().await;
    }

    /// In a split, adds an item. It waits while a full chunk of them is delivered.
    pub async fn emit(&self, item: impl Serialize) -> Result<(), Failure> {
        let Some(splitter) = &self.splitter else {
            return Err(Failure::permanent("only the split of a map job emits items"));
        };
        let item = encode("an item", &item)?;
        splitter.lock().await.push(&self.attempt, "an item", item.as_bytes()).await
    }

    /// In a reduce, every item's outcome, in the items' order.
    pub fn outcomes(&self) -> Outcomes {
        let (attempt, reader) = (self.attempt.clone(), OutcomeReader::default());
        Outcomes { attempt, reader, unread: std::io::Cursor::default(), line: Vec::new() }
    }

    /// In a blocking handler, waits for a future such as [`sleep`](Self::sleep).
    ///
    /// # Panics
    ///
    /// In an async handler, and on a thread that the handler started itself.
    pub fn block_on<F: Future>(&self, future: F) -> F::Output {
        let mut future = std::pin::pin!(future);
        Handle::current().block_on(poll_fn(|context| {
            // So that the handler is not suspended between two steps of one future.
            let _busy = Busy::new(&self.attempt);
            future.as_mut().poll(context)
        }))
    }
}

/// What became of one item.
#[derive(Clone, Debug, Deserialize)]
#[non_exhaustive]
pub struct ItemOutcome<I, R> {
    /// The item, as the split wrote it.
    pub item: I,
    /// `succeeded`, or how else its task ended, such as `failed`.
    pub state: String,
    /// What its map task returned for it.
    pub result: Option<R>,
}

impl<I, R> ItemOutcome<I, R> {
    /// Whether its map task succeeded.
    pub fn succeeded(&self) -> bool {
        self.state == "succeeded"
    }
}

/// The outcomes of a run's items, streamed from the leader. A failover only delays them.
pub struct Outcomes {
    attempt: Arc<Attempt>,
    reader: OutcomeReader,
    unread: std::io::Cursor<Vec<u8>>,
    line: Vec<u8>,
}

impl Outcomes {
    /// The next outcome, or `None` after the last.
    pub async fn next<I, R>(&mut self) -> Result<Option<ItemOutcome<I, R>>, Failure>
    where
        I: DeserializeOwned,
        R: DeserializeOwned,
    {
        if self.attempt.grant.phase() != wire::Phase::Reduce {
            return Err(Failure::permanent("only the reduce of a job reads outcomes"));
        }
        while self.unread.read_until(b'\n', &mut self.line).is_ok() && !self.line.ends_with(b"\n") {
            match self.reader.next(&self.attempt).await? {
                Some(bytes) => self.unread = std::io::Cursor::new(bytes),
                None => break,
            }
        }
        let outcome = read("an item's outcome", &String::from_utf8_lossy(&self.line));
        self.line.clear();
        outcome
    }
}
