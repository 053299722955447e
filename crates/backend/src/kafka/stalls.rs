//! Notices a reader that does not advance although its topic has more.
//!
//! librdkafka retries many failed fetches without a word, so errors alone would not tell.

use std::sync::{Arc, Mutex, Weak};

use rdkafka::Offset;

use super::Cluster;
use crate::problems::Problems;
use crate::{Error, Problem, ProblemKind, lock};

/// A reader is stuck once it has been behind, at one offset, in this many rounds of checks.
const ROUNDS: u32 = 4;

/// What a reader shares with the checks.
pub(super) struct ReaderStatus {
    topic: String,
    problems: Problems,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    position: u64,
    /// Whether it has asked for records since the last round, and got none. A reader that does not
    /// ask is only busy.
    is_waiting: bool,
    rounds_behind: u32,
    /// The last error since it advanced.
    cause: Option<String>,
    is_reported: bool,
}

impl ReaderStatus {
    /// Notes where the reader stands after a poll.
    pub(super) fn polled(&self, position: u64) {
        let mut state = lock(&self.state);
        if position == state.position {
            state.is_waiting = true;
        } else {
            self.reset(&mut state, position);
        }
    }

    /// Notes an error that may pass, in case the reader turns out to be stuck.
    pub(super) fn failed(&self, cause: String) {
        lock(&self.state).cause = Some(cause);
    }

    /// Reports an error that will not pass by itself.
    pub(super) fn stuck(&self, position: u64, cause: String) {
        self.polled(position);
        let mut state = lock(&self.state);
        let problem = self.problem(&mut state, &cause);
        state.cause = Some(cause);
        self.problems.report(problem);
    }

    fn problem(&self, state: &mut State, cause: &str) -> Problem {
        state.is_reported = true;
        let message =
            format!("cannot read topic {} at offset {}: {cause}", self.topic, state.position);
        Problem::error(ProblemKind::Read, &self.topic, message)
    }

    fn reset(&self, state: &mut State, position: u64) {
        if std::mem::replace(state, State { position, ..State::default() }).is_reported {
            self.problems.resolve(ProblemKind::Read, &self.topic);
        }
    }

    fn check(&self, cluster: &Cluster) {
        let mut state = lock(&self.state);
        let position = state.position;
        if !std::mem::take(&mut state.is_waiting) {
            return;
        }
        drop(state);
        let ask = cluster.ask(&self.topic);
        let end = ask.partitions().and_then(|_| ask.edges(&[0], Offset::End));
        let mut state = lock(&self.state);
        let cause = match end {
            _ if state.position != position => return,
            _ if self.problems.in_outage() => return self.reset(&mut state, position),
            Ok(ends) if ends[0] > position => state.cause.clone().unwrap_or_else(|| {
                format!("it ends at {}, but Kafka sends no records; see the broker's log", ends[0])
            }),
            Ok(_) | Err(Error::NoTopic { .. }) => return self.reset(&mut state, position),
            Err(error) => error.to_string(),
        };
        state.rounds_behind += 1;
        if state.rounds_behind >= ROUNDS {
            self.problems.report(self.problem(&mut state, &cause));
        }
    }
}

impl Drop for ReaderStatus {
    fn drop(&mut self) {
        self.reset(&mut lock(&self.state), 0);
    }
}

/// The live readers.
#[derive(Default)]
pub(super) struct Readers(Mutex<Vec<Weak<ReaderStatus>>>);

impl Readers {
    pub(super) fn add(&self, problems: &Problems, topic: &str, position: u64) -> Arc<ReaderStatus> {
        let state = Mutex::new(State { position, ..State::default() });
        let status =
            Arc::new(ReaderStatus { topic: topic.into(), problems: problems.clone(), state });
        let mut readers = lock(&self.0);
        readers.retain(|reader| reader.strong_count() > 0);
        readers.push(Arc::downgrade(&status));
        status
    }

    pub(super) fn round(&self, cluster: &Cluster) {
        let readers = lock(&self.0).clone();
        let live = readers.iter().filter_map(Weak::upgrade);
        live.take_while(|_| !cluster.problems.in_outage()).for_each(|reader| reader.check(cluster));
    }
}
