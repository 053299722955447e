//! Shards that are placed by a hash.

use std::collections::{BTreeMap, BTreeSet};

use duely_proto::time::SECOND;
use duely_proto::wire::Ending;

use crate::rig::Rig;

fn rig_with(placement: &str) -> Rig {
    let mut rig = Rig::new().and_workers(4, 20);
    rig.list_masters(&[]);
    rig.apply(&format!(
        "{{name: a, mode: sharded, shards: 12, params: {{k: x}}, placement: {placement},
           retry: {{attempts: 2, backoff: 0s}}, run: {{handler: noop}}}}"
    ));
    rig
}

/// Each ready shard's worker.
fn placed(rig: &mut Rig, ending: Ending) -> BTreeMap<u32, u64> {
    let workers: Vec<u64> = rig.alive.keys().copied().collect();
    let mut grants = Vec::new();
    for worker in workers {
        grants.extend(rig.claim_all(worker).into_iter().map(|grant| (grant, worker)));
    }
    grants.iter().for_each(|(grant, _)| rig.end(grant, ending));
    grants.into_iter().map(|(grant, worker)| (grant.shard, worker)).collect()
}

fn run(rig: &mut Rig, key: &str) -> BTreeMap<u32, u64> {
    rig.submit("a", &[("k", key)]);
    placed(rig, Ending::Succeeded)
}

fn load(plan: &BTreeMap<u32, u64>, worker: u64) -> usize {
    plan.values().filter(|of| **of == worker).count()
}

#[test]
fn each_shard_keeps_its_worker_through_retries_and_failovers() {
    let mut rig = rig_with("{hash: '{k}', spread: true}");
    let plan = run(&mut rig, "x");
    assert_eq!([1, 2, 3, 4].map(|worker| load(&plan, worker)), [3; 4]);
    assert_ne!(run(&mut rig, "y"), plan);
    rig.submit("a", &[]);
    assert_eq!(placed(&mut rig, Ending::Failed), plan);
    rig.fail_over(SECOND);
    assert_eq!(placed(&mut rig, Ending::Succeeded), plan);

    // Shards that wait go elsewhere when their worker leaves, and come back with its name.
    rig.submit("a", &[]);
    rig.leave(4);
    let without = placed(&mut rig, Ending::Succeeded);
    assert_eq!([1, 2, 3].map(|worker| load(&without, worker)), [4; 3]);
    rig.join_as(5, 20, |worker| worker.name = "w4".into());
    let back = run(&mut rig, "x").into_iter().map(|(shard, worker)| (shard, worker.min(4)));
    assert_eq!(BTreeMap::from_iter(back), plan);
}

#[test]
fn without_spread_all_shards_of_a_key_go_to_one_worker() {
    let plan = run(&mut rig_with("{hash: '{k}'}"), "x");
    assert_eq!((plan.len(), BTreeSet::from_iter(plan.values()).len()), (12, 1));
}
