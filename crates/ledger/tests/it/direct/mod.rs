//! The direct ledger's transcripts. Each begins with heartbeats 1 and 2 sent, the second of them
//! acked, and claims open from 3 on.

mod claims;
mod drain;
mod locks;
mod reports;
mod streams;
mod transcript;
