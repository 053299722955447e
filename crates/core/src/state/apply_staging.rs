//! Applying the events of a large apply.

use std::mem::take;
use std::sync::Arc;

use duely_proto::store::{ApplyBegun, ApplyStaged, StagedJob};

use super::apply_jobs as jobs;
use super::applying::{Applying, StagedChange};
use super::ids::JobId;
use super::job::Cursor;
use super::root::State;

pub(super) fn begin(state: &mut State, begun: &ApplyBegun) {
    state.last_job = state.last_job.max(begun.last_job);
    state.applying = Some(Box::new(Applying {
        namespace: state.shared_name(&begun.namespace),
        jobs: state.jobs.clone(),
        tenant: state.tenants.get(begun.namespace.as_str()).cloned().unwrap_or_default(),
        changes: <_>::default(),
        busy: <_>::default(),
    }));
}

pub(super) fn stage(state: &mut State, staged: &ApplyStaged) {
    let Some(applying) = &mut state.applying else { return };
    // A state of their own lets the staged jobs be edited as any others are.
    let mut future = State { jobs: take(&mut applying.jobs), ..State::default() };
    future.tenants.insert(applying.namespace.clone(), take(&mut applying.tenant));
    let changes = Vec::from_iter(staged.jobs.iter().map(|job| change(&mut future, job)));
    applying.tenant = future.tenants.remove(&applying.namespace).unwrap_or_default();
    applying.jobs = future.jobs;
    for (id, change) in changes {
        if let Some(live) = state.jobs.get(&id) {
            applying.changes.insert(id, Arc::new(change));
            applying.mirror(id, Some(live));
        }
    }
}

fn change(future: &mut State, staged: &StagedJob) -> (JobId, StagedChange) {
    let id = JobId(staged.id);
    if staged.deleted {
        jobs::delete(future, id);
        return (id, StagedChange::Delete);
    }
    let edit = staged.put.as_ref().and_then(|put| jobs::put(future, put));
    future.edit_job(id, |job| {
        for advanced in &staged.advanced {
            job.set_cursor(advanced.schedule as usize, Cursor::new(advanced.cursor_us, None));
        }
        if staged.paused == Some(true) {
            job.pause_note.get_or_insert_default();
        }
    });
    (id, StagedChange::Edit { edit, paused: staged.paused })
}

pub(super) fn finish(state: &mut State) {
    let Some(applying) = state.applying.take() else { return };
    let Applying { namespace, jobs, tenant: future, .. } = *applying;
    state.edit_tenant(&namespace, |tenant| {
        (tenant.jobs, tenant.users) = (future.jobs, future.users);
        let still = |id: &JobId| jobs.get(id).is_some_and(|job| job.self_paused);
        tenant.self_paused = tenant.self_paused.iter().copied().filter(still).collect();
    });
    state.jobs = jobs;
}
