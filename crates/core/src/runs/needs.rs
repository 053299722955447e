//! The runs that are due, and wait for runs of other jobs.
//!
//! The state holds no finished run. So a need is met in one of two ways: a matching run succeeds
//! while it waits, or history, which is asked once, has one that succeeded before.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use duely_proto::RunId;
use duely_proto::store::event::Kind;
use duely_proto::store::{MetNeed, NeedMet};
use duely_proto::v1::{self, RunState};
use rand::Rng;

use crate::context::Context;
use crate::io::{Effect, Probe};
use crate::state::{JobId, Name};
use crate::time::{Mono, Span, Time};
use crate::want::{LONGEST_MATCH, Match, Want};

/// How many questions history has before it at once.
const MOST_ASKED: usize = 256;
const ASK_AGAIN: Span = Span::secs(5);

/// A run, and the position of one of its wants.
type Wanter = (RunId, usize);

/// A want, with what is known of the runs that it is about.
pub(crate) struct Awaited {
    pub want: Want,
    pub has_answer: bool,
    /// The latest that ended without success, without its input and its result.
    pub failure: Option<Box<v1::Run>>,
}

#[derive(Default)]
pub(crate) struct NeedyRuns {
    /// A want that has been met leaves its place empty. No run has only those.
    runs: BTreeMap<RunId, (JobId, Vec<Option<Awaited>>)>,
    of_job: BTreeMap<JobId, BTreeSet<RunId>>,
    /// By the upstream job's namespace and name.
    index: BTreeMap<(Name, Name), BTreeSet<(Match, Wanter)>>,
    unasked: VecDeque<Wanter>,
    asked: BTreeMap<u64, (Wanter, Mono)>,
}

impl NeedyRuns {
    /// What the run waits for; nothing if it is not among these.
    pub fn awaited_by(&self, run: RunId) -> impl Iterator<Item = &Awaited> {
        self.runs.get(&run).into_iter().flat_map(|(_, wants)| wants).flatten()
    }

    /// The oldest first.
    pub fn of_job(&self, job: JobId) -> impl Iterator<Item = RunId> {
        self.of_job.get(&job).into_iter().flatten().copied()
    }

    pub fn count(&self, job: JobId) -> usize {
        self.of_job.get(&job).map_or(0, BTreeSet::len)
    }

    /// Each job's oldest, and how many it has.
    pub fn firsts(&self) -> impl Iterator<Item = (RunId, usize)> {
        self.of_job.values().filter_map(|runs| Some((*runs.first()?, runs.len())))
    }

    /// Whether any run waits for this job.
    pub(super) fn is_needed(&self, namespace: &Name, job: &str) -> bool {
        !self.index.is_empty() && self.index.contains_key(&(namespace.clone(), job.into()))
    }

    /// The runs that wait for this job.
    pub(super) fn needing(&self, namespace: &Name, job: &Name) -> Vec<RunId> {
        let wanters = self.index.get(&(namespace.clone(), job.clone()));
        wanters.into_iter().flatten().map(|(_, (run, _))| *run).collect()
    }

    pub(super) fn add(&mut self, id: RunId, job: JobId, wants: Vec<Want>) {
        self.remove(id);
        for (at, want) in wants.iter().enumerate() {
            let upstream = self.index.entry((want.namespace.clone(), want.job.clone()));
            upstream.or_default().insert((want.matching.clone(), (id, at)));
            self.unasked.push_back((id, at));
        }
        let awaited = |want| Some(Awaited { want, has_answer: false, failure: None });
        self.runs.insert(id, (job, wants.into_iter().map(awaited).collect()));
        self.of_job.entry(job).or_default().insert(id);
    }

    pub(super) fn remove(&mut self, id: RunId) {
        let Some((job, wants)) = self.runs.remove(&id) else { return };
        for (at, awaited) in wants.into_iter().enumerate() {
            awaited.into_iter().for_each(|awaited| self.unlist(awaited.want, (id, at)));
        }
        if self.of_job.get_mut(&job).is_some_and(|runs| runs.remove(&id) && runs.is_empty()) {
            self.of_job.remove(&job);
        }
    }

    /// Asks history about the wants that are new, as far as there is room.
    pub(super) fn ask(&mut self, cx: &mut Context) {
        let now = cx.mono();
        let overdue = self.asked.extract_if(.., |_, (_, asked)| now - *asked >= ASK_AGAIN);
        self.unasked.extend(overdue.map(|(_, (wanter, _))| wanter));
        while self.asked.len() < MOST_ASKED
            && let Some(wanter) = self.unasked.pop_front()
        {
            let Some(want) = self.get_mut(wanter).map(|it| it.want.clone()) else { continue };
            let probe = Probe(cx.rng().next_u64());
            self.asked.insert(probe.0, (wanter, now));
            cx.send_after_commit(Effect::FindUpstream { probe, offset: 0, want });
        }
    }

    /// Takes history's answer. Gives the run that has no need left, if there now is one.
    pub(super) fn take_answer(
        &mut self,
        cx: &mut Context,
        probe: Probe,
        found: Option<&v1::Run>,
    ) -> Option<RunId> {
        let (wanter, _) = self.asked.remove(&probe.0)?;
        self.get_mut(wanter)?.has_answer = true;
        // One that has been retried since will be heard of when it ends.
        let is_finished =
            |run: &&v1::Run| RunId::parse(&run.id).is_some_and(|id| !cx.state().has_run(id));
        let found = found.filter(is_finished)?;
        self.show(cx, wanter, found)
    }

    /// Takes a run that has just ended. Gives the runs that have no need left.
    pub(super) fn take_ended(&mut self, cx: &mut Context, ended: &v1::Run) -> Vec<RunId> {
        let upstream = (ended.namespace.as_str().into(), ended.job.as_str().into());
        let Some(index) = self.index.get(&upstream) else { return Vec::new() };
        let (first, last) = (Time::of(ended.due), Time::of(ended.last_instant));
        let (since, until) = (first - LONGEST_MATCH, last.max(first));
        let only = |it: Match| (it.clone(), it);
        let params = ended.params.iter().map(|(name, it)| Match::Param(name.clone(), it.clone()));
        let before_instant = |at: Time| Match::Instant(at, BTreeSet::new());
        let ranges = [
            (Match::Due(since, Time::UNSET), Match::Due(until, Time(i64::MAX))),
            (before_instant(since), before_instant(until + Span::MICRO)),
        ];
        let exact = params.chain(RunId::parse(&ended.id).map(Match::Run)).map(only);
        let wanters = ranges.into_iter().chain(exact).flat_map(|(from, to)| {
            index.range((from, (RunId::MIN, 0))..=(to, (RunId::MAX, usize::MAX))).map(|(_, it)| *it)
        });
        let wanters = Vec::from_iter(wanters);
        wanters.into_iter().filter_map(|wanter| self.show(cx, wanter, ended)).collect()
    }

    /// Gives the waiting run, if this finished one has met the last of its needs.
    fn show(&mut self, cx: &mut Context, (id, at): Wanter, upstream: &v1::Run) -> Option<RunId> {
        let (_, wants) = self.runs.get_mut(&id)?;
        let awaited = wants.get_mut(at)?.as_mut().filter(|it| it.want.is_about(upstream))?;
        if upstream.state() != RunState::Succeeded {
            let (input, result) = <_>::default();
            awaited.failure = Some(Box::new(v1::Run { input, result, ..upstream.clone() }));
            return None;
        }
        let (want, by) = (wants[at].take()?.want, RunId::parse(&upstream.id)?.0);
        let is_free = wants.iter().all(Option::is_none);
        cx.record(Kind::NeedMet(NeedMet { run: id.0, met: Some(MetNeed { by, ..want.slot }) }));
        self.unlist(want, (id, at));
        is_free.then(|| self.remove(id)).map(|()| id)
    }

    fn get_mut(&mut self, (run, at): Wanter) -> Option<&mut Awaited> {
        self.runs.get_mut(&run)?.1.get_mut(at)?.as_mut()
    }

    fn unlist(&mut self, want: Want, wanter: Wanter) {
        let upstream = (want.namespace, want.job);
        let Some(wanters) = self.index.get_mut(&upstream) else { return };
        wanters.remove(&(want.matching, wanter));
        if wanters.is_empty() {
            self.index.remove(&upstream);
        }
    }
}
