//! One place in a manifest, which may be empty, with the path that names it in a message.

use std::cell::RefCell;

use serde_json::Value;

use crate::error::{Fault, Invalid, Location, clip, closest};
use crate::yaml::{Node, plain, typed};

#[derive(Clone)]
pub(super) struct Part<'a> {
    pub node: Option<&'a Node>,
    path: String,
    /// Its own, or that of the nearest part around it.
    location: Location,
    warnings: &'a RefCell<Vec<Fault>>,
}

impl<'a> Part<'a> {
    pub fn root(node: &'a Node, warnings: &'a RefCell<Vec<Fault>>) -> Part<'a> {
        Part { node: Some(node), path: String::new(), location: node.location, warnings }
    }

    pub fn get(&self, key: &str) -> Part<'a> {
        let entry = self.node.and_then(|node| node.entry(key));
        Part {
            node: self.node.and_then(|node| node.get(key)),
            path: Invalid::new(clip(key), "").within(&self.path).field,
            location: entry.map_or(self.location, |entry| entry.location),
            warnings: self.warnings,
        }
    }

    pub fn fault(&self, cause: impl ToString) -> Fault {
        self.location.refuse(Invalid::new(&self.path, cause))
    }

    /// A refusal of a field within this part.
    pub fn refuse(&self, invalid: Invalid) -> Fault {
        let location = self.node.map_or(self.location, |node| node.locate(&invalid.field));
        location.refuse(invalid.within(&self.path))
    }

    pub fn warn(&self, cause: impl ToString) {
        self.warnings.borrow_mut().push(self.fault(cause));
    }

    pub fn warn_if_set(&self, cause: &str) {
        if self.node.is_some() {
            self.warn(cause);
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.node.and_then(Node::map).unwrap_or_default().iter().map(|entry| &*entry.key)
    }

    /// Requires a mapping, and warns of its other keys.
    pub fn mapping(self, known: &[&str]) -> Result<Part<'a>, Fault> {
        self.read("a mapping", Node::map)?.ok_or_else(|| self.fault("is required"))?;
        for key in self.keys().filter(|key| !known.contains(key)) {
            let hint = closest(key, known.iter().copied());
            let hint = hint.map(|name| format!("; did you mean `{name}`?")).unwrap_or_default();
            self.get(key).warn_if_set(&format!("is not known here, so it is not kept{hint}"));
        }
        Ok(self)
    }

    fn read<T>(&self, what: &str, read: fn(&'a Node) -> Option<T>) -> Result<Option<T>, Fault> {
        let wrong = |node: &Node| match node.scalar() {
            Some(text) => self.fault(format!("expected {what}, but found `{}`", clip(text))),
            None => self.fault(node.expected(what).invalid.cause),
        };
        self.node.map(|node| read(node).ok_or_else(|| wrong(node))).transpose()
    }

    /// Empty if it is not set.
    pub fn text(&self) -> Result<&'a str, Fault> {
        Ok(self.read("text", Node::scalar)?.unwrap_or_default().trim())
    }

    pub fn flag(&self) -> Result<bool, Fault> {
        Ok(self.read("true or false", |node| unquoted(node)?.as_bool())?.unwrap_or_default())
    }

    pub fn count(&self) -> Result<Option<u32>, Fault> {
        let count = |node: &Node| unquoted(node)?.as_u64()?.try_into().ok();
        self.read("a whole number from 0 to 4294967295", count)
    }

    /// The first of `words` if it is not set.
    pub fn choice(&self, words: &[&'static str]) -> Result<&'static str, Fault> {
        let text = self.text()?;
        let found = words.iter().find(|word| text.is_empty() || word.eq_ignore_ascii_case(text));
        found.copied().ok_or_else(|| {
            self.fault(format!("unknown value `{}`; expected {}", clip(text), words.join(", ")))
        })
    }

    pub fn json(&self) -> Value {
        self.node.map_or(Value::Null, typed)
    }
}

/// Templates often put a number or a truth value in quotes.
fn unquoted(node: &Node) -> Option<Value> {
    plain(node.scalar()?)
}
