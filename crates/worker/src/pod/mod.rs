//! The `pod` handler: a task as a Kubernetes Job, which outlives its worker.

mod access;
mod follow;
mod log;
mod task;

use std::sync::Arc;
use std::time::Duration;

use duely_pods::{JobApi, Stage};
use duely_proto::wire::Ending;
use tokio::time::sleep;

pub(crate) use access::{Access, check_settings, watch_access};

use self::follow::Follower;
use self::log::Log;
use crate::Failure;
use crate::attempt::{Attempt, HandlerResult, PodState};

/// How often a finished Job is asked to be cleared soon. Kubernetes clears it in a week anyway.
const CLEAR_TRIES: u32 = 5;

pub(crate) async fn run(attempt: Arc<Attempt>) -> HandlerResult {
    let cluster = attempt.host.pods.cluster().map_err(Failure::new)?;
    let job = task::job_of(&attempt, &cluster)?;
    let (mut follower, mut log) = (Follower::new(&attempt, &job), Log::new(&attempt));
    let result = follower.run(&mut log).await;
    // A drained or lost worker leaves the Job to another.
    let is_unwanted = attempt.stopped_as().is_some_and(|ending| {
        !matches!(ending, Ending::Interrupted | Ending::Lost | Ending::HandedBack)
    });
    if is_unwanted && attempt.pod_state() == PodState::MayRun {
        tokio::select! {
            biased;
            () = attempt.must_let_go() => {}
            () = remove(&attempt, &job, &mut follower) => log.wind_up().await,
        }
    }
    drop(log);
    let pod = attempt.pod_state();
    attempt.finish(result).await;
    // Only now, since the Job is all that keeps an unreported task from running again.
    if pod == PodState::Finished && pod.is_over(attempt.stopped_as()) {
        clear(&job, attempt.host.settings.pod_keep).await;
    }
    Err(Failure::stopped())
}

/// Deletes the Job, and waits until its pod cannot run any more.
async fn remove(attempt: &Attempt, job: &JobApi, follower: &mut Follower<'_>) {
    loop {
        let sight = follower.look().await;
        match sight.stage() {
            Stage::Absent => return attempt.set_pod_state(PodState::Absent),
            Stage::Going => follower.wait(&sight).await,
            _ => {
                if let Err(cause) = job.delete().await {
                    follower.pause(format!("waiting to delete {job}: {cause}")).await;
                }
            }
        }
    }
}

async fn clear(job: &JobApi, keep: Duration) {
    for tries in 1..=CLEAR_TRIES {
        match job.clear_after(keep).await {
            Ok(()) => return,
            Err(cause) if tries == CLEAR_TRIES => {
                tracing::warn!(%job, %cause, "a finished Job stays for a week");
            }
            Err(_) => sleep(follow::RETRY * tries).await,
        }
    }
}
