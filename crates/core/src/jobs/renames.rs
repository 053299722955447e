//! Whether a job can take another name, and what will not follow it.

use std::borrow::Cow;
use std::collections::BTreeSet;

use duely_proto::store::event::Kind;
use duely_proto::store::{JobRenamed, JobsRenamed};
use duely_proto::v1::{JobSpec, RenameJobRequest, action, job_trigger};

use super::cycles::check_cycles;
use crate::checks::find_job;
use crate::refusal::Refusal;
use crate::state::{Job, JobId, State, Use, apply};
use crate::time::Time;

/// The renames that these jobs' `renamed_from` come to, and a warning for each that comes to none
/// though the old job stands.
pub(super) fn asked_renames(
    state: &State,
    ns: &str,
    jobs: &[JobSpec],
    is_declared: bool,
) -> Result<(Vec<JobRenamed>, Vec<String>), Refusal> {
    let (mut renames, mut warnings, mut taken) = (Vec::new(), Vec::new(), BTreeSet::new());
    for spec in jobs.iter().filter(|spec| !spec.renamed_from.is_empty()) {
        let (from, to) = (&spec.renamed_from, &spec.name);
        if !taken.insert(from) {
            return Err(Refusal::invalid(format!(
                "job {to:?}: renamed_from: another job is renamed from {from:?} too"
            )));
        }
        let Some((_, old)) = state.job_named(ns, from) else { continue };
        match state.job_named(ns, to) {
            None => renames.push(rename_to(old, spec, is_declared)),
            Some((_, job)) if job.spec().renamed_from == *from => {}
            Some(_) => warnings.push(format!(
                "job {to:?}: renamed_from: both this job and {from:?} exist, so neither is renamed"
            )),
        }
    }
    Ok((renames, warnings))
}

/// In code, the handler is renamed with the job, and the runs under way must find it.
pub(crate) fn rename_to(job: &Job, spec: &JobSpec, is_declared: bool) -> JobRenamed {
    let handler = |spec: &JobSpec| match spec.run.as_ref()?.kind.as_ref()? {
        action::Kind::Handler(name) => Some(name.clone()),
        _ => None,
    };
    let handlers = handler(&job.spec()).zip(handler(spec)).filter(|_| is_declared);
    let (handler_from, handler_to) = handlers.unwrap_or_default();
    JobRenamed { from: job.spec().name.clone(), to: spec.name.clone(), handler_from, handler_to }
}

/// The state as it would be.
pub(super) fn after_renames<'a>(state: &'a State, ns: &str, jobs: &[JobRenamed]) -> Cow<'a, State> {
    let mut state = Cow::Borrowed(state);
    if !jobs.is_empty() {
        let event = Kind::JobsRenamed(JobsRenamed { namespace: ns.into(), jobs: jobs.to_vec() });
        apply(state.to_mut(), Time::UNSET, &event);
    }
    state
}

/// The jobs whose current versions name this one.
pub(super) fn naming(state: &State, ns: &str, name: &str) -> BTreeSet<JobId> {
    let uses = [Use::Job, Use::Need, Use::Success].map(|used| used(name.into()));
    uses.iter().flat_map(|used| state.users(ns, used)).collect()
}

/// The first job that names this one and that another application's code declares.
fn declared_user(state: &State, ns: &str, job: &Job) -> Option<String> {
    let users = naming(state, ns, &job.spec().name).into_iter().map(|id| &state.jobs[&id]);
    let mut users =
        users.filter(|it| it.is_declared && !(job.is_declared && it.owner == job.owner));
    users
        .next()
        .map(|it| format!("job {:?} in the code of application {:?}", it.spec().name, it.owner))
}

pub(super) fn rename_warnings(state: &State, ns: &str, rename: &JobRenamed) -> Vec<String> {
    let (from, to) = (&rename.from, &rename.to);
    let Some((_, job)) = state.job_named(ns, from) else { return Vec::new() };
    let is_webhook = matches!(job.spec().trigger_source(), Some(job_trigger::Source::Webhook(_)));
    let webhook = is_webhook.then(|| {
        format!(
            "the webhook moves from /v1/hooks/{ns}/{from} to /v1/hooks/{ns}/{to}: tell its sender"
        )
    });
    let user = declared_user(state, ns, job).map(|user| {
        format!("{user} names {from:?}: change it there before you remove `renamed_from`")
    });
    webhook.into_iter().chain(user).collect()
}

pub(super) fn check_rename(
    state: &State,
    ns: &str,
    RenameJobRequest { name, new_name, .. }: &RenameJobRequest,
) -> Result<JobRenamed, Refusal> {
    let job = &state.jobs[&find_job(state, ns, name)?];
    duely_spec::validate_job_name("new_name", new_name)
        .map_err(|cause| Refusal::invalid(cause.to_string()))?;
    if state.job_named(ns, new_name).is_some() {
        return Err(Refusal::conflict(format!("new_name: job {new_name:?} exists already")));
    }
    if job.is_declared {
        return Err(Refusal::conflict(format!(
            "job {name:?} is declared in the code of application {:?}, whose next start would bring \
             that name back: rename it in the code, and give it `renamed_from: {name}` there to \
             keep its history",
            job.owner
        )));
    }
    if let Some(user) = declared_user(state, ns, job) {
        return Err(Refusal::conflict(format!(
            "{user} names {name:?}, and its workers could not start after this: apply the job as \
             {new_name:?} with `renamed_from: {name}` instead, which keeps the old name working"
        )));
    }
    let rename = JobRenamed { from: name.clone(), to: new_name.clone(), ..<_>::default() };
    // Jobs may still name a deleted job that had the new name.
    if !naming(state, ns, new_name).is_empty() {
        let after = after_renames(state, ns, std::slice::from_ref(&rename));
        check_cycles(&after, ns, std::slice::from_ref(&after.jobs[&job.latest().job].spec()))?;
    }
    Ok(rename)
}
