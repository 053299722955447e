//! Several leaders at once.

use std::thread::sleep;
use std::time::Duration;

use duely_harness::{Cluster, PATIENCE, eventually};

use crate::rig::{SLOTS, bench};
use crate::table;

const NAMESPACES: [&str; 4] = ["default", "a", "b", "c"];

pub fn lose_a_master() {
    let cluster = Cluster::new();
    let masters = ["m1", "m2"].map(|name| cluster.master(name, &["--partitions", "4"]));
    eventually("two leaders on each master", 2 * PATIENCE, || {
        masters.iter().all(|master| master.metric("duely_leader") == Some(2.0))
    });
    for namespace in NAMESPACES {
        if namespace != "default" {
            cluster.duely(&["namespace", "create", namespace]).ok();
        }
        cluster.worker(namespace, &[SLOTS, &["--namespace", namespace]].concat()).wait_ready();
    }
    let places = NAMESPACES.map(|namespace| {
        let status = cluster.duely(&["-n", namespace, "status", "-o", "json"]).json();
        (status["partition"].to_string(), status["leader"].as_str().unwrap_or_default().to_owned())
    });
    let dispatched = || {
        places.each_ref().map(|(partition, _)| {
            let series = format!("duely_dispatched_total{{partition=\"{partition}\"");
            masters.each_ref().map(|master| master.metric(&series).unwrap_or(0.0))
        })
    };
    // 25 runs a second in each namespace for 32 s, of which the first 8 are warm-up. Six programs and
    // the broker share the cores, which must not be what is measured.
    let load = |meanwhile: &dyn Fn()| {
        std::thread::scope(|scope| {
            let run = |name| bench(&cluster, 800, 25, &["-n", name, "--lead", "2s"]);
            let runs = NAMESPACES.map(|name| scope.spawn(move || run(name)));
            meanwhile();
            runs.map(|run| {
                let figures = run.join().expect("the runs");
                ["p50_ms", "p95_ms", "p99_ms"]
                    .map(|it| format!("{:.2}", figures.get(it)))
                    .join(", ")
            })
        })
    };
    let (calm, events) = (load(&|| {}), dispatched());
    let harmed = load(&|| {
        sleep(Duration::from_secs(15));
        masters[1].kill9();
    });
    table(
        "Partition | Leader | Events from m1 | Events from m2 | p50, p95, p99 ms | As m2 is killed",
    );
    for (at, (partition, leader)) in places.iter().enumerate() {
        let ([first, second], calm, harmed) = (events[at], &calm[at], &harmed[at]);
        println!("| {partition} | {leader} | {first} | {second} | {calm} | {harmed} |");
    }
}
