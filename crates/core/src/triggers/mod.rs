//! Triggers: an event becomes runs, and goes on record with them in one batch.

mod collecting;
mod data;
mod firing;
pub(crate) mod sources;
pub(crate) mod topics;

pub(crate) use firing::Triggers;
