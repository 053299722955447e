//! Lateness and the round trip on three brokers with replication 3, beside one broker.

use std::time::Instant;

use duely_client::NewRun;
use duely_harness::{Cluster, Kafka, KafkaOptions, shared_etcd};
use serde_json::Value;

use crate::handlers::Handler;
use crate::lateness::{Load, Site, percentile};
use crate::rig::call;
use crate::table;

const RATE: u32 = 1_000;
const CALLS: usize = 1_000;
/// Each broker's JVM compiles what a commit runs through meanwhile.
const WARM_UP_CALLS: usize = 3_000;
/// Those of `scripts/services.sh`, in place of the harness's, which are chosen for a quick start.
const JAVA_FLAGS: &str = "-XX:TieredStopAtLevel=4 -XX:-UseSerialGC -XX:+UseG1GC \
    -XX:MaxGCPauseMillis=20 -Xms512m -Xmx1g";

pub fn compare(handlers: &[Handler], seconds: u32) {
    table(
        "Brokers and replicas | Handler | Lateness: p50 ms | p99 ms | Round trip: p50 ms | p99 ms",
    );
    for nodes in [1, 3] {
        let java_flags = JAVA_FLAGS.split(' ').map(String::from).collect();
        let kafka = Kafka::with(KafkaOptions { nodes, java_flags, ..<_>::default() });
        for (number, handler) in handlers.iter().enumerate() {
            let cluster = Cluster::on(&shared_etcd(), &kafka.brokers());
            let mut site = Site::start(cluster, &["--replication", &nodes.to_string()], *handler);
            if number == 0 {
                round_trips(&mut site, WARM_UP_CALLS);
                site.measure(Load::plain(10 * RATE, RATE));
            }
            round_trips(&mut site, CALLS / 4);
            let trips = round_trips(&mut site, CALLS);
            let late = site.measure(Load::plain(RATE * seconds, RATE));
            let figures = [late.p50, late.p99, percentile(&trips, 50), percentile(&trips, 99)];
            let cells = figures.map(|ms| format!("{ms:.2}")).join(" | ");
            println!("| {nodes} | {} | {cells} |", handler.title());
        }
    }
}

/// From submitting a run to having its result, one call after another: sorted, in microseconds.
fn round_trips(site: &mut Site, calls: usize) -> Vec<i64> {
    let job = site.add_job("");
    let mut all = call(&site.master, async |client| {
        let mut all = Vec::new();
        for _ in 0..calls {
            let began = Instant::now();
            client.call::<Value>(NewRun::of(&job)).await?;
            all.push(began.elapsed().as_micros() as i64);
        }
        Ok(all)
    });
    all.sort_unstable();
    all
}
