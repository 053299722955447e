//! Inputs and results in answers. Each that may refer to a body must pass through here, once.

use duely_proto::RunId;
use duely_proto::bodies::full_size;
use duely_proto::v1::{Attempt, Run, RunStep};
use tokio::time::timeout;

use super::call::Call;
use super::error::Result;
use super::history::CATCH_UP;
use crate::bodies;

/// A text of an answer, and the field that gives its size if it is left out.
pub(super) struct Value<'a> {
    run: RunId,
    text: &'a mut String,
    size: &'a mut u64,
}

fn id_of(run: &str) -> RunId {
    RunId::parse(run).unwrap_or(RunId::MIN)
}

/// Its input and its result, without those of its attempts.
pub(super) fn of_run(run: &mut Run) -> [Value<'_>; 2] {
    let id = id_of(&run.id);
    [
        Value { run: id, text: &mut run.input, size: &mut run.input_size },
        Value { run: id, text: &mut run.result, size: &mut run.result_size },
    ]
}

pub(super) fn of_attempt(attempt: &mut Attempt) -> Value<'_> {
    Value { run: id_of(&attempt.run), text: &mut attempt.result, size: &mut attempt.result_size }
}

pub(super) fn of_step(run: RunId, step: &mut RunStep) -> Value<'_> {
    Value { run, text: &mut step.result, size: &mut step.result_size }
}

/// Gives each value whole.
pub(super) async fn expand(call: &Call, values: Vec<Value<'_>>) -> Result<()> {
    for Value { run, text, .. } in values {
        let whole = bodies::expand(&call.partition, run, std::mem::take(text)).await;
        *text = whole.map_err(bodies::unreadable)?;
    }
    Ok(())
}

/// Gives the small values whole, and of the others only the size. So it does of all that are
/// bodies while history cannot be read, since the rest of the answer is still of use.
pub(super) async fn abridge(call: &Call, mut values: Vec<Value<'_>>) {
    values.retain(|value| bodies::has_body(value.text));
    if values.is_empty() {
        return;
    }
    let texts = values.iter().map(|value| (value.run, value.text.as_str())).collect();
    let small = timeout(CATCH_UP, bodies::expand_small(&call.partition, texts)).await;
    let mut small = small.ok().and_then(Result::ok).unwrap_or_default().into_iter();
    for Value { text, size, .. } in values {
        match small.next().flatten() {
            Some(whole) => *text = whole,
            None => *size = full_size(&std::mem::take(text)) as u64,
        }
    }
}
