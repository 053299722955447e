//! Replicas of old and new code do not undo each other.

use duely_proto::store::JobPut;
use duely_proto::v1::AttemptState;

use super::Oracle;

/// A declared job goes back to an earlier version only once no worker declares its current one.
pub(super) fn check_put(oracle: &mut Oracle, put: &JobPut) {
    let new = put.version.as_ref().and_then(|version| version.spec.as_ref());
    let Some((job, new)) = oracle.jobs.live(put.id).zip(new).filter(|_| put.declared) else {
        return;
    };
    if job.versions.values().all(|earlier| **earlier != *new) {
        return oracle.count("declared jobs rolled out");
    }
    // A worker that is gone stays on record until a moment after its attempts are lost.
    let may_be_gone = |id: u64| {
        let mut own = oracle.attempts.values().filter(|attempt| attempt.worker == id);
        own.any(|attempt| {
            matches!(attempt.recorded, None | Some(AttemptState::Lost | AttemptState::Cancelled))
        })
    };
    let undone = oracle.workers.values().find(|(worker, draining)| {
        worker.version == job.spec().description && !draining && !may_be_gone(worker.id)
    });
    check!(undone.is_none(), "deploys-settle", "{new:?} undoes what {undone:?} declares");
    oracle.count("declared jobs rolled back");
}
