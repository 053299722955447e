//! The steps that a task has on record, for a handler that runs again.

use duely_proto::direct::{ReadStepsRequest, StepRecord, StepRecords};
use futures::stream::{self, StreamExt};
use prost::Message;

use super::calls::{Replies, Result, Running, attempt_of, running};
use crate::Master;
use crate::api::{Caller, off_thread};
use crate::bodies::{expand_small, unreadable};

/// A message of records ends once it holds this much.
const MESSAGE_BYTES: usize = 512 << 10;

pub(crate) async fn read(
    master: &Master,
    caller: &Caller,
    request: ReadStepsRequest,
) -> Result<Replies<StepRecords>> {
    let attempt = attempt_of(&request.token)?;
    let Running { run, partition, seen: state, .. } =
        running(master, caller, &attempt, |state, _| Some(state.clone())).await?;
    let recorded = off_thread(move || duely_core::recorded_steps(&state, &attempt)).await?;
    let mut steps = recorded.expect("the attempt runs in this very state").steps;

    // Each value that stays a reference costs the worker a call of its own.
    let stored: Vec<_> = steps.iter_mut().filter(|it| !it.value_reference.is_empty()).collect();
    let texts = stored.iter().map(|step| (run, step.value_reference.as_str())).collect();
    let values = expand_small(&partition, texts).await.map_err(unreadable)?;
    for (step, value) in stored.into_iter().zip(values) {
        if let Some(value) = value {
            (step.value, step.value_reference) = (value, String::new());
        }
    }
    Ok(stream::iter(messages(steps).map(Ok)).boxed())
}

fn messages(steps: Vec<StepRecord>) -> impl Iterator<Item = StepRecords> {
    let mut steps = steps.into_iter();
    std::iter::from_fn(move || {
        let (mut message, mut bytes) = (StepRecords::default(), 0);
        while bytes < MESSAGE_BYTES
            && let Some(step) = steps.next()
        {
            bytes += step.encoded_len();
            message.steps.push(step);
        }
        (!message.steps.is_empty()).then_some(message)
    })
}
