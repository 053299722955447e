//! The commands that change jobs. Each checks everything before it records anything.

use std::collections::BTreeSet;

use duely_proto::v1::{
    ApplyRequest, ApplyResponse, BulkJobsRequest, JobRequest, PauseRequest, RenameJobRequest,
    RenameJobResponse, RollbackJobRequest,
};
use duely_proto::{limits, or_default};

use super::editor::JobEditor;
use super::plan::plan;
use super::preview::NAMED;
use super::renames::{check_rename, naming, rename_warnings};
use crate::checks::{PauseChange, find_job, find_namespace};
use crate::command::{CheckedApply, LeftOut, Reply};
use crate::formats::Formats;
use crate::queues::Queues;
use crate::refusal::Refusal;
use crate::state::Use;
use crate::state::labels::{Labelled, job_to_pause};
use crate::words::count;

impl JobEditor<'_> {
    pub fn apply(
        &mut self,
        queues: &Queues,
        formats: &Formats,
        checked: CheckedApply,
    ) -> Result<ApplyResponse, Refusal> {
        let (plan, answer) = plan(self.cx.state(), checked)?;
        self.carry_out(queues, formats, plan).map(|()| answer)
    }

    pub fn rename(
        &mut self,
        formats: &Formats,
        request: &RenameJobRequest,
    ) -> Result<RenameJobResponse, Refusal> {
        let (state, ns) = (self.cx.state(), or_default(&request.namespace));
        let rename = check_rename(state, ns, request)?;
        formats.check_steps(self.cx, "new_name", "renames")?;
        let RenameJobRequest { name, new_name, .. } = request;
        let (mut warnings, affected) =
            (rename_warnings(state, ns, &rename), naming(state, ns, name));
        warnings.push(format!(
            "files and code that say {name:?} do not follow: applying such a file would create that \
             job anew, and a run or a child run of that name is refused. `renamed_from: {name}` in \
             job {new_name:?} keeps the old name working for runs"
        ));
        self.rename_jobs(ns, vec![rename]);
        let names = affected.iter().map(|id| self.cx.state().jobs[id].spec().name.clone());
        let (affected_count, affected_jobs) = (affected.len() as u64, names.take(NAMED).collect());
        Ok(RenameJobResponse { affected_count, affected_jobs, warnings })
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

    pub fn pause_labelled(
        &mut self,
        request: BulkJobsRequest,
        pause: bool,
    ) -> Result<Reply, Refusal> {
        let ns = find_namespace(self.cx.state(), &request.namespace)?.name;
        Refusal::check_size("note", &request.note, limits::TEXT)?;
        let (mut changed, mut left_out) = (BTreeSet::new(), LeftOut::default());
        let labelled = Labelled::of(self.cx.state(), &ns, &request.labels);
        for name in &request.names {
            match job_to_pause(self.cx.state(), (&ns, name), &labelled, pause) {
                Ok(id) => {
                    self.set_paused(id, pause, request.note.clone());
                    changed.insert(id);
                }
                Err(reason) => left_out.add(reason),
            }
        }
        let count = changed.len() as u64;
        self.jobs_changed(changed);
        Ok(Reply::Changed(count, left_out))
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
