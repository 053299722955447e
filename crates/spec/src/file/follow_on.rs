//! Tells a mistake of its own from one that only follows from another.
//!
//! A field that cannot be read is left unset, and the rules are then checked on the rest. Those
//! that miss the unset field would only repeat its mistake in other words.

use crate::error::{Fault, Invalid};

/// Fields whose rules look at other fields, and those others.
const DEPENDS_ON: [(&str, &[&str]); 17] = [
    ("run", &["steps", "sleep", "wait_for", "approval"]),
    ("after", &["name"]),
    ("shards", &["mode"]),
    ("map", &["mode"]),
    ("lock", &["mode", "params"]),
    ("limit", &["mode", "params"]),
    ("hash", &["mode", "params"]),
    ("lock_timeout", &["lock"]),
    ("required_params", &["params"]),
    ("key", &["params"]),
    ("fair", &["params"]),
    ("same", &["params"]),
    ("needs_timeout", &["needs"]),
    ("on_late", &["deadline"]),
    ("when", &["after"]),
    ("if", &["after", "name"]),
    ("exclude_weekdays", &["include_dates"]),
];

/// Whether the rule may be broken only because of what could not be read.
pub(super) fn explains(unread: &Fault, rule: &Invalid) -> bool {
    let path = &unread.invalid.field;
    let unset = match (unread.meant, path.rsplit_once('.')) {
        (Some(meant), Some((parent, _))) => format!("{parent}.{meant}"),
        (Some(meant), None) => meant.to_owned(),
        (None, _) => path.clone(),
    };
    let depends = |(field, others): &(&str, &[&str])| {
        *field == last_name(&rule.field) && others.iter().any(|other| is_named(&unset, other))
    };
    is_within(&rule.field, path) || is_within(&unset, &rule.field) || DEPENDS_ON.iter().any(depends)
}

fn is_within(path: &str, parent: &str) -> bool {
    path.strip_prefix(parent).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}

/// `after` for `steps[2].after[0]`.
fn last_name(path: &str) -> &str {
    path.rsplit('.').next().and_then(|last| last.split('[').next()).unwrap_or_default()
}

fn is_named(path: &str, name: &str) -> bool {
    path == name || path.strip_suffix(name).is_some_and(|parent| parent.ends_with('.'))
}
