//! `in-a-pod.sh`, under a real worker and the real Job controller.

use duely_harness::{Cluster, PATIENCE, cached, eventually, repository};
use serde_json::{Value, json};

use crate::kubernetes::{Kubernetes, text};

const ACCOUNT: &str = "
{apiVersion: v1, kind: ServiceAccount, metadata: {name: launcher}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: launcher}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, get, delete]}
  - {apiGroups: [''], resources: [pods], verbs: [get, list]}
  - {apiGroups: [''], resources: [pods/log], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: launcher}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: launcher}
subjects: [{kind: ServiceAccount, name: launcher}]
";

struct Launcher<'a> {
    cluster: &'a Cluster,
    kubernetes: &'a Kubernetes,
    kubeconfig: String,
}

impl Launcher<'_> {
    /// Starts a run of a new job, with more `fields` and variables, whose pod runs a script.
    fn run(&self, name: &str, script: &str, mut fields: Value, mut env: Value) -> String {
        env["PATH"] = json!(format!("{}:/usr/bin:/bin", cached("kubernetes/bin").display()));
        env["KUBECACHEDIR"] = json!(self.cluster.dir().join("kubectl"));
        (env["KUBECONFIG"], env["POLL_SECONDS"]) = (json!(self.kubeconfig), json!("1"));
        let exec = json!([repository().join("deploy/in-a-pod.sh"), "tools:7", "sh", "-c", script]);
        (fields["name"], fields["run"]) = (json!(name), json!({"exec": exec, "env": env}));
        self.cluster.apply(&fields.to_string());
        self.cluster.run(name, &[])
    }

    /// The same, with a pod that goes on until the file `NAME.go` exists. It waits for the start.
    fn hold(&self, name: &str, fields: Value) -> String {
        let script = format!(
            "trap 'echo stopped >> {name}; exit 1' TERM; echo started >> {name}; echo first; \
             until [ -e {name}.go ]; do sleep 0.2; done; echo last"
        );
        let run = self.run(name, &script, fields, json!({"POD_USER": "1000"}));
        self.wait_log(&run, "first\n");
        run
    }

    fn wait_log(&self, run: &str, part: &str) -> String {
        eventually(&format!("{part:?} in the log"), PATIENCE, || {
            let log = self.cluster.duely(&["logs", run]);
            let log = log.stdout + &log.stderr;
            if log.contains(part) { Ok(log) } else { Err(log) }
        })
    }

    fn job_name(&self, run: &str) -> String {
        text(&self.cluster.duely_json(&["tasks", run])[0]["key"]).into()
    }

    fn job(&self, run: &str) -> Value {
        self.kubernetes.get(&format!("/apis/batch/v1/namespaces/duely/jobs/{}", self.job_name(run)))
    }

    fn wait_no_job(&self, run: &str) {
        eventually("the Job to go", PATIENCE, || self.job(run).is_null());
    }

    fn kubectl(&self, line: &str) {
        self.kubernetes.kubectl(&line.split(' ').collect::<Vec<_>>(), "").ok();
    }
}

/// One test, because Kubernetes is slow to start.
#[test]
#[ignore = "slow: make test-long"]
fn the_script_runs_a_command_in_a_pod() {
    let cluster = &Cluster::new();
    let kubernetes = &Kubernetes::start(cluster);
    kubernetes.apply(ACCOUNT).ok();
    let kubeconfig = kubernetes.kubeconfig_of("duely", "launcher");
    let launcher = &Launcher { cluster, kubernetes, kubeconfig };
    cluster.master("m1", &[]);
    cluster.worker("w1", &["--allow-shell", "--drain-timeout", "0s", "--kill-grace", "20s"]);
    it_takes_secrets_and_resources_and_starts_under_restricted(launcher);
    a_failing_command_runs_once_and_gives_its_code(launcher);
    a_cancel_or_a_timeout_deletes_the_job(launcher);
    a_deleted_job_fails_the_attempt(launcher);
    the_job_outlives_a_drained_and_a_lost_worker(launcher);
    bad_settings_are_named(launcher);
    the_first_releases_role_and_root_images_still_work(launcher);
}

fn it_takes_secrets_and_resources_and_starts_under_restricted(launcher: &Launcher) {
    launcher.kubectl("create secret generic db --from-literal=USER=ann");
    launcher.kubectl("create secret generic 7 --from-literal=WORD=sesame");
    let env = json!({"POD_SECRETS": "db, 7", "POD_REQUESTS": "cpu=2, memory=1Gi", "POD_LIMITS": "memory=2Gi", "POD_KEEP_SECONDS": "20"});
    let script = r#"printf '%s\n\n' "  $USER \\n $WORD"; printf 'no "end"'"#;
    let run = launcher.run("whole", script, json!({}), env);
    launcher.cluster.wait_state(&run, "succeeded");
    let container = &launcher.job(&run)["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(
        container["resources"],
        json!({"requests": {"cpu": "2", "memory": "1Gi"}, "limits": {"memory": "2Gi"}})
    );
    assert_eq!(container["securityContext"]["runAsUser"], 10001);
    let log = launcher.wait_log(&run, "  ann \\n sesame\n\nno \"end\"\n");
    assert_eq!(log.matches("sesame").count(), 1, "{log}");
    launcher.wait_no_job(&run);
}

fn a_failing_command_runs_once_and_gives_its_code(launcher: &Launcher) {
    let (cluster, retry) = (launcher.cluster, json!({"retry": {"attempts": 2}}));
    let run = launcher.run("bad", "echo ran >> bad; exit 42", retry, json!({"POD_USER": "1000"}));
    let shown = cluster.wait_state(&run, "failed");
    assert!(shown.to_string().contains("\"exit_code\":42"), "{shown:#}");
    launcher.wait_no_job(&run);
    assert_eq!(cluster.lines("bad"), ["ran", "ran"], "once for each attempt");
}

fn a_cancel_or_a_timeout_deletes_the_job(launcher: &Launcher) {
    let cluster = launcher.cluster;
    let late = launcher.hold("late", json!({"timeout": "30s"}));
    let unwanted = launcher.hold("unwanted", json!({}));
    cluster.duely(&["cancel", &unwanted]).ok();
    for (name, run, state) in [("unwanted", unwanted, "cancelled"), ("late", late, "failed")] {
        cluster.wait_state(&run, state);
        launcher.wait_no_job(&run);
        assert_eq!(cluster.lines(name), ["started", "stopped"]);
    }
}

fn a_deleted_job_fails_the_attempt(launcher: &Launcher) {
    let run = launcher.hold("deleted", json!({}));
    launcher.kubectl(&format!("delete job {}", launcher.job_name(&run)));
    launcher.cluster.wait_state(&run, "failed");
    launcher.wait_log(&run, "was deleted");
}

fn the_job_outlives_a_drained_and_a_lost_worker(launcher: &Launcher) {
    let cluster = launcher.cluster;
    let run = launcher.hold("lasting", json!({"retry": {"lost": 5}}));
    let uid = launcher.job(&run)["metadata"]["uid"].clone();
    cluster.node("w1").term();
    cluster.node("w1").wait();
    let second = cluster.worker("w2", &["--allow-shell"]);
    eventually("a second attempt", PATIENCE, || {
        let shown = cluster.duely_json(&["show", &run]);
        shown["attempt_count"] == 2 && shown["state"] == "running"
    });
    second.kill9();
    cluster.worker("w3", &["--allow-shell"]);
    cluster.write("lasting.go", "");
    assert_eq!(cluster.wait_state(&run, "succeeded")["attempt_count"], 3);
    launcher.wait_log(&run, "first\nlast\n");
    assert_eq!(launcher.job(&run)["metadata"]["uid"], uid);
    assert_eq!(cluster.lines("lasting"), ["started"]);
}

fn bad_settings_are_named(launcher: &Launcher) {
    for (name, value) in [("POD_SECRETS", "a'b"), ("POD_LIMITS", "cpu=lots"), ("POD_USER", "root")]
    {
        let run = launcher.run("misset", "true", json!({}), json!({name: value}));
        launcher.cluster.wait_state(&run, "failed");
        launcher.wait_log(&run, name);
    }
    let env = json!({"POD_USER": "1000", "POD_REQUESTS": "cpu=99"});
    let run = launcher.run("huge", "true", json!({}), env);
    launcher.wait_log(&run, "Insufficient cpu");
    launcher.cluster.duely(&["cancel", &run]).ok();
    launcher.wait_no_job(&run);
}

/// The namespace only warns, and the account may not read pods.
fn the_first_releases_role_and_root_images_still_work(launcher: &Launcher) {
    launcher.kubectl("label namespace duely pod-security.kubernetes.io/enforce-");
    let only_jobs = ACCOUNT.lines().filter(|line| !line.contains("[pods"));
    launcher.kubernetes.apply(&only_jobs.collect::<Vec<_>>().join("\n")).ok();
    let run = launcher.run("plain", "sleep 3", json!({}), json!({}));
    launcher.cluster.wait_state(&run, "succeeded");
    launcher.wait_log(&run, "cannot read the pod");
    let container = &launcher.job(&run)["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(container["securityContext"], Value::Null);
}
