//! Which runs a new leader must see to first.
//!
//! Looking at each of ten million runs would take longer than a whole failover may. So every master
//! keeps this up to date as it applies events.

use duely_proto::RunId;

use super::lines::{Lines, Place};
use super::packing::Queued;
use super::run::Run;
use super::table::{Table, page_of};
use crate::time::Time;

/// How many runs of a backlog a new leader takes up at a time: about a millisecond's work.
pub(crate) const TAKEOVER_SLICE: usize = 500;
/// As many queued runs stay decoded as a leader takes up in this many slices. Packing one costs
/// time, which is wasted on a run that is about to start.
const SLICES_DECODED: usize = 4;

/// What a run asks of a leader.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Demand {
    /// It does not exist, or waits for ever.
    Nothing,
    /// A timer: it has not been activated, or is packed while it waits for steps.
    Timer(Time),
    /// It is packed, and its task waits for a start.
    Start(Queued),
    /// It is decoded, and may hold permits. `could_pack` says that it only waits for a start.
    Attention { could_pack: bool },
}

impl Demand {
    pub fn of(run: &Run) -> Demand {
        match (&run.progress, run.timer()) {
            (_, Some(time)) => Demand::Timer(time),
            (Some(progress), _) if !progress.is_packed() => {
                Demand::Attention { could_pack: progress.only_task().is_some() }
            }
            (progress, _) => {
                progress.as_ref().and_then(|it| it.queued()).map_or(Demand::Nothing, Demand::Start)
            }
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Agenda {
    /// For the batch lane and the fast lane: the earliest timer in each page of runs.
    timers: [Table<Time>; 2],
    lines: Lines,
    decoded: Table<()>,
    could_pack: usize,
    most_decoded: usize,
}

impl Default for Agenda {
    fn default() -> Agenda {
        let (timers, lines, decoded) = <_>::default();
        Agenda {
            timers,
            lines,
            decoded,
            could_pack: 0,
            most_decoded: SLICES_DECODED * TAKEOVER_SLICE,
        }
    }
}

/// It says nothing that the runs do not, and which of those are packed differs between masters.
impl PartialEq for Agenda {
    fn eq(&self, _: &Agenda) -> bool {
        true
    }
}

impl Agenda {
    pub fn set_slice(&mut self, runs: usize) {
        self.most_decoded = SLICES_DECODED * runs;
    }

    /// The pages of runs that need timers in this lane, each after the earliest of those.
    pub fn pages(&self, is_fast: bool) -> impl Iterator<Item = (Time, u64)> {
        self.timers[usize::from(is_fast)].iter().map(|(RunId(page), time)| (*time, page))
    }

    /// The packed runs that wait for a start.
    pub fn lines(&self) -> &Lines {
        &self.lines
    }

    /// The activated runs that are not packed.
    pub fn decoded(&self) -> impl Iterator<Item = RunId> {
        self.decoded.iter().map(|(id, ())| id)
    }

    /// Whether a run that asked for `before` is to be packed, should it now wait for a start.
    pub(super) fn packs(&self, before: Demand) -> bool {
        matches!(before, Demand::Start(_)) || self.could_pack >= self.most_decoded
    }

    /// `runs` must no longer have the run as it was before.
    pub(super) fn note(
        &mut self,
        runs: &Table<Run>,
        (id, run): (RunId, &Run),
        before: Demand,
        after: Demand,
    ) {
        if before == after {
            return;
        }
        let place = |it: Queued| Place::new((id, &run.definition), it.stage, it.priority, it.since);
        let is_decoded = |demand| matches!(demand, Demand::Attention { .. });
        match before {
            Demand::Nothing => {}
            Demand::Timer(time) => self.drop_timer(runs, id, run.definition.is_fast(), time),
            Demand::Start(queued) => self.lines.remove(&place(queued)),
            Demand::Attention { could_pack } => self.could_pack -= usize::from(could_pack),
        }
        match after {
            Demand::Nothing => {}
            Demand::Timer(time) => self.add_timer(id, run.definition.is_fast(), time),
            Demand::Start(queued) => drop(self.lines.insert(place(queued))),
            Demand::Attention { could_pack } => self.could_pack += usize::from(could_pack),
        }
        match (is_decoded(before), is_decoded(after)) {
            (false, true) => self.decoded.add(id, ()),
            (true, false) => drop(self.decoded.remove(&id)),
            _ => {}
        }
    }

    fn add_timer(&mut self, id: RunId, is_fast: bool, time: Time) {
        let (timers, page) = (&mut self.timers[usize::from(is_fast)], RunId(page_of(id)));
        match timers.get(&page) {
            None => timers.add(page, time),
            Some(earliest) if *earliest <= time => {}
            Some(_) => timers.get_mut(&page).into_iter().for_each(|earliest| *earliest = time),
        }
    }

    fn drop_timer(&mut self, runs: &Table<Run>, id: RunId, is_fast: bool, time: Time) {
        let (timers, page) = (&mut self.timers[usize::from(is_fast)], RunId(page_of(id)));
        if timers.get(&page) != Some(&time) {
            return;
        }
        let mut earliest = None::<Time>;
        // In a burst, the page's last run has the same time until the page is done.
        for run in runs.values_of_page(page.0).iter().rev() {
            match run.timer().filter(|_| run.definition.is_fast() == is_fast) {
                Some(other) if other == time => return,
                Some(other) => earliest = Some(earliest.map_or(other, |it| it.min(other))),
                None => {}
            }
        }
        match earliest {
            Some(earliest) => timers.get_mut(&page).into_iter().for_each(|it| *it = earliest),
            None => drop(timers.remove(&page)),
        }
    }
}
