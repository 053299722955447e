//! The work that the evaluation on this thread has left.
//!
//! The library calls plain functions and gives them no context, so the count is thread-local.

use std::cell::Cell;

use cel::ExecutionError;
use cel::common::types::{CelBytes, CelList, CelMap, CelString};
use cel::common::value::Val;

use crate::limits;

/// How many bytes of a string are one unit.
pub(crate) const BYTES: usize = 16;
/// The units of one operation within a loop, for each element.
pub(crate) const OPERATION: usize = 4;
/// The units of a map's entry, besides its key and its value. Copying one hashes its key anew.
const ENTRY: usize = 4;

thread_local! {
    static LEFT: Cell<usize> = const { Cell::new(0) };
}

pub(crate) fn refill() {
    LEFT.set(limits::WORK);
}

/// The error is one that `||`, `&&`, `all` and `exists` do not pass over.
pub(crate) fn spend(units: usize) -> Result<(), ExecutionError> {
    let left = LEFT.get().checked_sub(units);
    LEFT.set(left.unwrap_or(0));
    match left {
        Some(_) => Ok(()),
        None => Err(ExecutionError::IterationBudgetExceeded { limit: limits::WORK as u64 }),
    }
}

/// The units that it takes to copy or to compare the value.
pub(crate) fn weight(value: &dyn Val) -> usize {
    let within: usize = if let Some(text) = value.downcast_ref::<CelString>() {
        text.inner().len() / BYTES
    } else if let Some(bytes) = value.downcast_ref::<CelBytes>() {
        bytes.inner().len() / BYTES
    } else if let Some(list) = value.downcast_ref::<CelList>() {
        list.inner().iter().map(|element| weight(element.as_ref())).sum()
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        let entries = map.inner().iter();
        entries.map(|(key, value)| ENTRY + weight(key.inner()) + weight(value.as_ref())).sum()
    } else {
        0
    };
    1 + within
}
