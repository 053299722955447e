//! What tasks' results add up to, for a later step and for the run.

use std::collections::BTreeMap;

use duely_proto::v1::Mode;
use duely_proto::{bodies, limits};
use serde_json::value::RawValue;

use super::results::Results;
use super::stage::Stage;

/// A stage's result as JSON; empty when it has none. The error names the limit that it passed.
pub(crate) fn of_stage(stage: &Stage) -> Result<String, String> {
    let results = &stage.results;
    Ok(match stage.mode {
        _ if stage.passed_over || !stage.opened => String::new(),
        Mode::Map => format!(r#"{{"items":{},"failed":{}}}"#, stage.items, stage.failed_items()),
        _ if results.is_too_large() && stage.name.is_empty() => {
            return Err(over("its tasks' results", limits::RESULTS));
        }
        _ if results.is_too_large() => {
            return Err(over(&format!("the results of step {}", stage.name), limits::RESULTS));
        }
        _ if results.is_empty() => String::new(),
        Mode::Sharded | Mode::Broadcast => {
            let all: Vec<&str> =
                (0..stage.tasks).map(|at| results.get(at).unwrap_or("null")).collect();
            format!("[{}]", all.join(","))
        }
        _ => results.get(0).unwrap_or_default().into(),
    })
}

/// A JSON object of the stages' results, of at most `limit` bytes without its bodies.
pub(crate) fn by_step<'a>(
    stages: impl Iterator<Item = &'a Stage>,
    limit: usize,
) -> Result<String, String> {
    let (mut members, mut size, mut full_size) = (Vec::new(), 0, 0);
    for stage in stages {
        let result = of_stage(stage)?;
        size += result.len();
        full_size += bodies::full_size(&result);
        if size > limit || full_size > limits::STEP_INPUT {
            return Err(over("the steps' results", limit));
        }
        let name = serde_json::Value::from(stage.name.as_str());
        members.push(format!("{name}:{}", if result.is_empty() { "null" } else { &result }));
    }
    Ok(format!("{{{}}}", members.join(",")))
}

/// Gives stages their results back from a run's `result`, which is the only copy that a run keeps
/// once it has succeeded.
pub(crate) fn restore(stages: &mut [Stage], result: &str) {
    let by_step: BTreeMap<String, &RawValue> = serde_json::from_str(result).unwrap_or_default();
    for stage in stages.iter_mut().filter(|stage| stage.results == Results::default()) {
        let own = match stage.name.as_str() {
            "" => result,
            step => by_step.get(step).map_or("", |result| result.get()),
        };
        match stage.mode {
            Mode::Map => {}
            Mode::Sharded | Mode::Broadcast => {
                let all: Vec<&RawValue> = serde_json::from_str(own).unwrap_or_default();
                (0..).zip(all).for_each(|(index, one)| stage.results.keep(index, one.get()));
            }
            _ => stage.results.keep(0, own),
        }
    }
}

fn over(what: &str, limit: usize) -> String {
    let (limit, most) = (limit >> 20, limits::STEP_INPUT >> 20);
    let large = if limit < most {
        format!(", or {most} MiB with those of over 64 KiB")
    } else {
        String::new()
    };
    format!("{what} together are over the limit of {limit} MiB{large}")
}
