//! Limits by key: what one crowded key costs the others, and what idle keys leave behind.

use std::collections::HashSet;
use std::thread::sleep;
use std::time::Duration;

use duely_client::v1::{self, submission::When};
use duely_harness::{Cluster, Node, PATIENCE, eventually, now_ms};
use duely_proto::time::{MILLI, Micros, SECOND, timestamp};

use crate::lateness::{attempts, submit};
use crate::rig::{Rig, SLOTS, call};
use crate::usage::resident_mib;
use crate::{heap, table};

const JOB: &str = r#"{name: render, run: {handler: noop}, fair: "{customer}",
    concurrency: {limit: 10, key: "{customer}"}, rate: {limit: 100/s, key: "{customer}"}}"#;
const CROWDED: &str = "crowded";
/// More of the crowded key's runs than its rate lets start while it is filled and measured.
const SPARE: u32 = 20_000;
/// Each of the other keys has a run every second.
const OTHERS: u32 = 500;
const WAVES: u32 = 10;
/// Long enough for the leader to forget a wave's keys, which it does a second after their last start.
const REST: Duration = Duration::from_secs(6);

pub fn measure(size: u32) {
    crowd_one(size);
    leave_idle(size);
}

fn run_of(customer: String, when: Option<When>) -> v1::Submission {
    let params = [("customer".into(), customer)].into();
    v1::Submission { job: "render".into(), params, when, ..<_>::default() }
}

fn job() -> v1::JobRequest {
    v1::JobRequest { name: "render".into(), ..<_>::default() }
}

fn crowd_one(size: u32) {
    let rig = Rig::start(&[], &[]);
    rig.cluster.apply(JOB);
    let seconds = (size / 1_000).clamp(4, 32);
    table("The crowded key's waiting runs | p50 ms | p99 ms | Added to the p99, ms | Resident MiB");
    let mut alone = None;
    for runs in [0, size + SPARE.min(size)] {
        submit(&rig.master, (0..runs).map(|_| run_of(CROWDED.into(), None)));
        eventually("the runs to reach their gate", PATIENCE, || {
            crowded_waiting(&rig) >= runs.min(size).into()
        });
        let [p50, p99] = lateness_of_others(&rig.master, seconds);
        let waiting = crowded_waiting(&rig);
        assert!(waiting >= runs.min(size).into(), "only {waiting} runs waited to the end");
        let (added, memory) = (p99 - *alone.get_or_insert(p99), resident_mib(rig.master.pid()));
        println!("| {waiting} | {p50:.2} | {p99:.2} | {added:.2} | {memory:.0} |");
    }
}

fn crowded_waiting(rig: &Rig) -> u64 {
    let keys = rig.call(async |client| client.api().list_keys(job()).await).keys;
    let is_crowded = |it: &&v1::KeyUsage| it.limit.as_ref().is_some_and(|it| it.key == CROWDED);
    keys.iter().find(is_crowded).map_or(0, |it| it.waiting)
}

/// The median and the p99 in milliseconds, without the first quarter of the runs.
fn lateness_of_others(master: &Node, seconds: u32) -> [f64; 2] {
    let first_due = now_ms() * MILLI + 8 * SECOND;
    let due = |index: u32| first_due + i64::from(index) * SECOND / i64::from(OTHERS);
    let run = |index: u32| {
        run_of(format!("other-{}", index % OTHERS), Some(When::At(timestamp(due(index)))))
    };
    let ids = submit(master, (0..seconds * OTHERS).map(run));
    assert!(now_ms() * MILLI < first_due, "the first run was due before the last was stored");
    let left = due(seconds * OTHERS) + SECOND - now_ms() * MILLI;
    sleep(Duration::from_micros(left.unsigned_abs()));

    let counted: HashSet<&String> = ids[ids.len() / 4..].iter().collect();
    let mut lateness = eventually("each of the other keys' runs to end", PATIENCE, || {
        let attempts =
            attempts(master, "render").into_iter().filter(|it| counted.contains(&it.run));
        let found = Vec::from_iter(attempts.map(|it| it.started.micros() - it.due.micros()));
        if found.len() == counted.len() { Ok(found) } else { Err(found.len()) }
    });
    lateness.sort_unstable();
    [50, 99].map(|percent| lateness[lateness.len() * percent / 100] as f64 / MILLI as f64)
}

/// Each run has a key of its own. One wave goes first, so that buffers and caches have their size.
fn leave_idle(keys: u32) {
    let cluster = Cluster::new();
    let master = heap::start(&cluster);
    let worker = cluster.worker("w1", SLOTS);
    master.wait_ready();
    worker.wait_ready();
    cluster.apply(JOB);
    let each = keys.div_ceil(WAVES);
    let send_wave = |wave: u32| {
        let run = |index: u32| run_of(format!("customer-{wave}-{index}"), None);
        submit(&master, (0..each).map(run));
        eventually("the wave to end", 5 * PATIENCE, || {
            let job = call(&master, async |client| client.api().get_job(job()).await).job;
            job.expect("the job").pending == 0
        });
    };
    let mib = |bytes: i64| bytes as f64 / f64::from(1 << 20);

    send_wave(0);
    let before = bytes_at_rest(&cluster, &master);
    (1..=WAVES).for_each(send_wave);
    let after = bytes_at_rest(&cluster, &master);
    let (keys, peak) = (each * WAVES, heap::samples(&cluster).into_iter().max().unwrap_or(0));
    let left = (after - before) as f64 / f64::from(keys);
    table("Keys gone idle | Before, MiB | Peak, MiB | After, MiB | Left, bytes a key");
    let [before, peak, after] = [before, peak, after].map(mib);
    println!("| {keys} | {before:.1} | {peak:.1} | {after:.1} | {left:.2} |");
}

/// The least that is live while nothing happens, which leaves out a snapshot that is being written.
fn bytes_at_rest(cluster: &Cluster, master: &Node) -> i64 {
    let latest = v1::ListRunsRequest { limit: 1, ..<_>::default() };
    eventually("history to catch up", 5 * PATIENCE, || {
        call(master, async |client| Ok(client.api().list_runs(latest.clone()).await.is_ok()))
    });
    let earlier = heap::samples(cluster).len();
    sleep(REST);
    heap::samples(cluster).into_iter().skip(earlier).min().expect("a sample")
}
