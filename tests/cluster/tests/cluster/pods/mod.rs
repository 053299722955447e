//! `run: {pod: ...}`, under the real API server, scheduler and Job controller.

mod access;
mod adoption;
mod endings;
mod running;

use duely_harness::{Cluster, Node, PATIENCE, binary, eventually};
use serde_json::{Value, json};

use crate::kubernetes::Kubernetes;
use crate::work::{Work, rows, text};

const ACCOUNT: &str = "{apiVersion: v1, kind: ServiceAccount, metadata: {name: worker}}";
/// No more than the manual asks for.
const ROLE: &str = "
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: worker}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, list, watch, patch, delete]}
  - {apiGroups: [''], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [''], resources: [pods/log], verbs: [get]}
  - {apiGroups: [''], resources: [events], verbs: [list]}
  - {apiGroups: [''], resources: [secrets], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: worker}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: worker}
subjects: [{kind: ServiceAccount, name: worker}]
";
const ALLOW: [&str; 3] = ["--allow-pods", "--pod-namespace", "duely"];

/// A master and Kubernetes, with no worker yet.
struct Site {
    // Its pods end before their directory goes.
    kubernetes: Kubernetes,
    cluster: Cluster,
}

impl Site {
    fn without_role() -> Site {
        let cluster = Cluster::new();
        let kubernetes = Kubernetes::start(&cluster);
        kubernetes.apply(ACCOUNT).ok();
        cluster.set_env("KUBECONFIG", &kubernetes.kubeconfig_of("duely", "worker"));
        cluster.master("m1", &[]);
        Site { kubernetes, cluster }
    }

    fn new() -> Site {
        let site = Site::without_role();
        site.kubernetes.apply(ROLE).ok();
        site
    }

    fn worker(&self, name: &str, extra: &[&str]) -> Node {
        self.cluster.worker(name, &[&ALLOW, extra].concat())
    }

    fn direct_worker(&self, name: &str, extra: &[&str]) -> Node {
        let command = self.cluster.command(binary("duely-worker"));
        self.cluster.direct_worker_from(command, name, &[&ALLOW, extra].concat())
    }

    /// Applies a job with these fields and this pod, and runs it.
    fn start(&self, name: &str, mut fields: Value, pod: Value) -> String {
        (fields["name"], fields["run"]) = (json!(name), json!({"pod": pod}));
        self.cluster.apply(&fields.to_string());
        self.cluster.run(name, &[])
    }

    /// The same, once its pod runs. The pod notes its start and its TERM in the file `NAME`, and
    /// goes on until `NAME.go` exists. After TERM, it goes on until `NAME.exit` does.
    fn hold(&self, name: &str, fields: Value) -> String {
        let until = |file: &str| format!("until [ -e {name}.{file} ]; do sleep 0.1; done");
        let (go, exit) = (until("go"), until("exit"));
        let script = format!(
            "trap 'echo term >> {name}; {exit}; exit 1' TERM; echo first; \
             echo start $DUELY_FENCING_TOKEN >> {name}; {go}; echo last; echo 7 > $DUELY_RESULT_FILE"
        );
        let run = self.start(name, fields, shell(&script));
        self.wait_log(&run, "first\n");
        run
    }

    #[track_caller]
    fn wait_log(&self, run: &str, part: &str) -> String {
        eventually(&format!("{part:?} in the log of {run}"), 2 * PATIENCE, || {
            let log = self.cluster.duely(&["logs", run]).stdout;
            if log.contains(part) { Ok(log) } else { Err(log) }
        })
    }

    /// Waits until `duely why` says this, and gives its cause.
    #[track_caller]
    fn wait_said(&self, run: &str, part: &str) -> String {
        eventually(&format!("{part:?} in why {run}"), 2 * PATIENCE, || {
            let why = self.cluster.try_json(&["why", run])?;
            let is_said = text(&why["sentence"]).contains(part);
            if is_said { Ok(text(&why["cause"]).to_owned()) } else { Err(why.to_string()) }
        })
    }

    /// A run shows as cancelled at once, but ends only when its pod has gone.
    #[track_caller]
    fn wait_cancelled(&self, run: &str) {
        eventually(&format!("{run} to end"), 2 * PATIENCE, || {
            !self.cluster.wait_state(run, "cancelled")["ended"].is_null()
        });
        assert_eq!(self.jobs_of(run), Vec::<Value>::new());
    }

    fn attempts(&self, run: &str) -> Vec<Value> {
        rows(&self.cluster.duely_json(&["show", run])["attempts"]).into()
    }

    fn endings(&self, run: &str) -> Vec<String> {
        self.attempts(run).iter().map(|attempt| text(&attempt["state"]).into()).collect()
    }

    /// Waits for the run to fail, and gives its last attempt.
    #[track_caller]
    fn fails_with(&self, run: &str, part: &str) -> Value {
        self.cluster.wait_state(run, "failed");
        let last = self.attempts(run).pop().unwrap();
        assert!(text(&last["error"]).contains(part), "{last}");
        last
    }

    fn jobs_of(&self, run: &str) -> Vec<Value> {
        let jobs = self.kubernetes.jobs("duely").into_iter();
        jobs.filter(|job| job["metadata"]["labels"]["duely/run"] == run).collect()
    }

    fn pod_of(&self, run: &str) -> Value {
        self.kubernetes.wait_pod("duely", run, |pod| pod["metadata"]["labels"]["duely/run"] == run)
    }

    fn delete_job(&self, run: &str) {
        let selector = format!("duely/run={run}");
        self.kubernetes.kubectl(&["delete", "job", "--wait=false", "-l", &selector], "").ok();
    }

    fn release(&self, name: &str, what: &str) {
        self.cluster.release(&format!("{name}.{what}"));
    }
}

fn shell(script: &str) -> Value {
    json!({"image": "tools:7", "command": ["sh", "-c"], "args": [script]})
}
