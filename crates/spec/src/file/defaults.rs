//! Merges a document's `defaults` into one job, as trees, so that each value keeps its line.
//!
//! The job's own value wins, and its null unsets. A default that cannot apply to the job, such as
//! `env` to an HTTP job, is left out instead of causing a refusal.

use std::collections::HashSet;

use duely_proto::v1::{Action, Schedule, Step};

use crate::format::Record;
use crate::yaml::{Entry, Kind, Node};

/// Mappings that merge key by key. Any other value is replaced whole.
const MERGED: [&str; 8] = ["schedule", "run", "env", "http", "headers", "params", "retry", "map"];

pub(super) fn apply(defaults: &Node, job: &Node) -> Node {
    let setting = |key| job.entry(key).or(defaults.entry(key)).map(|entry| &entry.value);
    let is_set = |key| setting(key).is_some_and(|value| !value.is_null());
    let has_steps = job.get("steps").is_some() || (job.get("run").is_none() && is_set("steps"));
    let mode = setting("mode").and_then(Node::scalar).filter(|_| !has_steps).unwrap_or_default();
    let mode = mode.to_ascii_lowercase();
    let name = job.get("name").and_then(Node::scalar);
    let steps = setting("steps").and_then(Node::list).filter(|_| has_steps).unwrap_or_default();

    let mut merged = merge(defaults, job, &|entry| match &*entry.key {
        "schedule" => job.get("schedule").is_some() || choice::<Schedule>(&entry.value).is_some(),
        "run" | "mode" => !has_steps,
        "name" => false,
        "steps" => has_steps,
        "shards" => mode == "sharded",
        "map" => mode.starts_with("map"),
        "lock_timeout" => is_set("lock") || steps.iter().any(|step| step.get("lock").is_some()),
        // The job that reports every failure must not report its own to itself.
        "on_success" | "on_failure" | "on_finish" => {
            entry.value.get("job").and_then(Node::scalar) != name
        }
        _ => true,
    });
    if has_steps && defaults.get("run").is_some() {
        let with_run =
            |step: &Node| merge(defaults, step, &|entry| &*entry.key == "run" && !waits(step));
        let with_runs = |entry: &Entry| match entry.value.list() {
            Some(steps) if &*entry.key == "steps" => {
                let kind = Kind::List(steps.iter().map(with_run).collect());
                Entry { value: Node { kind, ..entry.value }, ..entry.clone() }
            }
            _ => entry.clone(),
        };
        merged.kind = Kind::Map(merged.map().unwrap_or_default().iter().map(with_runs).collect());
    }
    merged
}

/// A wait with no value counts too, so that a bare `approval:` is refused instead of running something.
fn waits(step: &Node) -> bool {
    Step::ONE_OF.iter().any(|key| *key != "run" && step.entry(key).is_some())
}

/// Which of a record's exclusive fields the node gives.
fn choice<T: Record>(node: &Node) -> Option<&'static str> {
    T::ONE_OF.iter().copied().find(|key| node.get(key).is_some())
}

/// Adds to `own` the entries of `defaults` that apply.
fn merge(defaults: &Node, own: &Node, applies: &dyn Fn(&Entry) -> bool) -> Node {
    let (Some(inherited), Some(given)) = (defaults.map(), own.map()) else { return own.clone() };
    let mut entries = given.to_vec();
    let keys: HashSet<&str> = given.iter().map(|entry| &*entry.key).collect();
    for default in inherited.iter().filter(|entry| applies(entry)) {
        if !keys.contains(&*default.key) {
            entries.push(default.clone());
        } else if MERGED.contains(&&*default.key)
            && let Some(entry) = entries.iter_mut().find(|entry| entry.key == default.key)
        {
            entry.value = merge_member(&default.key, &default.value, &entry.value);
        }
    }
    Node { location: own.location, kind: Kind::Map(entries.into()) }
}

fn merge_member(key: &str, defaults: &Node, own: &Node) -> Node {
    let (choices, chosen) = match key {
        "schedule" => (Schedule::ONE_OF, choice::<Schedule>(own)),
        "run" => (Action::ONE_OF, choice::<Action>(own).or(choice::<Action>(defaults))),
        _ => (&[][..], None),
    };
    let headers = own.map().filter(|_| key == "headers").unwrap_or_default();
    let own_headers: HashSet<_> = headers.iter().map(|own| own.key.to_ascii_lowercase()).collect();
    merge(defaults, own, &|entry| match &*entry.key {
        name if choices.contains(&name) => chosen.is_none_or(|chosen| chosen == name),
        "env" | "workdir" if key == "run" => !matches!(chosen, Some("http" | "handler")),
        name if key == "headers" => !own_headers.contains(&name.to_ascii_lowercase()),
        _ => true,
    })
}
