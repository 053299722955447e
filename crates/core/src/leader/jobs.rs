//! Creating, changing, pausing and deleting jobs.

use std::collections::BTreeSet;

use duely_proto::store::event::Kind;
use duely_proto::store::{JobPaused, JobPut, Named, StoredCalendar};
use duely_proto::time::{Micros, timestamp};
use duely_proto::v1::{
    ApplyRequest, ApplyResponse, Calendar, Change, ChangeAction, JobRequest, JobSpec, JobVersion,
    Namespace, PauseRequest, RollbackJobRequest, RunState, follow_up, schedule,
};
use duely_proto::{RunId, limits, or_default};
use prost::Message;
use sha2::{Digest, Sha256};

use super::firing::jitter;
use super::{Leader, Turn};
use crate::state::{JobId, Use, follow_ups};
use crate::words::count;
use crate::{CheckedApply, Refusal, RefusalKind, Reply};

/// How many changes of one apply come with a diff.
const DIFFS: usize = 200;
/// How many of the jobs that a change affects are named.
const NAMED: usize = 100;
/// How many jobs a namespace without a quota may have, and how many calendars any may.
const MOST_JOBS: u64 = 10_000_000;
const MOST_CALENDARS: u64 = 10_000;

impl Leader {
    pub(super) fn apply_jobs(
        &mut self,
        actor: &str,
        CheckedApply { request, paused, newer_field }: CheckedApply,
    ) -> Result<ApplyResponse, Refusal> {
        let namespace = self.namespace(&request.namespace)?;
        let ns = namespace.name.as_str();
        self.check_conflicts(ns, &request)?;
        let mut changes = self.calendar_changes(ns, &request);
        let first_job = changes.len();
        changes.extend(self.job_changes(ns, &request));
        self.check_outcome(&namespace, &request, &changes)?;
        self.check_format(newer_field.as_ref())?;
        // The pauses that differ from what stands, in the order of the jobs.
        let is_paused =
            |name| self.state.job_named(ns, name).is_some_and(|(_, job)| job.pause_note.is_some());
        let pauses: Vec<Option<bool>> = (changes[first_job..].iter().zip(paused))
            .map(|(change, paused)| paused.filter(|paused| *paused != is_paused(&change.name)))
            .collect();
        if !request.dry_run {
            self.raise_format(newer_field.as_ref());
            self.carry_out(actor, request, changes.split_at(first_job), &pauses);
        }
        for (change, paused) in changes[first_job..].iter_mut().zip(pauses) {
            let Some(paused) = paused else { continue };
            change.diff += &format!("-paused: {}\n+paused: {paused}\n", !paused);
            if change.action() == ChangeAction::Unchanged {
                change.set_action(ChangeAction::Updated);
            }
        }
        Ok(ApplyResponse { changes, warnings: Vec::new() })
    }

    fn carry_out(
        &mut self,
        actor: &str,
        request: ApplyRequest,
        (calendars, jobs): (&[Change], &[Change]),
        pauses: &[Option<bool>],
    ) {
        let ns = or_default(&request.namespace);
        let (mut touched, mut deleted) = (BTreeSet::new(), BTreeSet::new());
        self.put_calendars(actor, ns, &request, calendars, &mut touched);
        let mut specs = request.jobs.into_iter().zip(pauses);
        for change in jobs {
            let known = self.state.job_named(ns, &change.name).map(|(id, _)| id);
            let Some((spec, paused)) = specs.next() else {
                deleted.extend(known);
                continue;
            };
            // The instants before a pause or a resume belong to the schedule as it stood.
            if let Some((id, paused)) = known.zip(*paused) {
                self.set_paused(actor, id, paused, String::new());
                touched.insert(id);
            }
            let put = self.put_job(actor, ns, &request.owner, known, spec, change);
            if let (None, Some(id), Some(true)) = (known, put, paused) {
                self.record_pause(actor, id, true, String::new());
            }
            touched.extend(put);
        }
        self.remove_jobs(actor, &deleted);
        touched.append(&mut deleted);
        self.jobs_changed(&touched);
    }

    /// Of what stands under this name; empty when nothing does.
    fn revision(&self, ns: &str, kind: &str, name: &str) -> Option<String> {
        let content = |stored: &StoredCalendar| {
            let hash = Sha256::digest(stored.calendar.as_ref()?.encode_to_vec());
            Some(hash[..8].iter().map(|byte| format!("{byte:02x}")).collect())
        };
        let revision = match kind {
            "job" => self.state.job_named(ns, name).map(|(_, job)| job.revision()),
            "calendar" => self.state.calendar(ns, name).and_then(content),
            _ => return None,
        };
        Some(revision.unwrap_or_default())
    }

    fn change(&self, ns: &str, kind: &str, name: &str, action: ChangeAction) -> Change {
        let (old_revision, action) =
            (self.revision(ns, kind, name).unwrap_or_default(), action.into());
        Change { kind: kind.into(), name: name.into(), action, old_revision, ..Change::default() }
    }

    fn check_conflicts(&self, ns: &str, request: &ApplyRequest) -> Result<(), Refusal> {
        let conflict = |message| Err(Refusal::new(RefusalKind::Conflict, message));
        for (key, expected) in &request.expected_revisions {
            let (kind, name) = key.split_once('/').unwrap_or_default();
            let found = self.revision(ns, kind, name).ok_or_else(|| {
                Refusal::invalid(format!(
                    "expected_revisions: {key:?} is neither job/NAME nor calendar/NAME"
                ))
            })?;
            let job_of = |revision: &str| revision.split_once('.').map(|(job, _)| job.to_owned());
            let cause = match (expected.as_str(), found.as_str()) {
                _ if found == *expected => continue,
                ("", _) => "exists already".into(),
                (_, "") => "has been deleted".into(),
                _ if job_of(expected) != job_of(&found) => "was deleted and made again".into(),
                _ => match self.state.job_named(ns, name).filter(|_| kind == "job") {
                    Some((_, job)) => format!("was changed meanwhile by {}", job.current().author),
                    None => "was changed meanwhile".into(),
                },
            };
            return conflict(format!("{kind} {name:?} {cause}"));
        }
        for (name, expected) in &request.expected_versions {
            match self.state.job_named(ns, name).map(|(_, job)| job.current()) {
                None if *expected != 0 => {
                    return conflict(format!("job {name:?} has been deleted"));
                }
                Some(now) if *expected == 0 => {
                    return conflict(format!(
                        "job {name:?} exists already, at version {}",
                        now.version
                    ));
                }
                Some(now) if now.version != *expected => {
                    return conflict(format!(
                        "job {name:?} is at version {}, not {expected}: {} changed it meanwhile",
                        now.version, now.author
                    ));
                }
                _ => {}
            }
        }
        let jobs = (request.jobs.iter()).filter_map(|job| {
            Some(("job", &job.name, &self.state.job_named(ns, &job.name)?.1.owner))
        });
        let calendars = (request.calendars.iter())
            .filter_map(|c| Some(("calendar", &c.name, &self.state.calendar(ns, &c.name)?.owner)));
        let is_taking = !request.force && !request.owner.is_empty();
        match jobs
            .chain(calendars)
            .find(|(.., owner)| is_taking && !owner.is_empty() && **owner != request.owner)
        {
            Some((kind, name, owner)) => conflict(format!(
                "{kind} {name:?} belongs to owner {owner:?}: force the apply to take it over"
            )),
            None => Ok(()),
        }
    }

    /// The request's calendars in its order, and then the pruned ones.
    fn calendar_changes(&self, ns: &str, request: &ApplyRequest) -> Vec<Change> {
        let mut diffs = 0..DIFFS;
        let mut change = |name: &str, new: Option<&Calendar>| {
            let old = self.state.calendar(ns, name).and_then(|old| old.calendar.as_ref());
            let action = new.map_or(ChangeAction::Deleted, |new| action(old, new));
            let mut change = self.change(ns, "calendar", name, action);
            if action != ChangeAction::Unchanged {
                let used = Use::Calendar(name.into());
                change.affected_count = self.state.users(ns, &used).len() as u64;
                change.affected_jobs = self.state.user_names(ns, &used).take(NAMED).collect();
                change.diff.extend(diffs.next().map(|_| duely_spec::calendar_diff(old, new)));
            }
            change
        };
        let given = request.calendars.iter().map(|it| (it.name.as_str(), Some(it)));
        let stored = self.state.tenants.get(ns).into_iter().flat_map(|tenant| &tenant.calendars);
        let pruned = stored
            .filter(|(_, stored)| request.prune && stored.owner == request.owner)
            .filter(|(name, _)| request.calendars.iter().all(|calendar| *calendar.name != ***name))
            .map(|(name, _)| (&**name, None));
        given.chain(pruned).map(|(name, new)| change(name, new)).collect()
    }

    /// The request's jobs in its order, and then the pruned ones.
    fn job_changes(&self, ns: &str, request: &ApplyRequest) -> Vec<Change> {
        let mut diffs = 0..DIFFS;
        let mut diff = |old: Option<&JobSpec>, new: Option<&JobSpec>| {
            diffs.next().map(|_| duely_spec::diff(old, new)).unwrap_or_default()
        };
        let mut changes = Vec::with_capacity(request.jobs.len());
        for spec in &request.jobs {
            let old = self.state.job_named(ns, &spec.name).map(|(_, job)| job.current());
            let (version, old) =
                old.as_ref().map_or((0, None), |old| (old.version, Some(&*old.spec)));
            let change = self.change(ns, "job", &spec.name, action(old, spec));
            changes.push(match change.action() {
                ChangeAction::Unchanged => Change { version, ..change },
                _ => Change { version: version + 1, diff: diff(old, Some(spec)), ..change },
            });
        }
        if request.prune {
            let given: BTreeSet<&str> = request.jobs.iter().map(|job| job.name.as_str()).collect();
            for (_, job) in self.state.jobs_of(ns) {
                if job.owner == request.owner && !given.contains(job.spec().name.as_str()) {
                    let deleted = self.change(ns, "job", &job.spec().name, ChangeAction::Deleted);
                    changes.push(Change { diff: diff(Some(&job.spec()), None), ..deleted });
                }
            }
        }
        changes
    }

    /// Refuses an apply that would leave a job naming something absent, or pass the quota.
    fn check_outcome(
        &self,
        namespace: &Namespace,
        request: &ApplyRequest,
        changes: &[Change],
    ) -> Result<(), Refusal> {
        let ns = namespace.name.as_str();
        let names = |action| -> BTreeSet<(&str, &str)> {
            let changes = changes.iter().filter(|change| change.action() == action);
            changes.map(|change| (change.kind.as_str(), change.name.as_str())).collect()
        };
        let (created, deleted) = (names(ChangeAction::Created), names(ChangeAction::Deleted));
        let exists = |kind: &str, name: &str| match kind {
            _ if created.contains(&(kind, name)) => true,
            _ if deleted.contains(&(kind, name)) => false,
            "job" => self.state.job_named(ns, name).is_some(),
            _ => self.state.calendar(ns, name).is_some(),
        };
        let given: BTreeSet<&str> = request.jobs.iter().map(|job| job.name.as_str()).collect();
        let mut others = (self.state.jobs_of(ns).take_while(|_| !deleted.is_empty()))
            .map(|(_, job)| job.spec())
            .filter(|spec| !given.contains(spec.name.as_str()) && exists("job", &spec.name));
        let check = |spec: &JobSpec, is_given: bool| {
            for (field, kind, name) in references(spec) {
                if !exists(kind, name) && (is_given || deleted.contains(&(kind, name))) {
                    let job = &spec.name;
                    return Err(Refusal::invalid(format!(
                        "job {job:?}: {field}: there would be no {kind} {name:?}"
                    )));
                }
            }
            Ok(())
        };
        request.jobs.iter().try_for_each(|spec| check(spec, true))?;
        others.try_for_each(|spec| check(&spec, false))?;
        let counts = self.state.counts(ns);
        let calendars = self.state.tenants.get(ns).map_or(0, |tenant| tenant.calendars.len());
        let most_jobs = if namespace.max_jobs == 0 { MOST_JOBS } else { namespace.max_jobs };
        for (kind, before, quota) in
            [("job", counts.jobs, most_jobs), ("calendar", calendars as u64, MOST_CALENDARS)]
        {
            let count = |set: &BTreeSet<(&str, &str)>| {
                set.iter().filter(|(other, _)| *other == kind).count() as u64
            };
            let after = before + count(&created) - count(&deleted);
            if count(&created) > 0 && after > quota {
                return Err(Refusal::exhausted(format!(
                    "namespace {ns} would have {after} {kind}s, over its quota of {quota}"
                )));
            }
        }
        let jobs = changes.iter().filter(|change| change.kind == "job");
        let replaced = jobs.filter_map(|job| Some(self.state.job_named(ns, &job.name)?.0));
        let queues = request.jobs.iter().flat_map(Use::all_of).filter_map(|used| match used {
            Use::Queue(name) => Some(name),
            _ => None,
        });
        self.check_queues(ns, queues.collect(), &replaced.collect())
    }

    fn put_calendars(
        &mut self,
        actor: &str,
        ns: &str,
        request: &ApplyRequest,
        changes: &[Change],
        touched: &mut BTreeSet<JobId>,
    ) {
        for (at, change) in changes.iter().enumerate() {
            let name = &change.name;
            let Some(calendar) = request.calendars.get(at) else {
                self.record(Kind::CalendarDeleted(Named {
                    namespace: ns.into(),
                    name: name.clone(),
                }));
                self.audit(actor, ns, "calendar.delete", name, String::new());
                continue;
            };
            let old_owner = self.state.calendar(ns, name).map(|stored| stored.owner.clone());
            let owner = kept_owner(&request.owner, old_owner.as_deref());
            if change.action() == ChangeAction::Unchanged && Some(&owner) == old_owner.as_ref() {
                continue;
            }
            for id in self.state.users(ns, &Use::Calendar(name.as_str().into())) {
                self.close_the_past(id);
                touched.insert(id);
            }
            let calendar = Some(calendar.clone());
            self.record(Kind::CalendarPut(StoredCalendar {
                namespace: ns.into(),
                owner,
                calendar,
            }));
            self.audit(actor, ns, "calendar.apply", name, String::new());
        }
    }

    /// Gives the job's id if it has a new version.
    fn put_job(
        &mut self,
        actor: &str,
        ns: &str,
        owner: &str,
        known: Option<JobId>,
        spec: JobSpec,
        change: &Change,
    ) -> Option<JobId> {
        let id = known.unwrap_or(JobId(self.state.last_job + 1));
        let old = self.state.jobs.get(&id).cloned();
        let owner = kept_owner(owner, old.as_ref().map(|job| job.owner.as_str()));
        let mut put =
            JobPut { id: id.0, namespace: ns.into(), owner, version: None, rescheduled: false };
        if change.action() == ChangeAction::Unchanged {
            if old.is_some_and(|job| job.owner != put.owner) {
                self.audit(actor, ns, "job.adopt", &change.name, format!("owner {}", put.owner));
                self.record(Kind::JobPut(Box::new(put)));
            }
            return None;
        }
        let (old_spec, now) = (old.as_ref().map(|job| job.spec()), self.now.wall);
        let old_schedule = old_spec.as_ref().and_then(|spec| spec.schedule.as_ref());
        if old.is_some() && old_schedule != spec.schedule.as_ref() {
            self.close_the_past(id);
            put.rescheduled =
                old_schedule.map(|s| &s.kind) != spec.schedule.as_ref().map(|s| &s.kind);
        }
        // A time that passed while the file was on its way still counts.
        let just_passed = match spec.schedule.as_ref().and_then(|schedule| schedule.kind.as_ref()) {
            Some(schedule::Kind::At(at)) if old.is_none() => Some(at.micros()),
            _ => None,
        };
        let just_passed = just_passed
            .filter(|at| (0..spec.misfire_after_us()).contains(&now.saturating_sub(*at)));
        let (version, author, time) = (change.version, actor.into(), Some(timestamp(now)));
        put.version =
            Some(JobVersion { version, spec: Some(spec), author, time, diff: String::new() });
        self.record(Kind::JobPut(Box::new(put)));
        if let Some(at) = just_passed {
            self.advance_cursor(id, at - 1, None);
        }
        self.audit(actor, ns, "job.apply", &change.name, format!("version {version}"));
        Some(id)
    }

    /// Accounts for the instants up to now under the schedule as it stands, so that a change to it
    /// neither loses one nor fires one in the past.
    fn close_the_past(&mut self, id: JobId) {
        self.catch_up(id);
        let Some(job) = self.state.jobs.get(&id) else { return };
        // An instant that has passed, but whose jitter has not, is still to come.
        let until = self.now.wall - jitter(&job.current());
        if job.pause_note.is_some() {
            self.skip_paused_instants(id);
        } else if job.cursor < until {
            self.advance_cursor(id, until, None);
        }
    }

    /// Deletes jobs, and cancels their runs that have not started.
    fn remove_jobs(&mut self, actor: &str, jobs: &BTreeSet<JobId>) {
        let mut pending = 0;
        for id in jobs {
            let job = &self.state.jobs[id];
            let (definition, runs) = (job.current(), job.tally.pending);
            pending += runs as usize;
            self.record(Kind::JobDeleted(id.0));
            self.line.buckets.remove(id);
            let (namespace, name) = (&definition.namespace, &definition.spec.name);
            self.audit(actor, namespace, "job.delete", name, String::new());
        }
        // Going by the count spares a look at every run, for jobs that have none.
        let own = self.state.runs.iter().filter(|(_, run)| jobs.contains(&run.definition.job));
        let doomed = own.take(pending).filter(|(_, run)| !run.has_started());
        for run in doomed.map(|(id, _)| id).collect::<Vec<RunId>>() {
            self.stop_run(run, RunState::Cancelled, "its job was deleted".into());
        }
    }

    /// Brings timers and waiting work into line with jobs that were changed or deleted.
    fn jobs_changed(&mut self, jobs: &BTreeSet<JobId>) {
        for id in jobs {
            self.set_clock(*id);
            self.turns_to_check.extend(Turn::both(*id));
        }
        if !jobs.is_empty() {
            self.reseat(|entry| jobs.contains(&entry.definition.job));
        }
    }

    pub(super) fn delete_job(
        &mut self,
        actor: &str,
        request: &JobRequest,
    ) -> Result<Reply, Refusal> {
        let (ns, name) = (or_default(&request.namespace), &request.name);
        let id = self.job_id(ns, name)?;
        self.remove_jobs(actor, &BTreeSet::from([id]));
        self.jobs_changed(&BTreeSet::from([id]));
        let used = Use::Job(name.as_str().into());
        let users: Vec<String> = self.state.user_names(ns, &used).take(NAMED).collect();
        Ok(Reply::with_warnings((!users.is_empty()).then(|| {
            format!(
                "job {name} is the follow-up of {} ({}), and each such follow-up will now fail",
                count(self.state.users(ns, &used).len(), "job"),
                users.join(", ")
            )
        })))
    }

    pub(super) fn pause_job(
        &mut self,
        actor: &str,
        request: PauseRequest,
        pause: bool,
    ) -> Result<Reply, Refusal> {
        let id = self.job_id(or_default(&request.namespace), &request.name)?;
        Refusal::check_size("note", &request.note, limits::TEXT)?;
        let earlier = self.state.jobs[&id].pause_note.as_deref();
        let Some(warning) = pause_change(earlier, pause, &request.note) else {
            return Ok(Reply::Done);
        };
        self.set_paused(actor, id, pause, request.note);
        self.jobs_changed(&BTreeSet::from([id]));
        Ok(Reply::with_warnings(warning))
    }

    fn set_paused(&mut self, actor: &str, id: JobId, pause: bool, note: String) {
        match (self.state.jobs[&id].pause_note.is_some(), pause) {
            (false, true) => self.catch_up(id),
            (true, false) => self.skip_paused_instants(id),
            _ => {}
        }
        self.record_pause(actor, id, pause, note);
    }

    fn record_pause(&mut self, actor: &str, id: JobId, pause: bool, note: String) {
        self.record(Kind::JobPaused(JobPaused { id: id.0, note: pause.then(|| note.clone()) }));
        let (job, action) =
            (self.state.jobs[&id].current(), if pause { "job.pause" } else { "job.resume" });
        self.audit(actor, &job.namespace, action, &job.spec.name, note);
    }

    pub(super) fn roll_back(
        &mut self,
        actor: &str,
        request: RollbackJobRequest,
    ) -> Result<ApplyResponse, Refusal> {
        let job = &self.state.jobs[&self.job_id(or_default(&request.namespace), &request.name)?];
        let (oldest, current) = (job.versions[0].number, job.current().version);
        let wanted = if request.version == 0 { current - 1 } else { request.version };
        let Some(definition) = job.version(wanted) else {
            return Err(Refusal::not_found(format!(
                "version: job {:?} keeps versions {oldest} to {current}, not {wanted}",
                request.name
            )));
        };
        let drops_oldest = job.versions.len() >= limits::VERSIONS;
        let jobs = vec![(*definition.spec).clone()];
        let request = ApplyRequest { namespace: request.namespace, jobs, ..<_>::default() };
        let checked = CheckedApply { request, paused: vec![None], newer_field: None };
        let mut answer = self.apply_jobs(actor, checked)?;
        if drops_oldest && answer.changes.iter().any(|change| change.version != current) {
            let most = limits::VERSIONS;
            answer.warnings.push(format!("a job keeps {most} versions, so {oldest} is dropped"));
        }
        Ok(answer)
    }
}

/// What pausing or resuming does, given the note of the pause that stands. `None`: nothing, so a
/// pause without a note leaves the first note. Otherwise it may come with a warning.
pub(super) fn pause_change(
    earlier: Option<&str>,
    pause: bool,
    note: &str,
) -> Option<Option<String>> {
    match (earlier, pause) {
        (None, false) => None,
        (Some(earlier), true) if note.is_empty() || note == earlier => None,
        (Some(earlier), true) if !earlier.is_empty() => {
            Some(Some(format!("it was paused already, and this replaces the note {earlier:?}")))
        }
        _ => Some(None),
    }
}

fn action<T: PartialEq>(old: Option<&T>, new: &T) -> ChangeAction {
    match old {
        None => ChangeAction::Created,
        Some(old) if old == new => ChangeAction::Unchanged,
        Some(_) => ChangeAction::Updated,
    }
}

fn kept_owner(asked: &str, old: Option<&str>) -> String {
    if asked.is_empty() { old.unwrap_or_default() } else { asked }.into()
}

/// What a job names: the field, the kind of thing, and its name.
fn references(spec: &JobSpec) -> impl Iterator<Item = (&'static str, &'static str, &str)> {
    let calendar = spec.schedule.as_ref().map(|schedule| schedule.calendar.as_str());
    let calendar = calendar.filter(|name| !name.is_empty());
    let jobs = follow_ups(spec).filter_map(|(field, follow_up)| match &follow_up.kind {
        Some(follow_up::Kind::Job(name)) => Some((field, "job", name.as_str())),
        _ => None,
    });
    calendar.map(|name| ("schedule.calendar", "calendar", name)).into_iter().chain(jobs)
}
