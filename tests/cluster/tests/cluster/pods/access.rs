//! A worker that cannot run pods says why, and begins once it can.

use duely_harness::{Cluster, free_port};
use serde_json::json;

use super::{ALLOW, ROLE, Site, shell};
use crate::work::{Work, text};

#[test]
fn with_no_cluster_the_worker_says_so_and_still_runs_other_jobs() {
    let cluster = Cluster::new();
    cluster.master("m1", &[]);
    cluster.apply("{name: pod, run: {pod: {image: tools}}}");
    cluster.apply("{name: other, run: {handler: noop}}");
    let run = cluster.run("pod", &[]);
    let why = cluster.wait_why(&run, "no_handler");
    assert_eq!(why["sentence"], "No worker can run pods for queue default.");

    let unbounded = cluster.worker("unbounded", &["--allow-pods"]);
    assert_eq!(unbounded.wait().code(), Some(2));
    unbounded.wait_log("--allow-pods needs --pod-namespace");

    let server = format!("http://127.0.0.1:{}", free_port());
    let config = json!({
        "current-context": "a",
        "clusters": [{"name": "a", "cluster": {"server": server}}],
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "users": [{"name": "a", "user": {}}],
    });
    cluster.set_env("KUBECONFIG", &cluster.write("kubeconfig", config.to_string()));
    let worker = cluster.worker("w1", &ALLOW);
    let fault = format!("cannot reach the Kubernetes cluster at {server}");
    worker.wait_log(&format!("the worker runs no pods: it {fault}"));
    cluster.wait_state(&cluster.run("other", &[]), "succeeded");
    let why = cluster.wait_why(&run, "no_handler");
    assert!(text(&why["sentence"]).contains(&format!("Worker w1 {fault}")), "{why}");
    let status = cluster.duely(&["status"]).stdout;
    assert!(status.contains("Worker w1 runs no pods"), "{status}");
    assert_eq!(worker.metric("duely_worker_can_run_pods"), Some(0.0));
}

#[test]
#[ignore = "slow: make test-long"]
fn without_permission_it_names_what_it_lacks_and_needs_no_restart() {
    let site = Site::without_role();
    let fault = "has no permission in the Kubernetes namespace duely to create jobs, list jobs";
    site.direct_worker("w1", &[]).wait_log(fault);
    let run = site.start("hello", json!({}), shell("echo hello"));
    assert_eq!(site.wait_said(&run, fault), "no_handler");
    site.kubernetes.apply(ROLE).ok();
    site.cluster.wait_state(&run, "succeeded");
    assert_eq!(site.endings(&run), ["succeeded"]);

    for (field, value, flag) in [
        ("namespace", "kube-system", "--pod-namespace"),
        ("service_account", "worker", "--pod-service-account"),
    ] {
        let pod = json!({"image": "tools:7", field: value});
        let run = site.start("bounded", json!({"retry": {"attempts": 3}}), pod);
        site.fails_with(&run, &format!("{value} is not among the worker's {flag}"));
        assert_eq!((site.endings(&run).len(), site.jobs_of(&run).len()), (1, 0));
    }
}
