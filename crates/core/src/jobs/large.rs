//! The leader's side of a large apply: staging it, putting it in place, and then setting its jobs'
//! timers and writing their audit entries, a slice at a time.

use std::collections::{BTreeSet, VecDeque};

use duely_proto::store::event::Kind;
use duely_proto::store::{ApplyBegun, ApplyStaged, StagedJob};

use super::basis::stamp_of;
use super::editor::JobEditor;
use crate::applies::{ApplyStep, Head, JobChange, StepKind};
use crate::command::Reply;
use crate::context::{Change, Context};
use crate::formats::Formats;
use crate::queues::Queues;
use crate::refusal::Refusal;
use crate::runs::Runs;
use crate::schedules::Schedules;
use crate::state::JobId;
use crate::time::{Mono, Span};
use crate::words::count;

/// A staged apply is dropped once nothing has come for this long.
const PATIENCE: Span = Span::secs(10);
/// Leaves the scheduling thread and the journal room for other work.
const SETTLE_EVERY: Span = Span::millis(2);

#[derive(Default)]
pub(crate) struct LargeApplies {
    open: Option<Open>,
    /// Of the applies that are in place.
    unsettled: VecDeque<Slice>,
    settled_at: Mono,
}

struct Open {
    id: u64,
    heard: Mono,
    /// The last id that a new job has got.
    last_job: u32,
    changes: usize,
    slices: VecDeque<Slice>,
}

/// What is left to do for some jobs once their changes are in place.
struct Slice {
    actor: String,
    namespace: String,
    jobs: Vec<JobId>,
    /// Deleted jobs that had a rate, and so a gate.
    with_rate: BTreeSet<JobId>,
    /// Each with its action, its job's name and its detail.
    entries: Vec<(&'static str, String, String)>,
}

impl LargeApplies {
    pub fn take(
        &mut self,
        editor: &mut JobEditor,
        (queues, formats): (&Queues, &Formats),
        ApplyStep { id, stamp, kind }: ApplyStep,
    ) -> Result<Reply, Refusal> {
        let is_open = self.open.as_ref().is_some_and(|open| open.id == id);
        if stamp_of(editor.cx, &stamp.name) != stamp {
            if is_open {
                self.drop_staged(editor.cx);
            }
            return Ok(Reply::Outdated);
        }
        match (kind, self.open.as_mut().filter(|_| is_open)) {
            (StepKind::Whole(plan), _) => editor.carry_out(queues, formats, plan)?,
            (StepKind::Begin { head, created }, _) => {
                editor.admit(queues, formats, &head)?;
                let (last_job, heard) = (editor.cx.state().last_job, editor.cx.mono());
                let begun = ApplyBegun { namespace: stamp.name, last_job: last_job + created };
                editor.cx.record(Kind::ApplyBegun(begun));
                self.open = Some(Open { id, heard, last_job, changes: 0, slices: VecDeque::new() });
            }
            (StepKind::Slice(changes), Some(open)) => open.stage(editor, stamp.name, changes),
            (StepKind::Finish { head, changes }, Some(open)) if open.changes == changes => {
                let mut slices = std::mem::take(&mut open.slices);
                editor
                    .admit(queues, formats, &head)
                    .inspect_err(|_| self.drop_staged(editor.cx))?;
                finish(editor, &head, changes);
                self.unsettled.append(&mut slices);
                self.open = None;
            }
            (StepKind::Slice(_) | StepKind::Finish { .. }, _) => return Ok(Reply::Outdated),
        }
        Ok(Reply::Done)
    }

    /// Also drops what an earlier leader had staged.
    pub fn drop_if_silent(&mut self, cx: &mut Context) {
        let is_silent = self.open.as_ref().is_none_or(|open| cx.mono() - open.heard >= PATIENCE);
        if is_silent && cx.state().applying.is_some() {
            self.drop_staged(cx);
        }
    }

    fn drop_staged(&mut self, cx: &mut Context) {
        self.open = None;
        cx.record(Kind::ApplyDropped(true));
    }

    /// When [`LargeApplies::settle`] next has work.
    pub fn next_settling(&self) -> Option<Mono> {
        self.unsettled.front().map(|_| self.settled_at + SETTLE_EVERY)
    }

    /// A timer that is still the old one does no harm: a schedule is read anew when it goes off.
    pub fn settle(&mut self, cx: &mut Context, schedules: &mut Schedules, runs: &Runs) {
        let is_due = self.next_settling().is_some_and(|at| at <= cx.mono());
        let Some(slice) = self.unsettled.pop_front_if(|_| is_due) else { return };
        self.settled_at = cx.mono();
        slice.jobs.into_iter().for_each(|id| schedules.reload(cx, runs, id));
        for (action, name, detail) in slice.entries {
            cx.audit(&slice.actor, &slice.namespace, action, &name, detail);
        }
        if !slice.with_rate.is_empty() {
            cx.announce(Change::JobsChanged(slice.with_rate));
        }
    }
}

impl Open {
    fn stage(&mut self, editor: &mut JobEditor, namespace: String, changes: Vec<JobChange>) {
        (self.heard, self.changes) = (editor.cx.mono(), self.changes + changes.len());
        let (mut jobs, mut entries, mut with_rate) = (Vec::new(), Vec::new(), BTreeSet::new());
        for change in changes {
            let put = match change {
                JobChange::Put(put) => put,
                JobChange::Delete(id) => {
                    let spec = editor.cx.state().jobs[&id].spec();
                    entries.push(("job.delete", spec.name.clone(), String::new()));
                    with_rate.extend(spec.rate.is_some().then_some(id));
                    jobs.push(StagedJob { id: id.0, deleted: true, ..<_>::default() });
                    continue;
                }
            };
            self.last_job += u32::from(put.known.is_none());
            let id = put.known.unwrap_or(JobId(self.last_job));
            let name = match &put.spec {
                Some(spec) => spec.name.clone(),
                None => editor.cx.state().jobs[&id].spec().name.clone(),
            };
            if let Some(pause) = put.paused {
                put.known.into_iter().for_each(|id| editor.prepare_for_pause(id, pause));
                let action = if pause { "job.pause" } else { "job.resume" };
                entries.push((action, name.clone(), String::new()));
            }
            let (staged, entry) = editor.draft(&namespace, id, put);
            entries.extend(entry.map(|(action, detail)| (action, name, detail)));
            jobs.push(staged);
        }
        let (actor, ids) = (editor.actor.into(), jobs.iter().map(|job| JobId(job.id)).collect());
        self.slices.push_back(Slice { actor, namespace, jobs: ids, with_rate, entries });
        editor.cx.record(Kind::ApplyStaged(ApplyStaged { jobs }));
    }
}

fn finish(editor: &mut JobEditor, head: &Head, changes: usize) {
    let (ns, mut touched) = (head.request.namespace.as_str(), BTreeSet::new());
    editor.put_calendars(ns, &head.request, &head.calendars, &mut touched);
    let before = editor.cx.state().clone();
    editor.cx.record(Kind::ApplyFinished(true));
    let detail = format!("{} changed", count(changes, "job"));
    editor.cx.audit(editor.actor, ns, "jobs.apply", ns, detail);
    editor.cx.announce(Change::JobsSwapped);
    // Jobs with unfinished runs cannot wait for their slice.
    let busy = Vec::from_iter(before.applying.iter().flat_map(|it| it.busy.iter().copied()));
    let is_deleted = |id: &JobId| !editor.cx.state().jobs.contains_key(id);
    let deleted = BTreeSet::from_iter(busy.iter().copied().filter(is_deleted));
    let pending = deleted.iter().map(|id| before.jobs[id].tally.pending as usize).sum();
    editor.cancel_unstarted(&deleted, pending);
    touched.extend(busy);
    editor.jobs_changed(touched);
    editor.cx.outbox_mut().retire(before);
}
