//! What an attempt's end says about the service behind an adaptive limit.

use duely_proto::v1::action::Kind;
use duely_proto::wire::{Ending, Outcome};

use crate::context::{Change, Context};
use crate::state::TaskRef;
use crate::time::Time;

/// EX_TEMPFAIL of sysexits.h, by which a process says that it was throttled.
const TRY_AGAIN: i32 = 75;
/// How the errors of throttled HTTP jobs begin, from the workers of any release.
const HTTP_THROTTLED: [&str; 2] = ["HTTP 429", "HTTP 503"];

/// Call it before the task is settled, while it still holds its permit.
pub(super) fn announce(cx: &mut Context, at: TaskRef, outcome: &Outcome) {
    let Some((run, attempt)) = cx.state().runs.get(&at.run).zip(cx.state().attempt(at)) else {
        return;
    };
    let plan = run.definition.plan(at.task.stage());
    if plan.limit.is_empty() {
        return;
    }
    let says_throttled = match plan.action.and_then(|action| action.kind.as_ref()) {
        Some(Kind::Http(_)) => HTTP_THROTTLED.iter().any(|it| outcome.error.starts_with(it)),
        _ => outcome.exit_code == Some(TRY_AGAIN),
    };
    let was_throttled = match outcome.ending() {
        Ending::Succeeded => false,
        Ending::TimedOut => true,
        Ending::Failed if says_throttled || outcome.retry_after_us > 0 => true,
        // Any other failure says nothing about load.
        _ => return,
    };
    let granted = Time(attempt.granted_us);
    cx.announce(Change::LimitTried { at, granted, was_throttled });
}
