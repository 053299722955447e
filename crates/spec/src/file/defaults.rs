//! Merges a document's `defaults` into one job, as trees, so that each value keeps its line.
//!
//! The job's own value wins, and its null unsets. A default that cannot apply to the job, such as
//! `env` to an HTTP job, is left out instead of causing a refusal. A default `schedule` is merged
//! into each of a job's `schedules`.

use std::collections::HashSet;

use duely_proto::v1::{Action, Schedule, Step};

use crate::format::{INLINE, Record, WITH_IMAGE};
use crate::yaml::{Entry, Kind, Node};

/// Mappings that merge key by key. Any other value is replaced whole.
const MERGED: [&str; 9] =
    ["schedule", "run", "env", "http", "pod", "headers", "params", "retry", "map"];

/// Fields that name other jobs, in one item or in a list.
const NAMING_JOBS: [&str; 6] =
    ["on_success", "on_failure", "on_finish", "on_late", "needs", "trigger"];

pub(super) fn apply(defaults: &Node, job: &Node) -> Node {
    let defaults = &without_job(defaults, job.get("name").and_then(Node::scalar));
    let setting = |key| job.entry(key).or(defaults.entry(key)).map(|entry| &entry.value);
    let is_set = |key| setting(key).is_some_and(|value| !value.is_null());
    let has_steps = job.get("steps").is_some() || (job.get("run").is_none() && is_set("steps"));
    let has_schedules =
        job.get("schedules").is_some() || (job.entry("schedule").is_none() && is_set("schedules"));
    let mode = setting("mode").and_then(Node::scalar).filter(|_| !has_steps).unwrap_or_default();
    let mode = mode.to_ascii_lowercase();
    let steps = setting("steps").and_then(Node::list).filter(|_| has_steps).unwrap_or_default();

    let mut merged = merge(defaults, job, &|entry| match &*entry.key {
        "schedule" if has_schedules => false,
        "schedule" => job.get("schedule").is_some() || choice::<Schedule>(&entry.value).is_some(),
        "schedules" => has_schedules,
        "run" | "mode" => !has_steps,
        "name" | "renamed_from" => false,
        "steps" => has_steps,
        "shards" => mode == "sharded",
        "map" => mode.starts_with("map"),
        "lock_timeout" => is_set("lock") || steps.iter().any(|step| step.get("lock").is_some()),
        "needs_timeout" => setting("needs").and_then(Node::list).is_some_and(|it| !it.is_empty()),
        "on_late" => is_set("deadline"),
        _ => true,
    });
    if has_steps && defaults.get("run").is_some() {
        let with_run =
            |step: &Node| merge(defaults, step, &|entry| &*entry.key == "run" && !waits(step));
        merged = change_items(&merged, "steps", with_run);
    }
    if has_schedules && let Some(shared) = setting("schedule") {
        merged = change_items(&merged, "schedules", |own| merge_member("schedule", shared, own));
    }
    if let Some(entries) = merged.map().filter(|_| runs_only_pods(&merged)) {
        let applies = |entry: &&Entry| {
            !matches!(&*entry.key, "memory" | "stateful") || job.entry(&entry.key).is_some()
        };
        merged.kind = Kind::Map(entries.iter().filter(applies).cloned().collect());
    }
    merged
}

fn runs_only_pods(job: &Node) -> bool {
    let steps = job.get("steps").and_then(Node::list).unwrap_or_default();
    let mut actions = steps.iter().chain([job]).filter_map(|it| it.get("run")).peekable();
    actions.peek().is_some() && actions.all(|action| action.get("pod").is_some())
}

fn is_template(key: &str) -> bool {
    key == "template" || INLINE.contains(&key)
}

/// Leaves out what names the job itself. The job that reports every failure must not report its
/// own to itself, and the one that all others need cannot need itself.
fn without_job(defaults: &Node, name: Option<&str>) -> Node {
    let (Some(entries), Some(name)) = (defaults.map(), name) else { return defaults.clone() };
    let is_other = |item: &&Node| item.get("job").unwrap_or(*item).scalar() != Some(name);
    let kept = entries.iter().filter_map(|entry| match entry.value.list() {
        _ if !NAMING_JOBS.contains(&&*entry.key) => Some(entry.clone()),
        Some(items) => Some(with_items(entry, items.iter().filter(is_other).cloned())),
        None => is_other(&&entry.value).then(|| entry.clone()),
    });
    Node { location: defaults.location, kind: Kind::Map(kept.collect()) }
}

/// The job, with each item of the list under `key` changed.
fn change_items(job: &Node, key: &str, change: impl Fn(&Node) -> Node) -> Node {
    let Some(entries) = job.map() else { return job.clone() };
    let changed = entries.iter().map(|entry| match entry.value.list() {
        Some(items) if &*entry.key == key => with_items(entry, items.iter().map(&change)),
        _ => entry.clone(),
    });
    Node { location: job.location, kind: Kind::Map(changed.collect()) }
}

fn with_items(entry: &Entry, items: impl Iterator<Item = Node>) -> Entry {
    let value = Node { location: entry.value.location, kind: Kind::List(items.collect()) };
    Entry { value, ..entry.clone() }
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
    let pod = own.map().filter(|_| key == "pod").unwrap_or_default();
    let has_template = pod.iter().any(|own| is_template(&own.key) && !own.value.is_null());
    merge(defaults, own, &|entry| match &*entry.key {
        name if key == "pod" && is_template(name) => !has_template && own.get("image").is_none(),
        name if key == "pod" && WITH_IMAGE.contains(&name) => !has_template,
        name if choices.contains(&name) => chosen.is_none_or(|chosen| chosen == name),
        "env" | "workdir" if key == "run" => !matches!(chosen, Some("http" | "handler")),
        name if key == "headers" => !own_headers.contains(&name.to_ascii_lowercase()),
        _ => true,
    })
}
