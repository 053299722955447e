//! The quick, fixed set of seeds.
//!
//! Any change to the core's timing or to the workload gives a seed another story. So a fault that a
//! sweep finds is kept as a transcript test of the core, and not as its seed.

use std::collections::BTreeSet;

use duely_simulator::{Fault, Simulation, simulate};

const IN_WORKFLOWS: &[&str] = &[
    "answers that race a timeout",
    "approvals by several people",
    "approvers who came twice",
    "approvers who were not allowed",
    "attempts suspended",
    "attempts suspended at a gate",
    "backlogs seen half taken up",
    "backoffs of steps ended",
    "bodies dropped",
    "cancellations given to handlers",
    "children awaited to their end",
    "concurrent steps",
    "detached children",
    "firsts won by a child",
    "inputs read from bodies",
    "items released",
    "rejections",
    "runs retried from a step",
    "runs that undo their work",
    "signals by key",
    "signals by run",
    "signals by the submit topic",
    "signals that came early",
    "signals that ended a wait",
    "signals told to be duplicates",
    "sleeps ended",
    "step functions tried again",
    "step reports of consuming workers",
    "step reports of direct workers",
    "step values read from bodies",
    "steps replayed",
    "steps that undo",
    "uncaught step errors",
    "values written in chunks",
    "waits cancelled",
    "waits of job files",
    "waits timed out",
];

const WITH_EVENTS: &[&str] = &[
    "batches filled",
    "batches that wait for more",
    "deadlines cancelled",
    "deadlines met",
    "debounces held to their max",
    "debounces put off",
    "events emitted",
    "events filtered",
    "events from a topic",
    "events from jobs",
    "events from webhooks",
    "events in error",
    "events on the submit topic",
    "events refused by a quota",
    "events that could not be read",
    "events told to be duplicates",
    "instants of a second schedule",
    "late after their end",
    "late before a start",
    "late while under way",
    "late without a run",
    "needs met at once",
    "needs met by day or hour",
    "needs met by instant",
    "needs met by parameter",
    "needs met later",
    "needs met within a rerun",
    "needs timed out",
    "questions that history left unanswered",
    "records given to a leader again",
    "reruns of a day",
    "starts under a key's own limit",
    "starts under a limit by key",
    "starts under a rate by key",
    "steps skipped",
    "steps that follow a failure",
    "steps whose condition fails",
];

const WITH_PODS: &[&str] = &[
    "Jobs deleted under their worker",
    "Jobs seen to go after a stop",
    "adopters that found no Job",
    "calls that Kubernetes left unanswered",
    "deletions left by a drain",
    "pods adopted after their end",
    "pods on consuming workers",
    "pods on direct workers",
    "pods timed out or stalled",
    "running pods adopted",
    "running pods adopted to be deleted",
    "running pods adopted under a lock",
    "running pods given up",
];

fn passing(seed: u64) -> Simulation {
    simulate(seed, false).unwrap_or_else(|failure| panic!("{failure}"))
}

#[test]
fn the_promises_hold_through_every_kind_of_fault() {
    let (mut faults, mut happenings) = (BTreeSet::new(), BTreeSet::new());
    for simulation in (0..150).map(passing) {
        faults.extend(simulation.faults);
        happenings.extend(simulation.counts.into_keys());
    }
    assert_eq!(Vec::from_iter(faults), Fault::ALL);
    // A check proves nothing unless the simulations get as far as what it checks.
    for rare in [
        "alerts fired",
        "alerts resolved",
        "attempts lost",
        "attempts over their age",
        "attempts under a lock",
        "challenges met",
        "keys taken from a leader that was gone",
        "keys taken from a leader that was silent",
        "limits that fell",
        "limits that rose",
        "starts under a handler's cap",
        "workers' slots changed",
        "deadlocks refused",
        "declared jobs rolled back",
        "declared jobs rolled out",
        "deletes that race a run decided ahead",
        "edits that race a run decided ahead",
        "follow-ups",
        "follow-ups skipped by a quota",
        "formats raised",
        "grants handed back",
        "grants held under a rate",
        "grants held until their instant",
        "grants held with a limit",
        "grants held with a lock",
        "grants of shards held",
        "grants taken back with a lock or a limit",
        "handlers abandoned",
        "handlers killed after their grace",
        "handlers stalled",
        "handlers timed out",
        "handovers to spread the leaders",
        "inert records",
        "instants",
        "job pauses that race a run decided ahead",
        "links to the wrong partition",
        "locks' keys offered ahead",
        "maintenance switched",
        "maintenance that races a run decided ahead",
        "masters stopped by a damaged record",
        "named locks",
        "notices repeated under their id",
        "outcomes committed over a link",
        "queue pauses that race a run decided ahead",
        "reports on the wrong topic",
        "requests to the wrong partition",
        "runs completed during the other partition's outage",
        "runs reopened",
        "starts while the other partition had no leader",
        "submissions on the wrong topic",
        "submissions that race a run decided ahead",
    ]
    .into_iter()
    .chain(IN_WORKFLOWS.iter().chain(WITH_EVENTS).chain(WITH_PODS).copied())
    {
        assert!(happenings.contains(rare), "no simulation had {rare}");
    }
}

#[test]
fn a_seed_gives_the_same_simulation_each_time() {
    for partitions in [1, 2] {
        let mut all = (0..150).map(|seed| (seed, passing(seed)));
        let (seed, first) = all.find(|(_, it)| it.partitions.len() == partitions).unwrap();
        assert_eq!(passing(seed), first);
        assert_ne!(passing(seed + 1).partitions, first.partitions);
    }
}
