//! Values that are too large for the stream, and go by calls of their own.

use std::sync::Arc;

use duely_proto::limits;
use tonic::Code;

use super::{Attempt, Done, HandlerResult, calls, values};
use crate::Failure;

/// A value as a report carries it: one of the two is empty.
#[derive(Default)]
pub(crate) struct Reported {
    pub text: String,
    pub reference: String,
}

/// The text that a reference stands for. `what` names it in errors.
pub(crate) async fn read(
    attempt: &Attempt,
    what: &str,
    reference: &str,
) -> Result<String, Failure> {
    let purpose = format!("read {what}");
    let read = calls::repeat(attempt, &purpose, |peer| async move {
        peer.read_value(attempt.token(), reference.into()).await
    });
    let bytes = attempt.unless_stopped(read).await?;
    attempt.touch();
    String::from_utf8(bytes).map_err(|cause| Failure::new(format!("{what} is not UTF-8: {cause}")))
}

/// Stores the text if no report can hold it. It does not end at a stop.
pub(crate) async fn write(attempt: &Attempt, what: &str, text: &str) -> Result<Reported, Failure> {
    values::check_size(what, text.len(), limits::BODY)?;
    if text.len() <= attempt.uplink.largest_reported() {
        return Ok(Reported { text: text.into(), ..Reported::default() });
    }
    if !attempt.uplink.knows_steps() {
        let limit = values::too_large(what, limits::VALUE);
        return Err(Failure::permanent(format!(
            "{limit}, which holds until the masters are upgraded"
        )));
    }
    let purpose = format!("store {what}");
    let written = calls::repeat(attempt, &purpose, |peer| async move {
        match peer.write_value(attempt.token(), text).await {
            Err(status)
                if matches!(status.code(), Code::InvalidArgument | Code::FailedPrecondition) =>
            {
                Ok(Err(status))
            }
            written => written.map(Ok),
        }
    });
    let reference = written.await?.map_err(|status| {
        Failure::permanent(format!("{what} cannot be stored: {}", status.message()))
    })?;
    attempt.touch();
    Ok(Reported { reference, ..Reported::default() })
}

/// Masks a handler's result, and replaces a large one by its reference.
pub(super) async fn store_result(attempt: &Arc<Attempt>, mut done: Done) -> HandlerResult {
    done.result = attempt.secrets().mask().json(done.result);
    if done.result.len() <= limits::VALUE {
        return Ok(done);
    }
    // The work is done, and must not time out while its result waits for a leader.
    attempt.lift_limits();
    let result = std::mem::take(&mut done.result);
    // Boxed, so that the many attempts with small results are small.
    match Box::pin(attempt.unless_stopped(write(attempt, "the result", &result))).await {
        Ok(stored) => Ok(Done { result: stored.text, result_reference: stored.reference, ..done }),
        Err(failure) if done.result_is_optional => {
            attempt.remark(&format!("no result is kept, because {failure}"));
            Ok(done)
        }
        Err(failure) => Err(Failure { exit_code: done.exit_code, ..failure }),
    }
}
