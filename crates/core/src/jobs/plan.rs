//! What an apply comes to. Working that out takes only a state, so a large one is planned off the
//! scheduling thread.

use duely_proto::v1::{ApplyRequest, ApplyResponse, Change, ChangeAction};

use super::objections::{check_conflicts, check_declared, check_outcome, vacated_queues};
use super::preview::{calendar_changes, job_changes};
use super::renames::{after_renames, asked_renames, rename_warnings};
use crate::applies::{Head, JobChange, Plan, Put};
use crate::checks::find_namespace;
use crate::command::CheckedApply;
use crate::refusal::Refusal;
use crate::state::{Job, State, Use};

pub(super) fn plan(
    before: &State,
    checked: CheckedApply,
) -> Result<(Plan, ApplyResponse), Refusal> {
    let CheckedApply { mut request, paused, newer_field, is_declared } = checked;
    let namespace = find_namespace(before, &request.namespace)?;
    let ns = namespace.name.as_str();
    let (renames, mut warnings) = asked_renames(before, ns, &request.jobs, is_declared)?;
    warnings.extend(renames.iter().flat_map(|it| rename_warnings(before, ns, it)));
    let state = &*after_renames(before, ns, &renames);
    check_conflicts(state, ns, &request)?;
    let calendars = calendar_changes(state, ns, &request);
    let mut told = calendars.clone();
    told.extend(job_changes(state, ns, &request));
    check_declared(state, ns, &request)?;
    check_outcome(state, &namespace, &request, &told)?;
    let vacated_queues = vacated_queues(state, ns, &told);
    let queues = request.jobs.iter().flat_map(Use::all_of).filter_map(|used| match used {
        Use::Queue(name) => Some(name),
        _ => None,
    });
    let (wanted_queues, mut changes) = (queues.collect(), Vec::new());
    let mut given = std::mem::take(&mut request.jobs).into_iter().zip(paused);
    for change in &mut told[calendars.len()..] {
        let old = state.job_named(ns, &change.name);
        let Some((spec, paused)) = given.next() else {
            changes.extend(old.map(|(id, _)| JobChange::Delete(id)));
            continue;
        };
        let (known, old) = old.map(|(id, job)| (id, &**job)).unzip();
        let (owner, is_declared) = job_owner(&request, is_declared, old);
        let paused = paused.filter(|it| *it != old.is_some_and(|it| it.pause_note.is_some()));
        let spec = (change.action() != ChangeAction::Unchanged).then(|| Box::new(spec));
        let was = known.and_then(|id| before.jobs.get(&id)).filter(|_| !renames.is_empty());
        tell_of(change, was.map(|job| job.spec().name.clone()), paused);
        let keeps_owner =
            old.is_some_and(|job| job.owner == owner && job.is_declared == is_declared);
        if !request.dry_run && (spec.is_some() || paused.is_some() || !keeps_owner) {
            changes.push(JobChange::Put(Put { known, spec, owner, is_declared, paused }));
        }
    }
    changes.retain(|_| !request.dry_run);
    let ApplyRequest { calendars: given, owner, dry_run, .. } = request;
    let request =
        ApplyRequest { namespace: ns.into(), calendars: given, owner, dry_run, ..<_>::default() };
    let head = Head {
        request,
        calendars,
        renames,
        wanted_queues,
        vacated_queues,
        newer_field,
        is_declared,
    };
    Ok((Plan { head, changes }, ApplyResponse { changes: told, warnings }))
}

/// Adds to a change what its diff cannot show, since no version holds it.
fn tell_of(change: &mut Change, earlier_name: Option<String>, paused: Option<bool>) {
    let renamed = earlier_name.filter(|name| *name != change.name);
    let renamed = renamed.map(|name| format!("-name: {name}\n+name: {}\n", change.name));
    let paused = paused.map(|paused| format!("-paused: {}\n+paused: {paused}\n", !paused));
    for lines in renamed.into_iter().chain(paused) {
        change.diff += &lines;
        if change.action() == ChangeAction::Unchanged {
            change.set_action(ChangeAction::Updated);
        }
    }
}

/// A job's owner after an apply, and whether that is an application.
fn job_owner(request: &ApplyRequest, is_declared: bool, old: Option<&Job>) -> (String, bool) {
    match old {
        Some(job) if job.is_declared && !request.force => (job.owner.clone(), true),
        Some(job) if !job.is_declared => {
            (kept_owner(&request.owner, Some(&job.owner)), is_declared)
        }
        _ => (request.owner.clone(), is_declared),
    }
}

pub(super) fn kept_owner(asked: &str, old: Option<&str>) -> String {
    if asked.is_empty() { old.unwrap_or_default() } else { asked }.into()
}
