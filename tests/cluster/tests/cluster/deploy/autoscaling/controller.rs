//! The installed chart, scaled by the real HPA controller.

use std::cell::RefCell;
use std::fs::File;
use std::time::Instant;

use duely_harness::{Cluster, PATIENCE, eventually, output, shared_etcd, shared_kafka};
use serde_json::{Value, json};

use super::monitoring::Monitoring;
use crate::kubernetes::{Kubernetes, list, text};

const ADMIN: &str = "an-admin-token-of-the-test-alone";
const POOL: &str = "duely-worker-default";
const SLOTS: usize = 4;
/// Less than the slots, so that a backlog's lag asks for more workers than its demand does.
const LAG_TARGET: usize = 2;
const BURST: usize = 400;
const LONG: usize = 6 * SLOTS;

struct Release<'a> {
    cluster: &'a Cluster,
    kubernetes: &'a Kubernetes,
    began: Instant,
    /// The replicas that were wanted, and that were ready, at each change.
    history: RefCell<Vec<[u64; 2]>>,
}

impl<'a> Release<'a> {
    /// Follows the manual, with these settings for the one pool.
    fn install(cluster: &'a Cluster, kubernetes: &'a Kubernetes, pool: Value) -> Release<'a> {
        let secret = |name: &str, token: &str| {
            let token = format!("--from-literal=token={token}");
            kubernetes.kubectl(&["create", "secret", "generic", name, &token], "").ok()
        };
        secret("duely-admin", ADMIN);
        let values = json!({
            "cluster": cluster.name(),
            "etcd": {"urls": [shared_etcd()]},
            "kafka": {"brokers": [shared_kafka()]},
            "workerDefaults": {"allowShell": true, "slots": SLOTS, "drainTimeoutSeconds": 570},
            "autoscaling": {"scaleDownStabilizationSeconds": 15, "hpa": {"scaleToZero": pool["minReplicas"] == 0}},
            "workers": {"default": pool},
            "serviceMonitor": {"interval": "3s"},
        });
        let mut helm = kubernetes.command("helm");
        helm.args(["install", "duely", "deploy/helm/duely", "--namespace=duely", "--values=-"]);
        output(helm, values.to_string().as_bytes()).ok();

        let master = kubernetes.wait_pod("duely", "of a master to be ready", |pod| {
            let container = &pod["status"]["containerStatuses"][0];
            container["name"] == "master" && container["ready"] == true
        });
        cluster.set_env("DUELY_SERVER", &format!("{}:7420", text(&master["status"]["podIP"])));
        cluster.set_env("DUELY_TOKEN", ADMIN);
        let release =
            Release { cluster, kubernetes, began: Instant::now(), history: Default::default() };
        secret(
            "duely-worker",
            text(&release.duely(&["token", "create", "pods", "--role", "worker"])["secret"]),
        );
        release
    }

    fn duely(&self, args: &[&str]) -> Value {
        let mut command = self.cluster.command(duely_harness::binary("duely"));
        command.args(args).args(["-o", "json"]);
        serde_json::from_str(&output(command, b"").ok()).unwrap()
    }

    fn apply(&self, job: &Value) {
        self.duely(&["apply", "-f", &self.cluster.write("job.yaml", job.to_string())]);
    }

    /// Starts tasks that note their start and their end, and do not end until the file is dropped.
    fn hold(&self, job: &str, tasks: usize) -> (String, File) {
        let gate = self.cluster.write(job, "");
        let lock = File::open(&gate).unwrap();
        lock.lock().unwrap();
        let shell = format!(
            "echo $DUELY_SHARD >> {gate}.starts; flock -s {gate} echo $DUELY_SHARD >> {gate}.ends"
        );
        let file =
            json!({"name": job, "mode": "sharded", "shards": tasks, "run": {"shell": shell}});
        self.apply(&file);
        (self.duely(&["run", job])["id"].to_string().replace('"', ""), lock)
    }

    fn scaler(&self) -> Value {
        let path = format!("/apis/autoscaling/v2/namespaces/duely/horizontalpodautoscalers/{POOL}");
        self.kubernetes.get(&path)["status"].take()
    }

    /// Waits until the check passes on the replicas that are wanted and ready, and prints each change.
    #[track_caller]
    fn wait(&self, what: &str, check: impl Fn([u64; 2]) -> bool) {
        eventually(what, 5 * PATIENCE, || {
            let pool =
                self.kubernetes.get(&format!("/apis/apps/v1/namespaces/duely/deployments/{POOL}"));
            let now = [&pool["spec"]["replicas"], &pool["status"]["readyReplicas"]];
            let (now, scaler) = (now.map(|count| count.as_u64().unwrap_or(0)), self.scaler());
            if self.history.borrow().last() != Some(&now) {
                let (time, [lag, demand]) = (self.began.elapsed().as_secs(), averages(&scaler));
                println!(
                    "{time:>4} s: {now:?} wanted and ready; lag {lag} and demand {demand} for each"
                );
                self.history.borrow_mut().push(now);
            }
            if check(now) { Ok(()) } else { Err(format!("{now:?} wanted and ready; {scaler}")) }
        });
    }

    fn count(&self, file: &str) -> usize {
        self.cluster.lines(file).len()
    }

    fn each_ran_once(&self, job: &str, run: &str, tasks: usize) {
        self.wait("the run's end", |_| self.duely(&["show", run])["state"] == "succeeded");
        for file in ["starts", "ends"] {
            let lines = self.cluster.lines(&format!("{job}.{file}"));
            let mut shards: Vec<usize> = lines.iter().map(|it| it.parse().unwrap()).collect();
            shards.sort();
            assert_eq!(shards, Vec::from_iter(0..tasks), "the {file} of {job}");
        }
    }
}

/// The lag and the demand for each worker, as the HPA last read them.
fn averages(scaler: &Value) -> [&str; 2] {
    ["pods", "external"].map(|kind| {
        let mut metrics = list(&scaler["currentMetrics"]).iter();
        metrics.find_map(|it| it[kind]["current"]["averageValue"].as_str()).unwrap_or("unknown")
    })
}

#[test]
#[ignore = "slow: make test-long"]
fn lag_raises_the_workers_from_3_to_20_and_they_drain_with_nothing_lost() {
    let cluster = &Cluster::new();
    let kubernetes = &Kubernetes::start(cluster);
    let release = Release::install(cluster, kubernetes, json!({"lagTarget": LAG_TARGET}));
    let _monitoring = Monitoring::start(cluster, kubernetes);
    release
        .wait("3 idle workers", |now| now == [3, 3] && averages(&release.scaler()) == ["0", "0"]);

    let (burst, gate) = release.hold("burst", BURST);
    release.wait("20 busy workers", |now| {
        now == [20, 20] && release.count("burst.starts") == 20 * SLOTS
    });
    let lag = ((BURST - 20 * SLOTS) / 20).to_string();
    release.wait("the HPA to see the true lag", |_| averages(&release.scaler())[0] == lag);
    let events =
        kubernetes.get("/api/v1/namespaces/duely/events?fieldSelector=reason=SuccessfulRescale");
    let reasons: Vec<_> = list(&events["items"]).iter().map(|it| text(&it["message"])).collect();
    println!("{reasons:#?}");
    assert!(reasons.iter().any(|it| it.contains("kafka_consumer_lag above target")));

    // These show no lag once they run. Demand keeps enough workers for them, and the others that
    // have one finish it before they go.
    let (long, long_gate) = release.hold("long", LONG);
    drop(gate);
    release.wait("the backlog to go", |_| {
        release.count("burst.ends") >= BURST && release.count("long.starts") >= LONG
    });
    release.wait("6 workers", |now| now == [6, 6] && averages(&release.scaler()) == ["0", "1"]);
    let pods = kubernetes.pods("duely");
    let draining = pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_string());
    println!("{} more are draining", draining.count());
    drop(long_gate);
    release.wait("3 workers and 2 masters", |now| {
        now == [3, 3] && kubernetes.pods("duely").len() == 5
    });

    release.each_ran_once("burst", &burst, BURST);
    release.each_ran_once("long", &long, LONG);
}

#[test]
#[ignore = "slow: make test-long"]
fn demand_raises_direct_workers_from_zero_and_they_go_again() {
    let cluster = &Cluster::new();
    let kubernetes = &Kubernetes::start(cluster);
    let release = Release::install(cluster, kubernetes, json!({"direct": true, "minReplicas": 0}));
    let _monitoring = Monitoring::start(cluster, kubernetes);
    let none = |now| now == [0, 0] && kubernetes.pods("duely").len() == 2;
    release.apply(&json!({"name": "idle", "run": {"shell": "true"}}));
    release.wait("no worker", none);
    let (run, gate) = release.hold("few", 3 * SLOTS);
    release.wait("3 busy workers", |now| now == [3, 3] && release.count("few.starts") == 3 * SLOTS);
    drop(gate);
    release.wait("no worker again", none);
    release.each_ran_once("few", &run, 3 * SLOTS);
}
