//! Why an apply may be refused: a conflict, a name that would lead nowhere, or a quota.

use std::collections::BTreeSet;

use duely_proto::v1::{
    ApplyRequest, Change, ChangeAction, JobSpec, Namespace, follow_up, job_trigger,
};

use super::cycles::check_cycles;
use super::preview::revision;
use crate::refusal::Refusal;
use crate::state::{Name, State, upstream_jobs};

/// How many jobs a namespace without a quota may have, and how many calendars any may.
const MOST_JOBS: u64 = 10_000_000;
const MOST_CALENDARS: u64 = 10_000;

pub(super) fn check_conflicts(
    state: &State,
    ns: &str,
    request: &ApplyRequest,
) -> Result<(), Refusal> {
    let conflict = |message| Err(Refusal::conflict(message));
    for (key, expected) in &request.expected_revisions {
        let (kind, name) = key.split_once('/').unwrap_or_default();
        let found = revision(state, ns, kind, name).ok_or_else(|| {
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
            _ => match state.job_named(ns, name).filter(|_| kind == "job") {
                Some((_, job)) => format!("was changed meanwhile by {}", job.current().author),
                None => "was changed meanwhile".into(),
            },
        };
        return conflict(format!("{kind} {name:?} {cause}"));
    }
    for (name, expected) in &request.expected_versions {
        match state.job_named(ns, name).map(|(_, job)| job.current()) {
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
    let jobs = (request.jobs.iter())
        .filter_map(|spec| Some((&spec.name, state.job_named(ns, &spec.name)?.1)))
        .filter(|(_, job)| !job.is_declared)
        .map(|(name, job)| ("job", name, &job.owner));
    let calendars = (request.calendars.iter())
        .filter_map(|c| Some(("calendar", &c.name, &state.calendar(ns, &c.name)?.owner)));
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

/// Refuses to change a job that code declares, since a worker's start would undo that.
pub(super) fn check_declared(
    state: &State,
    ns: &str,
    request: &ApplyRequest,
) -> Result<(), Refusal> {
    for spec in request.jobs.iter().filter(|_| !request.force) {
        if let Some((_, job)) = state.job_named(ns, &spec.name)
            && job.is_declared
            && *job.spec() != *spec
        {
            return Err(Refusal::conflict(format!(
                "job {:?} is declared in the code of application {:?}: change it there, or force \
                 an apply to take it over",
                spec.name, job.owner
            )));
        }
    }
    Ok(())
}

/// Refuses an apply that would leave a job naming something absent, or pass the quota.
pub(super) fn check_outcome(
    state: &State,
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
        "job" => state.job_named(ns, name).is_some(),
        _ => state.calendar(ns, name).is_some(),
    };
    let given: BTreeSet<&str> = request.jobs.iter().map(|job| job.name.as_str()).collect();
    let mut others = (state.jobs_of(ns).take_while(|_| !deleted.is_empty()))
        .map(|(_, job)| job.spec())
        .filter(|spec| !given.contains(spec.name.as_str()) && exists("job", &spec.name));
    let check = |spec: &JobSpec, is_given: bool| {
        for (field, kind, name) in references(spec) {
            if !exists(kind, name) && (is_given || deleted.contains(&(kind, name))) {
                let job = &spec.name;
                let renamed = state.job_called(ns, name).filter(|_| kind == "job");
                let renamed = renamed.map(|(_, it)| it.spec().name.clone()).filter(|it| it != name);
                let hint = renamed.map(|it| format!("; it is now {it:?}")).unwrap_or_default();
                return Err(Refusal::invalid(format!(
                    "job {job:?}: {field}: there would be no {kind} {name:?}{hint}"
                )));
            }
        }
        Ok(())
    };
    request.jobs.iter().try_for_each(|spec| check(spec, true))?;
    others.try_for_each(|spec| check(&spec, false))?;
    request.jobs.iter().try_for_each(|spec| check_topic(state, ns, spec))?;
    check_cycles(state, ns, &request.jobs)?;
    let counts = state.counts(ns);
    let calendars = state.tenants.get(ns).map_or(0, |tenant| tenant.calendars.len());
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
    Ok(())
}

/// The queues that only the jobs of these changes name.
pub(super) fn vacated_queues(state: &State, ns: &str, changes: &[Change]) -> BTreeSet<Name> {
    let jobs = changes.iter().filter(|change| change.kind == "job");
    let replaced =
        BTreeSet::from_iter(jobs.filter_map(|it| Some(state.job_named(ns, &it.name)?.0)));
    let queues = state.queues_named(ns);
    let vacated = queues.filter(|(_, jobs)| jobs.iter().all(|job| replaced.contains(job)));
    vacated.map(|(name, _)| name.into()).collect()
}

fn check_topic(state: &State, namespace: &str, spec: &JobSpec) -> Result<(), Refusal> {
    match spec.trigger_source() {
        Some(job_trigger::Source::Kafka(it)) if !state.directory.may_read(namespace, &it.topic) => {
            Err(Refusal::precondition(format!(
                "job {:?}: trigger.kafka.topic: namespace {namespace} may not read {:?}; an admin \
                 allows it with `duely namespace set {namespace} --kafka-topics`",
                spec.name, it.topic
            )))
        }
        _ => Ok(()),
    }
}

/// What a job names: the field, the kind of thing, and its name.
fn references(spec: &JobSpec) -> impl Iterator<Item = (&'static str, &'static str, &str)> {
    let calendars = spec.all_schedules().iter().map(|schedule| schedule.calendar.as_str());
    let calendars = calendars.filter(|name| !name.is_empty());
    let jobs = spec.follow_ups().filter_map(|(field, follow_up)| match &follow_up.kind {
        Some(follow_up::Kind::Job(name)) => Some((field, "job", name.as_str())),
        _ => None,
    });
    let upstream = upstream_jobs(spec).map(|(field, name)| (field, "job", name));
    calendars.map(|name| ("schedule.calendar", "calendar", name)).chain(jobs).chain(upstream)
}
