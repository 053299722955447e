//! The runs that callers wait for. The commit of a run's end answers them, with no look at history.

use std::collections::BTreeMap;

use duely_proto::store::event::Kind;
use duely_proto::{RunId, v1};
use prost::Message;

use crate::io::{Effect, RequestId};
use crate::time::Mono;

/// Past this many bytes of a run's attempts, its callers read them from history.
const MOST_BYTES: usize = 16 << 10;

#[derive(Default)]
pub(super) struct Watches(BTreeMap<RunId, Watch>);

struct Watch {
    /// Each with the time at which it stops waiting.
    callers: Vec<(RequestId, Mono)>,
    /// All of the run's attempts that have ended. `None` if only history has them.
    attempts: Option<Vec<v1::Attempt>>,
    bytes: usize,
}

impl Watches {
    /// `needs_history` says that something has happened to the run's attempts that only history knows.
    pub fn add(&mut self, run: RunId, caller: (RequestId, Mono), needs_history: bool) {
        let attempts = (!needs_history).then(Vec::new);
        let watch = self.0.entry(run).or_insert(Watch { callers: Vec::new(), attempts, bytes: 0 });
        watch.callers.push(caller);
    }

    /// Takes note of an event, and gives the answers that wait only for its commit.
    pub fn see(&mut self, event: &Kind) -> Vec<Effect> {
        match event {
            Kind::TaskSettled(settled) => {
                let watch = self.0.get_mut(&RunId(settled.run));
                watch.zip(settled.attempt.as_ref()).into_iter().for_each(|(it, new)| it.add(new));
            }
            // History amends the attempts' records for these two.
            Kind::AttemptDetached(detached) => {
                self.0.entry(RunId(detached.run)).and_modify(|watch| watch.attempts = None);
            }
            Kind::JobsRenamed(_) => self.0.values_mut().for_each(|watch| watch.attempts = None),
            Kind::RunStopping(stopping) => return self.answer(RunId(stopping.run), None),
            Kind::RunEnded(ended) => return self.answer(RunId(ended.id), ended.run.as_ref()),
            _ => {}
        }
        Vec::new()
    }

    /// Gives the answers for the callers whose time is up.
    pub fn expire(&mut self, now: Mono) -> Vec<Effect> {
        let mut answers = Vec::new();
        self.0.retain(|_, watch| {
            let expired = watch.callers.extract_if(.., |(_, until)| *until <= now);
            answers.extend(expired.map(|(id, _)| Effect::WatchEnded { id, run: None }));
            !watch.callers.is_empty()
        });
        answers
    }

    fn answer(&mut self, run: RunId, record: Option<&v1::Run>) -> Vec<Effect> {
        let Some(Watch { callers, attempts, .. }) = self.0.remove(&run) else { return Vec::new() };
        let whole = |(record, attempts): (&v1::Run, _)| v1::Run { attempts, ..record.clone() };
        let runs =
            std::iter::repeat_n(record.zip(attempts).map(whole).map(Box::new), callers.len());
        callers.into_iter().zip(runs).map(|((id, _), run)| Effect::WatchEnded { id, run }).collect()
    }
}

impl Watch {
    fn add(&mut self, attempt: &v1::Attempt) {
        self.bytes += attempt.encoded_len();
        match &mut self.attempts {
            Some(attempts) if self.bytes <= MOST_BYTES => attempts.push(attempt.clone()),
            attempts => *attempts = None,
        }
    }
}
