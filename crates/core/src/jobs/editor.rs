//! Putting changes to jobs and calendars on record, once they have been checked.

use std::collections::BTreeSet;

use duely_proto::store::event::Kind;
use duely_proto::store::{
    JobAdvanced, JobPaused, JobPut, JobRenamed, JobsRenamed, Named, StagedJob, StoredCalendar,
};
use duely_proto::v1::{ApplyRequest, Change, ChangeAction, JobVersion, RunState, schedule};
use duely_proto::{RunId, formats};

use super::plan::kept_owner;
use crate::applies::{Head, JobChange, Plan, Put};
use crate::context::{self, Context};
use crate::formats::{DIRECT_WORKERS, Formats, raise_to};
use crate::queues::Queues;
use crate::refusal::Refusal;
use crate::runs::Runs;
use crate::schedules::{Schedules, skip_paused};
use crate::state::{JobId, Use};
use crate::tenants::quotas::check_queues;
use crate::time::{Span, Time};

/// Serves one command. Jobs have no derived state of their own: their timers are in [`Schedules`].
pub(crate) struct JobEditor<'a> {
    pub(super) cx: &'a mut Context,
    schedules: &'a mut Schedules,
    runs: &'a mut Runs,
    pub(super) actor: &'a str,
}

impl<'a> JobEditor<'a> {
    pub fn new(
        cx: &'a mut Context,
        schedules: &'a mut Schedules,
        runs: &'a mut Runs,
        actor: &'a str,
    ) -> JobEditor<'a> {
        JobEditor { cx, schedules, runs, actor }
    }

    /// Makes the checks that a plan is left with, and raises the format if it must.
    pub(super) fn admit(
        &mut self,
        queues: &Queues,
        formats: &Formats,
        head: &Head,
    ) -> Result<(), Refusal> {
        let (ns, wanted) = (&head.request.namespace, head.wanted_queues.clone());
        check_queues(self.cx, queues, ns, wanted, &head.vacated_queues)?;
        formats.check(self.cx, head.newer_field.as_ref())?;
        if !head.request.dry_run {
            formats.raise(self.cx, head.newer_field.as_ref());
            if head.is_declared {
                raise_to(self.cx, DIRECT_WORKERS);
            }
        }
        Ok(())
    }

    /// Puts all of a plan into the open batch.
    pub(super) fn carry_out(
        &mut self,
        queues: &Queues,
        formats: &Formats,
        Plan { head, changes }: Plan,
    ) -> Result<(), Refusal> {
        self.admit(queues, formats, &head)?;
        if head.request.dry_run {
            return Ok(());
        }
        let ns = head.request.namespace.as_str();
        let (mut touched, mut deleted) = (BTreeSet::new(), BTreeSet::new());
        self.rename_jobs(ns, head.renames);
        self.put_calendars(ns, &head.request, &head.calendars, &mut touched);
        for change in changes {
            match change {
                JobChange::Put(put) => self.put_job(ns, put, &mut touched),
                JobChange::Delete(id) => drop(deleted.insert(id)),
            }
        }
        self.remove_jobs(&deleted);
        touched.append(&mut deleted);
        self.jobs_changed(touched);
        Ok(())
    }

    pub fn rename_jobs(&mut self, ns: &str, jobs: Vec<JobRenamed>) {
        if jobs.is_empty() {
            return;
        }
        raise_to(self.cx, formats::STEPS);
        let named = |it: &JobRenamed| Some(self.cx.state().job_named(ns, &it.from)?.0);
        let ids = BTreeSet::from_iter(jobs.iter().filter_map(named));
        for JobRenamed { from, to, .. } in &jobs {
            self.cx.audit(self.actor, ns, "job.rename", to, format!("from {from}"));
        }
        let old_names = jobs.iter().map(|it| it.from.as_str().into()).collect();
        self.cx.record(Kind::JobsRenamed(JobsRenamed { namespace: ns.into(), jobs }));
        self.cx.announce(context::Change::JobsRenamed { namespace: ns.into(), old_names });
        self.jobs_changed(ids);
    }

    pub(super) fn put_calendars(
        &mut self,
        ns: &str,
        request: &ApplyRequest,
        changes: &[Change],
        touched: &mut BTreeSet<JobId>,
    ) {
        for (at, change) in changes.iter().enumerate() {
            let name = &change.name;
            let Some(calendar) = request.calendars.get(at) else {
                self.cx.record(Kind::CalendarDeleted(Named {
                    namespace: ns.into(),
                    name: name.clone(),
                }));
                self.cx.audit(self.actor, ns, "calendar.delete", name, String::new());
                continue;
            };
            let old_owner = self.cx.state().calendar(ns, name).map(|stored| stored.owner.clone());
            let owner = kept_owner(&request.owner, old_owner.as_deref());
            if change.action() == ChangeAction::Unchanged && Some(&owner) == old_owner.as_ref() {
                continue;
            }
            for id in self.cx.state().users(ns, &Use::Calendar(name.as_str().into())) {
                self.schedules.prepare_for_change(self.cx, self.runs, id);
                touched.insert(id);
            }
            let calendar = Some(calendar.clone());
            self.cx.record(Kind::CalendarPut(StoredCalendar {
                namespace: ns.into(),
                owner,
                calendar,
            }));
            self.cx.audit(self.actor, ns, "calendar.apply", name, String::new());
        }
    }

    fn put_job(&mut self, ns: &str, put: Put, touched: &mut BTreeSet<JobId>) {
        let (known, paused) = (put.known, put.paused);
        // The instants before a pause or a resume belong to the schedule as it stood.
        if let Some((id, paused)) = known.zip(paused) {
            self.set_paused(id, paused, String::new());
            touched.insert(id);
        }
        let id = known.unwrap_or(JobId(self.cx.state().last_job + 1));
        let (StagedJob { put, advanced, .. }, entry) = self.draft(ns, id, put);
        let Some((put, (action, detail))) = put.zip(entry) else { return };
        let has_version = put.version.is_some();
        self.cx.record(Kind::JobPut(Box::new(put)));
        advanced.into_iter().for_each(|it| self.cx.record(Kind::JobAdvanced(it)));
        let current = self.cx.state().jobs[&id].current();
        self.cx.audit(self.actor, ns, action, &current.spec.name, detail);
        if known.is_some() {
            return touched.extend(has_version.then_some(id));
        }
        if paused == Some(true) {
            self.record_pause(id, true, String::new());
        }
        self.schedules.reload(self.cx, self.runs, id);
    }

    /// The events for one job, with the action and the detail of its audit entry. The instants of a
    /// schedule that is about to change are accounted for now.
    pub(super) fn draft(
        &mut self,
        ns: &str,
        id: JobId,
        Put { spec, owner, is_declared, paused, .. }: Put,
    ) -> (StagedJob, Option<(&'static str, String)>) {
        let old = self.cx.state().jobs.get(&id).cloned();
        let mut staged = StagedJob { id: id.0, paused, ..<_>::default() };
        let mut put = JobPut {
            id: id.0,
            namespace: ns.into(),
            owner,
            declared: is_declared,
            ..<_>::default()
        };
        let Some(spec) = spec else {
            if old.is_some_and(|job| job.owner == put.owner && job.is_declared == is_declared) {
                return (staged, None);
            }
            let entry = ("job.adopt", format!("owner {}", put.owner));
            return (StagedJob { put: Some(put), ..staged }, Some(entry));
        };
        let (old, now) = (old.map(|job| job.current()), self.cx.wall());
        let (before, after) =
            (old.as_ref().map(|it| it.spec.all_schedules()), spec.all_schedules());
        if let Some(before) = before.filter(|before| *before != after) {
            self.schedules.prepare_for_change(self.cx, self.runs, id);
            put.rescheduled = before.iter().map(|it| &it.kind).ne(after.iter().map(|it| &it.kind));
        }
        // A time that passed while the file was on its way still counts.
        let lately = Span::ZERO..Span(spec.misfire_after_us());
        for (schedule, it) in (0..).zip(after).filter(|_| old.is_none()) {
            if let Some(schedule::Kind::At(at)) = &it.kind
                && lately.contains(&(now - Time::of(*at)))
            {
                let cursor_us = (Time::of(*at) - Span::MICRO).0;
                staged.advanced.push(JobAdvanced { id: id.0, cursor_us, skips: None, schedule });
            }
        }
        let version = old.as_ref().map_or(1, |old| old.version + 1);
        put.version = Some(JobVersion {
            version,
            spec: Some(*spec),
            author: self.actor.into(),
            time: Some(now.timestamp()),
            diff: String::new(),
            first_name: old.map(|old| old.first_name.to_string()).unwrap_or_default(),
        });
        (StagedJob { put: Some(put), ..staged }, Some(("job.apply", format!("version {version}"))))
    }

    /// Deletes jobs, and cancels their runs that have not started.
    pub(super) fn remove_jobs(&mut self, jobs: &BTreeSet<JobId>) {
        let mut pending = 0;
        for id in jobs {
            let job = &self.cx.state().jobs[id];
            let (definition, runs) = (job.current(), job.tally.pending);
            pending += runs as usize;
            self.cx.record(Kind::JobDeleted(id.0));
            let (namespace, name) = (&definition.namespace, &definition.spec.name);
            self.cx.audit(self.actor, namespace, "job.delete", name, String::new());
        }
        self.cancel_unstarted(jobs, pending);
    }

    /// The jobs have been deleted, and have `pending` unfinished runs together.
    pub(super) fn cancel_unstarted(&mut self, jobs: &BTreeSet<JobId>, pending: usize) {
        // Going by the count spares a look at every run, for jobs that have none.
        let own = self.cx.state().runs.iter().filter(|(_, run)| jobs.contains(&run.definition.job));
        let unstarted = own.take(pending).filter(|(_, run)| !run.has_started());
        for run in unstarted.map(|(id, _)| id).collect::<Vec<RunId>>() {
            self.runs.stop(self.cx, run, RunState::Cancelled, "its job was deleted".into());
        }
    }

    /// Brings timers and waiting work up to date with jobs that were changed or deleted.
    pub(super) fn jobs_changed(&mut self, jobs: BTreeSet<JobId>) {
        jobs.iter().for_each(|id| self.schedules.reload(self.cx, self.runs, *id));
        if !jobs.is_empty() {
            self.cx.announce(context::Change::JobsChanged(jobs));
        }
    }

    pub(super) fn set_paused(&mut self, id: JobId, pause: bool, note: String) {
        self.prepare_for_pause(id, pause);
        self.record_pause(id, pause, note);
    }

    pub(super) fn prepare_for_pause(&mut self, id: JobId, pause: bool) {
        match (self.cx.state().jobs[&id].pause_note.is_some(), pause) {
            (false, true) => self.schedules.catch_up(self.cx, self.runs, id),
            (true, false) => skip_paused(self.cx, id),
            _ => {}
        }
    }

    fn record_pause(&mut self, id: JobId, pause: bool, note: String) {
        let paused = JobPaused { id: id.0, note: pause.then(|| note.clone()), by_itself: false };
        self.cx.record(Kind::JobPaused(paused));
        let (job, action) =
            (self.cx.state().jobs[&id].current(), if pause { "job.pause" } else { "job.resume" });
        self.cx.audit(self.actor, &job.namespace, action, &job.spec.name, note);
    }
}
