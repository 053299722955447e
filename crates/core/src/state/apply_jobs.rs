//! Applying the events that create, change, pause and delete jobs.

use duely_proto::store::{JobPaused, JobPut};

use super::ids::JobId;
use super::job::Job;
use super::job_edit::JobEdit;
use super::root::State;

/// Gives the edit, if it was made to a job that stood already.
pub(super) fn put(state: &mut State, put: &JobPut) -> Option<JobEdit> {
    let (id, edit) = (JobId(put.id), JobEdit::new(state.shared_name(&put.namespace), put));
    state.last_job = state.last_job.max(put.id);
    match (state.jobs.get(&id), &edit.version) {
        (None, None) => return None,
        (None, Some(_)) => {
            let mut job = Job::default();
            edit.apply_to(&mut job);
            state.add_job(job);
            return None;
        }
        (Some(old), Some(new)) => {
            state.forget_uses(&old.current());
            state.note_uses(&new.definition());
        }
        (Some(_), None) => {}
    }
    state.edit_job(id, |job| edit.apply_to(job));
    Some(edit)
}

pub(super) fn delete(state: &mut State, id: JobId) {
    let Some(job) = state.jobs.remove(&id) else { return };
    let current = job.current();
    state.forget_uses(&current);
    state.edit_tenant(&current.namespace, |tenant| {
        tenant.jobs.remove(current.spec.name.as_str());
        tenant.self_paused.remove(&id);
    });
    state.mirror_job(id);
}

pub(super) fn pause(state: &mut State, paused: &JobPaused) {
    let id = JobId(paused.id);
    state.edit_job(id, |job| job.set_pause(paused.note.clone(), paused.by_itself));
    let Some(job) = state.jobs.get(&id).cloned() else { return };
    state.edit_tenant(&job.latest().namespace, |tenant| match job.self_paused {
        true => tenant.self_paused.insert(id),
        false => tenant.self_paused.remove(&id),
    });
}
