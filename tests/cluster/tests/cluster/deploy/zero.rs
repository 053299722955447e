//! What an autoscaler reads about a queue whose pool is at zero.

use duely_harness::{Cluster, PATIENCE, Process, binary, eventually};

use crate::work::Work;

const JOB: &str = r#"{"name": "charge", "queue": "shop"}"#;

fn start_worker(cluster: &Cluster, name: &str) -> Process {
    let mut command = cluster.command(binary("duely-sample-worker"));
    command
        .env("DUELY_SERVER", cluster.servers())
        .env("DUELY_QUEUE", "shop")
        .env("SAMPLE_JOB", JOB);
    Process::spawn(name, command, cluster.dir())
}

#[track_caller]
fn wait_demand(cluster: &Cluster, queue: &str, wanted: Option<f64>) {
    let series = format!(r#"duely_queue_demand{{namespace="default",queue="{queue}"}}"#);
    eventually(&format!("{series} to be {wanted:?}"), PATIENCE, || {
        let found = cluster.leader().metric(&series);
        if found == wanted { Ok(()) } else { Err(format!("{found:?}")) }
    });
}

#[test]
fn a_queue_with_no_worker_asks_for_one_exactly_while_it_has_work() {
    let cluster = Cluster::new();
    let masters = ["m1", "m2"].map(|name| cluster.master(name, &["--dispatch-partitions", "2"]));
    masters.iter().for_each(|master| _ = master.wait_ready());

    // Nothing names the queue yet. A 0 would take a new pool's first worker away before it declares.
    wait_demand(&cluster, "shop", None);
    let first = start_worker(&cluster, "first");
    eventually("the declared job", PATIENCE, || {
        cluster.leader().get("/v1/jobs/charge").status == 200
    });
    first.term();
    first.wait();
    cluster.wait_workers(0);

    cluster.apply("{name: all, queue: unused, mode: sharded, shards: 3, run: {handler: noop}}");
    cluster.fail_over();
    wait_demand(&cluster, "shop", Some(0.));
    wait_demand(&cluster, "unused", Some(0.));

    let run = cluster.run("charge", &[]);
    cluster.run("all", &[]);
    wait_demand(&cluster, "shop", Some(1.));
    wait_demand(&cluster, "unused", Some(1.));
    let _second = start_worker(&cluster, "second");
    cluster.wait_state(&run, "succeeded");
    wait_demand(&cluster, "shop", Some(0.));
}
