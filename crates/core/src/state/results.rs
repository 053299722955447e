//! The results of a stage's tasks, and what they add up to for a later step and for the run.

use std::collections::BTreeMap;
use std::sync::Arc;

use duely_proto::limits;
use duely_proto::v1::Mode;
use imbl::OrdMap;
use serde_json::value::RawValue;

use super::Stage;

/// The results of one stage's tasks, by index.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Results {
    kept: OrdMap<u32, Arc<str>>,
    size: usize,
    /// They passed [`limits::RESULTS`] together, so only history has them.
    too_large: bool,
}

impl Results {
    pub fn from_stored(stored: &BTreeMap<u32, String>, too_large: bool) -> Results {
        let mut results = Results { too_large, ..Results::default() };
        stored.iter().for_each(|(index, result)| results.keep(*index, result));
        results
    }

    pub fn stored(&self) -> (BTreeMap<u32, String>, bool) {
        (self.kept.iter().map(|(at, result)| (*at, result.to_string())).collect(), self.too_large)
    }

    pub fn keep(&mut self, index: u32, result: &str) {
        if result.is_empty() || self.too_large {
            return;
        }
        let replaced = self.kept.insert(index, result.into());
        self.size += result.len();
        self.size -= replaced.map_or(0, |old| old.len());
        if self.size > limits::RESULTS {
            *self = Results { too_large: true, ..Results::default() };
        }
    }
}

/// A stage's result as JSON; empty when it has none. The error names the limit that it passed.
pub(crate) fn of_stage(stage: &Stage) -> Result<String, String> {
    let Results { kept, too_large, .. } = &stage.results;
    let of = |index: u32| kept.get(&index).map(|result| &**result);
    Ok(match stage.mode {
        Mode::Map => format!(r#"{{"items":{},"failed":{}}}"#, stage.items, stage.failed_items()),
        _ if *too_large && stage.name.is_empty() => {
            return Err(over("its tasks' results", limits::RESULTS));
        }
        _ if *too_large => {
            return Err(over(&format!("the results of step {}", stage.name), limits::RESULTS));
        }
        _ if kept.is_empty() => String::new(),
        Mode::Sharded | Mode::Broadcast => {
            let all: Vec<&str> = (0..stage.tasks).map(|at| of(at).unwrap_or("null")).collect();
            format!("[{}]", all.join(","))
        }
        _ => of(0).unwrap_or_default().into(),
    })
}

/// A JSON object of the stages' results, of at most `limit` bytes.
pub(crate) fn by_step<'a>(
    stages: impl Iterator<Item = &'a Stage>,
    limit: usize,
) -> Result<String, String> {
    let (mut members, mut size) = (Vec::new(), 0);
    for stage in stages {
        let result = of_stage(stage)?;
        size += result.len();
        if size > limit {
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
    format!("{what} together are over the limit of {} MiB", limit >> 20)
}
