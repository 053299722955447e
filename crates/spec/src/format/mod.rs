//! The job file's fields, each defined once. Reading, the check of its value, export and the JSON
//! Schema all come from these definitions, so they cannot disagree.

mod approval;
mod job;
mod keyed;
mod needs;
mod parts;
mod pod;
mod record;
#[cfg(test)]
mod tests;
mod trigger;
mod values;

pub(crate) use pod::{INLINE, WITH_IMAGE};
pub(crate) use record::{Definitions, Fields, Form, Record};
