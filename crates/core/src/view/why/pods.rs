//! Why a task's pod does not run, or has no worker to follow it.

use duely_proto::v1::Explanation;

use crate::state::TaskRef;
use crate::tasks::Entry;
use crate::view::sources::View;
use crate::words::because;

/// What keeps a running attempt's pod from starting or from going, as its worker says.
pub(crate) fn pod_trouble<'a>(view: &'a View, at: TaskRef) -> Option<&'a str> {
    let message = &view.attempts.progress(at)?.message;
    let action = view.state.stage_of(at)?.0.definition.plan(at.task.stage()).action?;
    (action.is_pod() && !message.is_empty()).then_some(message)
}

/// `wait` is why the task has no attempt now.
pub(super) fn with_left_pod(entry: &Entry, wait: Explanation) -> Explanation {
    if !entry.awaits_adoption() {
        return wait;
    }
    let kept = if entry.holds_gates() { ", and keeps its lock and permits" } else { "" };
    let sentence =
        format!("Its pod may still run{kept}. A worker must adopt it. {}", wait.sentence);
    let advice = match &*wait.advice {
        "" => String::new(),
        advice => format!("{advice} `duely mark` ends the run without deleting its pod."),
    };
    Explanation { sentence, advice, ..wait }
}

/// `fault` is a worker's name and what it lacks, if it could otherwise run the task.
pub(super) fn no_worker_for_pods(queue: &str, fault: Option<(&str, &str)>) -> Explanation {
    let sentence = format!("No worker can run pods for queue {queue}");
    match fault {
        Some((worker, fault)) => because(
            "no_handler",
            format!("{sentence}. Worker {worker} {fault}."),
            "Mend its access to Kubernetes. It keeps trying, and needs no restart.",
        ),
        None => because(
            "no_handler",
            format!("{sentence}."),
            "Start a worker with `--allow-pods --pod-namespace NS`.",
        ),
    }
}
