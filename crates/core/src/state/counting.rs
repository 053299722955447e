//! Editing a run, and keeping true the counts outside it that depend on it.

use duely_proto::RunId;
use duely_proto::v1::Trigger;

use super::agenda::Demand;
use super::definition::Definition;
use super::progress::Progress;
use super::root::State;
use super::run::Run;

/// All that those counts depend on. The default is a run that does not exist.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Counted {
    exists: bool,
    activated: bool,
    started: bool,
    running: bool,
    waiting: bool,
    awaits_approval: bool,
    items_offset: Option<i64>,
}

impl Counted {
    pub fn of(run: &Run) -> Counted {
        let progress = run.progress.as_deref();
        Counted {
            exists: true,
            activated: progress.is_some(),
            started: run.has_started(),
            running: run.running() > 0,
            waiting: run.is_waiting(),
            awaits_approval: progress
                .is_some_and(|it| it.steps.awaiting_approval().next().is_some()),
            items_offset: progress.and_then(|progress| progress.items_offset),
        }
    }
}

pub(super) fn edit_run(state: &mut State, id: RunId, edit: impl FnOnce(&mut Run)) {
    let Some(run) = state.runs.get_mut(&id) else { return };
    let (before, demanded) = (Counted::of(run), Demand::of(run));
    edit(run);
    let after = Counted::of(run);
    run.pack(state.agenda.packs(demanded));
    let run = &state.runs[&id];
    state.agenda.note(&state.runs, (id, run), demanded, Demand::of(run));
    if before != after {
        let (definition, trigger) = (run.definition.clone(), run.trigger);
        recount(state, (id, &definition, trigger), before, after);
    }
}

pub(super) fn edit_progress(state: &mut State, id: RunId, edit: impl FnOnce(&mut Progress)) {
    edit_run(state, id, |run| {
        if let Some(progress) = &mut run.progress {
            edit(progress.make_mut());
        }
    });
}

/// Drops the decoded copy that reading a packed run has left. What the state says stays the same.
pub(crate) fn pack_again(state: &mut State, id: RunId) {
    if state.runs.get(&id).is_some_and(Run::is_packed) {
        let progress = state.runs.get_mut(&id).and_then(|run| run.progress.as_mut());
        progress.into_iter().for_each(|progress| progress.pack_again());
    }
}

pub(super) fn recount(
    state: &mut State,
    (id, definition, trigger): (RunId, &Definition, Trigger),
    before: Counted,
    after: Counted,
) {
    let change = |holds: fn(Counted) -> bool| i64::from(holds(after)) - i64::from(holds(before));
    if before.items_offset != after.items_offset {
        before.items_offset.and_then(|offset| state.item_offsets.remove(&(offset, id)));
        after.items_offset.and_then(|offset| state.item_offsets.insert((offset, id)));
    }
    if (before.waiting, before.awaits_approval) != (after.waiting, after.awaits_approval) {
        state.edit_tenant(&definition.namespace, |tenant| {
            tenant.waiting_runs =
                tenant.waiting_runs.saturating_add_signed(change(|it| it.waiting));
            match after.awaits_approval {
                true => tenant.awaiting_approval.insert(id),
                false => tenant.awaiting_approval.remove(&id),
            }
        });
    }
    state.edit_job(definition.job, |job| {
        let tally = &mut job.tally;
        tally.pending = tally.pending.saturating_add_signed(change(|run| run.exists));
        tally.running = tally.running.saturating_add_signed(change(|run| run.running));
        tally.waiting = tally.waiting.saturating_add_signed(change(|run| run.waiting));
        if trigger == Trigger::Schedule {
            let change = change(|run| run.activated && !run.started);
            tally.unstarted = tally.unstarted.saturating_add_signed(change);
        }
        let set =
            if trigger == Trigger::Backfill { &mut tally.backfills } else { &mut tally.active };
        match change(|run| run.activated) {
            1 => drop(set.insert(id)),
            -1 => drop(set.remove(&id)),
            _ => {}
        }
    });
}
