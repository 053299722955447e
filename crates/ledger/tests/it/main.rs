//! The ledger's behaviour, as transcripts: `>` is an input, `<` an effect, and `+N` lets N
//! milliseconds pass.

mod buffer;
mod claims;
mod direct;
mod drain;
mod keys_ahead;
mod liveness;
mod step_reports;
mod steps;
mod timers;
mod transcript;
