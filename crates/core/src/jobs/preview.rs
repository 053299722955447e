//! What an apply would change.

use std::collections::BTreeSet;

use duely_proto::store::StoredCalendar;
use duely_proto::v1::{ApplyRequest, Calendar, Change, ChangeAction, JobSpec};
use prost::Message;
use sha2::{Digest, Sha256};

use crate::state::{State, Use};

/// How many changes of one apply come with a diff.
const DIFFS: usize = 200;
/// How many of the jobs that a change affects are named.
pub(super) const NAMED: usize = 100;

/// Of what stands under this name; empty when nothing does.
pub(super) fn revision(state: &State, ns: &str, kind: &str, name: &str) -> Option<String> {
    let content = |stored: &StoredCalendar| {
        let hash = Sha256::digest(stored.calendar.as_ref()?.encode_to_vec());
        Some(hash[..8].iter().map(|byte| format!("{byte:02x}")).collect())
    };
    let revision = match kind {
        "job" => state.job_named(ns, name).map(|(_, job)| job.revision()),
        "calendar" => state.calendar(ns, name).and_then(content),
        _ => return None,
    };
    Some(revision.unwrap_or_default())
}

fn change_of(state: &State, ns: &str, kind: &str, name: &str, action: ChangeAction) -> Change {
    let (old_revision, action) =
        (revision(state, ns, kind, name).unwrap_or_default(), action.into());
    Change { kind: kind.into(), name: name.into(), action, old_revision, ..Change::default() }
}

/// The request's calendars in its order, and then the pruned ones.
pub(super) fn calendar_changes(state: &State, ns: &str, request: &ApplyRequest) -> Vec<Change> {
    let mut diffs = 0..DIFFS;
    let mut change = |name: &str, new: Option<&Calendar>| {
        let old = state.calendar(ns, name).and_then(|old| old.calendar.as_ref());
        let action = new.map_or(ChangeAction::Deleted, |new| action(old, new));
        let mut change = change_of(state, ns, "calendar", name, action);
        if action != ChangeAction::Unchanged {
            let used = Use::Calendar(name.into());
            change.affected_count = state.users(ns, &used).len() as u64;
            change.affected_jobs = state.user_names(ns, &used).take(NAMED).collect();
            change.diff.extend(diffs.next().map(|_| duely_spec::calendar_diff(old, new)));
        }
        change
    };
    let given = request.calendars.iter().map(|it| (it.name.as_str(), Some(it)));
    let stored = state.tenants.get(ns).into_iter().flat_map(|tenant| &tenant.calendars);
    let pruned = stored
        .filter(|(_, stored)| request.prune && stored.owner == request.owner)
        .filter(|(name, _)| request.calendars.iter().all(|calendar| *calendar.name != ***name))
        .map(|(name, _)| (&**name, None));
    given.chain(pruned).map(|(name, new)| change(name, new)).collect()
}

/// The request's jobs in its order, and then the pruned ones.
pub(super) fn job_changes(state: &State, ns: &str, request: &ApplyRequest) -> Vec<Change> {
    let mut diffs = 0..DIFFS;
    let mut diff = |old: Option<&JobSpec>, new: Option<&JobSpec>| {
        diffs.next().map(|_| duely_spec::diff(old, new)).unwrap_or_default()
    };
    let mut changes = Vec::with_capacity(request.jobs.len());
    for spec in &request.jobs {
        let old = state.job_named(ns, &spec.name).map(|(_, job)| job.current());
        let (version, old) = old.as_ref().map_or((0, None), |old| (old.version, Some(&*old.spec)));
        let change = change_of(state, ns, "job", &spec.name, action(old, spec));
        changes.push(match change.action() {
            ChangeAction::Unchanged => Change { version, ..change },
            _ => Change { version: version + 1, diff: diff(old, Some(spec)), ..change },
        });
    }
    if request.prune {
        let given: BTreeSet<&str> = request.jobs.iter().map(|job| job.name.as_str()).collect();
        for (_, job) in state.jobs_of(ns) {
            let is_own = job.owner == request.owner && !job.is_declared;
            if is_own && !given.contains(job.spec().name.as_str()) {
                let deleted = change_of(state, ns, "job", &job.spec().name, ChangeAction::Deleted);
                changes.push(Change { diff: diff(Some(&job.spec()), None), ..deleted });
            }
        }
    }
    changes
}

fn action<T: PartialEq>(old: Option<&T>, new: &T) -> ChangeAction {
    match old {
        None => ChangeAction::Created,
        Some(old) if old == new => ChangeAction::Unchanged,
        Some(_) => ChangeAction::Updated,
    }
}
