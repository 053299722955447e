//! An outcome in the terms of the direct protocol.

use duely_proto::{direct, wire};

/// The checkpoint is left out: a direct worker reports that by itself, before the outcome.
pub fn direct_outcome(outcome: wire::Outcome) -> direct::Outcome {
    let ending = match outcome.ending() {
        wire::Ending::Unspecified => direct::Ending::Unspecified,
        wire::Ending::Succeeded => direct::Ending::Succeeded,
        wire::Ending::Failed => direct::Ending::Failed,
        wire::Ending::TimedOut => direct::Ending::TimedOut,
        wire::Ending::Stalled => direct::Ending::Stalled,
        wire::Ending::Killed => direct::Ending::Cancelled,
        wire::Ending::Interrupted => direct::Ending::Interrupted,
        wire::Ending::Lost => direct::Ending::Lost,
        wire::Ending::HandedBack | wire::Ending::LockBusy => direct::Ending::HandedBack,
        wire::Ending::Suspended => direct::Ending::Suspended,
    };
    direct::Outcome {
        ending: ending.into(),
        started_us: outcome.started_us,
        ended_us: outcome.ended_us,
        result: outcome.result,
        result_reference: outcome.result_reference,
        state: outcome.state,
        error: outcome.error,
        no_retry: outcome.no_retry,
        retry_after_us: outcome.retry_after_us,
        items: outcome.items,
        log_cut: outcome.log_cut,
        exit_code: outcome.exit_code,
        steps: outcome.steps,
        pod_ended: outcome.pod_ended,
        cpu_wait_us: outcome.cpu_wait_us,
    }
}
