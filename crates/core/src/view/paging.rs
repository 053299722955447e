//! Paging through runs, so that each comes once, whatever becomes of it meanwhile.
//!
//! A list has two parts. The first gives unfinished runs, and its cursor notes which. The second
//! goes through all other runs by id, finished or not. A run's id never changes and the cursor
//! holds all that is needed, so any master can go on with it.

use std::fmt;

use duely_proto::RunId;
use duely_proto::store::RunEnded;
use duely_proto::v1::{RunFilter, RunState};

use crate::records::run_matches;
use crate::state::State;
use crate::state::labels::Labelled;
use crate::time::Time;

/// The first part ends once it has given this many stretches of ids, so a cursor fits in a URL.
const MOST_STRETCHES: usize = 1_000;

/// Where a list of runs goes on. As text, it is a `next_page`.
#[derive(Clone, Debug, PartialEq)]
pub struct RunCursor {
    below: u64,
    /// Set in the first part: the id below which the second will begin.
    top: Option<u64>,
    /// What the first part gave, as the highest and lowest id of each stretch, descending.
    given: Vec<(u64, u64)>,
}

pub enum ListedRun {
    Unfinished(RunId),
    Finished(Box<RunEnded>),
}

/// The next runs of one part, newest first.
pub struct Chosen {
    pub runs: Vec<ListedRun>,
    /// The id below which the part may have more.
    pub rest: Option<RunId>,
}

impl ListedRun {
    pub fn id(&self) -> RunId {
        match self {
            ListedRun::Unfinished(id) => *id,
            ListedRun::Finished(ended) => RunId(ended.id),
        }
    }
}

impl RunCursor {
    /// For the runs that exist now, the unfinished ones first.
    pub fn start(state: &State, filter: &RunFilter) -> RunCursor {
        let below = state.last_run.saturating_add(1);
        RunCursor { below, top: wants_finished(filter).then_some(below), given: Vec::new() }
    }

    /// For the runs below an id, by id alone.
    pub fn by_id(below: RunId) -> RunCursor {
        RunCursor { below: below.0, top: None, given: Vec::new() }
    }

    pub fn parse(page: &str) -> Option<RunCursor> {
        let number = |text: &str| u64::from_str_radix(text, 16).ok();
        let mut parts = page.strip_prefix('p')?.split('.');
        let below = number(parts.next()?)?;
        let top = match parts.next()? {
            "" => None,
            top => Some(number(top)?),
        };
        let (mut given, mut last) = (Vec::new(), top.unwrap_or(below));
        for stretch in parts {
            let (gap, length) = stretch.split_once('-').unwrap_or((stretch, "0"));
            let high = last.checked_sub(number(gap)?)?;
            last = high.checked_sub(number(length)?)?;
            given.push((high, last));
        }
        // The first part has given nothing below its place, and that is below its top.
        let is_sound = top.is_none_or(|_| below <= last);
        is_sound.then_some(RunCursor { below, top, given })
    }

    /// The id below which [`RunCursor::choose`] needs history's runs, if it needs any.
    pub fn history_below(&self, filter: &RunFilter) -> Option<RunId> {
        (self.top.is_none() && wants_finished(filter)).then_some(RunId(self.below))
    }

    /// Up to `room` runs. `finished` is history's page, with the id below which it goes on. No run
    /// may have been reopened between `state` and that page, or it would be in neither.
    pub fn choose(
        &self,
        state: &State,
        (namespace, filter): (&str, &RunFilter),
        (finished, floor): (Vec<RunEnded>, Option<RunId>),
        room: usize,
        now: i64,
    ) -> Chosen {
        let labelled = Labelled::of(state, namespace, &filter.labels);
        let lowest = floor.unwrap_or(RunId::MIN).min(RunId(self.below));
        let unfinished = state.runs.between(lowest, RunId(self.below)).rev().filter(|(id, run)| {
            id.0 < self.below
                && !self.has_given(id.0)
                && labelled.has(run.definition.job)
                && run_matches(run, namespace, filter, Time(now))
        });
        let unfinished = unfinished.take(room + 1).map(|(id, _)| ListedRun::Unfinished(id));
        // History may be ahead of the state, which decides.
        let finished = (finished.into_iter())
            .filter(|ended| !self.has_given(ended.id) && !state.has_run(RunId(ended.id)))
            .map(|ended| ListedRun::Finished(Box::new(ended)));
        let mut runs = Vec::from_iter(unfinished.chain(finished));
        runs.sort_by_key(|run| std::cmp::Reverse(run.id()));
        if let Some(fit) = self.fitting(&runs).filter(|fit| *fit <= room) {
            runs.truncate(fit);
            return Chosen { runs, rest: None };
        }
        let rest = runs.get(room).map(|next| RunId(next.id().0 + 1)).or(floor);
        runs.truncate(room);
        Chosen { runs, rest }
    }

    /// Moves past a chosen run. One that the first part does not give gets its turn in the second.
    pub fn pass(&mut self, RunId(id): RunId, is_given: bool) {
        self.below = id;
        match self.given.last_mut() {
            _ if self.top.is_none() || !is_given => {}
            Some((_, low)) if *low == id + 1 => *low = id,
            _ => self.given.push((id, id)),
        }
    }

    /// Moves on once all that was chosen is passed. `None` at the end of the list.
    pub fn then(self, rest: Option<RunId>) -> Option<RunCursor> {
        match rest {
            Some(RunId(below)) => Some(RunCursor { below, ..self }),
            None => Some(RunCursor { below: self.top?, top: None, ..self }),
        }
    }

    fn has_given(&self, id: u64) -> bool {
        let at = self.given.partition_point(|(_, low)| *low > id);
        self.given.get(at).is_some_and(|(high, _)| id <= *high)
    }

    /// How many of these runs the first part can note, if not all.
    fn fitting(&self, runs: &[ListedRun]) -> Option<usize> {
        let mut trial = self.top.map(|_| self.clone())?;
        runs.iter().position(|run| {
            trial.pass(run.id(), true);
            trial.given.len() > MOST_STRETCHES
        })
    }
}

impl fmt::Display for RunCursor {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "p{:x}.", self.below)?;
        if let Some(top) = self.top {
            write!(out, "{top:x}")?;
        }
        // The second part forgets what it has left behind.
        let ceiling = self.top.unwrap_or(self.below);
        let mut last = ceiling;
        for &(high, low) in self.given.iter().filter(|(_, low)| *low < ceiling) {
            let high = high.min(ceiling);
            write!(out, ".{:x}", last - high)?;
            if high > low {
                write!(out, "-{:x}", high - low)?;
            }
            last = low;
        }
        Ok(())
    }
}

fn wants_finished(filter: &RunFilter) -> bool {
    filter.states.is_empty() || filter.states().any(RunState::is_final)
}
