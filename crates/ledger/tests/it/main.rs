//! The ledger's behaviour, as transcripts: `>` is an input, `<` an effect, and `+N` lets N
//! milliseconds pass.

mod buffer;
mod claims;
mod direct;
mod drain;
mod liveness;
mod timers;
mod transcript;
