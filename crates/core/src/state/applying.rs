//! A large apply that is being staged: the jobs as they will be once it is finished.
//!
//! Jobs go on firing meanwhile. Each change to one is therefore made here too, with the apply's own
//! change on top, so that finishing has nothing left to do but swap the maps.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};

use super::ids::{JobId, Name};
use super::job::Job;
use super::job_edit::JobEdit;
use super::tenant::Tenant;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Applying {
    pub namespace: Name,
    /// Those of the whole partition.
    pub(super) jobs: OrdMap<JobId, Arc<Job>>,
    /// Only its indexes of jobs count.
    pub(super) tenant: Tenant,
    /// Of the jobs that stood already.
    pub(super) changes: OrdMap<JobId, Arc<StagedChange>>,
    /// Those of them that have unfinished runs.
    pub busy: OrdSet<JobId>,
}

#[derive(Debug, PartialEq)]
pub(super) enum StagedChange {
    Edit { edit: Option<JobEdit>, paused: Option<bool> },
    Delete,
}

impl Applying {
    /// Takes a job as it stands now.
    pub(super) fn mirror(&mut self, id: JobId, live: Option<&Arc<Job>>) {
        let change = self.changes.get(&id).map(Arc::as_ref);
        if change.is_some() && live.is_some_and(|job| job.tally.pending > 0) {
            self.busy.insert(id);
        } else if self.busy.contains(&id) {
            self.busy.remove(&id);
        }
        match (live, change) {
            (Some(live), None) => self.jobs.insert(id, live.clone()),
            (Some(live), Some(StagedChange::Edit { edit, paused })) => {
                let mut job = Job::clone(live);
                edit.iter().for_each(|edit| edit.apply_to(&mut job));
                if let Some(paused) = paused.filter(|it| *it != job.pause_note.is_some()) {
                    job.set_pause(paused.then(String::new), false);
                }
                self.jobs.insert(id, Arc::new(job))
            }
            (None, _) | (_, Some(StagedChange::Delete)) => self.jobs.remove(&id),
        };
    }
}
