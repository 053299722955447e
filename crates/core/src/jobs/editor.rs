//! Putting changes to jobs and calendars on record, once they have been checked.

use std::collections::BTreeSet;

use duely_proto::store::event::Kind;
use duely_proto::store::{JobPaused, JobPut, Named, StoredCalendar};
use duely_proto::v1::{
    ApplyRequest, Change, ChangeAction, JobSpec, JobVersion, RunState, schedule,
};
use duely_proto::{RunId, or_default};

use crate::context::{self, Context};
use crate::runs::Runs;
use crate::schedules::{Schedules, advance_cursor, skip_paused};
use crate::state::{Job, JobId, Use};
use crate::time::{Span, Time};

/// Serves one command. Jobs have no derived state of their own: their timers are in [`Schedules`].
pub(crate) struct JobEditor<'a> {
    pub(super) cx: &'a mut Context,
    schedules: &'a mut Schedules,
    runs: &'a mut Runs,
    actor: &'a str,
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

    pub(super) fn carry_out(
        &mut self,
        request: ApplyRequest,
        is_declared: bool,
        (calendars, jobs): (&[Change], &[Change]),
        pauses: &[Option<bool>],
    ) {
        let ns = or_default(&request.namespace);
        let (mut touched, mut deleted) = (BTreeSet::new(), BTreeSet::new());
        self.put_calendars(ns, &request, calendars, &mut touched);
        let mut specs = request.jobs.into_iter().zip(pauses);
        for change in jobs {
            let known = self.cx.state().job_named(ns, &change.name).map(|(id, _)| id);
            let Some((spec, paused)) = specs.next() else {
                deleted.extend(known);
                continue;
            };
            // The instants before a pause or a resume belong to the schedule as it stood.
            if let Some((id, paused)) = known.zip(*paused) {
                self.set_paused(id, paused, String::new());
                touched.insert(id);
            }
            let old = known.map(|id| &*self.cx.state().jobs[&id]);
            let owner = job_owner(&request.owner, is_declared, request.force, old);
            let put = self.put_job(ns, owner, known, spec, change);
            match put.filter(|_| known.is_none()) {
                Some(created) => {
                    if *paused == Some(true) {
                        self.record_pause(created, true, String::new());
                    }
                    self.schedules.reload(self.cx, self.runs, created);
                }
                None => touched.extend(put),
            }
        }
        self.remove_jobs(&deleted);
        touched.append(&mut deleted);
        self.jobs_changed(touched);
    }

    fn put_calendars(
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

    /// Gives the job's id if it has a new version.
    fn put_job(
        &mut self,
        ns: &str,
        (owner, declared): (String, bool),
        known: Option<JobId>,
        spec: JobSpec,
        change: &Change,
    ) -> Option<JobId> {
        let id = known.unwrap_or(JobId(self.cx.state().last_job + 1));
        let old = self.cx.state().jobs.get(&id).cloned();
        let mut put =
            JobPut { id: id.0, namespace: ns.into(), owner, declared, ..JobPut::default() };
        if change.action() == ChangeAction::Unchanged {
            if old.is_some_and(|job| job.owner != put.owner || job.is_declared != declared) {
                self.cx.audit(
                    self.actor,
                    ns,
                    "job.adopt",
                    &change.name,
                    format!("owner {}", put.owner),
                );
                self.cx.record(Kind::JobPut(Box::new(put)));
            }
            return None;
        }
        let (old_spec, now) = (old.as_ref().map(|job| job.spec()), self.cx.wall());
        let (before, after) =
            (old_spec.as_ref().map(|it| it.all_schedules()), spec.all_schedules());
        if let Some(before) = before.filter(|before| *before != after) {
            self.schedules.prepare_for_change(self.cx, self.runs, id);
            put.rescheduled = before.iter().map(|it| &it.kind).ne(after.iter().map(|it| &it.kind));
        }
        // A time that passed while the file was on its way still counts.
        let lately = Span::ZERO..Span(spec.misfire_after_us());
        let times =
            spec.all_schedules().iter().enumerate().filter_map(|(index, it)| match &it.kind {
                Some(schedule::Kind::At(at)) if old.is_none() => Some((index, Time::of(*at))),
                _ => None,
            });
        let just_passed = Vec::from_iter(times.filter(|(_, at)| lately.contains(&(now - *at))));
        let (version, author, time) = (change.version, self.actor.into(), Some(now.timestamp()));
        put.version =
            Some(JobVersion { version, spec: Some(spec), author, time, diff: String::new() });
        self.cx.record(Kind::JobPut(Box::new(put)));
        for (index, at) in just_passed {
            advance_cursor(self.cx, (id, index), at - Span::MICRO, None);
        }
        self.cx.audit(self.actor, ns, "job.apply", &change.name, format!("version {version}"));
        Some(id)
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
        match (self.cx.state().jobs[&id].pause_note.is_some(), pause) {
            (false, true) => self.schedules.catch_up(self.cx, self.runs, id),
            (true, false) => skip_paused(self.cx, id),
            _ => {}
        }
        self.record_pause(id, pause, note);
    }

    fn record_pause(&mut self, id: JobId, pause: bool, note: String) {
        self.cx.record(Kind::JobPaused(JobPaused { id: id.0, note: pause.then(|| note.clone()) }));
        let (job, action) =
            (self.cx.state().jobs[&id].current(), if pause { "job.pause" } else { "job.resume" });
        self.cx.audit(self.actor, &job.namespace, action, &job.spec.name, note);
    }
}

/// A job's owner after an apply, and whether that is an application.
fn job_owner(asked: &str, is_declared: bool, force: bool, old: Option<&Job>) -> (String, bool) {
    match old {
        Some(job) if job.is_declared && !force => (job.owner.clone(), true),
        Some(job) if !job.is_declared => (kept_owner(asked, Some(&job.owner)), is_declared),
        _ => (asked.into(), is_declared),
    }
}

fn kept_owner(asked: &str, old: Option<&str>) -> String {
    if asked.is_empty() { old.unwrap_or_default() } else { asked }.into()
}
