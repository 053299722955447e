//! The commands that change jobs. Each checks everything before it records anything.

use std::collections::BTreeSet;

use duely_proto::v1::{
    ApplyRequest, ApplyResponse, ChangeAction, JobRequest, PauseRequest, RollbackJobRequest,
};
use duely_proto::{limits, or_default};

use super::editor::JobEditor;
use super::objections::{check_conflicts, check_declared, check_outcome};
use super::preview::{NAMED, calendar_changes, job_changes};
use crate::checks::{PauseChange, find_job, find_namespace};
use crate::command::{CheckedApply, Reply};
use crate::formats::{DIRECT_WORKERS, Formats, raise_to};
use crate::queues::Queues;
use crate::refusal::Refusal;
use crate::state::Use;
use crate::words::count;

impl JobEditor<'_> {
    pub fn apply(
        &mut self,
        queues: &Queues,
        formats: &Formats,
        CheckedApply { request, paused, newer_field, is_declared }: CheckedApply,
    ) -> Result<ApplyResponse, Refusal> {
        let namespace = find_namespace(self.cx.state(), &request.namespace)?;
        let ns = namespace.name.as_str();
        check_conflicts(self.cx.state(), ns, &request)?;
        let mut changes = calendar_changes(self.cx.state(), ns, &request);
        let first_job = changes.len();
        changes.extend(job_changes(self.cx.state(), ns, &request));
        check_declared(self.cx.state(), ns, &request)?;
        check_outcome(self.cx, queues, &namespace, &request, &changes)?;
        formats.check(self.cx, newer_field.as_ref())?;
        // The pauses that differ from what stands, in the order of the jobs.
        let is_paused = |name| {
            self.cx.state().job_named(ns, name).is_some_and(|(_, job)| job.pause_note.is_some())
        };
        let pauses: Vec<Option<bool>> = (changes[first_job..].iter().zip(paused))
            .map(|(change, paused)| paused.filter(|paused| *paused != is_paused(&change.name)))
            .collect();
        if !request.dry_run {
            formats.raise(self.cx, newer_field.as_ref());
            if is_declared {
                raise_to(self.cx, DIRECT_WORKERS);
            }
            self.carry_out(request, is_declared, changes.split_at(first_job), &pauses);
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

    pub fn roll_back(
        &mut self,
        queues: &Queues,
        formats: &Formats,
        request: RollbackJobRequest,
    ) -> Result<ApplyResponse, Refusal> {
        let job = &self.cx.state().jobs
            [&find_job(self.cx.state(), or_default(&request.namespace), &request.name)?];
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
        let checked =
            CheckedApply { request, paused: vec![None], newer_field: None, is_declared: false };
        let mut answer = self.apply(queues, formats, checked)?;
        if drops_oldest && answer.changes.iter().any(|change| change.version != current) {
            let most = limits::VERSIONS;
            answer.warnings.push(format!("a job keeps {most} versions, so {oldest} is dropped"));
        }
        Ok(answer)
    }

    pub fn delete(&mut self, request: &JobRequest) -> Result<Reply, Refusal> {
        let (ns, name) = (or_default(&request.namespace), &request.name);
        let id = find_job(self.cx.state(), ns, name)?;
        let job = &self.cx.state().jobs[&id];
        let comes_back = job.is_declared.then(|| {
            format!(
                "application {:?} declares job {name}, and its next start brings it back",
                job.owner
            )
        });
        self.remove_jobs(&BTreeSet::from([id]));
        self.jobs_changed(BTreeSet::from([id]));
        let used = Use::Job(name.as_str().into());
        let users: Vec<String> = self.cx.state().user_names(ns, &used).take(NAMED).collect();
        let is_named = (!users.is_empty()).then(|| {
            format!(
                "job {name} is the follow-up of {} ({}), and each such follow-up will now fail",
                count(self.cx.state().users(ns, &used).len(), "job"),
                users.join(", ")
            )
        });
        let uses = [Use::Need(name.as_str().into()), Use::Success(name.as_str().into())];
        let downstream = uses.iter().flat_map(|used| self.cx.state().user_names(ns, used));
        let downstream = Vec::from_iter(downstream.take(NAMED)).join(", ");
        let is_needed = (!downstream.is_empty()).then(|| {
            format!("these jobs come after job {name}, and will not run without it: {downstream}")
        });
        Ok(Reply::with_warnings(is_named.into_iter().chain(is_needed).chain(comes_back)))
    }

    pub fn pause(&mut self, request: PauseRequest, pause: bool) -> Result<Reply, Refusal> {
        let id = find_job(self.cx.state(), or_default(&request.namespace), &request.name)?;
        Refusal::check_size("note", &request.note, limits::TEXT)?;
        let earlier = self.cx.state().jobs[&id].pause_note.as_deref();
        let PauseChange::Change { warning } = PauseChange::of(earlier, pause, &request.note) else {
            return Ok(Reply::Done);
        };
        self.set_paused(id, pause, request.note);
        self.jobs_changed(BTreeSet::from([id]));
        Ok(Reply::with_warnings(warning))
    }
}
