//! From the released programs to direct workers, one process at a time.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};

use duely_harness::{Cluster, Node, PATIENCE, Process, binary, cached, eventually, output};
use serde_json::json;

use super::sample::{Held, assert_works, masters, sample};
use crate::older_masters::list_as_first_release;
use crate::ticks::{HELD, Ticks, WORKER};
use crate::work::Work;

const DECLARED: (&str, &str) = ("SAMPLE_JOB", r#"{"name": "declared"}"#);

#[test]
fn a_direct_worker_waits_until_no_older_master_is_listed() {
    let cluster = Cluster::new();
    let [leader, old] = masters(&cluster);
    // Its key is put with no lease, so it is listed until the key is deleted.
    let key = list_as_first_release(&cluster, "m2");
    old.kill9();
    eventually("the leader to see an older master", PATIENCE, || {
        list_as_first_release(&cluster, "m2");
        leader.post("/v1/rpc/WhoAmI", "{}").json()["format"] == 1
    });

    let worker = sample(&cluster, "w1", &[DECLARED]);
    worker.wait_log("upgrade");
    assert_eq!(cluster.duely_json(&["workers"]), json!([]));
    assert_eq!(cluster.duely_json(&["job", "list"]), json!([]));

    cluster.etcdctl(&["del", &key]).ok();
    assert_works(&cluster);
    cluster.wait_state(&cluster.run("declared", &[]), "succeeded");
}

/// A program of the last release, which `scripts/build-released.sh` has built.
fn released(cluster: &Cluster, name: &str) -> std::process::Command {
    cluster.command(cached("released").join(name))
}

fn stop(process: &Process) {
    process.term();
    assert_eq!(process.wait().code(), Some(0), "{}", process.name());
}

/// Stops a master, and starts today's on the same port and data.
fn upgrade_master(cluster: &Cluster, name: &str) -> Node {
    stop(&cluster.node(name));
    cluster.master(name, &[]).wait_ready().clone()
}

/// Submits runs of `order` with the released CLI until told to stop, and returns their number.
fn submit_orders(cluster: &Cluster, servers: &str, is_done: &AtomicBool) -> usize {
    let mut count = 0;
    while !is_done.load(Ordering::SeqCst) {
        let mut submit = released(cluster, "duely");
        submit.env("DUELY_SERVER", servers).args(["run", "order", "--in", "1s"]);
        submit.args(["--key", &count.to_string(), "--param", &format!("number={count}")]);
        output(submit, b"").ok();
        count += 1;
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    count
}

/// Sets the flag when dropped, so that a failing test ends its thread too.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::SeqCst);
    }
}

/// Checks that a new master turns a worker away while a released master lives, whichever leads.
fn assert_refuses_direct_workers(cluster: &Cluster, master: &Node, worker: &str) {
    eventually("the new master to see the released one", PATIENCE, || {
        let answer = master.post("/v1/rpc/WhoAmI", "{}").json();
        answer["format"].as_u64().is_some_and(|format| format <= 1)
    });
    let refused = sample(cluster, worker, &[DECLARED, ("DUELY_SERVER", master.address())]);
    refused.wait_log("upgrade");
    assert!(refused.is_running());
    assert_eq!(master.get("/v1/jobs/declared").status, 404);
}

/// Replaces every process. The released worker `w1` has a run under way until both masters are new.
fn upgrade(cluster: &Cluster, ticks: &Ticks, held: &str) -> [Process; 2] {
    upgrade_master(cluster, "m2");
    ticks.wait_unbroken();

    // A released master can still take over from a new one.
    for (name, heir) in [("m1", "m2"), ("m2", "m1")] {
        stop(&cluster.node(name));
        assert_eq!(cluster.leader().name(), heir);
        ticks.wait_unbroken();
        cluster.node(name).restart();
        cluster.node(name).wait_ready();
        assert_refuses_direct_workers(cluster, &cluster.node("m2"), &format!("under-{heir}"));
    }

    // This one waits until the last released master has stopped.
    let sample = sample(cluster, "sample", &[DECLARED]);
    sample.wait_log("upgrade");
    let last = cluster.node("m1");
    last.term();
    // Once it has left the list of masters, it may read the new format before it exits.
    let code = last.wait().code();
    assert!(code == Some(0) || last.log().contains("upgrade this master"), "{code:?}");
    cluster.master("m1", &[]).wait_ready();
    ticks.wait_unbroken();
    cluster.wait_row(&["workers"], json!({"name": "sample", "state": "ready"}));
    cluster.wait_state(&cluster.run("declared", &[]), "succeeded");
    cluster.release("release");
    assert_eq!(cluster.wait_state(held, "succeeded")["attempt_count"], 1);

    stop(&cluster.node("w1"));
    cluster.worker("w1", WORKER).wait_ready();
    ticks.wait_unbroken();
    stop(&cluster.node("w2"));
    let mut direct = cluster.command(binary("duely-worker"));
    direct.args(["--name", "direct", "--server", &cluster.servers()]).args(WORKER);
    let direct = Process::spawn("direct", direct, cluster.dir());
    cluster.wait_row(&["workers"], json!({"name": "direct", "state": "ready"}));
    ticks.wait_unbroken();
    [sample, direct]
}

#[test]
#[ignore = "builds the last release: make test-long"]
fn a_live_cluster_of_the_released_programs_upgrades_with_nothing_lost() {
    let cluster = Cluster::new();
    for name in ["m1", "m2"] {
        cluster.master_from(released(&cluster, "duely-master"), name, &[]).wait_ready();
        assert_eq!(cluster.leader().name(), "m1");
    }
    cluster.worker_from(released(&cluster, "duely-worker"), "w1", WORKER);
    cluster.jobs(&format!(
        "
- {{name: held, lock: ledger, run: {{shell: '{HELD}'}}}}
- {{name: order, run: {{shell: 'echo $DUELY_PARAMS >> orders'}}}}
- {{name: paused, schedule: {{every: 1s}}, run: {{handler: noop}}}}
"
    ));
    cluster.duely(&["job", "pause", "paused"]).ok();
    let finished = cluster.run("order", &["--param", "number=early", "--key", "early"]);
    cluster.wait_state(&finished, "succeeded");
    let later = cluster.run("order", &["--in", "1d"]);
    let held = cluster.run("held", &[]);
    cluster.wait_lines("out", 1);
    cluster.worker_from(released(&cluster, "duely-worker"), "w2", WORKER);
    let ticks = Ticks::apply(&cluster, 10, 500);
    ticks.wait_unbroken();

    let (servers, is_done) = (cluster.servers(), AtomicBool::new(false));
    let (_workers, orders) = std::thread::scope(|scope| {
        let orders = scope.spawn(|| submit_orders(&cluster, &servers, &is_done));
        let done = SetOnDrop(&is_done);
        let workers = upgrade(&cluster, &ticks, &held);
        drop(done);
        (workers, orders.join().unwrap())
    });

    // Both masters read what the direct workers have added to the journal.
    let handlers = Held::of_each_kind(&cluster);
    cluster.fail_over();
    ticks.wait_unbroken();
    handlers.iter().for_each(Held::finish_undisturbed);

    cluster.wait_runs("order", "succeeded", orders + 1);
    let lines = cluster.lines("orders");
    assert_eq!((lines.len(), BTreeSet::from_iter(&lines).len()), (orders + 1, orders + 1));
    assert_eq!(cluster.lines("out"), ["start 1 w1", "end"]);
    assert_eq!(cluster.run("order", &["--key", "early"]), finished);
    cluster.wait_state(&finished, "succeeded");
    cluster.wait_state(&later, "scheduled");
    cluster.wait_why("paused", "paused");
}
