//! Large states, and how cost grows with size.

use std::thread::sleep;
use std::time::{Duration, Instant};

use duely_harness::{PATIENCE, eventually, now_ms};

use crate::rig::{Rig, bench};
use crate::table;
use crate::usage::peak_mib;

const HOUR_MS: i64 = 3_600_000;

pub fn loaded(top_of_hour: bool) {
    table("The leader holds | Peak MiB | Snapshots meanwhile | p50 ms | p99 ms | ÷ empty");
    type Fill = fn(&Rig);
    let cases: [(&str, Fill); 3] = [
        ("nothing", |_| {}),
        ("1,000,000 cron jobs", |rig| rig.add_cron_jobs(1_000_000)),
        ("10,000,000 pending runs", |rig| rig.add_pending_runs(10_000_000)),
    ];
    let mut empty = None;
    for (name, fill) in cases {
        let rig = Rig::start(&["--snapshot-interval", "40s"], &[]);
        fill(&rig);
        // The next snapshot then falls within the runs that count.
        let before = snapshots(&rig);
        eventually("a snapshot", 2 * PATIENCE, || {
            sleep(Duration::from_millis(500));
            snapshots(&rig) > before
        });
        measure(&rig, name, &mut empty);
    }
    // An hour has one top, so one leader holds both.
    if top_of_hour {
        let rig = Rig::start(&[], &[]);
        cases.iter().for_each(|(_, fill)| fill(&rig));
        sleep(Duration::from_millis((-now_ms() - 40_000).rem_euclid(HOUR_MS).unsigned_abs()));
        measure(&rig, "both, across the top of the hour", &mut empty);
    }
}

fn snapshots(rig: &Rig) -> f64 {
    rig.master.metric("duely_snapshots_total").unwrap_or(0.0)
}

/// A minute at 1,000 runs a second.
fn measure(rig: &Rig, name: &str, empty: &mut Option<f64>) {
    let before = snapshots(rig);
    let figures = bench(&rig.cluster, 60_000, 1_000, &["--lead", "2s"]);
    let (p50, p99) = (figures.get("p50_ms"), figures.get("p99_ms"));
    let (peak, written) = (peak_mib(rig.master.pid()), snapshots(rig) - before);
    let ratio = p99 / *empty.get_or_insert(p99);
    println!("| {name} | {peak:.0} | {written} | {p50:.2} | {p99:.2} | {ratio:.2} |");
}

fn timed(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64()
}

fn map(rig: &Rig, items: u32) -> f64 {
    rig.cluster.apply(&format!(
        "{{name: map, mode: map_reduce, map: {{batch: 1000}}, run: {{shell: '\
         case $DUELY_PHASE in split) seq {items} > $DUELY_ITEMS_FILE ;; \
         map) cp $DUELY_INPUT_FILE $DUELY_RESULT_FILE ;; \
         reduce) [ $(wc -l < $DUELY_INPUT_FILE) = {items} ] ;; esac'}}}}"
    ));
    timed(|| drop(rig.cluster.duely(&["run", "map", "--wait"]).ok()))
}

/// The time must grow no faster than the items, and the memory hardly at all.
pub fn large_map(items: u32) {
    table("Map items | Seconds | ÷ first row | Target | Master's peak MiB | Worker's peak MiB");
    let mut first = None;
    for (items, target) in [(items / 10, ""), (items, "12")] {
        let rig = Rig::start(&[], &["--allow-shell"]);
        let time = map(&rig, items);
        let ratio = time / *first.get_or_insert(time);
        let [master, worker] = [&rig.master, &rig.worker].map(|node| peak_mib(node.pid()));
        println!("| {items} | {time:.2} | {ratio:.1} | {target} | {master:.0} | {worker:.0} |");
    }
}

pub fn growth() {
    table("Work | 100,000: s | 1,000,000: s | Ratio | 100,000: MiB | 1,000,000: MiB | Ratio");
    type Work = fn(&Rig, u32) -> f64;
    let cases: [(&str, Work); 3] = [
        ("Runs due at once", |rig, runs| rig.bench(runs, 0).get("last_start_ms") / 1000.0),
        ("Jobs applied", |rig, jobs| timed(|| rig.add_cron_jobs(jobs))),
        ("Map items", map),
    ];
    for (name, work) in cases {
        let [(time, memory), (more_time, more_memory)] = [100_000, 1_000_000].map(|size| {
            let rig = Rig::start(&[], &["--allow-shell"]);
            (work(&rig, size), peak_mib(rig.master.pid()))
        });
        println!(
            "| {name} | {time:.2} | {more_time:.2} | {:.1} | {memory:.0} | {more_memory:.0} | {:.1} |",
            more_time / time,
            more_memory / memory
        );
    }
}
