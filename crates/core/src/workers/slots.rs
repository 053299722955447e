//! Which workers an operator means, and whether they can have the slots that are asked for.

use duely_proto::limits;
use duely_proto::wire::WorkerInfo;

use super::session::Session;
use crate::refusal::Refusal;
use crate::state::{State, WorkerId};

/// The workers with this name or id. There is at least one.
pub(super) fn named(state: &State, ns: &str, name: &str) -> Result<Vec<WorkerId>, Refusal> {
    let named = state.workers.values().map(|worker| &worker.info).filter(|info| {
        info.namespace == ns && (info.name == name || format!("{:016x}", info.id) == name)
    });
    let ids: Vec<WorkerId> = named.map(|info| WorkerId(info.id)).collect();
    if ids.is_empty() {
        return Err(Refusal::not_found(format!("there is no worker {name:?} in namespace {ns}")));
    }
    Ok(ids)
}

/// Any worker can be lowered, since the leader then holds it to the number.
pub(super) fn check_slots(info: &WorkerInfo, session: &Session, slots: u32) -> Result<(), Refusal> {
    let (name, own) = (&info.name, session.sizes.believed);
    if !(1..=limits::SLOTS).contains(&slots) {
        let most = limits::SLOTS;
        Err(Refusal::invalid(format!("slots: it must be from 1 to {most}, not {slots}")))
    } else if slots < info.fast_slots {
        Err(Refusal::invalid(format!(
            "slots: worker {name} keeps {} for the fast lane, so it needs at least that many",
            info.fast_slots
        )))
    } else if slots <= info.slots.max(own) || session.sizes.is_resizable {
        Ok(())
    } else if own == 0 {
        Err(Refusal::precondition(format!(
            "slots: worker {name} has not reached this leader yet, so it cannot be raised: \
             try again"
        )))
    } else {
        Err(Refusal::precondition(format!(
            "slots: worker {name} is too old to go above the {own} that it started with: upgrade \
             it, or restart it with more"
        )))
    }
}
