//! Which worker gets a task.

use std::collections::{BTreeMap, BTreeSet};

use duely_proto::time::SECOND;
use duely_proto::wire::Ending;

use crate::rig::{Rig, UNTIL_LOST, jobs_of};

#[test]
fn a_task_waits_for_a_worker_that_may_run_it_and_spends_no_attempt() {
    let mut rig = Rig::with(
        "[{name: any, run: {shell: x}}, {name: elsewhere, queue: other, run: {shell: x}},
          {name: labelled, placement: {labels: {gpu: 'yes'}}, run: {shell: x}},
          {name: named, placement: {worker: w4}, run: {shell: x}},
          {name: secret, secrets: [TOKEN], run: {shell: x}}]",
    )
    .and_workers(1, 4);
    let [any, waiting @ ..] =
        ["any", "labelled", "named", "elsewhere", "secret"].map(|job| rig.submit(job, &[]));
    assert_eq!((rig.claim(1), rig.why(any)), (None, "no_handler".into()));
    let join_and_run = |rig: &mut Rig, id, gpu: &str, queue: &str, job: &str| {
        rig.join_as(id, 4, |worker| {
            (worker.handlers, worker.queue) = (vec!["shell".into()], queue.into());
            worker.labels.insert("gpu".into(), gpu.into());
            worker.secrets.extend((job == "secret").then(|| "TOKEN".into()));
        });
        let grants = rig.run_all(id);
        assert_eq!((jobs_of(&grants), grants[0].number), (vec![job], 1));
    };
    join_and_run(&mut rig, 2, "no", "default", "any");
    let causes = waiting.map(|run| rig.why(run));
    assert_eq!(causes, ["placement", "placement", "no_worker", "no_handler"]);
    join_and_run(&mut rig, 3, "yes", "default", "labelled");
    join_and_run(&mut rig, 4, "no", "default", "named");
    join_and_run(&mut rig, 5, "no", "other", "elsewhere");
    join_and_run(&mut rig, 6, "no", "default", "secret");
}

#[test]
fn a_worker_keeps_its_attempts_when_its_secrets_come_and_go() {
    let mut rig = Rig::with("{name: secret, secrets: [TOKEN], run: {handler: noop}}");
    rig.join(1, 4);
    let first = rig.submit("secret", &[]);
    assert_eq!((rig.claim(1), rig.why(first)), (None, "no_handler".into()));
    rig.relink(1, |worker| worker.secrets.push("TOKEN".into()));
    let running = rig.claim(1).unwrap();

    // The journal has the worker without the secret, so the next leader learns it from the hello.
    rig.fail_over(SECOND);
    rig.submit("secret", &[]);
    assert_eq!(rig.run_all(1).len(), 1);

    rig.relink(1, |worker| worker.secrets.clear());
    let last = rig.submit("secret", &[]);
    assert_eq!((rig.claim(1), rig.why(last)), (None, "no_handler".into()));
    rig.end(&running, Ending::Succeeded);
    assert_eq!(rig.endings(first), ["succeeded"]);
}

/// Maps the items 0 to 39, and gives the worker of each.
fn homes(rig: &mut Rig) -> BTreeMap<u32, u64> {
    let run = rig.submit("sticky", &[]);
    let (workers, mut homes) = (Vec::from_iter(rig.alive.keys().copied()), BTreeMap::new());
    rig.split(1, 0..40);
    for worker in workers {
        homes.extend(rig.run_all(worker).iter().map(|grant| (grant.items.unwrap().first, worker)));
    }
    assert_eq!((homes.len(), rig.state(run)), (40, "succeeded"));
    homes
}

#[test]
fn a_hash_moves_only_the_keys_of_a_worker_that_comes_or_goes_and_rehashes_on_retry() {
    let mut rig = Rig::with(
        "[{name: sticky, run: {handler: noop}, mode: map, placement: {hash: '{item}'}},
          {name: flaky, run: {handler: noop}, placement: {hash: '{account}'},
           retry: {attempts: 2, backoff: 10ms}}]",
    )
    .and_workers(3, 4);
    let first = homes(&mut rig);
    assert_eq!(first.values().collect::<BTreeSet<_>>().len(), 3);
    let run = rig.submit("flaky", &[("account", "7")]);
    let failing = rig.claim(first[&7]).unwrap();
    rig.end(&failing, Ending::Failed);
    rig.wait(SECOND);
    assert_eq!(rig.claim(first[&7]), None);
    (1..=3).for_each(|worker| drop(rig.run_all(worker)));
    assert_eq!(rig.state(run), "succeeded");

    rig.fail_over(SECOND);
    rig.join(4, 4);
    let mut moved = homes(&mut rig);
    moved.retain(|item, home| first[item] != *home);
    assert!((1..20).contains(&moved.len()) && moved.values().all(|home| *home == 4), "{moved:?}");

    rig.kill(4);
    rig.wait(UNTIL_LOST);
    assert_eq!(homes(&mut rig), first);
}

#[test]
fn a_slot_of_the_fast_lane_takes_only_fast_tasks_and_those_go_first_in_any_slot() {
    let mut rig = Rig::with(
        "[{name: batch, priority: 9, run: {handler: noop}},
          {name: urgent, lane: fast, run: {handler: noop}}]",
    );
    rig.join_as(1, 2, |worker| worker.fast_slots = 1);
    rig.submit_many("batch", 2);
    assert_eq!(rig.claim_fast(1), None);
    rig.submit_many("urgent", 2);
    assert_eq!(rig.lag("default"), 2, "the fast lane is offered over the link");
    assert_eq!(jobs_of(&[rig.claim(1).unwrap(), rig.claim_fast(1).unwrap()]), ["urgent"; 2]);
}
