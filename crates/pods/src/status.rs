//! What the status of a Job and its pod means for the task.

use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, Pod};
use kube::ResourceExt;

use crate::Sight;

/// The kubelet keeps this much of one container's termination message, and of a pod's in all.
const MESSAGE: usize = 4 << 10;
const ALL_MESSAGES: usize = 12 << 10;
/// Why a container waits when nothing is wrong.
const STARTING: [&str; 2] = ["ContainerCreating", "PodInitializing"];
/// Waiting longer does not help with these.
const HOPELESS: [&str; 2] = ["InvalidImageName", "ErrImageNeverPull"];

#[derive(Clone, Debug, PartialEq)]
pub enum Stage {
    /// There is no Job, and none of its pods can run.
    Absent,
    /// The Job is being deleted, or has been, and its pod may still run.
    Going,
    /// `trouble` is what the pod's status says is wrong.
    Starting {
        trouble: Option<String>,
        is_hopeless: bool,
    },
    Running,
    Ended(End),
}

#[derive(Clone, Debug, PartialEq)]
pub enum End {
    /// `output` is `None` if the pod went before it was read. One that has `limit` bytes was cut.
    Succeeded { output: Option<String>, limit: usize },
    /// `container` is the one whose exit code it is.
    Failed { cause: String, exit_code: Option<i32>, container: Option<String> },
    /// By the Job's `activeDeadlineSeconds`.
    TimedOut,
}

fn phase(pod: &Pod) -> &str {
    pod.status.as_ref().and_then(|status| status.phase.as_deref()).unwrap_or_default()
}

fn is_over(pod: &Pod) -> bool {
    matches!(phase(pod), "Succeeded" | "Failed")
}

/// Those of the init containers come first.
fn statuses(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    let lists =
        pod.status.iter().flat_map(|it| [&it.init_container_statuses, &it.container_statuses]);
    lists.flatten().flatten()
}

/// The status of the task's container. Statuses are in the order of their names.
fn own_status(pod: &Pod) -> Option<&ContainerStatus> {
    let name = &pod.spec.as_ref()?.containers.first()?.name;
    statuses(pod).find(|status| status.name == *name)
}

fn exit(status: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    status.state.as_ref()?.terminated.as_ref()
}

fn worded(reason: &Option<String>, message: &Option<String>) -> String {
    let parts =
        [reason, message].into_iter().flatten().map(|part| part.trim().trim_end_matches('.'));
    Vec::from_iter(parts.filter(|part| !part.is_empty())).join(": ")
}

/// The reason and the message of a condition, if it has this status.
fn condition(pod: &Pod, kind: &str, status: &str) -> Option<String> {
    let mut conditions = pod.status.as_ref()?.conditions.iter().flatten();
    let found = conditions.find(|it| it.type_ == kind && it.status == status)?;
    Some(worded(&found.reason, &found.message))
}

impl Sight {
    /// The Job's own pod.
    pub(crate) fn pod(&self) -> Option<&Pod> {
        let uid = self.job.as_ref()?.uid()?;
        self.pods.iter().find(|pod| pod.owner_references().iter().any(|owner| owner.uid == uid))
    }

    /// The pod's name and that of the task's container, once that has a log.
    pub fn log_source(&self) -> Option<(String, String)> {
        let (pod, status) = self.pod().and_then(|pod| Some((pod, own_status(pod)?)))?;
        let state = status.state.as_ref()?;
        let has_run =
            state.running.is_some() || exit(status).is_some_and(|it| it.started_at.is_some());
        has_run.then(|| (pod.name_any(), status.name.clone()))
    }

    pub fn pod_name(&self) -> Option<String> {
        self.pod().map(ResourceExt::name_any)
    }

    /// Why Kubernetes is ending the pod, if it is. The pod may be gone by the next look.
    pub fn disruption(&self) -> Option<String> {
        condition(self.pod()?, "DisruptionTarget", "True")
    }

    pub fn stage(&self) -> Stage {
        let Some(job) = &self.job else {
            return if self.pods.iter().all(is_over) { Stage::Absent } else { Stage::Going };
        };
        let conditions = job.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let mut holding = conditions.filter(|it| it.status == "True");
        let has = |kind: &str| holding.clone().any(|it| it.type_ == kind);
        let (is_complete, has_failed) = (has("Complete"), has("Failed"));
        let is_overdue = holding.any(|it| it.reason.as_deref() == Some("DeadlineExceeded"));
        match self.pod() {
            _ if job.metadata.deletion_timestamp.is_some() => Stage::Going,
            // A pod on a node that is cut off may run on, whatever its Job says.
            Some(pod) if !is_over(pod) => under_way(pod),
            _ if is_overdue => Stage::Ended(End::TimedOut),
            Some(pod) if phase(pod) == "Succeeded" => Stage::Ended(success(pod)),
            Some(pod) => Stage::Ended(failure(pod)),
            None if is_complete => Stage::Ended(End::Succeeded { output: None, limit: MESSAGE }),
            None if has_failed => {
                let cause = "its pod was deleted".into();
                Stage::Ended(End::Failed { cause, exit_code: None, container: None })
            }
            None => Stage::Starting { trouble: None, is_hopeless: false },
        }
    }
}

fn under_way(pod: &Pod) -> Stage {
    let states = || statuses(pod).filter_map(|status| status.state.as_ref());
    let stuck = (states().filter_map(|state| state.waiting.as_ref()))
        .find(|waiting| waiting.reason.as_deref().is_some_and(|it| !STARTING.contains(&it)));
    let is_running = |status: &ContainerStatus| status.state.iter().any(|it| it.running.is_some());
    match stuck {
        _ if own_status(pod).is_some_and(is_running) => Stage::Running,
        Some(waiting) => Stage::Starting {
            trouble: Some(worded(&waiting.reason, &waiting.message)),
            is_hopeless: waiting.reason.as_deref().is_some_and(|it| HOPELESS.contains(&it)),
        },
        None if states().any(|state| state.running.is_some()) || phase(pod) == "Running" => {
            Stage::Running
        }
        None => {
            Stage::Starting { trouble: condition(pod, "PodScheduled", "False"), is_hopeless: false }
        }
    }
}

fn success(pod: &Pod) -> End {
    let output = own_status(pod).and_then(exit).and_then(|exit| exit.message.clone());
    let limit = MESSAGE.min(ALL_MESSAGES / statuses(pod).count().max(1));
    End::Succeeded { output: Some(output.unwrap_or_default()), limit }
}

fn failure(pod: &Pod) -> End {
    let own = own_status(pod);
    let failed = (own.into_iter().chain(statuses(pod)))
        .find_map(|status| Some((status, exit(status).filter(|exit| exit.exit_code != 0)?)));
    let of_pod = pod.status.as_ref().filter(|status| status.reason.is_some());
    let of_pod = of_pod.map(|status| worded(&status.reason, &status.message));
    let cause = match (of_pod.or_else(|| condition(pod, "DisruptionTarget", "True")), failed) {
        (Some(cause), _) => format!("its pod was ended: {cause}"),
        _ if pod.metadata.deletion_timestamp.is_some() => "its pod was deleted".into(),
        (None, None) => "its pod failed, and gives no reason".into(),
        (None, Some((status, exit))) => {
            let code = format!("exit code {}", exit.exit_code);
            let what = match exit.reason.as_deref() {
                Some("OOMKilled") => format!("out of memory (OOMKilled), {code}"),
                Some("Error") | None => code,
                Some(_) => format!("{}, {code}", worded(&exit.reason, &exit.message)),
            };
            if own == Some(status) { what } else { format!("container {}: {what}", status.name) }
        }
    };
    End::Failed {
        cause,
        exit_code: failed.map(|(_, exit)| exit.exit_code),
        container: failed.map(|(status, _)| status.name.clone()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// The pod's containers are `task` and then `another`.
    fn stage(conditions: Value, status: Option<Value>) -> Stage {
        let job = json!({"metadata": {"uid": "u"}, "status": {"conditions": conditions}});
        let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "u"});
        let spec = json!({"containers": [{"name": "task"}, {"name": "another"}]});
        let pod = |status| json!({"metadata": {"ownerReferences": [owner]}, "spec": spec, "status": status});
        let mut sight = Sight::default();
        sight.job = serde_json::from_value(job).unwrap();
        sight.pods.extend(status.map(|status| serde_json::from_value(pod(status)).unwrap()));
        sight.stage()
    }

    fn ended(phase: &str, [another, task]: [Value; 2]) -> Option<Value> {
        let status = |name: &str, exit| json!({"name": name, "state": {"terminated": exit}});
        Some(
            json!({"phase": phase, "containerStatuses": [status("another", another), status("task", task)]}),
        )
    }

    #[test]
    fn the_result_and_the_exit_code_are_those_of_the_first_container() {
        let exit = |code: i32, message: &str| json!({"exitCode": code, "message": message});
        let output = Some("7".into());
        assert_eq!(
            stage(json!([]), ended("Succeeded", [exit(0, "x"), exit(0, "7")])),
            Stage::Ended(End::Succeeded { output, limit: 4096 })
        );
        for (exits, cause, code, container) in [
            ([exit(2, ""), exit(3, "")], "exit code 3", 3, "task"),
            ([exit(2, ""), exit(0, "")], "container another: exit code 2", 2, "another"),
        ] {
            let (cause, container) = (cause.into(), Some(container.into()));
            let end = End::Failed { cause, exit_code: Some(code), container };
            assert_eq!(stage(json!([]), ended("Failed", exits)), Stage::Ended(end));
        }
    }

    #[test]
    fn a_failed_job_has_not_ended_while_its_pod_may_run() {
        let failed = json!([{"type": "Failed", "status": "True", "reason": "DeadlineExceeded"}]);
        assert_eq!(stage(failed.clone(), Some(json!({"phase": "Running"}))), Stage::Running);
        assert_eq!(stage(failed, None), Stage::Ended(End::TimedOut));
    }

    #[test]
    fn a_job_without_a_pod_has_ended_only_if_it_says_so() {
        let starting = Stage::Starting { trouble: None, is_hopeless: false };
        assert_eq!(stage(json!([{"type": "Failed", "status": "False"}]), None), starting);
        assert_eq!(
            stage(json!([{"type": "Complete", "status": "True"}]), None),
            Stage::Ended(End::Succeeded { output: None, limit: 4096 })
        );
    }
}
