//! Durable steps: sleeps, signals, approvals, child runs and large values.

mod approvals;
mod consuming;
mod keeping;
mod large;
mod own_fields;
mod retry_from;
mod signals;
mod waits;
