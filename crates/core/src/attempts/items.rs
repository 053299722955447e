//! The items that a split writes.

use duely_proto::store::event::Kind;
use duely_proto::store::{ItemKeys, ItemsAdded};
use duely_proto::wire::{Ending, Items, Outcome, Phase};
use duely_proto::{limits, log_id};
use duely_spec::template;

use super::ending::ending;
use crate::checks::fill_key;
use crate::context::Context;
use crate::state::{Run, State, TaskRef};

/// The number of the list that a split's running attempt writes, and how many items have arrived.
fn list_of(state: &State, at: TaskRef) -> Option<(u64, u32)> {
    let (_, stage) = state.stage_of(at).filter(|_| at.task.phase() == Phase::Split)?;
    let list = log_id(&state.attempt(at)?.secret);
    Some((list, if stage.list == list { stage.items } else { 0 }))
}

/// Stores items that are next in their list. The error says why the split must fail.
pub(super) fn take(cx: &mut Context, at: TaskRef, items: Items) -> Result<(), String> {
    let is_next = |(_, arrived): &(u64, u32)| items.first == *arrived && !items.items.is_empty();
    let Some((list, arrived)) = list_of(cx.state(), at).filter(is_next) else { return Ok(()) };
    if items.items.len() as u64 + u64::from(arrived) > limits::ITEMS.into() {
        return Err(format!("it wrote over {} items", limits::ITEMS));
    }
    let keys = keys_of(&cx.state().runs[&at.run], at.task.stage(), &items)?;
    add(cx, at, list, items, keys);
    Ok(())
}

/// A split has succeeded only if all of its items have arrived. Any other outcome stays as it is.
pub(super) fn check_complete(cx: &mut Context, at: TaskRef, outcome: Outcome) -> Outcome {
    match list_of(cx.state(), at).filter(|_| outcome.ending() == Ending::Succeeded) {
        Some((_, arrived)) if arrived != outcome.items => {
            let Outcome { started_us, ended_us, items, .. } = outcome;
            let error = format!("{arrived} of its {items} items arrived");
            return Outcome { started_us, ended_us, ..ending(Ending::Lost, error) };
        }
        // An empty list replaces whatever an earlier attempt wrote.
        Some((list, 0)) => add(cx, at, list, Items::default(), Vec::new()),
        _ => {}
    }
    outcome
}

/// Each item's lock, limit and placement key; none if the job takes no key from its items.
fn keys_of(run: &Run, stage: usize, items: &Items) -> Result<Vec<ItemKeys>, String> {
    let templates = run.definition.plan(stage).templates();
    if !templates.iter().any(|(_, text)| template::uses_item(text)) {
        return Ok(Vec::new());
    }
    let params = run.params_with(run.extras().params);
    let keys = |item: &str| -> Result<ItemKeys, String> {
        let item =
            serde_json::from_str(item).map_err(|cause| format!("it is not JSON: {cause}"))?;
        let [lock, limit, hash] = templates.map(|(field, text)| match template::uses_item(text) {
            true => fill_key(field, text, &params, Some(item)),
            false => Ok(String::new()),
        });
        Ok(ItemKeys { lock: lock?, limit: limit?, hash: hash? })
    };
    let numbered = items.items.iter().zip(items.first..);
    numbered
        .map(|(item, number)| keys(item).map_err(|cause| format!("item {number}: {cause}")))
        .collect()
}

fn add(cx: &mut Context, at: TaskRef, list: u64, items: Items, keys: Vec<ItemKeys>) {
    let (run, stage, items) = (at.run.0, at.task.stage() as u32, Some(items));
    let floor = cx.outbox().committed_offset();
    cx.record(Kind::ItemsAdded(ItemsAdded { run, stage, list, items, keys, floor }));
}
