//! Trends across a failover and a restart, and the wait for a CPU.

use std::time::Duration;

use duely_harness::{Cluster, PATIENCE, Process, binary, eventually};
use serde_json::Value;

const JOBS: &str = "
jobs:
  - {name: nap, run: {shell: sleep 0.3}}
  - {name: broken, run: {shell: exit 3}}
  - {name: nothing, run: {handler: noop}}";

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

#[test]
fn trends_outlast_a_failover_and_a_restart_with_an_empty_disk() {
    let cluster = Cluster::new();
    let first = cluster.master("m1", &[]);
    cluster.worker("w1", &["--allow-shell", "--slots", "2"]);
    cluster.apply(JOBS);
    let second = cluster.master("m2", &[]);
    for (job, state) in [("nap", "succeeded"), ("nap", "succeeded"), ("broken", "failed")] {
        cluster.wait_state(&cluster.run(job, &[]), state);
    }
    let figures = || {
        eventually("all three attempts", PATIENCE, || {
            let all = cluster.try_json(&["trends", "--window", "7d"])?;
            let rows = all["rows"].as_array().unwrap().iter();
            let fields = ["name", "succeeded", "failed", "lateness", "duration"];
            let mut rows = Vec::from_iter(rows.map(|row| fields.map(|field| row[field].clone())));
            rows.sort_by_key(|row| row[0].to_string());
            (all["total"]["lateness"]["count"] == 3).then_some(rows).ok_or(all.to_string())
        })
    };
    let before = figures();
    let [[_, _, failed, ..], [name, succeeded, _, _, took]] = &before[..] else { panic!() };
    assert!(name == "nap" && succeeded == 2 && failed == 1 && number(&took["p50_ms"]) > 290.0);

    first.term();
    first.wait();
    assert_eq!(figures(), before);
    second.term();
    second.wait();
    std::fs::remove_dir_all(cluster.data_dir("m1")).unwrap();
    cluster.master("m1", &[]);
    assert_eq!(figures(), before);

    let worker = &cluster.duely_json(&["trends", "--by", "worker"])["rows"][0];
    assert!(worker["name"] == "w1" && number(&worker["load"]) > 0.0, "{worker}");
    let text = cluster.duely(&["trends", "--job", "nap", "--window", "2h"]).ok();
    assert!(text.starts_with("2 attempts of job \"nap\" ended since") && text.contains("5m FROM"));
    let refusal = cluster.duely(&["latency", "--window", "2h"]).fails(1);
    assert!(refusal.contains("`duely trends --by queue --window 2h`"), "{refusal}");
}

/// The last of the CPUs that this process may use.
fn one_cpu() -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let list = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap();
    list.trim().rsplit([',', '-']).next().unwrap().into()
}

#[test]
fn a_start_beside_busy_loops_shows_its_wait_for_a_cpu_in_the_first_format() {
    let cluster = Cluster::new();
    let (master, cpu) = (cluster.master("m1", &[]), one_cpu());
    let pinned = || {
        let mut command = cluster.command("taskset");
        command.args(["-c", &cpu]);
        command
    };
    let mut worker = pinned();
    worker.arg(binary("duely-worker"));
    cluster.worker_from(worker, "w1", &["--allow-shell"]);
    // A split's items come over the link, so the leader cannot tell the wait of a map task.
    let fan =
        "name: fan, mode: map, run: {shell: '[ $DUELY_PHASE = map ] || seq 8 > $DUELY_ITEMS_FILE'}";
    cluster.apply(&format!("{{{fan}}}"));
    cluster.wait_state(&cluster.run("fan", &[]), "succeeded");
    let loops = ["a", "b", "c"].map(|name| {
        let mut command = pinned();
        command.args(["sh", "-c", "while kill -0 $PPID; do :; done"]);
        Process::spawn(name, command, cluster.dir())
    });
    // Any one start can be lucky.
    eventually("a wait that the first format has no field for", PATIENCE, || {
        let run = cluster.wait_state(&cluster.run("fan", &[]), "succeeded");
        assert!(run["attempts"].as_array().unwrap().iter().all(|it| it["cpu_wait_ms"].is_null()));
        cluster.duely_json(&["latency"])["total"]["cpu"]["max_ms"].as_f64() >= Some(1.0)
    });
    // A label raises the format.
    cluster.apply(&format!("{{{fan}, labels: {{team: a}}}}"));
    let run = eventually("a process that had to wait", PATIENCE, || {
        let run = cluster.wait_state(&cluster.run("fan", &[]), "succeeded");
        let has_waited = |it: &Value| {
            it["task"].as_str().unwrap().starts_with("map") && !it["cpu_wait_ms"].is_null()
        };
        let waited = run["attempts"].as_array().unwrap().iter().any(has_waited);
        waited.then(|| run["id"].as_str().unwrap().to_owned()).ok_or(run.to_string())
    });
    loops.iter().for_each(Process::kill9);
    assert!(cluster.duely(&["show", &run]).ok().contains("(CPU)"));
    let total = &cluster.duely_json(&["latency"])["total"];
    let [cpu, queue] = ["cpu", "queue"].map(|segment| number(&total[segment]["max_ms"]));
    assert!((1.0..=queue).contains(&cpu), "{total}");
    let sum = master.metric(r#"duely_cpu_wait_seconds_sum{namespace="default",queue="default"}"#);
    assert!(sum.unwrap() >= 0.001);
}

#[test]
fn a_direct_worker_that_is_kept_off_the_cpu_makes_that_the_dominant_segment() {
    let cluster = Cluster::new();
    cluster.master("m1", &[]).wait_ready();
    let worker = cluster.direct_worker_from(cluster.command(binary("duely-worker")), "w1", &[]);
    cluster.apply(JOBS);
    cluster.wait_state(&cluster.run("nothing", &[]), "succeeded");
    // On a slow machine the other segments are long too, but this one grows with each round.
    let run = eventually("cpu to dominate", PATIENCE, || {
        worker.stop();
        let run = cluster.run("nothing", &[]);
        std::thread::sleep(Duration::from_millis(700));
        worker.cont();
        let waited = !cluster.wait_state(&run, "succeeded")["attempts"][0]["cpu_wait_ms"].is_null();
        let total = &cluster.duely_json(&["latency"])["total"];
        (waited && total["dominant"] == "cpu").then_some(run).ok_or(total.to_string())
    });
    assert!(cluster.duely(&["show", &run]).ok().contains(" for a CPU"));
    assert!(cluster.duely(&["latency"]).ok().contains("The segment that dominates is cpu"));
}
