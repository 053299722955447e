//! A journal from a simulation that does a little of everything.

use std::collections::BTreeSet;

use duely_proto::time::SECOND;
use duely_proto::v1;

use super::part::{Part, entry_kinds, follow, steps_of_runs};
use crate::random::Random;
use crate::scenario::Scenario;
use crate::world::World;
use crate::{bodies, events, guards, snapshots, workload};

/// How many records lie between two snapshots that could be kept.
const LOOK_EVERY: i64 = 5;

/// They lead to the kinds of event that random jobs seldom do.
const RARE_JOBS: &str = r#"
jobs:
  - name: release
    steps:
      - {name: build, run: {handler: work}, mode: map}
      - {name: settle, after: [build], sleep: 1s}
  - {name: order, run: {handler: workflow}, mode: sharded, shards: 2}
  - {name: export, run: {http: {url: "http://service.test/", async: true}}, stall_timeout: 1s}
  - name: digest
    run: {handler: work}
    trigger: {kafka: {topic: orders}, batch: {size: 3, wait: 1s}}
    params: {account: a}
    rate: {limit: 8/s, key: "{account}"}
  - {name: report, run: {handler: work}, needs: [{job: digest}], needs_timeout: 2s, deadline: 1s}
"#;

/// How many kinds and states of step there are. `None` without a signal that no step has taken.
fn variety_of_steps(chunk: &[u8]) -> Option<usize> {
    let runs = steps_of_runs(snapshots::read(&[chunk.to_vec()])?.state());
    let steps = runs.iter().flat_map(|(_, listed)| &listed.steps);
    let variety = BTreeSet::from_iter(steps.map(|step| (step.kind, step.state))).len();
    runs.iter().any(|(_, listed)| !listed.unread_signals.is_empty()).then_some(variety)
}

/// Applies the rare jobs, and submits a run of one.
fn run_rare_job(world: &mut World, turn: usize) {
    let jobs = duely_spec::parse("rare.yaml", RARE_JOBS.as_bytes()).expect("it is valid").jobs;
    let (job, input) = (jobs[turn % jobs.len()].name.clone(), world.clients.next_number());
    workload::apply(world, 0, jobs, false);
    let run = v1::Submission { job, input: input.to_string(), ..<_>::default() };
    world.after(SECOND / 20, |world| workload::submit(world, 0, vec![run]));
}

/// Its snapshots have every kind of entry that was seen on the way, and the most varied steps.
/// Gives that variety too.
pub(super) fn simulate(seed: u64) -> (Part, usize) {
    let mut rng = Random::new(seed);
    let mut world = World::new(Scenario::busy(&mut rng), rng, false);
    world.after(SECOND, |world| guards::act_regularly(world, 0));
    for tick in 0..50 {
        world.after(tick * SECOND / 8, move |world| {
            workload::administer(world, 0);
            workload::operate(world, 0);
            bodies::renew_any(world, 0);
            if tick % 2 == 0 {
                events::requests::act(world, 0);
            }
            if tick % 4 == 2 {
                run_rare_job(world, tick as usize / 4);
            }
        });
    }
    crate::run(&mut world);
    let (journal, mut all) = (world.finish().partitions.remove(0).journal, Vec::new());
    follow(None, &journal, |node| {
        let snapshot = node.snapshot().filter(|it| it.position().offset % LOOK_EVERY == 0);
        all.extend(snapshot.and_then(|snapshot| snapshot.chunks(all.len() as u64).next()));
    });
    let all: Vec<_> = all.into_iter().map(|chunk| (entry_kinds(&chunk), chunk)).collect();
    let (mut snapshots, mut covered) = (Vec::new(), BTreeSet::new());
    loop {
        let news = |(kinds, _): &&(BTreeSet<u64>, _)| kinds.difference(&covered).count();
        let Some((kinds, best)) = all.iter().max_by_key(news).filter(|it| news(it) > 0) else {
            break;
        };
        covered.extend(kinds);
        snapshots.push(best.clone());
    }
    let varieties = all.iter().filter_map(|(_, chunk)| Some((variety_of_steps(chunk)?, chunk)));
    let varied = varieties.max();
    snapshots.extend(varied.map(|(_, chunk)| chunk.clone()));
    snapshots.extend(all.last().map(|(_, chunk)| chunk.clone()));
    (Part { journal, snapshots }, varied.map_or(0, |(variety, _)| variety))
}
