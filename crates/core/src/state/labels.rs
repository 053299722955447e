//! Which jobs have some labels.

use std::collections::BTreeMap;

use imbl::OrdSet;

use super::ids::{JobId, Name};
use super::root::State;
use super::uses::Use;

pub(crate) type Labels = BTreeMap<String, String>;

/// The jobs whose current versions have all of some labels. With no label, that is every job.
pub(crate) struct Labelled(Vec<OrdSet<JobId>>);

impl Labelled {
    pub fn of(state: &State, namespace: &str, labels: &Labels) -> Labelled {
        let users =
            |(key, value): (&String, &String)| state.users(namespace, &Use::label(key, value));
        let mut sets = Vec::from_iter(labels.iter().map(users));
        sets.sort_by_key(OrdSet::len);
        Labelled(sets)
    }

    pub fn has(&self, job: JobId) -> bool {
        self.0.iter().all(|set| set.contains(&job))
    }

    /// In order of name.
    pub fn jobs(&self, state: &State, namespace: &str) -> Vec<(Name, JobId)> {
        let Some(all) = state.tenants.get(namespace).map(|it| &it.jobs) else { return Vec::new() };
        // A job's name is in its encoded version, so decoding pays only for a few.
        let Some(few) = self.0.first().filter(|set| set.len() < all.len() / 16) else {
            let own = all.iter().filter(|(_, id)| self.has(**id));
            return own.map(|(name, id)| (name.clone(), *id)).collect();
        };
        let named = |id: &JobId| Some((state.jobs.get(id)?.spec().name.as_str().into(), *id));
        let mut jobs = Vec::from_iter(few.iter().filter(|id| self.has(**id)).filter_map(named));
        jobs.sort();
        jobs
    }
}

/// Each label of the namespace from this key on, in order, with its jobs.
pub(crate) fn labels_from<'a>(
    state: &'a State,
    namespace: &str,
    key: &str,
) -> impl Iterator<Item = (&'a str, &'a str, &'a OrdSet<JobId>)> + use<'a> {
    let users = state.tenants.get(namespace).map(|it| it.users.range(Use::label(key, "")..));
    users.into_iter().flatten().map_while(|(used, jobs)| match used {
        Use::Label(key, value) => Some((&**key, &**value, jobs)),
        _ => None,
    })
}

/// The job, if a bulk pause or resume by these labels applies to it, or else why it does not.
pub(crate) fn job_to_pause(
    state: &State,
    (namespace, name): (&str, &str),
    labelled: &Labelled,
    pause: bool,
) -> Result<JobId, &'static str> {
    let job = state.job_named(namespace, name).filter(|(id, _)| labelled.has(*id));
    let (id, job) = job.ok_or("it no longer has these labels")?;
    match (job.pause_note.is_some(), pause) {
        (true, true) => Err("it is paused already"),
        (false, false) => Err("it is not paused"),
        _ => Ok(id),
    }
}
