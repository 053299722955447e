//! The memory of a run that is not due yet, and of one that is due and waits.

use std::thread::sleep;
use std::time::Duration;

use duely_client::v1;
use duely_harness::{Cluster, PATIENCE, eventually};

use crate::rig::{call, pending_run};
use crate::{heap, table};

/// Longer than the leader keeps an old clone of its state.
const REST: Duration = Duration::from_secs(4);
const A_REQUEST: usize = 5_000;

/// What the runs wait for, and their job's fields. There is no worker.
const CASES: [(&str, &str); 4] = [
    ("Their due time", "run: {handler: noop}"),
    ("A worker", "run: {handler: noop}"),
    (
        "The concurrency and rate of their key, one of 500",
        r#"run: {handler: noop}, fair: "{customer}", concurrency: {limit: 10, key: "{customer}"},
           rate: {limit: 100/s, key: "{customer}"}"#,
    ),
    (
        "A worker, for the first of two steps",
        "steps: [{name: a, run: {handler: noop}}, {name: b, after: [a], run: {handler: noop}}]",
    ),
];

pub fn measure(runs: u32) {
    table("Runs with one parameter | Waiting for | Bytes a run");
    for (number, (name, fields)) in CASES.into_iter().enumerate() {
        let cluster = Cluster::new();
        let master = heap::start(&cluster);
        master.wait_ready();
        cluster.apply(&format!("{{name: later, {fields}}}"));
        let run = |index: u32| v1::Submission {
            params: [("customer".into(), (index % 500).to_string())].into(),
            when: pending_run(index).when.filter(|_| number == 0),
            ..pending_run(index)
        };
        let add = |count: u32| {
            call(&master, async |client| {
                for first in (0..count).step_by(A_REQUEST) {
                    let runs = (first..count).take(A_REQUEST).map(run).collect();
                    client.api().submit(v1::SubmitRequest { runs, ..<_>::default() }).await?;
                }
                Ok(())
            });
            eventually("history to catch up", 5 * PATIENCE, || {
                master.metric("duely_history_lag_seconds") == Some(0.0)
            });
            let earlier = heap::samples(&cluster).len();
            sleep(REST);
            heap::samples(&cluster).into_iter().skip(earlier).min().expect("a sample")
        };
        // The first ones bring buffers to their size, and a few thousand stay unpacked.
        let (before, after) = (add(20_000), add(runs));
        println!("| {runs} | {name} | {} |", (after - before) / i64::from(runs));
    }
}
