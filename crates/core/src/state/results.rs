//! The results of a stage's tasks.

use std::collections::BTreeMap;
use std::sync::Arc;

use duely_proto::{bodies, limits};
use imbl::OrdMap;

/// The results of one stage's tasks, by index.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Results {
    kept: OrdMap<u32, Arc<str>>,
    size: usize,
    /// With the bodies that they refer to.
    full_size: usize,
    /// They passed a limit together, so only history has them.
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

    pub fn get(&self, index: u32) -> Option<&str> {
        self.kept.get(&index).map(|result| &**result)
    }

    pub fn is_empty(&self) -> bool {
        self.kept.is_empty()
    }

    pub fn is_too_large(&self) -> bool {
        self.too_large
    }

    pub fn has_bodies(&self) -> bool {
        self.kept.values().any(|result| bodies::has_reference(&**result))
    }

    pub fn forget(&mut self, index: u32) {
        if let Some(old) = self.kept.remove(&index) {
            self.size -= old.len();
            self.full_size -= bodies::full_size(&old);
        }
    }

    pub fn keep(&mut self, index: u32, result: &str) {
        if result.is_empty() || self.too_large {
            return;
        }
        self.forget(index);
        self.kept.insert(index, result.into());
        self.size += result.len();
        self.full_size += bodies::full_size(result);
        if self.size > limits::RESULTS || self.full_size > limits::STEP_INPUT {
            *self = Results { too_large: true, ..Results::default() };
        }
    }
}
