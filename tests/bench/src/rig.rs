//! One master and one worker, and `duely bench` against them.

use duely_client::{Client, v1};
use duely_harness::{Cluster, Node, daily_jobs};
use duely_proto::NOOP_HANDLER;

/// A slot is taken from its claim on, which for a run that is decided ahead is some 40 ms before
/// it starts. River gets as many.
pub const SLOTS: &[&str] = &["--slots", "2000"];

/// How many runs a new rig has had.
pub const FIRST_RUNS: u32 = 2_000;

pub struct Rig {
    pub master: Node,
    pub worker: Node,
    pub cluster: Cluster,
}

/// What `duely bench` found.
pub struct Figures(serde_json::Value);

impl Figures {
    pub fn get(&self, name: &str) -> f64 {
        self.0[name].as_f64().unwrap_or_else(|| panic!("no {name} in {}", self.0))
    }
}

/// It fails if a run never started or started twice. A rate of 0 makes all due at one instant.
pub fn bench(cluster: &Cluster, runs: u32, rate: u32, extra: &[&str]) -> Figures {
    let load = ["bench", "--runs", &runs.to_string(), "--rate", &rate.to_string()];
    Figures(cluster.duely_json(&[&load[..], extra].concat()))
}

/// Makes calls to a master's API.
pub fn call<T>(master: &Node, calls: impl AsyncFnOnce(Client) -> duely_client::Result<T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let connected = async { calls(Client::builder([master.address()]).build()?).await };
    runtime.expect("a runtime").block_on(connected).expect("the master's answer")
}

impl Rig {
    pub fn start(master: &[&str], worker: &[&str]) -> Rig {
        let cluster = Cluster::new();
        let master = cluster.master("m1", master);
        let worker = cluster.worker("w1", &[SLOTS, worker].concat());
        master.wait_ready();
        worker.wait_ready();
        // The worker has its Kafka partitions once this has gone through.
        bench(&cluster, FIRST_RUNS, 1_000, &[]);
        Rig { master, worker, cluster }
    }

    pub fn warm_up(&self) {
        self.bench(100_000, 5_000);
    }

    pub fn bench(&self, runs: u32, rate: u32) -> Figures {
        bench(&self.cluster, runs, rate, &[])
    }

    /// Makes calls to the API.
    pub fn call<T>(&self, calls: impl AsyncFnOnce(Client) -> duely_client::Result<T>) -> T {
        call(&self.master, calls)
    }

    pub fn add_cron_jobs(&self, count: u32) {
        self.call(async |client| {
            for request in daily_jobs(count, NOOP_HANDLER) {
                client.api().apply(request).await?;
            }
            Ok(())
        });
    }

    /// Adds runs of the job `later`, each with a parameter, due from two hours to a day ahead.
    pub fn add_pending_runs(&self, count: u32) {
        self.cluster.apply("{name: later, run: {handler: noop}}");
        self.call(async |client| {
            for first in (0..count).step_by(5_000) {
                let runs = (first..count.min(first + 5_000)).map(pending_run).collect();
                client.api().submit(v1::SubmitRequest { runs, ..<_>::default() }).await?;
            }
            Ok(())
        });
    }
}

pub fn pending_run(number: u32) -> v1::Submission {
    let delay = (7_200 + i64::from(number % 79_200)) * duely_proto::time::SECOND;
    v1::Submission {
        job: "later".into(),
        params: [("order".into(), number.to_string())].into(),
        when: Some(v1::submission::When::Delay(duely_proto::time::duration(delay))),
        ..<_>::default()
    }
}
