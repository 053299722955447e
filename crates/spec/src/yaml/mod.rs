//! YAML, and so JSON, as a tree that keeps each scalar's exact text and each node's location.
//!
//! The tree is built from the parser's events, not through serde: a refusal needs its line even
//! after defaults were merged, and `007` or `1.10` must reach a handler as it was written.

mod emit;
mod load;
mod node;
mod text;
mod typed;

pub(crate) use emit::emit;
pub(crate) use load::load;
pub(crate) use node::{Entry, Kind, Node};
pub(crate) use text::decode;
pub(crate) use typed::{plain, typed};
