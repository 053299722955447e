//! Operators who set a longest age for attempts, change workers' slots, and have limits adapt.

use std::collections::BTreeMap;

use duely_core::{Command, NamespaceChange};
use duely_ledger::Load;
use duely_proto::time::{MILLI, SECOND, duration};
use duely_proto::wire::WorkerInfo;
use duely_proto::{formats, v1};

use crate::clients::request;
use crate::jobs::LIMITS;
use crate::procedures;
use crate::workload::{list_masters, namespace};
use crate::world::{NAMESPACES, World};

const MOST_SLOTS: u32 = 7;

/// One worker in three has a cap, unless it is of the first release.
pub fn caps(worker: &WorkerInfo, format: u32) -> BTreeMap<String, u32> {
    let has_cap = worker.id.is_multiple_of(3) && format >= formats::GUARDS;
    has_cap.then(|| ("handler:work".into(), 2)).into_iter().collect()
}

/// The most slots that a worker with this load may hold after it has claimed. One that has been
/// lowered keeps what it has, and claims only for the fast lane.
pub fn most_held(load: Load, slots: u32, fast_slots: u32) -> usize {
    let (held, slots, fast) = (load.asked + load.running, slots as usize, fast_slots as usize);
    if held > slots - fast { slots.max(held + fast).min(MOST_SLOTS as usize) } else { slots }
}

pub fn act_regularly(world: &mut World, partition: usize) {
    if !world.is_faulty() {
        return;
    }
    let pause = world.rng.millis(200, 2_000);
    world.after(pause, move |world| act_regularly(world, partition));
    for told in 0..=partition {
        let Some(leader) = world.any_leader(told) else { return };
        list_masters(world, leader);
    }
    world.after(10 * MILLI, move |world| act(world, partition));
}

fn act(world: &mut World, partition: usize) {
    let namespace = namespace(partition);
    match world.rng.below(4) {
        0 => {
            let max_attempt_age = Some(duration(world.rng.of(&[0, SECOND, SECOND, 2 * SECOND])));
            let name = NAMESPACES[partition].into();
            let put = v1::Namespace { name, max_attempt_age, ..<_>::default() };
            procedures::change_namespace(world, NamespaceChange::Put(put));
        }
        1 => {
            let (name, adaptive) = (LIMITS[0].into(), Some(v1::LimitRange { min: 1, max: 4 }));
            let value = world.rng.of(&[None, Some(1), Some(3)]);
            let set = v1::SetLimitRequest { namespace, name, value, adaptive };
            request(world, partition, Command::SetLimit(set));
        }
        _ => {
            // Any worker keeps a slot outside the fast lane.
            let slots = world.rng.between(2, MOST_SLOTS);
            let name = format!("w{}", world.rng.below(world.scenario.workers));
            let set = v1::SetWorkerSlotsRequest { namespace, name, slots };
            request(world, partition, Command::SetWorkerSlots(set));
        }
    }
}
