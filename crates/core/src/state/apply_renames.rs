//! Applying a rename. It rewrites every version that holds an old name, so that nothing afterwards
//! has to know of it, and the name is free for another job.

use std::collections::BTreeMap;
use std::sync::Arc;

use duely_proto::renames::Renames;
use duely_proto::store::JobsRenamed;

use super::definition::Definition;
use super::ids::{JobId, Name};
use super::root::State;
use super::version::Version;

/// With more renames than this, decoding a version is quicker than searching it for each.
const SEARCHED: usize = 8;

pub(super) fn rename_jobs(state: &mut State, event: &JobsRenamed) {
    let (namespace, renames) = (state.shared_name(&event.namespace), Renames::of(&event.jobs));
    let may_change = |version: &Arc<Version>| {
        event.jobs.len() > SEARCHED || event.jobs.iter().any(|it| version.may_hold(&it.from))
    };
    let affected = state.jobs_of(&namespace).filter(|(_, job)| job.versions.iter().any(may_change));
    for id in Vec::from_iter(affected.map(|(id, _)| id)) {
        rewrite_job(state, id, &renames);
    }
    rewrite_runs(state, &namespace, &renames);
    state.alerts.rename_follow_ups(&namespace, &renames);
    let ended = state.deadlines.stored().filter_map(|mut deadline| {
        let run = deadline.ended.as_mut().filter(|run| *run.namespace == *namespace)?;
        renames.follow(&mut run.job).then_some(deadline)
    });
    Vec::from_iter(ended).iter().for_each(|deadline| state.deadlines.put(deadline));
}

fn rewrite_job(state: &mut State, id: JobId, renames: &Renames) {
    let before = state.jobs[&id].current();
    state.edit_job(id, |job| {
        for version in &mut job.versions {
            let mut stored = version.stored();
            if renames.rewrite(&mut stored) {
                *version = Version::new(id, before.namespace.clone(), &stored);
            }
        }
    });
    let after = state.jobs[&id].current();
    state.forget_uses(&before);
    state.note_uses(&after);
    state.edit_tenant(&after.namespace, |tenant| {
        tenant.jobs.remove(before.spec.name.as_str());
        tenant.jobs.insert(after.spec.name.as_str().into(), id);
    });
}

/// A run may hold a version that its job no longer keeps, or that of a deleted job.
fn rewrite_runs(state: &mut State, namespace: &Name, renames: &Renames) {
    let rewritten = |old: &Definition| {
        let (job, mut version) = (state.jobs.get(&old.job), old.to_version());
        let kept = || job?.version(old.version);
        let own = |version| Definition::new(old.job, namespace.clone(), version);
        renames.rewrite(&mut version).then(|| kept().unwrap_or_else(|| own(version)))
    };
    let mut known = BTreeMap::new();
    // An HTTP follow-up belongs to no job, and names none.
    let runs = state.runs.iter().map(|(id, run)| (id, &run.definition));
    let runs = runs.filter(|(_, old)| old.job.0 != 0 && old.namespace == *namespace);
    let changed = Vec::from_iter(runs.filter_map(|(id, old)| {
        Some((id, known.entry((old.job, old.version)).or_insert_with(|| rewritten(old)).clone()?))
    }));
    for (id, definition) in changed {
        state.runs.get_mut(&id).into_iter().for_each(|run| run.definition = definition.clone());
    }
}
