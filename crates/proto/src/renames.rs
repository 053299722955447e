//! Where a job's name stands, and what a rename does there.

use std::collections::BTreeMap;

use crate::store::JobRenamed;
use crate::v1::{JobSpec, JobVersion, action, follow_up, job_trigger};

/// By the old name.
pub struct Renames<'a>(BTreeMap<&'a str, &'a JobRenamed>);

impl<'a> Renames<'a> {
    pub fn of(jobs: &'a [JobRenamed]) -> Renames<'a> {
        Renames(jobs.iter().map(|job| (job.from.as_str(), job)).collect())
    }

    /// Gives a job's name its new value, if it has one.
    pub fn follow(&self, name: &mut String) -> bool {
        self.0.get(name.as_str()).map(|renamed| name.clone_from(&renamed.to)).is_some()
    }

    /// Puts the new names into a version of any job. False if it has none of the old ones.
    pub fn rewrite(&self, version: &mut JobVersion) -> bool {
        let Some(spec) = &mut version.spec else { return false };
        let followed = named_jobs_mut(spec).map(|name| self.follow(name));
        let names_one = followed.filter(|did| *did).count() > 0;
        let Some(own) = self.0.get(spec.name.as_str()) else { return names_one };
        spec.name.clone_from(&own.to);
        if version.first_name.is_empty() {
            version.first_name.clone_from(&own.from);
        }
        // It has got its earlier name back.
        if spec.renamed_from == own.to {
            spec.renamed_from.clear();
        }
        let action = spec.run.as_mut().and_then(|run| run.kind.as_mut());
        if let Some(action::Kind::Handler(handler)) = action
            && *handler == own.handler_from
        {
            handler.clone_from(&own.handler_to);
        }
        true
    }
}

/// The names of the jobs that this one is followed by, needs, or is triggered by.
pub fn named_jobs_mut(spec: &mut JobSpec) -> impl Iterator<Item = &mut String> {
    let first = [&mut spec.on_success, &mut spec.on_failure, &mut spec.on_finish];
    let more = [
        &mut spec.more_on_success,
        &mut spec.more_on_failure,
        &mut spec.more_on_finish,
        &mut spec.on_late,
    ];
    let follow_ups = first.into_iter().filter_map(|it| it.as_deref_mut());
    let follow_ups = follow_ups.chain(more.into_iter().flatten());
    let followers = follow_ups.filter_map(|follow_up| match &mut follow_up.kind {
        Some(follow_up::Kind::Job(name)) => Some(name),
        _ => None,
    });
    let trigger = spec.trigger.iter_mut().filter_map(|trigger| match &mut trigger.source {
        Some(job_trigger::Source::Job(name)) => Some(name),
        _ => None,
    });
    followers.chain(trigger).chain(spec.needs.iter_mut().map(|need| &mut need.job))
}
