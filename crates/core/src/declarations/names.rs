//! Which job a declaration means, while a deploy renames it and both names are in use.

use std::sync::Arc;

use duely_proto::renames::named_jobs_mut;
use duely_proto::v1::JobSpec;

use super::parse::Declared;
use crate::state::{Job, State};

/// One worker's declaration, in its namespace.
#[derive(Clone, Copy)]
pub(super) struct Names<'a> {
    pub state: &'a State,
    pub namespace: &'a str,
    pub declared: &'a Declared,
}

impl<'a> Names<'a> {
    /// The job that stands for this one: under its name, under the name that it is renamed from, or
    /// under the name that newer code has given it.
    pub fn standing(self, spec: &JobSpec) -> Option<&'a Arc<Job>> {
        let named = |name: &str| self.state.job_named(self.namespace, name).map(|(_, job)| job);
        // The code may give the old name to another job.
        let takes_it = |it: &JobSpec| it.renamed_from == spec.name && named(&it.name).is_none();
        if self.declared.renamed.contains(&spec.name)
            && self.declared.jobs.values().any(|it| takes_it(&it.spec))
        {
            return None;
        }
        named(&spec.name).or_else(|| named(&spec.renamed_from)).or_else(|| {
            let (_, job) = self.state.job_called(self.namespace, &spec.name)?;
            let is_anothers = job.is_declared && job.owner != self.declared.owner;
            (!is_anothers && !self.declared.renamed.contains(&spec.name)).then_some(job)
        })
    }

    /// The job, with the present names of the jobs that it names.
    pub fn meant(self, spec: &JobSpec) -> JobSpec {
        let mut spec = spec.clone();
        for name in named_jobs_mut(&mut spec) {
            let own = self.declared.jobs.get(name.as_str());
            if own.is_none_or(|own| self.standing(&own.spec).is_some())
                && let Some((_, job)) = self.state.job_called(self.namespace, name)
            {
                name.clone_from(&job.spec().name);
            }
        }
        spec
    }

    /// Whether the declared job comes to the stored one.
    pub fn agree(self, declared: &JobSpec, stored: &JobSpec) -> bool {
        declared == stored || self.meant(declared) == *stored
    }
}
