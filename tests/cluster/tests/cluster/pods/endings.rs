//! Pods that fail, do not start, or are stopped.

use serde_json::json;

use super::{Site, shell};
use crate::work::{Work, text};

#[test]
#[ignore = "slow: make test-long"]
fn a_failure_is_tried_as_often_as_the_job_says_and_gives_its_reason() {
    let site = Site::new();
    site.worker("w1", &[]);
    let twice = json!({"retry": {"attempts": 2, "backoff": "100ms"}});
    let failing =
        site.start("failing", twice.clone(), shell("echo $DUELY_ATTEMPT >> tries; exit 3"));
    let hopeless = site.start("hopeless", twice, shell("exit 65"));
    assert_eq!(site.fails_with(&failing, "exit code 3")["exit_code"], 3);
    assert_eq!(site.cluster.lines("tries"), ["1", "2"]);
    site.fails_with(&hopeless, "exit code 65, so no retry");
    assert_eq!(site.endings(&hopeless), ["failed"]);

    let names = ["evicted", "greedy", "deleted", "podless"];
    let [evicted, greedy, deleted, podless] = names.map(|name| {
        site.release(name, "exit");
        site.hold(name, json!({}))
    });
    site.kubernetes.evict(&site.pod_of(&evicted));
    site.kubernetes.run_out_of_memory(&site.pod_of(&greedy));
    site.delete_job(&deleted);
    let pod = site.pod_of(&podless);
    site.kubernetes.kubectl(&["delete", "pod", text(&pod["metadata"]["name"])], "").ok();
    site.fails_with(&evicted, "Evicted");
    assert_eq!(site.fails_with(&greedy, "out of memory (OOMKilled)")["exit_code"], 137);
    site.fails_with(&deleted, "was deleted");
    site.fails_with(&podless, "its pod was deleted");
    for name in names {
        let starts = site.cluster.lines(name).into_iter().filter(|line| line == "start");
        assert_eq!(starts.count(), 1, "{name}");
    }
}

#[test]
#[ignore = "slow: make test-long"]
fn a_pod_that_does_not_start_says_why_and_in_the_end_fails() {
    let site = Site::new();
    site.worker("patient", &[]);
    site.worker("hasty", &["--queue", "hasty", "--pod-start-timeout", "10s"]);
    let huge = json!({"image": "tools:7", "resources": {"requests": {"cpu": "1000"}}});
    let root = json!({"spec": {"containers": [{"name": "a", "image": "tools:7"}]}});
    for (name, pod, reason) in [
        ("unpulled", json!({"image": "missing:1"}), "ImagePull"),
        ("huge", huge, "Unschedulable: 0/1 nodes are available: 1 Insufficient cpu"),
        ("root", root, "violates PodSecurity"),
    ] {
        let run = site.start(name, json!({}), pod);
        assert_eq!(site.wait_said(&run, reason), "pod");
        let status = site.cluster.duely(&["status"]).stdout;
        assert!(status.contains(&format!("Run {run} of job {name} is waiting")), "{status}");
        site.cluster.duely(&["cancel", &run]).ok();
        site.wait_cancelled(&run);
    }
    let run = site.start("unpulled", json!({"queue": "hasty"}), json!({"image": "missing:1"}));
    let attempt = site.fails_with(&run, "its pod did not start within 10s: ");
    assert!(text(&attempt["error"]).contains("ImagePull"), "{attempt}");
    assert!(site.jobs_of(&run).is_empty());
}

#[test]
#[ignore = "slow: make test-long"]
fn a_cancel_and_a_timeout_delete_the_job_and_keep_the_lock_until_its_pod_has_gone() {
    let site = Site::new();
    let cluster = &site.cluster;
    site.worker("w1", &["--kill-grace", "100ms"]);
    let cancelled = site.hold("cancelled", json!({"lock": "ledger"}));
    cluster.apply("{name: next, lock: ledger, run: {handler: noop}}");
    let next = cluster.run("next", &[]);
    cluster.duely(&["cancel", &cancelled]).ok();
    assert_eq!(cluster.wait_lines("cancelled", 2)[1], "term");
    // This is said only after any other handler would have been given up.
    assert_eq!(site.wait_said(&cancelled, "after that Job's deletion"), "stopping");
    cluster.wait_why(&next, "lock");
    site.release("cancelled", "exit");
    cluster.wait_state(&next, "succeeded");
    assert!(site.jobs_of(&cancelled).is_empty());
    assert_eq!(site.endings(&cancelled), ["cancelled"]);

    let late = site.start("late", json!({"timeout": "3s"}), shell("exec sleep 600"));
    site.fails_with(&late, "timed out after 3s");
    assert_eq!(site.endings(&late), ["timed_out"]);
    let pods = site.kubernetes.pods("duely");
    assert!(pods.iter().all(|pod| pod["status"]["phase"] == "Failed"), "{pods:?}");
}
