//! `placement: {hash, spread: true}`: which worker each shard of a key goes to.
//!
//! This is rendezvous hashing with bounded loads. Each shard in turn takes the worker that it ranks
//! highest among those without their share. So no worker has two shards more than another, and the
//! plan follows from the key and the workers' names alone: any leader makes the same one.

use sha2::{Digest, Sha256};

use crate::state::{Name, State, WorkerId};

/// The last plan. A run's shards ask one after another, so they share it.
#[derive(Default)]
pub(super) struct Spread {
    key: Name,
    workers: Vec<WorkerId>,
    plan: Vec<usize>,
}

impl Spread {
    pub fn worker_of(
        &mut self,
        state: &State,
        workers: Vec<WorkerId>,
        key: &Name,
        (shard, shards): (u32, u32),
    ) -> Option<WorkerId> {
        if (&self.key, &self.workers, self.plan.len()) != (key, &workers, shards as usize) {
            let names = workers.iter().map(|id| state.workers[id].info.name.as_str());
            *self = Spread { plan: plan(key, names, shards), key: key.clone(), workers };
        }
        self.plan.get(shard as usize).map(|position| self.workers[*position])
    }
}

/// The position of each shard's worker. It is empty if there is no worker.
fn plan<'a>(key: &str, names: impl Iterator<Item = &'a str>, shards: u32) -> Vec<usize> {
    let seeds: Vec<u64> = names.map(|name| seed(name, key)).collect();
    let Some(even) = (shards as usize).checked_div(seeds.len()) else { return Vec::new() };
    let (mut loads, mut spare) = (vec![0; seeds.len()], shards as usize % seeds.len());
    let place = |shard: u32| {
        let share = even + usize::from(spare > 0);
        let with_room = (0..seeds.len()).filter(|worker| loads[*worker] < share);
        let worker = with_room.max_by_key(|worker| score(seeds[*worker], shard))?;
        loads[worker] += 1;
        spare -= usize::from(loads[worker] > even);
        Some(worker)
    };
    (0..shards).filter_map(place).collect()
}

fn seed(worker: &str, key: &str) -> u64 {
    let hash = Sha256::new().chain_update(worker).chain_update([0]).chain_update(key).finalize();
    hash[..8].iter().fold(0, |seed, byte| seed << 8 | u64::from(*byte))
}

/// SplitMix64. It must never change, or an upgrade would move every shard.
fn score(seed: u64, shard: u32) -> u64 {
    let mut bits = seed.wrapping_add(u64::from(shard).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan_for(key: usize, workers: usize, shards: u32) -> Vec<usize> {
        let names: Vec<String> = (0..workers).map(|number| format!("w{number}")).collect();
        plan(&key.to_string(), names.iter().map(String::as_str), shards)
    }

    #[test]
    fn no_worker_has_two_shards_more_than_another() {
        for (workers, shards) in [(1, 5), (4, 4), (7, 3), (10, 99), (3, 1_000)] {
            let plan = plan_for(0, workers, shards);
            let loads = || (0..workers).map(|it| plan.iter().filter(|of| **of == it).count());
            assert_eq!(plan.len(), shards as usize);
            assert!(loads().max().unwrap() - loads().min().unwrap() <= 1, "{plan:?}");
        }
        assert!(plan_for(0, 0, 5).is_empty());
    }

    /// An eleventh worker must get 9 of 100 shards. Placing by remainder would move 90.
    #[test]
    fn few_shards_move_when_a_worker_comes_or_goes() {
        let moved = |key| {
            let pairs = plan_for(key, 10, 100).into_iter().zip(plan_for(key, 11, 100));
            pairs.filter(|(before, after)| before != after).count()
        };
        let mean = (0..100).map(moved).sum::<usize>() / 100;
        println!("{mean} of 100 shards move");
        assert!((9..=20).contains(&mean), "{mean}");
    }
}
