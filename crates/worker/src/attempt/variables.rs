//! The variables that tell a process or a pod of its attempt.

use duely_proto::wire::Phase;

use super::Attempt;

/// The exit code that fails an attempt with no retry: `EX_DATAERR`.
pub(crate) const NO_RETRY: i32 = 65;

/// All but those that name files.
pub(crate) fn variables(attempt: &Attempt) -> Vec<(&'static str, String)> {
    let grant = &attempt.grant;
    let always = [
        ("DUELY_JOB", grant.job.clone()),
        ("DUELY_RUN_ID", attempt.run_id().to_string()),
        ("DUELY_WORKER", attempt.host.name.clone()),
        ("DUELY_NAMESPACE", attempt.host.settings.namespace.clone()),
        ("DUELY_TASK", grant.task_name.clone()),
        ("DUELY_TASK_KEY", grant.task_key.clone()),
        ("DUELY_ATTEMPT", grant.number.to_string()),
        ("DUELY_DUE_MS", grant.due_us.div_euclid(1000).to_string()),
        ("DUELY_PARAMS", serde_json::json!(grant.params).to_string()),
        ("DUELY_SHARD", grant.shard.to_string()),
        ("DUELY_SHARDS", grant.shards.max(1).to_string()),
    ];
    let sometimes = [
        (!grant.lock.is_empty()).then(|| ("DUELY_FENCING_TOKEN", grant.fencing_token.to_string())),
        (grant.phase() != Phase::Main)
            .then(|| ("DUELY_PHASE", crate::Phase::of(grant).word().into())),
        (!grant.step.is_empty()).then(|| ("DUELY_STEP", grant.step.clone())),
        attempt.traceparent().map(|traceparent| ("TRACEPARENT", traceparent.into())),
    ];
    always.into_iter().chain(sometimes.into_iter().flatten()).collect()
}
