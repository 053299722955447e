//! `duely import cronjob`, and the jobs that it gives in a cluster.

use duely_harness::{Cluster, PATIENCE, eventually};

use crate::everyday::{assert_has, json, piped, text, wait_runs, with_worker};

const LIST: &str = r#"apiVersion: v1
kind: List
items:
- apiVersion: batch/v1
  kind: CronJob
  metadata: {name: report, namespace: sales, resourceVersion: "7"}
  spec:
    schedule: 0 0 1 1 *
    timeZone: Asia/Tokyo
    suspend: true
    jobTemplate:
      metadata: {creationTimestamp: null}
      spec:
        template:
          spec:
            restartPolicy: OnFailure
            containers: [{name: c, image: "report:3", args: ["1e3", "0644", "yes"]}]
            volumes: [{name: v, configMap: {name: m, defaultMode: 0644}}]
  status: {}
- {apiVersion: v1, kind: ConfigMap, metadata: {name: m}}
"#;

#[test]
fn an_imported_list_applies_and_its_export_changes_nothing() {
    let cluster = with_worker();
    let saved = format!("\u{feff}{}", LIST.replace('\n', "\r\n"));
    let import = piped(&cluster, "import cronjob - --prefix k-", saved);
    let restart = "<stdin>:16: sales/report: spec.jobTemplate.spec.template.spec.restartPolicy";
    assert_has(&import.stderr, &[restart, "<stdin>:20: v1 ConfigMap `m` is passed over"]);
    let file = import.ok();
    cluster.apply(&file);

    let shown = cluster.duely(&["job", "get", "k-report"]).ok();
    assert_has(&shown, &["# Paused", "namespace: sales", r#"["1e3", "0644", "yes"]"#, "Mode: 420"]);
    cluster.apply(&file);
    cluster.apply(&cluster.duely(&["export"]).ok());
    let job = &json(&cluster, "job list")[0];
    assert_eq!(job["version"], 1, "{job:#}");
    assert!(text(&job["next"][0]).ends_with("-12-31T15:00:00.000000Z"), "{job:#}");

    let broken = piped(&cluster, "import cronjob -", LIST.replace("1 1 *", "1 13 *")).fails(1);
    assert_has(&broken, &["<stdin>:8:5: sales/report: spec.schedule: the month: `13`"]);
}

#[test]
fn forbid_starts_the_latest_instant_late_and_no_earlier_one() {
    let manifest = LIST.replace("0 0 1 1 *", "'@every 2s'");
    let manifest = manifest.replace("suspend: true", "concurrencyPolicy: Forbid");
    let import = piped(&Cluster::embedded(), "import cronjob - -o json", manifest).ok();
    let mut file: serde_json::Value = serde_json::from_str(&import).unwrap();

    // A command that waits stands in for the pod.
    let cluster = with_worker();
    let gate = cluster.dir().join("gate");
    let wait = format!("until test -e {}; do sleep 0.1; done", gate.display());
    file["jobs"][0]["run"] = serde_json::json!({"shell": wait});
    cluster.apply(&file.to_string());
    let count = |state: &str| {
        json(&cluster, &format!("runs --state {state}")).as_array().map_or(0, Vec::len)
    };
    wait_runs(&cluster, "--state running", 1);
    let before = count("missed");
    eventually("two waiting runs to be missed", PATIENCE, || count("missed") >= before + 2);
    assert_eq!((count("running"), count("skipped")), (1, 0));
    cluster.write("gate", "");
    eventually("a later run to succeed", PATIENCE, || count("succeeded") >= 2);
}
