//! What a pod is given, and what comes back.

use duely_harness::{PATIENCE, eventually};
use serde_json::{Value, json};

use super::{Site, shell};
use crate::work::{Work, rows};

fn restricted_template(containers: Value) -> Value {
    let context = json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
    let mut spec = containers;
    for list in spec.as_object_mut().unwrap().values_mut() {
        for container in list.as_array_mut().unwrap() {
            container["securityContext"] = context.clone();
        }
    }
    spec["securityContext"] =
        json!({"runAsNonRoot": true, "runAsUser": 1, "seccompProfile": {"type": "RuntimeDefault"}});
    json!({"template": {"metadata": {"labels": {"team": "books"}}, "spec": spec}})
}

fn container(name: &str, script: &str) -> Value {
    json!({"name": name, "image": "tools:7", "command": ["sh", "-c", script]})
}

#[test]
#[ignore = "slow: make test-long"]
fn a_pod_gets_its_variables_input_and_secrets_and_gives_its_log_and_result() {
    let site = Site::new();
    let cluster = &site.cluster;
    cluster.set_env("API_KEY", "open-sesame");
    site.worker("w1", &["--secret", "API_KEY", "--pod-keep", "1s"]);
    let script = "echo $DUELY_JOB $MODE $DUELY_PARAMS $API_KEY ${#API_KEY}; \
                  until [ -e go ]; do sleep 0.1; done; cat $DUELY_INPUT_FILE > $DUELY_RESULT_FILE";
    let mut pod = shell(script);
    pod["resources"] = json!({"limits": {"memory": "64Mi"}});
    let run = json!({"pod": pod, "env": {"MODE": "full"}});
    cluster.apply(&json!({"name": "report", "secrets": ["API_KEY"], "run": run}).to_string());
    let input = cluster.write("input.json", r#"{"cents":12345678901234567890.10}"#);
    let run = cluster.run("report", &["--param", "who=$(MODE) $$", "--input", &input]);
    site.wait_log(&run, "report full {\"who\":\"$(MODE) $$\"} *** 11\n");
    let job = site.jobs_of(&run).pop().unwrap();
    assert!(!job.to_string().contains("open-sesame"), "{job}");
    let limits = &job["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"];
    assert_eq!(limits["memory"], "64Mi");
    cluster.release("go");
    cluster.wait_state(&run, "succeeded");
    let shown = cluster.duely(&["show", &run]).stdout;
    assert_eq!(shown.matches("12345678901234567890.10").count(), 2, "{shown}");
    assert_eq!(site.attempts(&run)[0]["exit_code"], 0);
    eventually("the Job, its pod and its Secret to be cleared", 2 * PATIENCE, || {
        let secrets = site.kubernetes.get("/api/v1/namespaces/duely/secrets");
        let pods = site.kubernetes.pods("duely");
        site.jobs_of(&run).is_empty() && pods.is_empty() && rows(&secrets["items"]).is_empty()
    });

    let run = site.start("large", json!({}), shell("seq 2000 > $DUELY_RESULT_FILE"));
    site.fails_with(&run, "DUELY_RESULT_FILE must be under 4096 bytes");
    let large = cluster.write("large.json", format!("\"{}\"", "x".repeat(1 << 20)));
    let run = cluster.run("large", &["--input", &large]);
    site.fails_with(&run, "is over the limit of 1 MiB");
}

#[test]
#[ignore = "slow: make test-long"]
fn a_template_and_a_map_run_as_pods() {
    let site = Site::new();
    site.direct_worker("w1", &[]);
    let pod = restricted_template(json!({
        "initContainers": [container("fetch", "echo 40 > fetched")],
        "containers": [container("work", "expr $(cat fetched) + 2 > $DUELY_RESULT_FILE")],
    }));
    let run = site.start("whole", json!({}), pod);
    assert_eq!(site.cluster.wait_state(&run, "succeeded")["result"], 42);
    assert_eq!(site.pod_of(&run)["metadata"]["labels"]["team"], "books");

    let pod = restricted_template(json!({
        "initContainers": [container("fetch", "echo no such bucket; exit 4")],
        "containers": [container("work", "true")],
    }));
    let run = site.start("broken", json!({}), pod);
    assert_eq!(site.fails_with(&run, "container fetch: exit code 4")["exit_code"], 4);
    site.wait_log(&run, "no such bucket");

    let mut mistyped = restricted_template(json!({"containers": [container("work", "true")]}));
    mistyped["template"]["spec"]["nodeSelecter"] = json!({"disk": "ssd"});
    let run = site.start("mistyped", json!({"retry": {"attempts": 3}}), mistyped);
    site.fails_with(&run, "unknown field \"spec.template.spec.nodeSelecter\"");
    assert_eq!(site.endings(&run), ["failed"]);

    let script = "case $DUELY_PHASE in split) seq 3 > $DUELY_ITEMS_FILE;; \
                  map) expr $(cat $DUELY_INPUT_FILE) + 10 > $DUELY_RESULT_FILE;; \
                  reduce) jq -s 'map(.result) | add' $DUELY_INPUT_FILE > $DUELY_RESULT_FILE;; esac";
    let run = site.start("sum", json!({"mode": "map_reduce"}), shell(script));
    assert_eq!(site.cluster.wait_state(&run, "succeeded")["result"], 36);
}

#[test]
#[ignore = "slow: make test-long"]
fn a_cronjob_that_is_imported_from_the_cluster_runs_its_indexes_as_pods() {
    let site = Site::new();
    site.worker("w1", &[]);
    let script = "echo $JOB_COMPLETION_INDEX >> indexes";
    let mut job = restricted_template(json!({"containers": [container("work", script)]}));
    job["template"]["spec"]["restartPolicy"] = json!("OnFailure");
    (job["completionMode"], job["completions"]) = (json!("Indexed"), json!(2));
    let spec = json!({"schedule": "0 0 29 2 *", "jobTemplate": {"spec": job}});
    let cronjob = json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "leap"}, "spec": spec});
    site.kubernetes.apply(&cronjob.to_string()).ok();
    let listed = site.kubernetes.kubectl(&["get", "cronjobs", "-o", "yaml"], "").ok();
    let listed = site.cluster.write("cronjobs.yaml", listed);
    site.cluster.apply(&site.cluster.duely(&["import", "cronjob", &listed]).ok());
    site.cluster.wait_state(&site.cluster.run("leap", &[]), "succeeded");
    assert_eq!(site.cluster.sorted("indexes"), ["0", "1"]);
}
