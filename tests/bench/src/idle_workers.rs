//! What idle direct workers cost their master and etcd, and what they do to other runs.

use std::thread::sleep;
use std::time::{Duration, Instant};

use duely_harness::{Cluster, Node, PATIENCE, Process, binary, eventually};

use crate::cost::service;
use crate::rig::bench;
use crate::swarm::Swarm;
use crate::table;
use crate::usage::{cpu_us, peak_mib};

const WORKERS: u64 = 2_000;
const RECONNECTING: u64 = 1_000;
const SPAN: Duration = Duration::from_secs(20);
const RUNS_A_SECOND: u32 = 100;

pub fn hold() {
    let cluster = Cluster::new();
    let master = cluster.master("m1", &[]);
    master.wait_ready();
    let mut working = cluster.command(binary("duely-worker"));
    working.args(["--server", master.address()]);
    let _working = Process::spawn("w1", working, cluster.dir());
    bench(&cluster, 200, RUNS_A_SECOND, &[]);

    table(
        "Idle workers | Master, % of a core | etcd, % | Kafka, % | Master's peak MiB | p50 ms | \
         p99 ms | Streams broken",
    );
    let mut swarm = Swarm::new(master.address());
    for size in [0, WORKERS / 10, WORKERS] {
        swarm.grow_to(size);
        wait_for_workers(&cluster, size);
        let before = swarm.welcomes();
        let [of_master, etcd, kafka] = shares_of_a_core(&master);
        let (peak, late) = (peak_mib(master.pid()), lateness(&cluster));
        let broken = swarm.welcomes() - before;
        println!(
            "| {size} | {of_master:.1} | {etcd:.1} | {kafka:.1} | {peak:.0} | {late} | {broken} |"
        );
    }

    table("Reconnecting at once | All welcomed after, ms | p50 ms | p99 ms");
    std::thread::scope(|scope| {
        let late = scope.spawn(|| lateness(&cluster));
        // This falls within the runs that count, which leave out the first quarter.
        sleep(SPAN * 2 / 3);
        let (before, began) = (swarm.welcomes(), Instant::now());
        swarm.reconnect(RECONNECTING);
        while swarm.welcomes() < before + RECONNECTING {
            assert!(began.elapsed() < PATIENCE, "the workers were not welcomed again");
            sleep(Duration::from_millis(2));
        }
        let took = began.elapsed().as_millis();
        println!("| {RECONNECTING} | {took} | {} |", late.join().expect("the lateness"));
    });
}

/// Waits until the leader has the idle workers beside the working one, and has settled.
fn wait_for_workers(cluster: &Cluster, idle: u64) {
    eventually(&format!("{idle} idle workers"), PATIENCE, || {
        let workers = cluster.duely(&["status", "-o", "json"]).json()["workers"].clone();
        if workers == idle + 1 { Ok(()) } else { Err(workers) }
    });
    sleep(Duration::from_secs(3));
}

/// The CPU of the master, etcd and Kafka while no job runs, in percent.
fn shares_of_a_core(master: &Node) -> [f64; 3] {
    let before = [master.pid(), service("etcd"), service("kafka")].map(|pid| (pid, cpu_us(pid)));
    sleep(SPAN);
    before.map(|(pid, before)| (cpu_us(pid) - before) / SPAN.as_micros() as f64 * 100.0)
}

/// Two cells, for a light load on the working worker.
fn lateness(cluster: &Cluster) -> String {
    let runs = RUNS_A_SECOND * SPAN.as_secs() as u32;
    let figures = bench(cluster, runs, RUNS_A_SECOND, &["--lead", "2s"]);
    format!("{:.2} | {:.2}", figures.get("p50_ms"), figures.get("p99_ms"))
}
