//! The stand-in does what other tests rely on, as `kubectl` and the real controllers see it.

use duely_harness::{Cluster, PATIENCE, eventually};
use serde_json::{Value, json};

use super::Kubernetes;

/// Creates a Job that runs a script. `change` gets its pod's spec.
fn create(kubernetes: &Kubernetes, name: &str, script: &str, change: impl Fn(&mut Value)) {
    let security = json!({
        "runAsNonRoot": true,
        "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    let container = json!({"name": "main", "image": "any", "command": ["sh", "-c", script], "securityContext": security});
    let mut pod = json!({"restartPolicy": "Never", "containers": [container]});
    change(&mut pod);
    let spec = json!({"backoffLimit": 0, "template": {"spec": pod}});
    let job =
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec});
    kubernetes.apply(&job.to_string()).ok();
}

/// Waits until the status of a Job's pod has this text.
#[track_caller]
fn shows(kubernetes: &Kubernetes, job: &str, what: &str) -> Value {
    kubernetes.wait_pod("duely", &format!("of {job} to show {what}"), |pod| {
        pod["metadata"]["labels"]["job-name"] == job && pod["status"].to_string().contains(what)
    })
}

fn ending(pod: &Value) -> Value {
    let end = &pod["status"]["containerStatuses"][0]["state"]["terminated"];
    json!([end["exitCode"], end["reason"], end["message"]])
}

#[test]
#[ignore = "slow: make test-long"]
fn pods_run_wait_and_end_as_on_a_node() {
    let cluster = Cluster::new();
    let kubernetes = &Kubernetes::start(&cluster);
    let kubectl = |line: &str| kubernetes.kubectl(&line.split(' ').collect::<Vec<_>>(), "");

    let script = "cat /scratch/first /keys/word; echo \" $WORD $(LIMIT)\"; \
                  printf done > /dev/termination-log; until [ -e go ]; do sleep 0.1; done; echo last; exit 3";
    create(kubernetes, "whole", script, |pod| {
        pod["volumes"] = json!([{"name": "keys", "secret": {"secretName": "keys"}}, {"name": "scratch", "emptyDir": {}}]);
        let main = &mut pod["containers"][0];
        main["volumeMounts"] = json!([{"name": "keys", "mountPath": "/keys"}, {"name": "scratch", "mountPath": "/scratch"}]);
        main["resources"] = json!({"limits": {"memory": "1Ki"}});
        main["env"] = json!([
            {"name": "WORD", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "word"}}},
            {"name": "LIMIT", "valueFrom": {"resourceFieldRef": {"resource": "limits.memory"}}},
        ]);
        let mut first = main.clone();
        (first["name"], first["command"][2]) = (json!("first"), json!("echo one > /scratch/first"));
        pod["initContainers"] = json!([first]);
    });
    shows(kubernetes, "whole", "ContainerCreating");
    kubectl("create secret generic keys --from-literal=word=two").ok();
    shows(kubernetes, "whole", "Running");
    eventually("its output", PATIENCE, || {
        kubectl("logs job/whole").stdout == "one\ntwo two 1024\n"
    });
    cluster.write("go", "");
    assert_eq!(kubectl("logs job/whole --follow").ok(), "one\ntwo two 1024\nlast\n");
    assert!(kubectl("logs job/whole --tail=1 --timestamps").ok().ends_with("Z last\n"));
    assert_eq!(ending(&shows(kubernetes, "whole", "Failed")), json!([3, "Error", "done"]));

    create(kubernetes, "unpulled", "true", |pod| pod["containers"][0]["image"] = json!("missing"));
    create(kubernetes, "huge", "true", |pod| {
        pod["containers"][0]["resources"] = json!({"requests": {"cpu": 17}});
    });
    let lasting = "trap 'echo stopped >> out; exit' TERM; echo up >> out; sleep 600 & wait";
    ["evicted", "greedy", "deleted"]
        .iter()
        .for_each(|job| create(kubernetes, job, lasting, |_| ()));
    shows(kubernetes, "unpulled", "ImagePullBackOff");
    shows(kubernetes, "huge", "Insufficient cpu");
    cluster.wait_lines("out", 3);
    kubernetes.evict(&shows(kubernetes, "evicted", "Running"));
    assert_eq!(shows(kubernetes, "evicted", "Failed")["status"]["reason"], "Evicted");
    kubernetes.run_out_of_memory(&shows(kubernetes, "greedy", "Running"));
    assert_eq!(ending(&shows(kubernetes, "greedy", "Failed")), json!([137, "OOMKilled", null]));

    let stranger = format!("--kubeconfig={}", kubernetes.kubeconfig_of("duely", "default"));
    assert!(kubectl(&format!("get jobs {stranger}")).fails(1).contains("Forbidden"));
    assert!(kubectl("run root --image=any").fails(1).contains("PodSecurity"));
    kubectl("delete jobs --all").ok();
    eventually("no Job or pod", PATIENCE, || {
        kubernetes.jobs("duely").is_empty() && kubernetes.pods("duely").is_empty()
    });
    assert_eq!(cluster.lines("out"), ["up", "up", "up", "stopped"]);
}
