//! The HPA's formula, applied to real metrics, starting and stopping real workers.

use std::collections::BTreeSet;

use duely_harness::{Cluster, Node, PATIENCE, eventually};

const TASKS: usize = 600;
const SLOTS: &str = "4";
/// The chart's target, and a smaller range than its 3 to 20.
const LAG_TARGET: f64 = 100.0;
const REPLICAS: (usize, usize) = (2, 6);

struct Autoscaler<'a> {
    cluster: &'a Cluster,
    master: Node,
    workers: Vec<Node>,
    stopped: Vec<Node>,
}

impl Autoscaler<'_> {
    fn lag(&self) -> f64 {
        self.workers.iter().map(|worker| worker.metric("kafka_consumer_lag").unwrap()).sum()
    }

    /// The replicas that each metric asks for: ceil(replicas × average ÷ target), unless the ratio is
    /// within a tenth of 1.
    fn wishes(&self) -> [usize; 2] {
        let replicas = self.workers.len() as f64;
        let demand = self.master.metric("duely_queue_demand").unwrap();
        [self.lag() / replicas / LAG_TARGET, demand / replicas].map(|ratio| {
            (if (ratio - 1.0).abs() <= 0.1 { replicas } else { (replicas * ratio).ceil() }) as usize
        })
    }

    fn scale(&mut self, replicas: usize) -> usize {
        let replicas = replicas.clamp(REPLICAS.0, REPLICAS.1);
        while self.workers.len() < replicas {
            let name = format!("w{}", self.workers.len() + self.stopped.len());
            self.workers.push(
                self.cluster
                    .worker(&name, &["--allow-shell", "--slots", SLOTS, "--drain-timeout", "5m"]),
            );
        }
        for worker in self.workers.split_off(replicas) {
            worker.term();
            self.stopped.push(worker);
        }
        replicas
    }

    fn step(&mut self) -> usize {
        self.scale(self.wishes().into_iter().max().unwrap_or(0))
    }

    /// Waits until the workers' own shares add up to `expected`, and Kafka's tool says the same.
    fn agree_on_lag(&self, expected: usize) {
        eventually("the same lag from the workers and from Kafka", 2 * PATIENCE, || {
            let ours = self.lag() as usize;
            let group = self.cluster.topic("dispatch.default.default");
            let theirs = (ours == expected)
                .then(|| self.cluster.kafka().group_lag(&group).into_values().sum::<Option<u64>>());
            if theirs == Some(Some(expected as u64)) {
                Ok(())
            } else {
                Err(format!("{ours} and {theirs:?}"))
            }
        });
    }
}

#[test]
fn a_burst_scales_up_drains_and_scales_down_and_each_task_runs_once() {
    let cluster = Cluster::new();
    let master = cluster.master("m1", &[]);
    let mut scaler =
        Autoscaler { cluster: &cluster, master, workers: Vec::new(), stopped: Vec::new() };
    scaler.scale(0);
    cluster.apply(&format!(
        "- {{name: burst, mode: sharded, shards: {TASKS}, run: {{shell: 'echo $DUELY_SHARD >> out; until [ -e go ]; do sleep 0.5; done'}}}}
- {{name: long, mode: sharded, shards: 24, run: {{shell: 'echo $DUELY_SHARD >> long; until [ -e done ]; do sleep 0.5; done'}}}}"
    ));
    scaler.workers.iter().for_each(|worker| _ = worker.wait_ready());
    assert_eq!(scaler.step(), REPLICAS.0);

    let burst = cluster.run("burst", &[]);
    cluster.wait_lines("out", 8);
    scaler.agree_on_lag(TASKS - 8);
    assert_eq!(scaler.wishes()[0], 6, "lag alone asks for ceil(592 / 100)");
    assert_eq!(scaler.step(), REPLICAS.1);
    cluster.wait_lines("out", 24);
    scaler.agree_on_lag(TASKS - 24);
    cluster.write("go", "");
    cluster.wait_state(&burst, "succeeded");

    // Every slot is busy and nothing waits: lag would scale the workers away, and demand keeps them.
    let long = cluster.run("long", &[]);
    cluster.wait_lines("long", 24);
    scaler.agree_on_lag(0);
    assert_eq!((scaler.wishes(), scaler.step()), ([0, 6], 6));
    cluster.write("done", "");
    cluster.wait_state(&long, "succeeded");
    assert_eq!(scaler.step(), REPLICAS.0);
    assert!(scaler.stopped.iter().all(|worker| worker.wait().success()));

    for (file, tasks) in [("out", TASKS), ("long", 24)] {
        let lines = cluster.lines(file);
        assert_eq!((lines.len(), BTreeSet::from_iter(&lines).len()), (tasks, tasks));
    }
}
