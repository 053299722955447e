//! Steps that sleep, or wait for a signal or an approval.

use duely_proto::limits;
use duely_proto::v1::{Approval, Fanout, Step, StepKind};

use crate::Invalid;
use crate::format::Record;
use crate::rules::{Report, check, check_line, require};

/// Checks the name of a signal; `field` becomes the refusal's field.
pub fn validate_signal_name(field: &str, name: &str) -> Result<(), Invalid> {
    require!(!name.is_empty(), field, "a signal's name is required");
    check_line(field, name, limits::NAME)
}

/// Checks what a step asks of approvers. The refusal's field is one of the approval's own.
pub fn validate_approval(approval: &Approval) -> Result<(), Invalid> {
    Report::first(|report| approval.check_fields(report))
}

/// `field` is the one that makes the step a wait.
pub(super) fn check_wait(report: &mut Report, step: &Step, field: &str) {
    if step.kind() == StepKind::Signal {
        report.add(validate_signal_name(field, &step.wait_for));
    }
    if let Some(approval) = &step.approval {
        report.within(field, |report| approval.check_fields(report));
    }
    let is_timed_sleep = step.sleep.is_some() && step.timeout.is_some();
    check!(report, !is_timed_sleep, "timeout", "a step with `sleep` ends by itself");
    let Fanout { mode, shards, batch, max_failed } = step.fanout.unwrap_or_default();
    for (other, is_set) in [
        ("queue", !step.queue.is_empty()),
        ("mode", mode != 0 || shards != 0),
        ("map", batch != 0 || max_failed != 0),
        ("placement", step.placement.is_some()),
        ("stall_timeout", step.stall_timeout.is_some()),
        ("retry", step.retry.is_some()),
        ("lock", !step.lock.is_empty()),
        ("limit", !step.limit.is_empty()),
    ] {
        check!(
            report,
            !is_set,
            other,
            "a step with `{field}` runs nothing, so it takes no `{other}`"
        );
    }
}
